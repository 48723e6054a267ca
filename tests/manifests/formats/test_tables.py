"""Generic tables: roles, numbers, and files as people save them."""

import gzip
import io
import os
import sys
import threading

import pyarrow as pa
import pytest
import soundfile

from ctcaudit.errors import InputError
from ctcaudit.manifests import ManifestOptions, open_manifests, open_table, parse_roles
from tests.manifests.support import jsonl, open_one, parquet_bytes, read, rows_of, write
from tests.support import run_cli

CLEAN = "id,text,frames,duration\nu1,café,12,1.5\nu2,007,4,0.25\n"
VALUES = [("u1", "café", 12, 1.5), ("u2", "007", 4, 0.25)]
SAVED = {
    "clean": (CLEAN, [2, 3]),
    "bom": ("\ufeff" + CLEAN, [2, 3]),
    "utf-16": (CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), [2, 3]),
    "gzip": (gzip.compress(CLEAN.encode()), [2, 3]),
    "crlf": (CLEAN.replace("\n", "\r\n"), [2, 3]),
    "cr": (CLEAN.replace("\n", "\r"), [2, 3]),
    "no final newline": (CLEAN[:-1], [2, 3]),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), [2, 3]),
    "tabs and decimal commas": (CLEAN.replace(",", "\t").replace(".", ","), [2, 3]),
    "pipes": (CLEAN.replace(",", "|"), [2, 3]),
    "title": ("Training set, March\n\n" + CLEAN, [4, 5]),
    "title that is a column name": ("Transcript\n" + CLEAN, [3, 4]),
    "padded title": ("Transcript,,,\n,,,\n" + CLEAN, [4, 5]),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), [3, 4]),
    "empty rows": (CLEAN.replace("\nu2", "\n\n,,,\n  \nu2") + ",,,\n", [2, 6]),
    "floats": (CLEAN.replace(",12,", ",12.0,").replace(",4,", ", 4e0 ,"), [2, 3]),
    "spaces after commas": (CLEAN.replace(",", ", "), [2, 3]),
    "all quoted": ('"' + CLEAN[:-1].replace(",", '","').replace("\n", '"\n"') + '"\n', [2, 3]),
    "quoted tsv": ('"' + CLEAN[:-1].replace(",", '"\t"').replace("\n", '"\n"') + '"\n', [2, 3]),
    "index column": ("," + CLEAN.replace("\nu1", "\n0,u1").replace("\nu2", "\n1,u2"), [2, 3]),
    "rows end in a comma": (CLEAN.replace("5\n", "5,\n"), [2, 3]),
    "capitals": (CLEAN.replace("id,text", "ID , Text "), [2, 3]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    content, lines = SAVED[way]
    path = write(tmp_path / "m.csv", content)
    assert read(path, "id", "text", "frames", "duration") == VALUES
    assert read(path, "line") == lines


def test_text_stays_text(tmp_path):
    texts = ["007", "NA", "null", "1e5", " padded ", "2020-01-01", "", "a\u2028b\x00"]
    table = write(tmp_path / "m.csv", "text,frames\n" + "".join(f"{text},1\n" for text in texts))
    lines = write(tmp_path / "m.jsonl", jsonl(*({"text": text, "frames": 1} for text in texts)))
    assert read(table, "text") == read(lines, "text") == texts


def test_faults_spoil_only_their_own_row(tmp_path):
    rows = [
        b'a,"two\r\nlines, ""quoted""",1',
        b'b,"never closed,2',
        b"c,too,many,3",
        b"d,bad \xff\xfe,4",
        b'e,"a" b,5',
        b'f,5" nail,6',
        b"g,none,",
        "h,é ü,8".encode(),
        "i,é ü,9".encode(),
    ]
    path = write(tmp_path / "m.csv", b"id,text,frames\n" + b"\n".join(rows))
    found = read(path, "line", "text", "problem", encoding="utf-8")
    assert [(line, text) for line, text, problem in found if not problem] == [
        (2, 'two\r\nlines, "quoted"'),
        (8, '5" nail'),
        (10, "é ü"),
        (11, "é ü"),
    ]
    causes = {
        4: "quote",
        5: "4 fields, not 3",
        6: "not valid text",
        7: "quote",
        9: "no value for frames",
    }
    assert {line for line, _, problem in found if problem} == causes.keys()
    assert all(causes[line] in problem for line, _, problem in found if problem)


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('a.mp3\t"Go on\nb.mp3\tstop\n', ['"Go on', "stop"]),
        ('a.mp3\t"Go on\nb.mp3\tstop"\n', ['"Go on', 'stop"']),
        ('a.mp3\t"a" b\nb.mp3\t"Yes"\n', ['"a" b', '"Yes"']),
        ('a.mp3\t"Yes"\nb.mp3\tno\n', ['"Yes"', "no"]),
        ('a.mp3\t"say ""hi"""\nb.mp3\tno\n', ['say "hi"', "no"]),
        ('a.mp3\t"two\nlines"\nb.mp3\tno\n', ["two\nlines", "no"]),
    ],
)
def test_quotes_in_a_tsv(tmp_path, rows, texts):
    path = write(tmp_path / "m.tsv", "path\tsentence\n" + rows)
    assert read(path, "text") == texts
    assert "--manifest-format" in open_one(path).notes[0]


