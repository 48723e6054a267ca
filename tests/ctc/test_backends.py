"""What every back end must get right."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from ctcaudit.ctc.batch import Gradient
from ctcaudit.ctc.reference import ReferenceBackend
from tests.ctc.cuda.host.host_backend import gpu_backend, host_backend
from tests.ctc.oracles import (
    assert_losses_match,
    confident_scores,
    enumerated_loss,
    log_softmax,
    make_batch,
    random_batch,
    torch_float64,
)
from tests.support import shared_file

INF, NAN = math.inf, math.nan


@pytest.fixture(
    scope="module",
    params=[
        "reference",
        "cpu",
        "cpu-as-if-long",
        "cuda-on-host",
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def backend(request):
    if request.param.startswith("cpu"):
        from ctcaudit.ctc.cpu import backend as cpu

        with pytest.MonkeyPatch.context() as patch:
            if request.param == "cpu-as-if-long":
                patch.setattr(cpu, "MOST_FRAMES", 0)
            yield cpu.CpuBackend()
    elif request.param == "reference":
        yield ReferenceBackend()
    else:
        yield host_backend() if request.param == "cuda-on-host" else gpu_backend()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def with_gradient(backend, batch, **options):
    return backend.compute(batch, Gradient(np.ones(len(batch)), **options))


def assert_matches_torch(backend, batch):
    expected_losses, expected_gradient = torch_float64(batch)
    assert_losses_match(backend.compute(batch).losses, expected_losses, batch)
    losses, gradient = with_gradient(backend, batch)
    assert_losses_match(losses, expected_losses, batch)
    assert gradient.dtype == batch.gradient_type
    tolerance = 1e-10 if gradient.dtype == np.float64 else 2e-5
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["logits", "log-probs", "probs"])
def test_small_cases_equal_path_enumeration(backend, rng, kind, dtype):
    for blank in range(3):
        ids = [i for i in range(3) if i != blank]
        labels = [rng.choice(ids, rng.integers(0, 5)) for _ in range(12)]
        probs = rng.dirichlet(np.ones(3), (12, 5))
        scores = (probs if kind == "probs" else np.log(probs) + (kind == "logits")).astype(dtype)
        batch = make_batch(scores, labels, rng.integers(0, 6, 12), blank, kind)
        stored = scores.astype(np.float64)
        if kind != "probs":
            stored = np.exp(log_softmax(stored) if kind == "logits" else stored)
        samples = zip(stored, batch.frames, labels, strict=True)
        expected = [enumerated_loss(rows[:frames], label, blank) for rows, frames, label in samples]
        assert_losses_match(backend.compute(batch).losses, expected, batch)


@pytest.mark.parametrize("seed", range(12))
def test_random_ragged_batches_match_torch(backend, seed):
    rng = np.random.default_rng(seed)
    classes, most_frames = rng.choice([2, 3, 8, 9, 29, 70]), rng.integers(1, 90)
    blank = int(rng.integers(classes))
    frames = rng.integers(1, most_frames + 1, 5)
    ids = np.delete(np.arange(classes), blank)
    labels = [rng.choice(ids, rng.integers(0, count + 1)) for count in frames]
    scores = rng.standard_normal((5, most_frames, classes)) * rng.choice([1, 5, 20])
    dtype = np.float64 if seed % 4 == 0 else np.float32
    assert_matches_torch(backend, make_batch(scores.astype(dtype), labels, frames, blank))


def test_ten_thousand_frames(backend, rng):
    assert_matches_torch(backend, random_batch(rng, 1, 10_000, 8, 40))


def test_ten_thousand_confident_frames(backend, rng):
    label = rng.integers(1, 12, 25)
    scores = confident_scores(rng, label, 10_000, 12, margin=17)
    assert_matches_torch(backend, make_batch(scores[None], [label]))


@pytest.mark.parametrize(("frames", "length", "scale"), [(6000, 1, 1e-4), (6000, 10, 5)])
def test_equal_frames_do_not_pile_up_rounding(backend, rng, frames, length, scale):
    """As from silence, or from a model that ignores its input."""
    batch = random_batch(rng, 3, 1, 8, length)
    scores = np.repeat(batch.scores * np.float32(scale), frames, axis=1)
    assert_matches_torch(backend, replace(batch, scores=scores, frames=np.full(3, frames)))


def test_empty_labels_beside_others(backend, rng):
    scores = rng.standard_normal((3, 30, 20), np.float32)
    assert_matches_torch(backend, make_batch(scores, [[], rng.integers(1, 20, 13), []]))


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 16, 17, 33, 70])
def test_exact_fit_is_finite_and_one_frame_less_is_not(backend, rng, length):
    label = rng.integers(1, 4, length)
    needed = length + int((label[1:] == label[:-1]).sum())
    scores = rng.standard_normal((3, needed + 1, 9), np.float32)
    batch = make_batch(scores, [label] * 3, [needed + 1, needed, needed - 1])
    assert np.isinf(backend.compute(batch).losses).tolist() == [False, False, True]
    assert_matches_torch(backend, batch)


@pytest.mark.parametrize("margin", [10, 14, 18, 25])
def test_confident_and_right_with_a_large_vocabulary(backend, rng, margin):
    labels = rng.integers(1, 6000, (2, 5))
    scores = np.stack([confident_scores(rng, label, 14, 6000, margin) for label in labels])
    assert_matches_torch(backend, make_batch(scores, labels))


def test_small_terms_count_beside_a_second_peak(backend):
    scores = np.full((1, 3, 6000), -18.5, np.float32)
    scores[0, :, 0], scores[0, :, 8] = 0.0, -1.0
    assert_matches_torch(backend, make_batch(scores, [[]]))


@pytest.mark.parametrize("scale", [50, 1000])
def test_confident_and_wrong(backend, rng, scale):
    batch = random_batch(rng, 3, 200, 28, 30)
    assert_matches_torch(backend, replace(batch, scores=batch.scores * np.float32(scale)))


def test_close_races_far_below_the_peak(backend, rng):
    """float32 rounds score - max by 3e-5 here, which a kernel must not pass on."""
    batch = random_batch(rng, 2, 120, 9, 20)
    batch.labels[batch.labels == 8] = 1
    batch.scores[:, :, 8] += 700
    assert_matches_torch(backend, batch)


def test_scores_spanning_hundreds_give_finite_gradients(backend, rng):
    scores = rng.uniform(-336, 0, (2, 125, 10)).astype(np.float32)
    labels = [rng.integers(1, 10, 9), rng.integers(1, 10, 20)]
    assert_matches_torch(backend, make_batch(scores, labels))


def test_masks_of_minus_1e9(backend, rng):
    scores = rng.standard_normal((3, 12, 10), np.float32)
    scores[0, :, 9] = scores[1, :6, 2] = scores[2, :, 2] = -1e9
    batch = make_batch(scores, [[1, 2, 3]] * 3)
    assert backend.compute(batch).losses[2] > 1e9 - 10
    assert_matches_torch(backend, batch)


def test_minus_infinity_equals_a_very_low_score(backend, rng):
    """torch's gradient is NaN with -inf, so it gets -1e4, whose probability is 0 as well."""
    batch = random_batch(rng, 3, 40, 11, 6)
    masked = rng.random(batch.scores.shape) < 0.1
    batch.scores[masked] = -1e4
    expected_losses, expected_gradient = torch_float64(batch)
    assert expected_losses.max() < 1e3
    batch.scores[masked] = -INF
    losses, gradient = with_gradient(backend, batch)
    assert_losses_match(losses, expected_losses, batch)
    np.testing.assert_allclose(gradient, expected_gradient, atol=2e-5, equal_nan=False)


