"""Faults that users of CTC toolkits have reported in public, each in its smallest form."""

import numpy as np
import pytest

from tests.commands.check.datasets import check, codes, column, write_csv, write_jsonl, write_vocab
from tests.media.clips import encode

ICEFALL = ["--model", "zipformer"]
CONV2D = ["--model", "espnet-conv2d"]
SUBSAMPLED_TWICE = ["--model", "wav2vec2 conv:k=3,s=2,times=2"]
MRZ = "P<UTOSAMPLE<<ANNA".ljust(44, "<")
LINE = {"text": "abcdefghijklmnopqrstuvwxy", "width": 160, "height": 32}

# The row, the flags, and the frames that it needs and has.
CASES = {
    "a filter that forgets repeats": ({"labels": [5, 5, 7], "feature_frames": 19}, ICEFALL, 4, 3),
    "more frames than labels": ({"text": "mmss" + "abc" * 9 + "ab", "frames": 34}, [], 35, 34),
    "a margin of two": ({"text": "bookkeeper", "frames": 12}, [], 13, 12),
    "a very short cut": ({"labels": [1, 2, 3], "feature_frames": 11}, CONV2D, 3, 2),
    "a wrong transcript": ({"text": "你好" * 20, "feature_frames": 100}, CONV2D, 40, 24),
    "chance repeats": ({"labels": [1, 1, 2, 2], "frames": 5}, [], 6, 5),
    "subsampled twice": ({"text": "hello world", "num_samples": 16000}, SUBSAMPLED_TWICE, 12, 11),
    "a repeat on two frames": ({"labels": [1, 1], "frames": 2}, [], 3, 2),
    "no repeat on two frames": ({"labels": [1, 2], "frames": 2}, [], 2, 2),
    "a tiny clip": ({"text": "ab" * 16, "frames": 10}, [], 32, 10),
    "time masks": ({"text": "ok", "num_samples": 3280}, ["--model", "wav2vec2"], 2, 10),
    "pooled to 40": ({"text": MRZ, "width": 2000, "height": 48}, ["--model", "paddleocr"], 72, 40),
    "under the length cap": ({"text": "a" + "ab" * 31, "frames": 63}, [], 64, 63),
    "a narrow line": (LINE, ["--model", "pylaia"], 25, 20),
    "the same line scaled up": (LINE, ["--model", "pylaia", "--height", 128], 25, 80),
    "two equal labels": ({"text": "aa", "frames": 2}, [], 3, 2),
    "two equal labels that fit": ({"text": "aa", "frames": 3}, [], 3, 3),
}


@pytest.mark.parametrize(("row", "flags", "needs", "has"), CASES.values(), ids=CASES)
def test_frames(row, flags, needs, has, tmp_path):
    report = check(write_jsonl(tmp_path / "m.jsonl", {"id": "u1", **row}), *flags)
    assert (column(report, "min_frames"), column(report, "frames")) == ([needs], [has])
    expected = [] if has >= needs else [("too-few-frames", "u1", 1)]
    assert [(f["code"], f["id"], f["line"]) for f in report["findings"]] == expected


@pytest.mark.parametrize("text", ["", "a"])
def test_a_segment_too_short_for_the_model(text, tmp_path):
    report = check(write_jsonl(tmp_path / "m.jsonl", {"text": text, "feature_frames": 5}), *CONV2D)
    assert (codes(report), column(report, "feasible")) == ([(0, "input-too-short")], [False])


def test_an_empty_transcript(tmp_path):
    report = check(write_jsonl(tmp_path / "m.jsonl", {"text": "", "frames": 3}))
    assert (codes(report), report["ok"]) == ([(0, "empty-label")], True)


def test_ids_at_and_past_the_blank(tmp_path):
    vocab = write_vocab(tmp_path / "v.json", *map(chr, range(65, 65 + 39)))
    path = write_jsonl(tmp_path / "m.jsonl", {"labels": [38, 39, 40, 0], "frames": 9})
    report = check(path, "--vocab", vocab, "--blank", "last")
    assert codes(report) == [(0, "blank-in-label"), (0, "label-out-of-range")]
    assert [finding["position"] for finding in report["findings"]] == [1, 2]


def test_an_id_equal_to_the_vocabulary_size(tmp_path):
    vocab = write_vocab(tmp_path / "v.json", "<pad>", *map(chr, range(65, 65 + 28)))
    rows = [{"labels": [1, last], "frames": 9} for last in (28, 29)]
    report = check(write_jsonl(tmp_path / "m.jsonl", *rows), "--vocab", vocab)
    assert codes(report) == [(1, "label-out-of-range")]


@pytest.mark.parametrize(("order", "fault"), [("A 9\nB 8\n", 1), ("B 9\nA 8\n", 0)])
def test_a_dictionary_in_another_order_gives_other_ids(order, fault, tmp_path):
    # fairseq numbers the lines from 4, so the blank 4 is whichever letter comes first.
    (tmp_path / "dict.ltr.txt").write_text(order)
    path = write_csv(tmp_path / "m.csv", "text,frames", ("B", 2), ("A", 2))
    report = check(path, "--vocab", tmp_path / "dict.ltr.txt", "--blank", 4)
    assert codes(report) == [(fault, "blank-in-label")]


def test_lower_casing_against_an_alphabet_of_capitals(tmp_path):
    vocab = write_vocab(tmp_path / "v.json", *"AB0123456789")
    path = write_csv(tmp_path / "m.csv", "text,frames", ("A12", 9), ("12", 9))
    report = check(path, "--vocab", vocab, "--normalize", "lower", "--unknown", "skip-sample")
    assert (report["summary"]["skipped"], report["summary"]["samples"]) == (1, 1)


def test_dropping_a_combining_mark_makes_a_repeat(tmp_path):
    vocab = write_vocab(tmp_path / "v.json", "<blank>", "e")
    path = write_jsonl(tmp_path / "m.jsonl", {"text": "e\u0327e", "frames": 2})
    report = check(path, "--vocab", vocab, "--unknown", "drop")
    assert (column(report, "label_length"), column(report, "min_frames")) == ([2], [3])
    assert "U+0327" in report["findings"][0]["message"]


def test_a_clip_of_zeros(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(np.zeros(48_000)))
    path = write_csv(tmp_path / "m.csv", "audio,text", ("a.wav", "yes"))
    report = check(path, "--model", "deepspeech2", "--media", "full")
    assert (codes(report), column(report, "feasible")) == ([(0, "bad-signal")], [True])


def test_the_space_is_the_blank(tmp_path):
    path = write_jsonl(tmp_path / "m.jsonl", {"labels": [3, 0, 4], "frames": 9})
    assert codes(check(path, "--blank", 0)) == [(0, "blank-in-label")]


def test_an_unmatched_quote_in_common_voice(tmp_path):
    path = tmp_path / "train.tsv"
    path.write_text('client_id\tpath\tsentence\nc\ta.mp3\t"Go on\nc\tb.mp3\tstop\n')
    assert column(check(path, "--frames", 99, "--media", "skip"), "label_length") == [6, 4]
