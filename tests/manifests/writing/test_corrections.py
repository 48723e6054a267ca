"""A correction arrives exactly, nothing else changes, and what cannot be written is refused."""

import csv
import io
import json
import os
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from pyarrow import parquet

from ctcaudit.errors import InputError
from ctcaudit.manifests import split_manifest
from ctcaudit.manifests.parsing import input_file
from tests.manifests.support import (
    ALTO,
    DATASETS,
    cut,
    jsonl,
    kraken_file,
    open_one,
    page,
    page_line,
    read,
    rows_of,
    save_dataset,
    write,
)

PLAIN = [
    "word",
    "é",
    "广",
    "😀",
    "=",
    "'",
    "-",
    "&amp;",
    "<",
    ">",
    "]]>",
    "\u200f",
    "\u202e",
    "#",
    "{",
]
AWKWARD = ['"', '""', ",", ";", "|", "\t", "\n", "\r", " ", "  ", "\\", "\x1b", "\u2028", "\xa0"]
CANNOT_BE_REWRITTEN = {"webdataset", "wenet-shards", "mjsynth"}  # MJSynth's label is a file's name
HOLD_ANY_TEXT = {"csv", "deepspeech", "jsonl", "json", "nemo", "wenet", "lhotse", "speechbrain"}
HOLD_ANY_TEXT |= {"doctr", "mmocr", "parquet"}


def correct(manifest, target, corrections, keep=None):
    keep = [True] * len(rows_of(manifest)) if keep is None else keep
    return split_manifest(manifest, keep, target, None, (), corrections)


def files_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def without_place(rows):
    return [
        {k: v for k, v in row.items() if k not in ("file", "line", "stretches")} for row in rows
    ]


@pytest.mark.parametrize("format", sorted(DATASETS.keys() - CANNOT_BE_REWRITTEN))
def test_a_random_correction_arrives_exactly_or_is_refused(tmp_path, format):
    rng, originals = random.Random(format), DATASETS[format][1]
    manifest = open_one(save_dataset(tmp_path / "in", format))
    before, source = rows_of(manifest), files_in(tmp_path / "in")
    is_folder = (
        format in ("kaldi", "librispeech", "page", "alto", "media-list") or "pairs" in format
    )
    (edited,) = (file for file in originals if b"bookkeeper" in source[file])
    for number in range(24):
        pieces = PLAIN + AWKWARD * (number % 3)
        text = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        (out := tmp_path / str(number)).mkdir()
        target = out / "copy" if is_folder else out / manifest.files[0].name
        try:
            correct(manifest, target, {1: text})
        except InputError as error:
            assert format not in HOLD_ANY_TEXT, text
            assert number % 3, text
            assert f":{before[1]['line']}: the correction" in error.message
            assert not list(out.iterdir())
            continue
        if format == "common-voice":
            write(out / "clip_durations.tsv", originals["clip_durations.tsv"])
        after = rows_of(open_one(target, format=None if format == "media-list" else format))
        assert without_place(after) == without_place([before[0], before[1] | {"text": text}])
        if format == "parquet":
            table = parquet.read_table(manifest.files[0]).drop_columns("text")
            assert parquet.read_table(target).drop_columns("text") == table
            continue
        for file, data in files_in(target if is_folder else out).items():
            (original,) = (each for each in source if f"/{each}".endswith(f"/{file}"))
            head, _, tail = source[original].partition(b"bookkeeper")
            assert data.startswith(head), file
            assert data.endswith(tail) if original == edited else data == head
    assert files_in(tmp_path / "in") == source


@pytest.mark.parametrize("format", sorted(CANNOT_BE_REWRITTEN))
def test_other_formats_refuse_a_correction(tmp_path, format):
    manifest = open_one(save_dataset(tmp_path / "in", format))
    with pytest.raises(InputError, match=r"(:2|row 2): the correction of .*, 'new', cannot"):
        correct(manifest, tmp_path / "out", {1: "new"})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(6))