def uniform(frames=3, **columns):
    """(1, frames, 3) zero logits, with whole classes set as in class1=-1e6."""
    scores = np.zeros((1, frames, 3), np.float32)
    for name, value in columns.items():
        scores[0, :, int(name[-1])] = value
    return scores


def with_cell(scores, frame, column, value):
    scores[0, frame, column] = value
    return scores


LOG2, LOG3 = math.log(2), math.log(3)
KNOWN_LOSSES = {
    "uniform": (uniform(), [1], math.log(27 / 6)),
    "no frames, no label": (uniform(0), [], 0.0),
    "no frames": (uniform(0), [1], INF),
    "empty label": (uniform(2), [], 2 * LOG3),
    "exact fit": (uniform(), [1, 1], 3 * LOG3),
    "one short": (uniform(2), [1, 1], INF),
    "unused class masked": (uniform(class2=-INF), [1], math.log(8 / 6)),
    "label masked once": (with_cell(uniform(), 0, 1, -INF), [1], math.log(6)),
    "label always masked": (uniform(class1=-INF), [1], INF),
    "row masked": (with_cell(uniform(), 1, slice(None), -INF), [1], NAN),
    "NaN": (with_cell(uniform(), 1, 2, NAN), [1], NAN),
    "NaN with its sign set": (with_cell(uniform(), 2, 0, -NAN), [1], NAN),
    "NaN and infeasible": (with_cell(uniform(2), 1, 2, NAN), [1, 1], NAN),
    "+inf": (with_cell(uniform(), 0, 2, INF), [1], NAN),
    "other class at 1e4": (uniform(class2=1e4), [1], 3e4 - math.log(6)),
    "other class at 1e8": (uniform(class2=1e8), [1], 3e8 - math.log(6)),
    "other class at 1e30": (uniform(class2=1e30), [1], 3e30),
    "other class at 3e38": (uniform(class2=3e38), [1], 9e38),
    "other class at 65504 for long": (
        uniform(3000, class2=65504),
        [1],
        3000 * 65504 - math.log(3000 * 3001 / 2),
    ),
    "label at -1e6": (uniform(class1=-1e6), [1], 1e6 + 3 * LOG2 - LOG3),
    "label at -1e9": (uniform(class1=-1e9), [1], 1e9 + 3 * LOG2 - LOG3),
    "label at -1e30": (uniform(class1=-1e30), [1], 1e30),
    "all at 1e30": (uniform(class0=1e30, class1=1e30, class2=1e30), [1], math.log(27 / 6)),
    "below float32's range": (uniform(1, class2=110), [1], 110.0),
    "nearly certain": (np.float32([[[0, 17], [0, 17]]]), [1], math.exp(-34)),
    "nearly certain path": (np.float32(17 * np.eye(3)[None, [1, 0, 2]]), [1, 2], 1.656e-7),
}


