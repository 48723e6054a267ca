import pytest

from tests.commands.check.datasets import (
    check,
    codes,
    column,
    refusal,
    write_csv,
    write_jsonl,
    write_vocab,
)


@pytest.fixture
def vocab(tmp_path):
    return write_vocab(tmp_path / "vocab.json", "<pad>", "<unk>", "|", "A", "B")


def test_each_unknown_token_is_one_finding_with_its_count(vocab, tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("AB", 9), ("AaB", 9), ("a?a", 4))
    report = check(path, "--vocab", vocab)
    assert codes(report) == [(None, "unknown-token")] * 2 + [(2, "too-few-frames")]
    first, second = report["findings"][:2]
    assert (first["token"], first["count"], first["line"]) == ("a", 3, 3)
    assert "U+0061" in first["message"]
    assert "--normalize upper" in first["hint"]
    assert (second["token"], second["count"], second["line"]) == ("?", 1, 4)


@pytest.mark.parametrize("policy", ["drop", "skip-sample"])
def test_a_hint_does_not_advise_the_flags_that_were_given(vocab, tmp_path, policy):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("ab?", 9), ("ab", 9))
    [finding] = check(path, "--vocab", vocab, "--normalize", "upper", "--unknown", policy)[
        "findings"
    ]
    assert finding["hint"] == "If the model should learn it, add it to the vocabulary."


def test_skipped_rows_are_outside_the_samples(vocab, tmp_path):
    rows = [("gone.wav", "A?", 1), ("", "AA", 2), ("", "?", "x"), ("", "B", 1)]
    path = write_csv(tmp_path / "m.csv", "speaker,text,frames", *rows)
    report = check(path, "--vocab", vocab, "--unknown", "skip-sample")
    assert (report["summary"]["samples"], report["summary"]["skipped"]) == (3, 1)
    assert [(f["index"], f["line"], f["code"]) for f in report["findings"]] == [
        (None, 2, "unknown-token"),
        (0, 3, "too-few-frames"),
        (1, 4, "bad-row"),
    ]


def test_skipping_every_row_is_not_a_pass(vocab, tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("ab", 9))
    assert "'a', 'b'" in refusal(path, "--vocab", vocab, "--unknown", "skip-sample")


def test_a_token_with_no_id_is_out_of_range(tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("ab", 9))
    report = check(path, "--vocab", write_vocab(tmp_path / "v.json", "<blank>", "a"))
    assert codes(report) == [(None, "unknown-token"), (0, "label-out-of-range")]
    assert "label 2 of 2 is 'b'" in report["findings"][1]["message"]
    assert column(report, "feasible") == [True]


def test_a_label_that_dropping_empties(vocab, tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("?", 9))
    report = check(path, "--vocab", vocab, "--unknown", "drop")
    assert report["findings"][-1]["message"] == "no label is left of '?'"


def test_mixed_unicode(tmp_path):
    rows = [("caf\u00e9 \u00e9t\u00e9 \u00f1", 99), ("cafe\u0301 a\u0300", 99)]
    path = write_csv(tmp_path / "m.csv", "text,frames", *rows)
    [finding] = check(path)["findings"]
    assert (finding["code"], finding["token"], finding["line"]) == ("mixed-unicode", "\u00e9", 3)
    assert "U+00E9 (3 times) and as U+0065 U+0301 (1 time)" in finding["message"]
    assert codes(check(path, "--normalize", "nfc")) == []


def test_the_blank_is_never_guessed(tmp_path):
    rows = [{"labels": labels, "frames": 9} for labels in ([1, 0], [0, 2], [3, -100])]
    path = write_jsonl(tmp_path / "m.jsonl", *rows)
    padding = (2, "label-out-of-range")
    assert codes(check(path)) == [(None, "blank-suspect"), padding]
    assert codes(check(path, "--blank", 2)) == [(1, "blank-in-label"), padding]


def test_ids_that_are_not_numbers_spoil_only_their_row(tmp_path):
    path = write_csv(tmp_path / "m.csv", "text,frames", ("1 x", 9), ("1 1", 2))
    report = check(path, "--tokenizer", "ids")
    assert codes(report) == [(0, "bad-row"), (1, "too-few-frames")]
    assert column(report, "label_length") == [None, 2]