def test_the_format_flag_settles_quoting(tmp_path):
    path = write(tmp_path / "m.tsv", 'id\ttext\na\t"x ""y"""\n')
    assert read(path, "text", format="tsv") == ['"x ""y"""']
    assert read(path, "text", format="csv") == ['x "y"']


@pytest.mark.parametrize(
    ("delimiter", "column", "written", "meaning"),
    [
        (",", "frames", '"16,000"', 16000),
        (",", "frames", "12.000", 12),
        (",", "frames", "1 200", 1200),
        (",", "frames", "+7", 7),
        (";", "frames", "12,0", 12),
        (";", "frames", "16.000", "separator"),
        (";", "frames", "16,000", "separator"),
        (",", "frames", "12.5", "not a whole number"),
        (",", "frames", "-1", "negative"),
        (",", "frames", "0x1F", "not a number"),
        (",", "frames", "1_000", "not a number"),
        (",", "frames", "9" * 30, "too large"),
        (";", "duration", "1,234", 1.234),
        (";", "duration", "1.234", 1.234),
        ("\t", "duration", "1,234", "separator"),
        (",", "duration", "nan", "not a number"),
        (",", "duration", "inf", "not a number"),
        (",", "duration", "1e999", "too large"),
    ],
)
def test_numbers(tmp_path, delimiter, column, written, meaning):
    path = write(tmp_path / "m.csv", f"text{delimiter}{column}\na{delimiter}{written}\n")
    ((value, problem),) = read(path, column, "unread")
    assert meaning in problem if isinstance(meaning, str) else (value, problem) == (meaning, None)


def test_a_duration_carries_its_rounding(tmp_path):
    path = write(tmp_path / "m.csv", "text,duration\na,1.5\nb,2\n")
    assert read(path, "duration_step") == [0.1, 0.1]
    assert read(write(path, "text,duration\na,1.500\nb,2\n"), "duration_step") == [0.001, 0.001]
    assert read(write(path, "text,duration_ms\na,1500\n"), "duration", "duration_step") == [
        (1.5, 0.001)
    ]
    narrow = {"text": ["a"], "duration": pa.array([1.1], pa.float32())}
    assert read(write(path, parquet_bytes(narrow)), "duration", "duration_step") == [(1.1, 0.1)]


def test_token_ids(tmp_path):
    cells = ["1 2  2", '"[1, -100]"', "[3 4]", "5", "", "[]", "6.0 7", "1 x", "[1 ... 9]"]
    path = write(tmp_path / "m.csv", "labels,frames\n" + "".join(f"{cell},1\n" for cell in cells))
    assert read(path, "ids") == [[1, 2, 2], [1, -100], [3, 4], [5], [], [], [6, 7], None, None]