@pytest.mark.parametrize("case", KNOWN_LOSSES)
def test_known_losses(backend, case):
    scores, label, expected = KNOWN_LOSSES[case]
    batch = make_batch(scores, [label])
    assert_losses_match(backend.compute(batch).losses, [expected], batch)
    losses, gradient = with_gradient(backend, batch)
    assert_losses_match(losses, [expected], batch)
    assert not losses[0] < 0
    if math.isfinite(expected):
        assert (abs(gradient) <= 1 + 1e-6).all()
        np.testing.assert_allclose(gradient.sum(axis=2), 0, atol=1e-5)
    else:
        assert np.isnan(gradient).all()


@pytest.mark.parametrize("peak", [1e4, 1e6, 1e7])
def test_gradient_under_a_huge_wrong_peak(backend, peak):
    """Of the six equally likely paths, three start with the blank and three with the label."""
    gradient = with_gradient(backend, make_batch(uniform(class2=peak), [[1]])).gradient
    np.testing.assert_allclose(gradient[0, 0], [-0.5, -0.5, 1], atol=2e-5)


def test_confident_losses_are_never_negative(backend, rng):
    labels = rng.integers(1, 9, (60, 3))
    scores = [confident_scores(rng, label, 8, 9, rng.uniform(15, 24)) for label in labels]
    assert backend.compute(make_batch(np.stack(scores), labels)).losses.min() >= 0


@pytest.mark.parametrize(
    ("scores", "kind", "expected"),
    [
        (np.full((1, 2, 3), 2, np.float32), "log-probs", -4 - LOG3),
        (with_cell(uniform(), 1, slice(None), -INF), "log-probs", INF),
        (with_cell(uniform(), 1, 2, NAN), "log-probs", NAN),
        (with_cell(uniform(), 1, 2, INF), "log-probs", NAN),
        (np.float32([[[1, 0]]]), "probs", INF),
        (np.float32([[[0.5, 0.6, -0.1]]]), "probs", NAN),
    ],
)
def test_scores_used_as_given(backend, scores, kind, expected):
    batch = make_batch(scores, [[1]], kind=kind)
    assert_losses_match(backend.compute(batch).losses, [expected], batch)


def test_log_probs_that_cancel(backend, rng):
    batch = random_batch(rng, 2, 50, 9, 6)
    batch.labels[batch.labels == 8] = 1
    batch.scores[:, :, 8] = 300.3
    batch = replace(batch, kind="log-probs")
    assert_losses_match(backend.compute(batch).losses, torch_float64(batch)[0], batch)


def test_torchs_gradient_for_log_probs_on_request(backend, rng):
    batch = random_batch(rng, 3, 20, 12, 5)
    batch = replace(batch, scores=log_softmax(batch.scores), kind="log-probs")
    gradient = with_gradient(backend, batch, add_probs=True).gradient
    np.testing.assert_allclose(gradient, torch_float64(batch)[1], atol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["logits", "log-probs", "probs"])