def test_the_csv_module_reads_every_correction(tmp_path, monkeypatch, seed):
    rng, file = random.Random(seed), io.StringIO()
    delimiter, encoding = rng.choice(",;"), rng.choice(["utf-8", "utf-8-sig", "utf-16"])

    def text():
        return "".join(rng.choices(PLAIN + AWKWARD, k=rng.randrange(4)))

    rows = [[f"u{row}", same := text(), text(), same] for row in range(60)]
    header = ["id", "text", "extra", "sentence"]
    csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    manifest = open_one(write(tmp_path / "m.csv", file.getvalue().encode(encoding)))
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 64)
    corrections = {row: text() for row in rng.sample(range(60), 30)}
    keep = [rng.random() < 0.7 for _ in rows]
    split_manifest(manifest, keep, tmp_path / "a", tmp_path / "b", (), corrections)
    for row, new in corrections.items():
        rows[row][1] = rows[row][3] = new
    for name, side in ("a", True), ("b", False):
        with open(tmp_path / name, encoding=encoding, newline="") as copy:
            found = list(csv.reader(copy, delimiter=delimiter))
        assert found == [header, *(r for r, k in zip(rows, keep, strict=True) if k == side)]


@pytest.mark.parametrize(
    ("before", "text", "after"),
    [
        ("u1 a\nu2\r\nu3 c", "b b", "u1 a\nu2 b b\r\nu3 c"),
        ("u1 a\nu2 u2\n\nu3 c", "", "u1 a\nu2 \n\nu3 c"),
        ("a.jpg\tx\t9\t9\n9.jpg\t9\t9\t9\n", "8", "a.jpg\tx\t9\t9\n9.jpg\t8\t9\t9\n"),
        ("u1|a|a\nu2|b|b\n", "c", "u1|a|a\nu2|b|c\n"),
        ('a.png, "a"\nb.png, ""\n', 'say "hi"', 'a.png, "a"\nb.png, "say \\"hi\\""\n'),
        ("u1 a b\nu2 c <space> d\n", "c d", "u1 a b\nu2 c d\n"),
        ("id, text\n1, a\n2,   b\n", " c", 'id, text\n1, a\n2,   " c"\n'),
        (
            '{"labels":[1]}\n{"labels" : [2],"x":1.0}',
            "3 4",
            '{"labels":[1]}\n{"labels" : [3, 4],"x":1.0}',
        ),
        (
            '{"audio_filepath":"a.wav","text":""}\n{"audio_filepath":"b.wav","normalized_text":"b"}',
            "é",
            '{"audio_filepath":"a.wav","text":""}\n'
            '{"audio_filepath":"b.wav","normalized_text":"b", "text": "\\u00e9"}',
        ),
    ],
)
def test_only_the_transcript_is_replaced(tmp_path, before, text, after):
    correct(open_one(write(tmp_path / "m", before)), tmp_path / "copy", {1: text})
    assert (tmp_path / "copy").read_bytes().decode() == after


