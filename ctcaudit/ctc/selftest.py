"""Compares a back end with the NumPy reference on small batches that cover its code paths."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16, Array, Backend, Batch, Gradient, Result, ScoreKind, widen
from ctcaudit.ctc.counting import min_frames, offsets_of
from ctcaudit.ctc.cuda import CudaBackend, programs
from ctcaudit.ctc.cuda.gpu import CompileError, GpuMemoryError
from ctcaudit.ctc.reference import ReferenceBackend
from ctcaudit.util.outputs import cache_folder
from ctcaudit.util.version import __version__

Step = Literal["losses", "gradient", "training"]
# Larger sizes choose the same kernel variants as these.
_MOST_CLASSES, _LONGEST_LABEL = 2049, 2048


class Workload(NamedTuple):
    """The facts about a call that decide which kernel variants it runs."""

    score_type: np.dtype
    classes: int
    longest: int  # label
    probs: bool = False


_EVERY_PATH = [
    Workload(np.dtype(np.float32), 29, 20),
    Workload(np.dtype(np.float32), 100, 90),
    Workload(np.dtype(np.float32), 300, 600),
    Workload(np.dtype(np.float32), 5000, 4),
    Workload(np.dtype(np.float16), 301, 8),
    Workload(BFLOAT16, 301, 8),
    Workload(np.dtype(np.float64), 11, 15),
]


def self_test(backend: Backend) -> str | None:
    """Describe the first result that differs from the reference's, or return None if all match."""
    steps: list[Step] = ["losses", "gradient"]
    if isinstance(backend, CudaBackend):
        steps.append("training")
    return next(filter(None, (_mismatch(backend, each, steps) for each in _EVERY_PATH)), None)


@lru_cache(maxsize=4096)
def passes_self_test(
    gpu: CudaBackend, notice: Callable[[str], None], step: Step, *facts: Any
) -> bool:
    """Test the kernel variants that `step` runs for `Workload(*facts)`, and compile no others.

    A pass is cached on disk until the GPU, a library version or the kernels change. A failure sets
    `gpu.is_faulty`. CompileError and GpuMemoryError are raised, as they are no wrong results.
    """
    score_type, classes, longest, probs = workload = Workload(*facts)
    pairs = programs.stored_pairs(longest)
    variants = programs.choose_programs(score_type, classes, pairs, probs).variants
    if (step, variants) in gpu.tested:
        return True
    tested = f"{programs.source_digest()} {step} {variants}"
    marker = _markers(gpu) / _digest(tested)
    if not os.path.exists(marker):
        notice(f"testing the kernels for this input on {gpu.name}; this happens once")
        if mismatch := _failure_of(gpu, lambda: _mismatch(gpu, workload, [step])):
            notice(f"{gpu.name} failed its self-test ({mismatch}), so the CPU is used")
            return False
        with suppress(OSError):  # with nowhere to remember it, the test runs again
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    gpu.tested.add((step, variants))
    return True


def examine_gpu(gpu: CudaBackend) -> str | None:
    """Run `self_test` on a GPU. If it fails, say why, and forget the passes that were cached."""
    return _failure_of(gpu, lambda: self_test(gpu))


def _failure_of(gpu: CudaBackend, test: Callable[[], str | None]) -> str | None:
    try:
        mismatch = _retry_if_full(test)
        gpu.release_memory()  # a trainer could not use what CuPy keeps
    except (CompileError, GpuMemoryError):
        raise
    except Exception as error:  # whatever a broken GPU or driver raises, it is not to be trusted
        mismatch = f"{type(error).__name__}: {error}"
    if mismatch:
        gpu.is_faulty = True
        with suppress(OSError):
            for marker in _markers(gpu).iterdir():
                marker.unlink()
    return mismatch


def _retry_if_full(test: Callable[[], str | None]) -> str | None:
    """Run a test again if the GPU was full, since CuPy cannot use the blocks that torch caches."""
    with suppress(GpuMemoryError):
        return test()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return test()