def test_text_or_ids(tmp_path):
    both = write(tmp_path / "m.csv", "text,labels\nab,1 2\n")
    assert read(both, "text", "ids") == [(None, [1, 2])]
    assert read(both, "text", "ids", tokenizer="chars") == [("ab", None)]
    assert read(both, "text", "ids", roles={"text": "text"}) == [("ab", None)]
    unclear = write(tmp_path / "m.csv", "labels,frames\n2024,5\n")
    with pytest.raises(InputError, match="--column text=labels or --column ids=labels"):
        open_one(unclear)
    assert read(unclear, "ids", roles={"ids": "labels"}) == [[2024]]
    assert read(unclear, "ids", tokenizer="ids") == [[2024]]
    assert read(unclear, "text", tokenizer="chars") == ["2024"]


@pytest.mark.parametrize("second", ["transcript", "text"])
def test_two_columns_for_a_role_must_agree_in_every_row(tmp_path, second):
    same = f"text,{second}\n" + "a,a\n" * 2000
    assert len(read(write(tmp_path / "m.csv", same), "text")) == 2000
    path = write(tmp_path / "m.csv", same + "a,b\n")
    with pytest.raises(InputError, match=r"m\.csv:2002: .* differ(.|\n)*--column text="):
        read(path, "text")
    assert read(path, "text", roles=parse_roles(["text=TEXT"]))[-1] == "a"


def test_an_unclear_length_is_never_taken_for_frames(tmp_path):
    path = write(tmp_path / "m.csv", "text,n_frames\na,100\n")
    assert open_one(path).columns == {"line", "problem", "text"}
    assert "--column frames=n_frames" in open_one(path).notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "a.png,see me\n",
        "a.png\tsee me\n",
        "a.png|see me\n",
        "a.png see me\n",
        "image,text\na.png,see me",
    ],
)
def test_columns_names_a_file_with_no_header(tmp_path, content):
    path = write(tmp_path / "m.txt", content)
    assert read(path, "image", "text", header=("image", "text")) == [("a.png", "see me")]


def test_json_lines_with_faults(tmp_path):
    lines = [
        '{"text": "a", "frames": 1}',
        "",
        '{"text": 7, "frames": 1}',
        '{"text": "a", "frames": NaN}',
        '{"text": "\\ud800", "frames": 1}',
        '{"text": "a", "frames": 1}{"text": "b", "frames": 1}',
        '{"text": "a", "frames": true}',
        '{"frames": 1}',
        "null",
        '{"text": "cut',
        '{"text": "b", "frames": "2.0", "new": [1, "x"]}',
    ]
    found = read(write(tmp_path / "m.jsonl", "\n".join(lines)), "line", "problem", "unread")
    assert [line for line, problem, _ in found if not problem] == [1, 4, 7, 11]
    assert [line for line, _, unread in found if unread] == [4, 7]
    assert len(found) == 10


