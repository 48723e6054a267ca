import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.commands.check.datasets import (
    check,
    codes,
    has_note,
    refusal,
    write_csv,
    write_jsonl,
    write_vocab,
)

W2V = ("--model", "wav2vec2")
ROWS = [
    {"id": "fits", "text": "hello", "duration": 1800.0},
    {"id": "short", "text": "hello", "duration": 0.036},
    {"id": "warned", "text": "", "duration": 900.0},
    {"id": "bad", "text": "hello", "duration": -1.0},
    {"id": "repeats", "text": "o" * 20_000, "duration": 720.0},
]


def write(path):
    if path.suffix == ".csv":
        write_csv(path, "id,text,duration", *(row.values() for row in ROWS))
    elif path.suffix == ".jsonl":
        write_jsonl(path, *ROWS)
    else:
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    return path


def ids(report):
    return [sample["id"] for sample in report["samples"]]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_each_row_goes_to_one_file_and_the_clean_one_passes(suffix, tmp_path):
    clean, rejected = tmp_path / f"clean{suffix}", tmp_path / f"rejected{suffix}"
    flags = ["--write-clean", clean, "--write-rejected", rejected, "--max-findings", 1]
    report = check(write(tmp_path / f"m{suffix}"), *W2V, *flags)
    hours = {"clean_hours": 0.75, "rejected_hours": 0.20001}
    assert report["summary"]["split"] == {
        "clean": 2,
        "rejected": 3,
        **hours,
        "rejected_by_code": {"too-few-frames": 2, "bad-row": 1},
    }
    assert has_note(report, f"the rejected rows are in {rejected}")
    kept = check(clean, *W2V)
    assert (kept["ok"], ids(kept)) == (True, ["fits", "warned"])
    assert ids(check(rejected, *W2V)) == ["short", "bad", "repeats"]


def test_a_baseline_does_not_make_a_row_clean_but_ignoring_its_code_does(tmp_path):
    path, clean, known = write(tmp_path / "m.csv"), tmp_path / "clean.csv", tmp_path / "known.json"
    check(path, *W2V, "--write-baseline", known)
    assert codes(check(path, *W2V, "--baseline", known, "--write-clean", clean)) == []
    assert ids(check(clean, *W2V)) == ["fits", "warned"]
    check(path, *W2V, "--ignore", "too-few-frames", "--write-clean", clean)
    assert ids(check(clean, *W2V)) == ["fits", "short", "warned", "repeats"]


def test_the_rejected_hours_include_the_rows_that_the_trainer_drops(tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,duration", ("a", 9), ("a", 1800))
    flags = ["--model", "nemo-conformer", "--set", "model.train_ds.max_duration=20"]
    split = check(path, *flags, "--write-clean", tmp_path / "clean.csv")["summary"]["split"]
    assert (split["clean_hours"], split["rejected_hours"]) == (0.0025, 0.5)


def test_skipped_rows_are_rejected_in_step(tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 32)
    rows = [("?", 9)] * 12 + [("a", 9), ("aa", 1), ("a?", 9), ("aaa", 9)] * 3
    path = write_csv(tmp_path / "m.csv", "text,frames", *rows)
    flags = ["--vocab", write_vocab(tmp_path / "v.json", "<pad>", "a"), "--unknown", "skip-sample"]
    report = check(path, *flags, "--write-clean", tmp_path / "clean.csv")
    assert (tmp_path / "clean.csv").read_text() == "text,frames\n" + "a,9\naaa,9\n" * 3
    hours = {"clean_hours": None, "rejected_hours": None}
    assert report["summary"]["split"] == {
        "clean": 6,
        "rejected": 18,
        **hours,
        "rejected_by_code": {"unknown-token": 15, "too-few-frames": 3},
    }


def test_no_input_or_report_is_overwritten(tmp_path):
    path, vocab = write(tmp_path / "m.csv"), write_vocab(tmp_path / "v.json", "<pad>", "a")
    before = path.read_bytes(), vocab.read_bytes()
    assert "is an input" in refusal(path, *W2V, "--write-clean", path)
    assert "is an input" in refusal(tmp_path / "*.csv", *W2V, "--write-rejected", path)
    assert "is an input" in refusal(path, *W2V, "--vocab", vocab, "--write-clean", vocab)
    out = tmp_path / "out.csv"
    assert "two outputs" in refusal(path, *W2V, "--write-clean", out, "--write-rejected", out)
    assert (path.read_bytes(), vocab.read_bytes()) == before
    assert not out.exists()


def test_several_manifests_are_not_merged(tmp_path):
    paths = [write(tmp_path / name) for name in ("a.csv", "b.csv")]
    assert "one manifest" in refusal(*paths, *W2V, "--write-clean", tmp_path / "clean.csv")


@pytest.mark.parametrize(
    ("listing", "entry"), [("wav.scp", "{} cat a |"), ("segments", "{} r 0 1")]
)
def test_kaldi_utterances_without_a_transcript_are_rejected(listing, entry, tmp_path):
    files = {
        "wav.scp": "r cat a |\n",
        listing: "\n".join([entry.format("u1"), "", entry.format("u2"), entry.format("u3"), ""]),
        "text": "u2 a\n\nu3 b\n",
        "utt2dur": "u1 1\nu2 1\nu3 1\nu3 2\n",
    }
    folder, clean, rejected = (tmp_path / name for name in ("in", "clean", "rejected"))
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(content)
    outputs = ("--write-clean", clean, "--write-rejected", rejected)
    found = check(folder, "--model", "wav2vec2", *outputs)["findings"]
    assert [(each["id"], each["file"], each["line"]) for each in found] == [
        ("u3", str(folder / "text"), 3),
        ("u1", str(folder / listing), 1),
    ]
    assert "has no entry in text" in found[1]["message"]
    assert (clean / listing).read_text().splitlines() == [entry.format("u2")]
    assert (rejected / listing).read_text().splitlines() == [
        entry.format("u1"),
        "",
        entry.format("u3"),
    ]
    assert [(part / "text").read_text() for part in (clean, rejected)] == ["u2 a\n\n", "u3 b\n"]