def test_gradient_equals_finite_differences(backend, rng, kind, dtype):
    scores = rng.uniform(0.2, 1, (4, 3)).astype(dtype).astype(np.float64)
    scores[1, 1] = 0  # as a probability, its derivative is still not 0
    label, step = [1, 1], 1e-6

    def loss(values):
        logs = log_softmax(values) if kind == "logits" else values
        return enumerated_loss(values if kind == "probs" else np.exp(logs), label, 0)

    nudges = step * np.eye(scores.size).reshape(-1, *scores.shape)
    expected = [(loss(scores + nudge) - loss(scores - nudge)) / (2 * step) for nudge in nudges]
    batch = make_batch(scores[None].astype(dtype), [label], kind=kind)
    np.testing.assert_allclose(with_gradient(backend, batch).gradient.ravel(), expected, atol=2e-6)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_broken_samples_and_padding_touch_no_other(backend, rng, dtype, zero_infinity):
    scores = rng.standard_normal((5, 12, 9)).astype(dtype)
    labels, frames = [[1, 2], [3, 3, 3], [4], [5], [6, 7]], [7, 4, 10, 9, 12]
    weights = np.array([2.0, 1, 1, 1, -0.5])
    expected_losses, expected = torch_float64(make_batch(scores, labels, frames))
    for n, count in enumerate(frames):
        scores[n, count:] = NAN if n % 2 else -INF
    scores[2, 3, 8] = NAN
    scores[3, :, 5] = -INF
    expected *= weights[:, None, None]
    expected[2, :10] = expected_losses[2] = NAN
    expected[1, :4] = expected[3, :9] = 0 if zero_infinity else NAN
    expected_losses[3] = INF

    batch = make_batch(scores, labels, frames)
    losses, gradient = backend.compute(batch, Gradient(weights, zero_infinity))
    assert_losses_match(losses, expected_losses, batch)
    np.testing.assert_allclose(gradient, expected, atol=2e-5, equal_nan=True)
    assert not any(gradient[n, count:].any() for n, count in enumerate(frames))


VIEWS = {
    "time-major": lambda x: np.ascontiguousarray(x.transpose(1, 0, 2)).transpose(1, 0, 2),
    "class-major": lambda x: np.ascontiguousarray(x.transpose(0, 2, 1)).transpose(0, 2, 1),
    "Fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "every second class": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: (x.view(np.uint32) >> 16).astype(np.uint16),
}


@pytest.mark.parametrize("view", VIEWS)
def test_storage_does_not_change_the_result(backend, rng, view):
    scores = (rng.integers(-64, 64, (3, 15, 11)) / 16).astype(np.float32)  # exact in every type
    batch = make_batch(scores, [[1, 2, 2], [10], [4, 5]], [15, 9, 11])
    expected_losses, expected_gradient = torch_float64(batch)
    losses, gradient = with_gradient(backend, replace(batch, scores=VIEWS[view](scores)))
    assert_losses_match(losses, expected_losses, batch)
    np.testing.assert_allclose(gradient, expected_gradient, atol=2e-5)


def test_results_repeat_exactly_and_leave_the_scores_alone(backend, rng):
    batch = random_batch(rng, 4, 60, 5, 20)
    before = batch.scores.copy()
    first, second = with_gradient(backend, batch), with_gradient(backend, batch)
    assert first.losses.tobytes() == second.losses.tobytes()
    assert first.gradient.tobytes() == second.gradient.tobytes()
    np.testing.assert_array_equal(batch.scores, before)


def test_empty_batch(backend):
    losses, gradient = with_gradient(backend, make_batch(np.zeros((0, 4, 9), np.float32), []))
    assert losses.shape == (0,)
    assert gradient.shape == (0, 4, 9)


def test_values_published_by_other_projects(backend):
    for case in json.loads(shared_file("vectors.json").read_text()):
        scores = np.float32([case["scores"]])
        batch = make_batch(scores, [case["labels"]], blank=case["blank"], kind=case["input"])
        expected = INF if case["loss"] is None else case["loss"]
        assert backend.compute(batch).losses[0] == pytest.approx(expected, abs=2e-5), case["name"]
        if "grad_logits" in case:
            logits = np.log(scores) if case["input"] == "probs" else scores
            gradient = with_gradient(backend, replace(batch, scores=logits, kind="logits")).gradient
            np.testing.assert_allclose(gradient[0], case["grad_logits"], atol=2e-5)
