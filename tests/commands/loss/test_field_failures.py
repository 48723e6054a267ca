"""Failures that users of CTC losses commonly meet."""

import numpy as np
import pytest
import torch

from tests.commands.loss.reading import codes, finding, losses, refusal, statuses
from tests.ctc.oracles import log_softmax, make_batch, torch_float64

LENGTHS = ("--lengths", "119,179")


@pytest.fixture
def disputed(rng):
    return rng.standard_normal((368, 2, 29), np.float32), rng.integers(1, 29, 148)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_int32_and_int64_labels_give_torchs_loss(loss, disputed, dtype):
    scores, ids = disputed
    batch = make_batch(scores.transpose(1, 0, 2), [ids[:59], ids[59:]], [119, 179])
    result = loss(scores, ids.astype(dtype), *LENGTHS, "--label-lengths", "59,89")
    assert losses(result) == pytest.approx(torch_float64(batch)[0], rel=1e-6)
    assert (result.code, codes(result)) == (0, [])


def test_int64_read_as_int32_is_named(loss, disputed):
    scores, ids = disputed
    halves = ids.astype("<i8").view("<i4")[:148]
    result = loss(scores, halves, *LENGTHS, "--label-lengths", "59,0")
    assert (result.code, codes(result)) == (1, [(None, "length-mismatch")])
    assert "int64 data is read as int32" in finding(result, "length-mismatch")["hint"]
    assert result.json["summary"]["loss"] is None

    only_labels = loss(scores, halves, *LENGTHS, "--label-lengths", "59,89")
    assert codes(only_labels) == [(0, "blank-in-label"), (1, "blank-in-label")]
    assert "read as int32" in only_labels.json["findings"][0]["hint"]

    only_frames = loss(scores, ids, "--lengths", "119,0", "--label-lengths", "59,89")
    assert "read as int32" in finding(only_frames, "too-few-frames")["hint"]


@pytest.mark.parametrize("classes", [60, 6000])
def test_float_labels_and_large_vocabularies_in_either_layout(loss, rng, classes):
    scores = np.resize(rng.standard_normal(1_000_003).astype(np.float16), (35, 1024, classes))
    labels = rng.integers(1, classes, (1024, 10), np.int32)
    checked = slice(0, 1024, 93)
    expected = torch_float64(make_batch(scores.transpose(1, 0, 2)[checked], labels[checked]))[0]
    result = losses(loss(scores, labels))
    assert result[checked] == pytest.approx(expected, rel=1e-6)
    flat = loss(scores.reshape(-1, classes), labels.astype(np.float32), "--layout", "flat")
    assert losses(flat) == result


def test_a_fractional_label_is_refused(loss):
    scores = np.zeros((4, 2, 5), np.float32)
    message = refusal(loss(scores, np.array([[1, 2], [3.0, 3.5]])))
    assert "position 1 of label 1 is 3.5, not a whole number" in message
    in_text = loss(scores, "1.0 2.0\n3.0 3.5\n")
    assert (in_text.code, statuses(in_text)) == (1, ["ok", "invalid"])
    assert finding(in_text, "bad-row")["line"] == 2


@pytest.mark.parametrize("reduction", ["mean", "sum", "none", "batch-mean"])
def test_zero_infinity(loss, rng, tmp_path, reduction):
    scores = rng.standard_normal((50, 3, 15), np.float32)
    labels = [rng.integers(1, 15, length).tolist() for length in (60, 25, 20)]
    logits = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    arguments = logits.log_softmax(2), torch.tensor([id for label in labels for id in label])
    expected, each = (
        torch.nn.functional.ctc_loss(*arguments, [50] * 3, [60, 25, 20], 0, how, True)
        for how in ("mean" if reduction == "mean" else "sum", "none")
    )
    expected = expected / (3 if reduction == "batch-mean" else 1)
    expected.backward()

    result = loss(scores, labels, "--zero-infinity", "--reduction", reduction, "--grad", "g.npy")
    gradient = np.load(tmp_path / "g.npy")
    assert (result.code, statuses(result)) == (1, ["inf", "ok", "ok"])
    assert losses(result) == pytest.approx(each.tolist(), rel=1e-6)
    assert losses(result)[0] == 0
    assert not gradient[:, 0].any()
    np.testing.assert_allclose(gradient, logits.grad, atol=2e-6, equal_nan=False)
    reduced = None if reduction == "none" else pytest.approx(expected.item(), rel=1e-6)
    assert result.json["summary"]["loss"] == reduced


@pytest.mark.parametrize("scale", [1, 1e4])
def test_blank_first_or_last_and_large_logits(loss, rng, scale):
    scores = rng.standard_normal((30, 2, 12), np.float32) * np.float32(scale)
    labels = rng.integers(1, 12, (2, 9))
    expected = torch_float64(make_batch(scores.transpose(1, 0, 2), labels))[0]
    assert losses(loss(scores, labels)) == pytest.approx(expected, rel=1e-6)
    last = loss(np.roll(scores, -1, axis=2), labels - 1, "--blank", "last")
    assert losses(last) == pytest.approx(expected, rel=1e-6)
    assert codes(last) == []


OCR_LABELS = [[3, 4, 0, 0], [1, 2, 3, 4, 5], [2, 2, 5, 5], [6, 7, 8], [1, 2], [4, 5]]


def ocr_scores(rng):
    scores = log_softmax(rng.standard_normal((8, 6, 10), np.float32))
    scores[:, 3, 7] = -np.inf
    scores[:, 3] = log_softmax(scores[:, 3])
    scores[:, 4] += 3
    return scores


def test_an_ocr_run_that_turns_infinite(loss, rng):
    result = loss(ocr_scores(rng), OCR_LABELS, "--input", "log-probs", "--lengths", "8,3,5,8,8,8")
    assert codes(result) == [
        (0, "blank-in-label"),
        (1, "too-few-frames"),
        (2, "too-few-frames"),
        (3, "zero-probability"),
        (4, "unnormalized-scores"),
    ]
    assert statuses(result) == ["invalid", "inf", "inf", "inf", "ok", "ok"]
    assert losses(result)[4] < 0 < losses(result)[5]
    padding, narrow, repeats, zero, unnormalized = result.json["findings"]
    assert len({each["hint"] for each in result.json["findings"]}) == 5
    assert "--pad 0" in padding["hint"]
    assert narrow["message"] == "needs 5 frames (5 labels + 0 repeats), has 3"
    assert repeats["message"] == "needs 6 frames (4 labels + 2 repeats), has 5"
    assert (zero["frame"], zero["position"]) == (6, 1)  # id 7's last chance, as 8 needs frame 7
    assert "20.09" in unnormalized["message"]
