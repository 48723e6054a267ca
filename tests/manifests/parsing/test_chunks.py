"""Seeded properties: the fast path, the plain path and the standard library all agree."""

import csv
import io
import json
import os
import random

import pytest

from ctcaudit.errors import InputError
from ctcaudit.manifests import ManifestOptions, open_manifests
from ctcaudit.manifests.formats import json_objects
from ctcaudit.manifests.parsing import input_file
from ctcaudit.manifests.parsing.csv_chunks import CsvParser, Dialect
from tests.manifests.support import DATASETS, open_one, read, rows_of, save_dataset, write

ROUNDS = int(os.environ.get("CTCAUDIT_FUZZ_ROUNDS", "1"))
PIECES = ["a", "bb", " ", "é", "广", "😀", "007", '"', ",", ";", "\t", "\n", "\r\n", "\\", "\ufeff"]
JUNK = [
    *(piece.encode() for piece in PIECES),
    *(b"\r", b"\0", b"\xff", b"{", b"}", b"[", b"]", b":", b"|", b"<", b"-", b"-1", b"1e999"),
    *(b"null", b"NaN", b"true", b"[]", b"{}", b"9" * 25, b"\\ud800", b"\\udc00", b"0x1F", b".5"),
]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(5)))


def damaged(rng, data, faults):
    data = bytearray(data)
    for _ in range(faults):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 0, 1, 3, 12])] = rng.choice([b"", *JUNK])
    return bytes(data)


def written_csv(rng, count, delimiter=","):
    """A file from the standard library's writer, and each row's line, text and frames."""
    file = io.StringIO(newline="")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\r\n")
    writer.writerow(["text", "extra", "frames"])
    line, expected = 2, []
    for frames in range(count):
        text, extra = random_text(rng), random_text(rng)
        writer.writerow([text, extra, frames])
        expected.append((line, text, frames))
        line += 1 + (text + extra).count("\n")
        if rng.random() < 0.1:
            file.write("\n")
            line += 1
    return file.getvalue(), expected