def test_a_legacy_encoding_is_kept_and_limits_the_text(tmp_path):
    path = write(tmp_path / "m.csv", "text\nмир\n".encode("cp1251"))
    correct(open_one(path, encoding="cp1251"), tmp_path / "a", {0: "да"})
    assert (tmp_path / "a").read_bytes() == "text\nда\n".encode("cp1251")
    with pytest.raises(InputError, match=r"m\.csv:2: .* cp1251, which has no 'é'"):
        correct(open_one(path, encoding="cp1251"), tmp_path / "a", {0: "é"})


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "dictionary"])
def test_parquet_and_arrow_keep_the_type_of_the_column(tmp_path, kind):
    texts = pa.array(["a", "b", "a"])
    table = pa.table(
        {"text": texts.dictionary_encode() if kind == "dictionary" else texts.cast(kind)}
    )
    parquet.write_table(table, tmp_path / "m.parquet")
    with pa.ipc.new_stream(tmp_path / "m.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    for suffix in ".parquet", ".arrow":
        correct(open_one(tmp_path / f"m{suffix}"), tmp_path / f"a{suffix}", {2: "é"}, [0, 1, 1])
        assert read(tmp_path / f"a{suffix}", "text") == ["b", "é"]
    assert parquet.read_schema(tmp_path / "a.parquet") == table.schema


def test_a_saved_dataset_gets_a_fingerprint_for_its_corrections(tmp_path):
    datasets = pytest.importorskip("datasets")
    columns = {"text": ["a", "b", "c"], "labels": [[1], [2], [3]]}
    datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / "in", num_shards=3)
    manifest = open_one(tmp_path / "in", tokenizer="chars")
    for text in "x", "y":
        assert "not in labels" in correct(manifest, tmp_path / text, {2: text})[0]
    first, second = (datasets.load_from_disk(tmp_path / text) for text in "xy")
    assert second.to_dict() == columns | {"text": ["a", "b", "y"]}
    assert first._fingerprint != second._fingerprint


def test_krakens_alphabet_follows_the_corrections(tmp_path):
    path = kraken_file(tmp_path / "d.arrow", ["a", "b", "c"], b"image")
    correct(open_one(path), tmp_path / "a.arrow", {2: "éé"})
    copy = pa.ipc.open_file(tmp_path / "a.arrow").read_all()
    assert copy["lines"][2].as_py() == {"text": "éé", "im": b"image"}
    assert json.loads(copy.schema.metadata[b"lines"])["alphabet"] == {"a": 1, "b": 1, "é": 2}


def test_a_cut_is_corrected_in_the_supervision_that_changed(tmp_path):
    parts = [{"start": start, "duration": 0.5, "text": "a b"} for start in (1, 0)]
    mixed = {"id": "m", "type": "MixedCut", "tracks": [{"cut": cut("c", "", supervisions=parts)}]}
    path = write(tmp_path / "m.jsonl", jsonl(cut("first", "x"), mixed))

    def texts(corrections, **options):
        correct(open_one(path, **options), tmp_path / "a", corrections)
        record = json.loads((tmp_path / "a").read_text().splitlines()[1])
        return [each["text"] for each in record["tracks"][0]["cut"]["supervisions"]]

    assert texts({1: "a b a c"}) == ["a c", "a b"]
    assert texts({1: "one", 2: "two"}, supervisions=True) == ["one", "two"]
    with pytest.raises(InputError, match=r"m\.jsonl:2: .* exactly one of"):
        texts({1: "x b a y"})


WORDS = (
    '<String ID="a" CONTENT="one"/><SP/><String ID="b" CONTENT=\'two\'><Glyph/></String><SP/>'
    '<String ID="c" CONTENT="thr"/><HYP CONTENT="-"/>'
)


@pytest.mark.parametrize(
    ("text", "strings"),
    [
        ("one it's thr-", {"a": "one", "b": "it's", "c": "thr"}),
        ("one two more thr-", {"a": "one", "b": "two", "c": "more thr"}),
        ("one thr-", {"a": "one", "b": "thr"}),
        ("one two three", {"a": "one", "b": "two", "c": "three"}),
        ("all new", {"a": "all new"}),
        ("", {"a": ""}),
    ],
)
def test_alto_keeps_the_words_that_did_not_change(tmp_path, text, strings):
    path = write(tmp_path / "p.xml", ALTO.replace('<String CONTENT="bookkeeper"/>', WORDS))
    correct(open_one(path), tmp_path / "out", {1: text})
    assert read(tmp_path / "out", "text") == ["see me", text]
    found = ElementTree.parse(tmp_path / "out/p.xml").findall(".//{*}String[@ID]")
    assert {string.get("ID"): string.get("CONTENT") for string in found} == strings


