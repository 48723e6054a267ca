"""Compares a back end with the NumPy reference on small batches that cover its code paths."""

from collections.abc import Iterator

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16, Backend, Batch, Gradient, Result, widen
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.reference import ReferenceBackend


def self_test(backend: Backend) -> str | None:
    """Describe the first result that differs from the reference's, or return None if all match."""
    for name, batch in _cases():
        gradient = Gradient(_weights(batch))
        expected = ReferenceBackend().compute(batch, gradient)
        actual = backend.compute(batch, gradient)
        per_frame = 1e-7 * batch.frames
        for losses in (actual.losses, backend.compute(batch).losses):
            right = np.isclose(losses, expected.losses, 1e-6, per_frame, equal_nan=True)
            if not right.all():
                n = right.argmin()
                return f"{name}: sample {n} has loss {losses[n]:.9g}, not {expected.losses[n]:.9g}"
        assert actual.gradient is not None and expected.gradient is not None
        if not np.allclose(actual.gradient, expected.gradient, 0, 2e-5, equal_nan=True):
            return f"{name}: the gradient differs from the reference's"
        if isinstance(backend, CudaBackend) and not _training_step_matches(
            backend, batch, expected
        ):
            return f"{name}: a training step differs from the reference's"
    return None


def _training_step_matches(gpu: CudaBackend, batch: Batch, expected: Result) -> bool:
    """Check what a GPU adds in training: the reduced loss, and the scaled and rounded gradient."""
    weights, upstream = _weights(batch), np.array(3.0)
    loss, cells = gpu.compute_as_trainer(batch, Gradient(weights, zero_infinity=True), upstream)
    infinite = expected.losses == np.inf
    assert expected.gradient is not None
    wanted = upstream * np.where(infinite[:, None, None], 0, expected.gradient)
    rounding = 2**-8 if cells.itemsize == 2 else 0
    return np.allclose(
        loss, weights.dot(np.where(infinite, 0, expected.losses)), 1e-5, equal_nan=True
    ) and np.allclose(widen(cells, np.float64), wanted, rounding, 6e-5, equal_nan=True)


def _weights(batch: Batch) -> np.ndarray:
    return np.linspace(0.5, 1, len(batch))


def _cases() -> Iterator[tuple[str, Batch]]:
    rng = np.random.default_rng(0)

    def batch(frames: list[int], lengths: list[int], classes: int, dtype: type) -> Batch:
        scores = 3 * rng.standard_normal((len(frames), max(frames), classes))
        labels = rng.integers(1, classes, sum(lengths), np.int32)
        return Batch(scores.astype(dtype), np.array(frames), labels, offsets_of(np.array(lengths)))

    yield "ragged", batch([50, 31, 4, 9, 0], [20, 7, 6, 0, 0], 29, np.float32)
    yield "label of several warps", batch([120], [90], 40, np.float32)
    yield "long label", batch([700], [600], 40, np.float32)
    yield "large vocabulary", batch([12, 9], [4, 3], 5000, np.float32)
    yield "float16", batch([20, 17], [5, 8], 13, np.float16)
    narrow = batch([20, 17], [5, 8], 13, np.float32)
    narrow.scores = (narrow.scores.view(np.uint32) >> 16).astype(BFLOAT16)
    yield "bfloat16", narrow
    yield "float64", batch([40, 25], [15, 3], 11, np.float64)
    broken = batch([10] * 4, [3] * 4, 9, np.float32)
    broken.scores[0, 4, 2] = np.nan
    broken.scores[1, :, broken.label(1)[0]] = -np.inf
    broken.scores[2, :, broken.label(2)[0]] = -1e9
    yield "NaN and masks", broken