@pytest.mark.parametrize("seed", range(12 * ROUNDS))
def test_what_the_csv_module_writes_is_read_back_at_any_chunk_size(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    content, expected = written_csv(rng, 60, rng.choice(",;\t"))
    path = write(tmp_path / "m.csv", content.encode(rng.choice(["utf-8", "utf-16"])))
    monkeypatch.setattr(input_file, "CHUNK_BYTES", rng.choice([5, 64, 333]))
    assert read(path, "line", "text", "frames") == expected


def test_a_file_of_several_real_chunks_takes_the_fast_path(tmp_path, monkeypatch):
    rows = "".join(f'u{row},"{"two" * 30}\nlines",{row}\n' for row in range(90_000))
    shards = list(open_one(write(tmp_path / "m.csv", "id,text,frames\n" + rows)).shards())
    with monkeypatch.context() as patch:
        patch.delattr(CsvParser, "read_with_python")
        tables = [shard.read() for shard in shards]
    monkeypatch.setattr(CsvParser, "read_with_arrow", lambda *_: None)
    assert len(shards) == 3
    assert tables == [shard.read() for shard in shards]
    lines = [line for table in tables for line in table["line"].to_pylist()]
    assert lines == list(range(2, 180_002, 2))


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_broken_quotes_spoil_the_lines_at_which_a_fresh_csv_reader_fails(seed):
    rng = random.Random(seed)
    lines = ["".join(rng.choices('a,""', k=rng.randrange(1, 6))) + "\n" for _ in range(500)]
    expected, index = [], 0
    while index < len(lines):
        reader = csv.reader(lines[index:], strict=True)
        try:
            expected.append((index, next(reader)))
            index += reader.line_num
        except csv.Error:
            expected.append((index, None))
            index += 1
    records = Dialect(",", quoted=True).records("".join(lines).encode(), 0)
    assert [record[:2] for record in records] == expected


def json_lines(rng, count):
    rows = (
        {
            "id": row,
            "text": random_text(rng),
            "labels": [row, 2],
            "frames": row,
            "duration": row / 8,
        }
        for row in range(count)
    )
    return "".join(json.dumps(row, ensure_ascii=rng.random() < 0.5) + "\n" for row in rows)


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl"])
@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_damaged_rows_read_the_same_on_both_paths_and_in_any_chunks(
    tmp_path, monkeypatch, kind, seed
):
    rng = random.Random(seed)
    if kind == "jsonl":
        content = json_lines(rng, 80)
    else:
        content = written_csv(rng, 80, "," if kind == "csv" else "\t")[0]
    header, _, body = content.encode().partition(b"\n")
    path = write(tmp_path / "m", header + b"\n" + damaged(rng, body, 25))
    tokenizer = rng.choice([None, "chars"])
    manifest = open_one(path, format=kind, encoding="utf-8", tokenizer=tokenizer)
    whole = rows_of(manifest)
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 40)
    assert rows_of(manifest) == whole
    monkeypatch.setattr(CsvParser, "read_with_arrow", lambda *_: None)
    monkeypatch.setattr(json_objects, "read_with_arrow", lambda *_: None)
    assert rows_of(manifest) == whole


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_a_json_document_is_read_as_the_json_module_reads_it(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = {f"u{row}": {"text": random_text(rng), "x": [1.5e-9, None, True]} for row in range(20)}
    document = rows if seed % 2 else list(rows.values())
    text = json.dumps(document, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
    manifest = open_one(write(tmp_path / "m.json", text))
    monkeypatch.setattr(input_file, "CHUNK_BYTES", rng.choice([1, 7, 100]))
    assert [row["text"] for row in rows_of(manifest)] == [row["text"] for row in rows.values()]


@pytest.mark.parametrize("format", DATASETS)
def test_damage_is_noticed_and_never_crashes(tmp_path, format):
    path = save_dataset(tmp_path, format)
    sound, noticed = rows_of(open_one(path)), 0
    for seed in range(25 * ROUNDS):
        rng = random.Random(seed)
        file = tmp_path / rng.choice(sorted(DATASETS[format][1]))
        intact = file.read_bytes()
        write(file, damaged(rng, intact, rng.choice([1, 1, 2, 6])))
        try:
            options = ManifestOptions(format=rng.choice([None, format]))
            rows = [row for each in open_manifests([path], options) for row in rows_of(each)]
            noticed += any("problem" in row for row in rows)
        except InputError as error:
            assert error.hint
            noticed += 1
        write(file, intact)
    assert noticed or format == "librispeech"  # there any line is an id and its words
    assert rows_of(open_one(path)) == sound


@pytest.mark.parametrize("format", sorted(DATASETS.keys() - {"parquet", "page", "alto"}))
def test_a_bad_byte_in_a_label_spoils_that_row_alone(tmp_path, format):
    path = save_dataset(tmp_path, format)
    sound, _ = rows_of(open_one(path))
    for name in DATASETS[format][1]:
        data = (tmp_path / name).read_bytes()
        write(tmp_path / name, data.replace(b"bookkeeper", b"book\xffeeper"))
    first, second = rows_of(open_one(path, encoding="utf-8"))
    assert first == sound
    assert "not valid" in second["problem"]


@pytest.mark.parametrize(
    ("content", "raw"),
    [
        ('text,frames\na,1\n"b\r\nc",x\r\n\nd,2', [None, '"b\r\nc",x', None]),
        ('text,frames\na,1,1\n"b\nc",x\n"d,2\ne,3', ["a,1,1", '"b\nc",x', '"d,2', None]),
        (
            '{"text": "a", "frames": 1}\n\n{"text": "b",  "frames": -1}',
            [None, '{"text": "b",  "frames": -1}'],
        ),
        ('[{"text": "a"},\n {"text":\n7}, 5]', [None, '{"text":\n7}', "5"]),
        ("a.jpg\tb\nb.jpg\tc\n" + "é" * 300, [None, None, "é" * 200]),
    ],
)
def test_a_bad_row_carries_its_own_text(tmp_path, content, raw):
    assert read(write(tmp_path / "m", content), "raw") == raw


def test_sound_rows_have_no_raw_column(tmp_path):
    (shard,) = open_one(save_dataset(tmp_path, "csv")).shards()
    assert "raw" not in shard.read().column_names