def test_a_broken_first_json_line_is_a_bad_row(tmp_path):
    path = write(tmp_path / "m.json", '{"text": "cut\n' + jsonl({"text": "a"}))
    assert read(path, "text") == [None, "a"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("id,caption\n1,a\n", {}, "no transcript column; its columns are 'id', 'caption'"),
        ("id,text\n1,a\n", {"roles": {"text": "words"}}, "has no column 'words'"),
        ("id,text\n1,a\n", {"roles": {"colour": "id"}}, "no role colour"),
        ("id,text\n1,a\n", {"format": "nemoo"}, "Did you mean nemo"),
        ("id,text\n1,a\n", {"format": "nemo"}, "not valid JSON"),
        ("a,b,c\n", {"header": ("id", "text")}, "do not have the 2 fields"),
        ('[{"text": "a"},\n{"text": "b', {}, r"m\.csv:2: the JSON cannot be read"),
        ('[{"text": "a"}]\n[{"text": "b"}]', {}, "Extra data"),
        (b"PK\x03\x04....", {}, "spreadsheet"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged or cut gzip"),
        (parquet_bytes({"text": ["a"]})[:-9], {}, "cannot be read as Parquet"),
        (parquet_bytes({"label": [3]}), {}, "no transcript column"),
        (parquet_bytes({"text": [["a"]]}), {}, "text does not hold strings"),
    ],
)
def test_input_that_cannot_be_used_says_why(tmp_path, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path / "m.csv", content), "text", **options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_globs_stdin_and_pipes(tmp_path, monkeypatch):
    for name in ("b.csv", "a.csv", "[x].tsv"):
        write(tmp_path / name, f"text\n{name}\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"text\npiped\n"))))
    os.mkfifo(tmp_path / "fifo")
    threading.Thread(target=write, args=(tmp_path / "fifo", "text\nfifo\n"), daemon=True).start()
    manifests = open_manifests([tmp_path / "*.csv", tmp_path / "[x].tsv", "-", tmp_path / "fifo"])
    for _ in range(2):
        texts = [rows_of(manifest)[0]["text"] for manifest in manifests]
        assert texts == ["a.csv", "b.csv", "[x].tsv", "piped", "fifo"]
    with pytest.raises(InputError, match="no file matches"):
        open_manifests([tmp_path / "*.json"])
    with pytest.raises(InputError, match=r"such as .*\.tsv"):
        open_manifests([tmp_path])


def test_parquet_types(tmp_path):
    columns = {
        "id": pa.array([7, 8, 9], pa.int16()),
        "text": pa.array(["a", "b", None]).dictionary_encode(),
        "frames": [1.0, 2.5, 3.0],
        "image": [b"PNG", b"JPG", None],
    }
    path = write(tmp_path / "m", parquet_bytes(columns, row_group_size=2))
    assert read(path, "id", "text", "frames", "media", "problem") == [
        ("7", "a", 1, b"PNG", None),
        ("8", "b", None, b"JPG", None),
        ("9", None, 3, None, "has no value for text"),
    ]
    assert read(path, "unread") == [None, "frames '2.5' is not a whole number", None]
    assert read(path, "media", load_media=False) == [None] * 3
    raw = write(tmp_path / "m", parquet_bytes({"text": [b"a", b"\xff"], "frames": [1, 2]}))
    assert read(raw, "text", "frames") == [("a", 1), (None, 2)]


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars", "datasets"])
def test_tables_in_memory(library):
    module = pytest.importorskip(library)
    columns = {"Sentence": ["x", "007"], "labels": [[1, 1], []], "frames": [3, 4]}
    if library == "datasets":
        data = module.Dataset.from_dict({key: values[::-1] for key, values in columns.items()})
        data = data.select([1, 0])
    else:
        data = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    assert rows_of(open_table(data)) == [{"ids": [1, 1], "frames": 3}, {"ids": [], "frames": 4}]
    as_text = open_table(data, ManifestOptions(tokenizer="chars"))
    assert [row["text"] for row in rows_of(as_text)] == ["x", "007"]


def test_what_is_not_a_table_is_refused():
    with pytest.raises(InputError, match="cannot be read as a table"):
        open_table(object())


@pytest.mark.parametrize(
    ("columns", "values", "flags", "frames"),
    [
        ("frames,duration", "9,n/a", [], 9),
        ("frames,start,end,sample_rate", "9,?,?,?", [], 9),
        ("frames,duration", "n/a,1", [], None),
        ("frames,duration", "n/a,1", ["--model", "wav2vec2"], 49),
        ("frames,duration", "9,n/a", ["--model", "wav2vec2"], None),
        ("audio,duration", "a.wav,n/a", ["--model", "wav2vec2"], 49),
        ("audio,duration,offset", "a.wav,n/a,0.5", ["--model", "wav2vec2"], None),
        ("audio,duration,offset", "a.wav,0.5,n/a", ["--model", "wav2vec2"], None),
        ("num_samples,sample_rate", "16000,8k", ["--model", "wav2vec2"], None),
        ("width,height", "100,?", ["--model", "pool:k=4"], 25),
        ("width,height", "100,?", ["--model", "resize:h=32 pool:k=4"], None),
        ("width,height", "?,?", ["--frames", 7], 7),
    ],
)
def test_an_unreadable_size_matters_only_if_the_verdict_needs_it(
    tmp_path, columns, values, flags, frames
):
    soundfile.write(tmp_path / "a.wav", [0.1] * 16000, 16000)
    path = write(tmp_path / "m.csv", f"text,{columns}\na,{values}\n")
    report = run_cli("check", path, *flags, "--all", "--json").json
    assert report["samples"][0]["frames"] == frames
    assert [finding["code"] for finding in report["findings"]] == ([] if frames else ["bad-row"])
