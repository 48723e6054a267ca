"""Kept and rejected rows, written back in the manifest's own format."""

import errno
import gzip
import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests import keep_whole_records, split_manifest
from ctcaudit.manifests.parsing import input_file
from tests.manifests.support import (
    DATASETS,
    cut,
    jsonl,
    open_one,
    read,
    rows_of,
    save_dataset,
    write,
)
from tests.support import run_cli

IDS_ONLY = {"librispeech", "webdataset", "wenet-shards", "gt-pairs", "page", "alto", "text-pairs"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", sorted(DATASETS.keys() - IDS_ONLY - {"media-list"}))
def test_each_row_goes_to_one_side_and_the_clean_side_passes(tmp_path, format):
    path = save_dataset(tmp_path / "in", format)
    before, original = contents(tmp_path), open_one(path)
    clean, rejected = tmp_path / f"clean{path.suffix}", tmp_path / f"rejected{path.suffix}"
    judged = ("--frames", 12, "--media", "skip")
    result = run_cli("check", path, *judged, "--write-clean", clean, "--write-rejected", rejected)
    assert result.code == 1
    assert (read(clean, "text"), read(rejected, "text")) == (["see me"], ["bookkeeper"])
    assert open_one(clean).format == original.format
    assert run_cli("check", clean, *judged).code == 0
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("format", sorted(IDS_ONLY))
def test_other_formats_give_their_ids(tmp_path, format):
    manifest = open_one(save_dataset(tmp_path / "in", format))
    (note,) = split_manifest(manifest, np.array([True, False]), tmp_path / "a", tmp_path / "b")
    ids = [row["id"] + "\n" for row in rows_of(manifest)]
    assert [(tmp_path / name).read_text() for name in "ab"] == ids
    assert "ids" in note


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_rows_are_kept_byte_for_byte(tmp_path, monkeypatch, encoding):
    head = "Title\r\n\r\ntext;frames\r\n"
    rows = ['"café\r\nnoir";12,0\r\n\r\n', "too;many;fields\n", ' é "x" ; 3\r', "last;4"]
    path = write(tmp_path / "m.csv", (head + "".join(rows)).encode(encoding))
    manifest = open_one(path, encoding=encoding if encoding == "cp1252" else None)
    monkeypatch.setattr(input_file, "CHUNK_BYTES", 16)
    split_manifest(manifest, np.array([1, 0, 1, 0], bool), tmp_path / "a", tmp_path / "b.gz")
    assert (tmp_path / "a").read_bytes() == (head + rows[0] + rows[2]).encode(encoding)
    unpacked = gzip.decompress((tmp_path / "b.gz").read_bytes())
    assert unpacked == (head + rows[1] + rows[3]).encode(encoding)


@pytest.mark.parametrize("keep", [[1, 1, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]])
def test_a_json_document_stays_valid(tmp_path, keep):
    rows = {f"u{row}": {"text": "é", "more": [row]} for row in range(3)}
    manifest = open_one(write(tmp_path / "m.json", json.dumps(rows, indent=2) + "\n"))
    split_manifest(manifest, np.array(keep, bool), tmp_path / "a.json", None)
    kept = {key: row for (key, row), wanted in zip(rows.items(), keep, strict=True) if wanted}
    written = (tmp_path / "a.json").read_text()
    assert written == json.dumps(kept, indent=2) + "\n" if kept else json.loads(written) == {}


def test_parquet_keeps_its_schema(tmp_path):
    columns = {
        "text": pa.array(["a", "b", "c"], pa.large_string()),
        "extra": pa.array([{"x": [1]}, None, {"x": []}]),
        "kind": pa.array(["p", "q", "p"]).dictionary_encode(),
    }
    parquet.write_table(pa.table(columns, metadata={"huggingface": "{}"}), tmp_path / "m.parquet")
    original = parquet.read_table(tmp_path / "m.parquet")
    split_manifest(
        open_one(tmp_path / "m.parquet"), np.array([1, 0, 1], bool), tmp_path / "a", None
    )
    written = parquet.read_table(tmp_path / "a")
    assert written.schema.equals(original.schema, check_metadata=True)
    assert written.to_pylist() == original.to_pylist()[::2]


def test_a_kaldi_folder_stays_in_step(tmp_path):
    files = {
        "text": "u1 a\nu2 b\nu3 c\n",
        "segments": "u1 r1 0 1\nu2 r1 1 2\nu3 r2 0 1\n",
        "wav.scp": "r1 /a.wav\nr2 /b.wav\n",
        "utt2spk": "u1 s1\nu2 s1\nu3 s2\n",
        "spk2utt": "s1 u1 u2\ns2 u3\n",
        "spk2gender": "s1 f\ns2 m\n",
        "frame_shift": "0.01\n",
        "stm": "other\n",
    }
    for name, content in files.items():
        write(tmp_path / "in" / name, content)
    keep = np.array([True, False, False])
    notes = split_manifest(open_one(tmp_path / "in"), keep, tmp_path / "a", tmp_path / "b")
    assert {path.name: data.decode() for path, data in contents(tmp_path / "a").items()} == {
        "text": "u1 a\n",
        "segments": "u1 r1 0 1\n",
        "wav.scp": "r1 /a.wav\n",
        "utt2spk": "u1 s1\n",
        "spk2utt": "s1 u1\n",
        "spk2gender": "s1 f\n",
        "frame_shift": "0.01\n",
    }
    assert (tmp_path / "b" / "wav.scp").read_text() == files["wav.scp"]
    assert notes == ["not copied, as they are not keyed by id: stm"]


def test_kaldi_s_repeated_and_untranscribed_ids_go_with_their_rows(tmp_path):
    write(tmp_path / "in/text", "u1 a\n\nu1 b\nu2 c")
    write(tmp_path / "in/wav.scp", "u0 /0.wav\nu1\t/1.wav\r\nu2 /2.wav\n")
    keep = np.array([False, True, True, False])
    split_manifest(open_one(tmp_path / "in"), keep, tmp_path / "a", tmp_path / "b")
    assert [
        (tmp_path / side / name).read_bytes() for side in "ab" for name in ("text", "wav.scp")
    ] == [
        b"u1 b\nu2 c",
        b"u1\t/1.wav\r\nu2 /2.wav\n",
        b"u1 a\n\n",
        b"u0 /0.wav\nu1\t/1.wav\r\n",
    ]


@pytest.mark.parametrize("as_array", [False, True])
def test_a_cut_is_kept_only_if_all_its_supervisions_are(tmp_path, as_array):
    two = [{"start": 0, "duration": 0.5, "text": "a"}] * 2
    cuts = [
        cut(key, "", supervisions=parts) for key, parts in zip("abc", (two, [], two), strict=True)
    ]
    path = write(tmp_path / "m.json", json.dumps(cuts) if as_array else jsonl(*cuts))
    manifest = open_one(path, supervisions=True)
    keep = keep_whole_records(manifest, np.array([True, False, False, True, True]))
    split_manifest(manifest, keep, tmp_path / "a", tmp_path / "b")
    assert (read(tmp_path / "a", "id"), read(tmp_path / "b", "id")) == (["c"], ["a", "b"])


def test_all_of_fairseq_s_label_files_follow(tmp_path):
    table = save_dataset(tmp_path, "fairseq")
    write(tmp_path / "train.ltr", "s e e | m e |\nb o o k |\n")
    split_manifest(open_one(table), np.array([False, True]), tmp_path / "a.tsv", None)
    assert [(tmp_path / f"a.{kind}").read_text() for kind in ("tsv", "wrd", "ltr")] == [
        "/corpus\nb.flac\t900\n",
        "bookkeeper\n",
        "b o o k |\n",
    ]


@pytest.mark.parametrize(
    ("format", "target"),
    [
        ("csv", "m.csv"),
        ("kaldi", "train"),
        ("fairseq", "train.csv"),
        ("common-voice", "clip_durations.tsv"),
    ],
)
def test_an_input_is_never_replaced(tmp_path, format, target):
    manifest = open_one(save_dataset(tmp_path, format))
    with pytest.raises(InputError, match="is an input"):
        split_manifest(manifest, np.array([True, False]), tmp_path / target, None)


@pytest.mark.parametrize("format", ["csv", "kaldi", "fairseq"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_on_the_second_side_leaves_nothing_new(tmp_path, monkeypatch, format, fault):
    manifest = open_one(save_dataset(tmp_path / "in", format))
    if format != "kaldi":
        write(tmp_path / "a.tsv", "earlier")
    before, encode = contents(tmp_path), input_file.InputFile.encode

    def fail_on_rejected(self, data):
        if b"bookkeeper" in data:
            raise fault
        return encode(self, data)

    monkeypatch.setattr(input_file.InputFile, "encode", fail_on_rejected)
    with pytest.raises((CtcAuditError, KeyboardInterrupt)):
        split_manifest(manifest, np.array([True, False]), tmp_path / "a.tsv", tmp_path / "b.tsv")
    assert contents(tmp_path) == before
    assert not (tmp_path / "b.tsv").exists()


def test_a_note_says_when_relative_paths_would_break(tmp_path):
    manifest, keep = open_one(save_dataset(tmp_path / "in", "csv")), np.array([True, False])
    assert split_manifest(manifest, keep, tmp_path / "in" / "clean.csv", None) == []
    (note,) = split_manifest(manifest, keep, tmp_path / "clean.csv", None)
    assert "relative media paths" in note


def test_a_manifest_that_changed_is_not_split(tmp_path):
    manifest = open_one(save_dataset(tmp_path, "csv"))
    with pytest.raises(InputError, match="changed"):
        split_manifest(manifest, np.array([True]), tmp_path / "a", None)


def test_a_list_of_media_is_split_with_its_repeats(tmp_path):
    path = save_dataset(tmp_path, "media-list")
    write(path, "gt/1.nrm.png\ngt/2.png\ngt/1.nrm.png\n")
    split_manifest(open_one(path), np.array([True, False]), tmp_path / "a.files", None)
    assert (tmp_path / "a.files").read_text() == "gt/1.nrm.png\n" * 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
@pytest.mark.parametrize("format", ["csv", "kaldi", "fairseq", "page", "text-pairs"])
@pytest.mark.parametrize("corrections", [None, {0: "new"}])
def test_a_copy_of_private_files_is_private(tmp_path, format, corrections):
    manifest = open_one(save_dataset(tmp_path / "in", format))
    for path in contents(tmp_path):
        path.chmod(0o600)
    (tmp_path / "out").mkdir()
    split_manifest(manifest, [True, False], tmp_path / "out/a", tmp_path / "out/b", (), corrections)
    assert {path.stat().st_mode & 0o077 for path in contents(tmp_path / "out")} == {0}
