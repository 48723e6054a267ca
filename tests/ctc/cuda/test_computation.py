"""A trainer's steps on the GPU: the reduced loss first, and the scaled gradient later."""

import numpy as np
import pytest
import torch

from ctcaudit.ctc.batch import BFLOAT16, Gradient, widen
from ctcaudit.ctc.selftest import passes_self_test, self_test
from tests.ctc.cuda.cases import tight_batch
from tests.ctc.cuda.host.host_backend import cupy_with_bug, host_backend
from tests.ctc.oracles import confident_scores, log_softmax, make_batch, torch_float64

NARROW = {"float16": (torch.float16, np.float16), "bfloat16": (torch.bfloat16, BFLOAT16)}


@pytest.mark.parametrize("budget", [1, 100_000, 2 << 30], ids=["windows", "groups", "kept"])
@pytest.mark.parametrize("upstream", [-3.0, [1, -2, 0, 0.5, 7]], ids=["reduced", "per sample"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_and_upstream_scale_the_gradient(backend, rng, dtype, upstream, budget):
    batch, upstream = tight_batch(rng, [5, 40, 0, 33, 12], dtype=dtype), np.array(upstream)
    batch.scores[4, :, batch.label(4)[3]] = -2e6  # repeated in float64
    weights, backend.budget = rng.uniform(0.5, 1, 5), budget
    loss, cells = backend.compute_as_trainer(batch, Gradient(weights), upstream)
    losses, gradient = torch_float64(batch)
    assert loss.dtype == cells.dtype == dtype
    np.testing.assert_allclose(loss, losses if upstream.ndim else weights @ losses, rtol=1e-6)
    np.testing.assert_allclose(cells, (weights * upstream)[:, None, None] * gradient, atol=1e-4)


@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_gradient_is_rounded_once(backend, rng, name):
    """Confident frames cancel to far less than 16 bits could hold beside the probability."""
    (rounded, stored), label = NARROW[name], rng.integers(1, 9, 6)
    scores = np.stack([confident_scores(rng, label, 20, 9, margin=8) for _ in range(3)])
    scores[1, :, 8], scores[2, 3, 3] = 60_000, np.nan
    bits = torch.tensor(scores).to(rounded).view(torch.int16).numpy()
    batch = make_batch(bits.view(stored), [np.minimum(label, 7)] * 3, [20, 20, 9])
    _, cells = backend.compute_as_trainer(batch, Gradient(np.ones(3)), np.array(1024.0))
    wide = backend.compute(batch, Gradient(np.full(3, 1024.0))).gradient
    np.testing.assert_array_equal(widen(cells, np.float32), torch.tensor(wide).to(rounded).float())
    batch.scores = widen(batch.scores, np.float64)
    np.testing.assert_allclose(wide[:2] / 1024, torch_float64(batch)[1][:2], atol=2e-5)


def test_a_float16_gradient_overflows_to_inf_for_a_loss_scaler_to_see(backend):
    batch = make_batch(np.zeros((1, 1, 2), np.float16), [[1]])
    _, cells = backend.compute_as_trainer(batch, Gradient(np.ones(1)), np.array(2.0**17))
    assert cells.ravel().tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_loss_past_float32_is_infinite_to_a_trainer(backend, zero_infinity):
    scores = np.zeros((4, 3, 3), np.float32)
    scores[0, :, 2], scores[1, :, 1], scores[3, 0, 0] = 3e38, -np.inf, np.nan
    batch = make_batch(scores, [[1], [1], [1, 1, 1], [1]])
    gradient = Gradient(np.ones(4), zero_infinity)
    losses, cells = backend.compute_as_trainer(batch, gradient, np.ones(4))
    np.testing.assert_array_equal(losses, [0 if zero_infinity else np.inf] * 3 + [np.nan])
    np.testing.assert_array_equal(cells[:3], 0 if zero_infinity else np.nan)
    assert np.isnan(cells[3]).all()


def test_rounding_gives_no_negative_loss_but_unnormalised_scores_do(backend):
    scores = log_softmax(np.float32([[[0, 30], [0, 30]]] * 2))
    scores[0] += np.float32(5e-8)
    scores[1] += 1
    batch = make_batch(scores, [[1], [1]], kind="log-probs")
    assert backend.compute(batch).losses[0] < 0
    losses, _ = backend.compute_as_trainer(batch, Gradient(np.ones(2)), np.ones(2))
    assert losses.tolist() == [0, pytest.approx(-2)]


def test_the_kept_lattice_is_not_walked_again(host, rng):
    host_backend().compute_as_trainer(tight_batch(rng, [4]), Gradient(np.ones(1)), np.array(1.0))
    forward = ["read_rows", "walk_lattice", "walk_lattice", "reduce_losses"]
    assert host.launches == [*forward, "write_gradient"]


def test_the_kernels_pass_the_whole_self_test(backend):
    assert self_test(backend) is None


@pytest.mark.parametrize(
    ("step", "dtype", "classes", "length", "kind", "kernels"),
    [
        ("training", "float32", 40, 12, "logits", 5),
        ("training", "float16", 5000, 3, "logits", 5),
        ("losses", "float32", 40, 600, "logits", 3),
        ("gradient", "float32", 9, 0, "probs", 3),
    ],
)
def test_a_calls_self_test_compiles_exactly_the_kernels_of_the_call(
    rng, monkeypatch, tmp_path, step, dtype, classes, length, kind, kernels
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tested, used, batch = host_backend(), host_backend(), tight_batch(rng, [length], classes, dtype)
    assert passes_self_test(tested, print, step, np.dtype(dtype), classes, length, kind == "probs")
    batch.kind, request = kind, Gradient(np.ones(1))
    if step == "training":
        used.compute_as_trainer(batch, request, np.array(1.0))
    else:
        used.compute(batch, request if step == "gradient" else None)
    assert tested.gpu.kernels.keys() == used.gpu.kernels.keys()
    assert len(used.gpu.kernels) == kernels


def test_the_self_test_sees_a_bug_that_only_a_trainer_meets():
    cupy = cupy_with_bug("reduce_losses", "sample.weight * loss", "loss")
    assert "a training step differs" in self_test(host_backend(cupy))
