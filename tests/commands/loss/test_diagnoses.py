import math

import numpy as np
import pytest

from tests.commands.loss.reading import codes, finding, losses, statuses
from tests.ctc.oracles import confident_scores, enumerated_loss, log_softmax
from tests.support import SAMPLE_DATA, run_cli

KNOWN = np.float32([[0.1, 0.6, 0.1, 0.1, 0.1], [0.1, 0.1, 0.6, 0.1, 0.1]])


def test_the_known_value(loss):
    result = loss(KNOWN, [[1, 2]])
    assert losses(result) == pytest.approx([2.4629], abs=5e-5)
    assert result.json["summary"]["loss"] == pytest.approx(1.2314, abs=5e-5)
    assert (result.code, codes(result)) == (0, [(None, "looks-like-probs")])
    as_probs = loss(KNOWN, [[1, 2]], "--input", "probs")
    assert losses(as_probs) == pytest.approx([-2 * math.log(0.6)])
    assert codes(as_probs) == []


def test_the_sample_data_needs_no_flags():
    result = run_cli("loss", "logits.npy", "labels.txt", "--json", cwd=SAMPLE_DATA)
    assert (result.code, codes(result)) == (1, [(3, "too-few-frames"), (5, "blank-in-label")])
    assert finding(result, "too-few-frames")["line"] == 4


def test_mean_counts_an_empty_label_as_one(loss):
    result = loss(np.zeros((4, 2, 3), np.float32), [[1, 2], []])
    assert losses(result) == pytest.approx([1.6864, 4.3944], abs=5e-5)
    assert result.json["summary"]["loss"] == pytest.approx(2.6188, abs=5e-5)
    assert (result.code, codes(result)) == (0, [(1, "empty-label")])


def test_one_bad_sample_hides_no_other(loss, tmp_path):
    scores = np.zeros((3, 9, 3), np.float32)
    scores[1, 4, 2] = scores[0, 5, 0] = scores[2, 8] = np.nan
    labels = [[1], [3], [-7], [0], [1], [1, 1, 1], [1], [1], [1]]
    result = loss(scores, labels, "--lengths", "3,3,3,3,3,3,4,-1,2", "--grad", "g.npy")
    assert codes(result) == [
        (1, "label-out-of-range"),
        (2, "label-out-of-range"),
        (3, "blank-in-label"),
        (4, "nan-scores"),
        (5, "too-few-frames"),
        (5, "nan-scores"),
        (6, "length-mismatch"),
        (7, "length-mismatch"),
    ]
    assert statuses(result) == ["ok", *["invalid"] * 3, "nan", "nan", "invalid", "invalid", "ok"]
    assert losses(result) == [pytest.approx(math.log(4.5)), *[None] * 7, pytest.approx(math.log(3))]
    summary = result.json["summary"]
    assert [summary[key] for key in ("feasible", "infeasible", "unjudged")] == [6, 1, 2]
    gradient = np.load(tmp_path / "g.npy")
    assert np.isnan(gradient[:, 1:7]).all()
    assert np.isfinite(gradient[:, [0, 8]]).all()
    assert not gradient[2, 8].any()


def test_the_blank_and_a_larger_id_in_one_label(loss):
    result = loss(np.zeros((9, 40), np.float32), [[38, 39, 40, 0]], "--blank", "last")
    assert finding(result, "blank-in-label")["position"] == 1
    assert finding(result, "label-out-of-range")["position"] == 2


def test_an_id_is_not_wrapped_to_32_bits(loss):
    for labels in (np.array([[2**32 + 1]]), np.array([[2**64 - 1]], np.uint64), [[10**25]]):
        assert codes(loss(np.zeros((3, 3), np.float32), labels)) == [(0, "label-out-of-range")]


@pytest.mark.parametrize(
    ("value", "columns", "flags", "words"),
    [
        (np.nan, 2, [], "frame 1 has NaN in class 2"),
        (np.inf, 1, [], "frame 1 has +inf in class 1"),
        (-np.inf, slice(None), [], "frame 1 is -inf in every class"),
        (-0.25, 0, ["--input", "probs"], "frame 1 has the negative probability -0.25"),
    ],
)
def test_nan_is_traced_to_its_cell(loss, value, columns, flags, words):
    scores = np.full((3, 4), 0.25, np.float16)
    scores[1, columns] = value
    result = loss(scores, [[1]], *flags, "--zero-infinity")
    assert words in finding(result, "nan-scores")["message"]
    assert (statuses(result), losses(result)) == (["nan"], [None])


def test_zero_probability_names_the_first_frame_that_no_whole_path_survives(loss, rng):
    probs = rng.dirichlet(np.ones(3), (80, 5)) * (rng.random((80, 5, 3)) > 0.35)
    labels = [rng.integers(1, 3, rng.integers(0, 4)).tolist() for _ in probs]
    result = loss(probs, labels, "--input", "probs")
    named = {
        f["index"]: f["frame"] for f in result.json["findings"] if f["code"] == "zero-probability"
    }
    expected = {}
    for n, label in enumerate(labels):
        for frame in range(5):
            rest_allowed = np.concatenate([probs[n, : frame + 1], np.ones((4 - frame, 3))])
            if enumerated_loss(rest_allowed, label, 0) == math.inf:
                expected[n] = frame
                break
    assert named == expected
    assert len(expected) > 10


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounded_log_probs_are_normalized(loss, rng, dtype):
    scores = log_softmax(np.stack([np.zeros((6, 4000)), 3 * rng.standard_normal((6, 4000))]))
    if dtype == "bfloat16":
        bits = (scores.astype(np.float32).view(np.uint32) + 0x8000) >> 16
        scores = bits.astype(np.uint16).view("V2")
    result = loss(
        scores if dtype == "bfloat16" else scores.astype(dtype), [[1], [2]], "--input", "log-probs"
    )
    assert (codes(result), result.json["settings"]["rows_look_like"]) == ([], "log-probabilities")
    assert dtype in result.json["settings"]["scores"]