def _markers(gpu: CudaBackend) -> Path:
    return cache_folder() / f"self-tests-passed-{_digest(f'{__version__} {gpu.identity}')}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _mismatch(backend: Backend, workload: Workload, steps: list[Step]) -> str | None:
    batch = _example(workload)
    request = Gradient(np.linspace(0.5, 1, len(batch)))
    expected = ReferenceBackend().compute(batch, request)
    type_name = "bfloat16" if workload.score_type == BFLOAT16 else workload.score_type.name
    name = f"{type_name}, {workload.classes} classes, labels of up to {workload.longest}"
    for step in steps:
        if step == "training":
            assert isinstance(backend, CudaBackend)
            if not _training_step_matches(backend, batch, request.weights, expected):
                return f"{name}: a training step differs from the reference's"
            continue
        losses, cells = backend.compute(batch, request if step == "gradient" else None)
        right = np.isclose(losses, expected.losses, 1e-6, 1e-7 * batch.frames, equal_nan=True)
        if not right[n := right.argmin()]:
            return f"{name}: sample {n} has loss {losses[n]:.9g}, not {expected.losses[n]:.9g}"
        if cells is not None and not _are_close(cells, expected.gradient, 1e-6, 2e-5):
            return f"{name}: the gradient differs from the reference's"
    return None


def _training_step_matches(
    gpu: CudaBackend, batch: Batch, weights: np.ndarray, expected: Result
) -> bool:
    """Check what a GPU adds in training: the reduced loss, and the scaled and rounded gradient."""
    request, upstream = Gradient(weights, zero_infinity=True), np.linspace(3, -1, len(batch))
    losses, cells = gpu.compute_as_trainer(batch, request, upstream)
    # The first two samples have ordinary losses, which a NaN or a huge one would hide in a sum.
    total, _ = gpu.compute_as_trainer(batch.part(0, 2), request.part(0, 2), np.array(1.0))
    assert expected.gradient is not None
    infinite = expected.losses == np.inf
    kept = np.where(infinite, 0, expected.losses)
    wanted = np.where(infinite[:, None, None], 0, upstream[:, None, None] * expected.gradient)
    rounding = 2**-8 if cells.itemsize == 2 else 0
    return (
        _are_close(losses, kept, 1e-5)
        and _are_close(total, weights[:2].dot(kept[:2]), 1e-5)
        and _are_close(widen(cells, np.float64), wanted, rounding, 6e-5)
    )


def _are_close(found: Array, right: Array, relative: float, absolute: float = 1e-8) -> bool:
    return np.allclose(found, right, relative, absolute, equal_nan=True)


def _example(workload: Workload) -> Batch:
    """Build ordinary samples of several lengths, and one for each kind of broken sample."""
    rng = np.random.default_rng(0)
    classes = min(max(workload.classes, 2), _MOST_CLASSES)
    longest = min(max(workload.longest, 1), _LONGEST_LABEL)
    lengths = np.minimum([longest, 7, 0, 0, 6, 3, 3, 3], longest)
    labels = [rng.integers(1, classes, length, np.int32) for length in lengths]
    frames = np.array([min_frames(labels[0]) + 20, 17, 9, 0, lengths[4] - 1, 10, 10, 10])
    scores = np.zeros((len(frames), frames.max(), classes), np.float32)
    for rows, count in zip(scores, frames, strict=True):
        rows[:count] = 3 * rng.standard_normal((count, classes), np.float32)
    scores[5, 4, 1] = np.nan
    scores[6, :, labels[6][0]] = -np.inf
    scores[7, :, labels[7][0]] = -1e9  # which float64 must repeat
    with np.errstate(over="ignore", under="ignore"):
        scores = np.exp(scores / 3) if workload.probs else scores
        if workload.score_type == BFLOAT16:
            scores = scores.view(np.uint32) >> 16
        scores = scores.astype(workload.score_type)
    kind: ScoreKind = "probs" if workload.probs else "logits"
    return Batch(scores, frames, np.concatenate(labels), offsets_of(lengths), kind=kind)