@pytest.mark.parametrize("reading", ["", "<TextEquiv/>", "<TextEquiv><Unicode /></TextEquiv>"])
@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_a_page_line_without_a_text_gets_one(tmp_path, reading, encoding):
    line = f'<TextLine id="é>"><Coords points="1,1 9,1 9,9"/>{reading}<TextStyle/></TextLine>'
    content = re.sub(r"<(/?)(\w)", r"<\1p:\2", page(line)).replace("xmlns", "xmlns:p")
    content = content.replace('"1.0"', f'"1.0" encoding="{encoding}"')
    correct(
        open_one(write(tmp_path / "p.xml", content.encode(encoding))), tmp_path / "out", {0: "é 广"}
    )
    found = ElementTree.parse(tmp_path / "out/p.xml").find(".//{*}TextLine")
    assert [child.tag.partition("}")[2] for child in found] == ["Coords", "TextEquiv", "TextStyle"]
    assert found.findtext("{*}TextEquiv/{*}Unicode") == "é 广"


def test_a_rejected_line_leaves_the_page_and_its_reading_order(tmp_path):
    lines = ['<RegionRefIndexed regionRef="b"/>', page_line("a", "x"), page_line("b", "y")]
    write(tmp_path / "in/page/1.xml", page(*lines))
    write(tmp_path / "in/p.png", "image")
    correct(open_one(tmp_path / "in/page"), tmp_path / "out", {}, [True, False])
    assert files_in(tmp_path / "out") == {"page/1.xml": page(lines[1]).encode(), "p.png": b"image"}


def test_a_folder_of_copies_replaces_only_an_earlier_copy(tmp_path):
    manifest = open_one(save_dataset(tmp_path / "in", "text-pairs"))
    correct(manifest, tmp_path / "out", {0: "first"})
    correct(manifest, tmp_path / "out", {0: "second"}, [True, False])
    assert files_in(tmp_path / "out") == {"s/1.lab": b"second\n", "s/1.wav": b""}
    write(tmp_path / "out/notes.txt", "mine")
    write(tmp_path / "other/s/1.wav", "another clip")
    before = files_in(tmp_path)
    for target in "out", "other", "in", "in/s", ".":
        with pytest.raises(InputError, match=r"not part of a copy|holds an input|is inside"):
            correct(manifest, tmp_path / target, {})
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(("text", "end"), [('"a ""b"""', "\n"), ('"yes, sir"', "\r\n")])
def test_a_correction_that_would_pass_for_csv_quoting_needs_the_format(tmp_path, text, end):
    path, copy = write(tmp_path / "m.tsv", f"id\ttext{end}u1\ta{end}u2\tb{end}"), tmp_path / "a.tsv"
    with pytest.raises(InputError, match=r"m\.tsv:3: .*--manifest-format tsv"):
        correct(open_one(path), copy, {1: text})
    for format in "tsv", "csv":
        correct(open_one(path, format=format), copy, {1: text})
        assert read(copy, "text", format=format) == ["a", text]
    correct(open_one(path), copy, {0: '"Yes"', 1: 'say "hi"'})
    assert read(copy, "text") == ['"Yes"', 'say "hi"']


def test_a_folder_of_copies_may_not_become_part_of_its_dataset(tmp_path):
    manifest = open_one(save_dataset(tmp_path, "text-pairs"))
    with pytest.raises(InputError, match="would become part of that dataset"):
        correct(manifest, tmp_path / "fixed", {})


@pytest.mark.skipif(os.name == "nt", reason="copies of the media stand for links there")
def test_a_backup_is_not_taken_for_an_earlier_copy(tmp_path):
    manifest = open_one(save_dataset(tmp_path / "in", "text-pairs"))
    with pytest.raises(InputError, match="not part of a copy"):
        correct(manifest, save_dataset(tmp_path / "backup", "text-pairs"), {})