@pytest.mark.parametrize("kind", ["probs", "log-probs"])
def test_rounding_to_float16_does_not_excuse_a_twentieth(loss, rng, kind):
    probs = 0.95 * rng.dirichlet(np.ones(30), 6)
    scores = (probs if kind == "probs" else np.log(probs)).astype(np.float16)
    assert codes(loss(scores, [[1]], "--input", kind)) == [(0, "unnormalized-scores")]


def test_logits_passed_as_log_probs(loss):
    scores = np.full((2, 3), 2, np.float32)
    result = loss(scores, [[1]], "--input", "log-probs")
    assert losses(result) == pytest.approx([-5.0986], abs=5e-5)
    assert (result.code, codes(result)) == (1, [(0, "unnormalized-scores")])
    assert "--input log-probs reproduces" in loss(scores, [[1]]).json["notes"][0]
    probs = loss(KNOWN, [[1]], "--input", "log-probs")
    assert "--input probs" in finding(probs, "unnormalized-scores")["hint"]


def test_padding_rows_count_only_within_the_length(loss, rng):
    scores = log_softmax(rng.standard_normal((6, 5), np.float32))
    scores[4:] = 0
    assert codes(loss(scores, [[1]], "--input", "log-probs", "--lengths", "4")) == []
    found = finding(loss(scores, [[1]], "--input", "log-probs"), "unnormalized-scores")
    assert found["frame"] == 4
    assert "length should be 4" in found["hint"]


def test_a_blank_at_the_other_end(loss, rng):
    labels = rng.integers(1, 11, (3, 8))
    first = np.stack([confident_scores(rng, label, 40, 12, 9) for label in labels])
    last = first[:, :, ::-1]
    assert codes(loss(first, labels)) == codes(loss(last, 11 - labels, "--blank", "last")) == []
    assert "--blank last" in finding(loss(last, 11 - labels), "blank-suspect")["hint"]
    assert (
        "--blank first" in finding(loss(first, labels, "--blank", "last"), "blank-suspect")["hint"]
    )
    assert codes(loss(np.zeros_like(first), labels, "--blank", "last")) == []


@pytest.mark.parametrize(("library", "longest"), [("cudnn", 255), ("warp-ctc", 639)])
def test_label_length_limits_of_other_libraries(loss, library, longest):
    labels = [[1 + i % 2 for i in range(length)] for length in (longest, longest + 1)]
    result = loss(np.zeros((700, 2, 3), np.float32), labels, "--backend-limits", library)
    assert (result.code, codes(result)) == (0, [(1, "backend-limit")])


def test_what_else_keeps_torch_from_cudnn(loss):
    flags = "--backend-limits", "cudnn", "--blank", "last", "--lengths", "5,4"
    result = loss(np.zeros((5, 2, 3)), [[1], [1]], *flags)
    messages = [each["message"] for each in result.json["findings"]]
    for message, words in zip(
        messages, ["float64", "blank is 2", "4 of the batch's 5"], strict=True
    ):
        assert words in message


def test_a_baseline_follows_samples_that_move(loss):
    scores = np.zeros((2, 3, 4), np.float32)
    loss(scores, [[1], [2, 2], [3]], "--write-baseline", "known.json")
    assert loss(scores, [[2, 2], [1], [3]], "--baseline", "known.json").code == 0
    assert codes(loss(scores, [[2, 2], [1, 1], [3]], "--baseline", "known.json")) == [
        (1, "too-few-frames")
    ]


def test_16_bit_log_probs_saved_as_float32_are_normalized(loss, rng):
    exact = log_softmax(3 * rng.standard_normal((40, 30), np.float32))
    rounded = ((exact.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    assert abs(np.log(np.exp(rounded).sum(axis=1))).max() > 0.001
    assert codes(loss(rounded, [[1]], "--input", "log-probs")) == []
    exact[7] += 0.002
    found = finding(loss(exact, [[1]], "--input", "log-probs"), "unnormalized-scores")
    assert (found["frame"], "padding" in found["hint"]) == (7, False)


def test_rounding_never_shows_as_a_negative_loss(loss):
    assert losses(loss(np.float32([[-17, 0], [-17, 0]]), [[1]], "--input", "log-probs")) == [0]


def test_a_loss_that_overflows_in_training(loss):
    scores = np.zeros((4, 4), np.float32)
    scores[:, 1:3] = np.finfo(np.float32).min
    result = loss(scores, [[1, 2]])
    assert (result.code, codes(result)) == (1, [(0, "zero-probability")])
    assert codes(loss(scores.astype(np.float64), [[1, 2]])) == []
