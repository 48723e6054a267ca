"""Spreads a batch over threads, and hands each sample to the kernel that can take it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from ctcaudit.ctc.batch import Batch, Gradient, Result, widen
from ctcaudit.ctc.cpu import exact, fast, viterbi
from ctcaudit.ctc.cpu.jit import compile_kernel
from ctcaudit.ctc.cpu.simd import LANES
from ctcaudit.ctc.cpu.threads import run_all
from ctcaudit.support.cores import available_threads

HISTORY_BYTES = 4 << 20  # per thread; a longer sample is recomputed from checkpoints

# Work is counted in score cells, about a third of a nanosecond each.
_PAIR_COST, _FRAME_COST = 4, 64
_WORTH_A_THREAD = 300_000
_GROUP_COST = 4_000_000
_BRIEF_COST = 50_000_000

_NO_WEIGHTS = np.empty(0)
_NO_GRADIENT = np.empty((1, 0, 0), np.float32)
_kernels: dict[Any, Any] = {}


class CpuBackend:
    name = "cpu"

    def __init__(
        self,
        threads: int | None = None,
        notice: Callable[[str], None] = lambda text: None,
        history_bytes: int = HISTORY_BYTES,
    ) -> None:
        self.threads = threads or available_threads()
        self._notice = notice
        self._history_bytes = history_bytes

    def compute(self, batch: Batch, gradient: Gradient | None = None) -> Result:
        losses = np.empty(len(batch))
        cells = _empty_gradient(batch) if gradient else None
        samples, frames, classes = batch.scores.shape
        most_work = frames * (samples * (classes + _FRAME_COST) + _PAIR_COST * len(batch.labels))
        if most_work < _WORTH_A_THREAD:
            self._compute_part(batch, gradient, losses, cells)
            return Result(losses, cells)

        def compute_group(group: slice) -> None:
            self._compute_part(
                batch.part(group.start, group.stop),
                gradient and gradient.part(group.start, group.stop),
                losses[group],
                None if cells is None else cells[group],
            )

        groups, largest = _groups(batch, self.threads)
        run_all(compute_group, groups, self.threads, brief=largest < _BRIEF_COST)
        return Result(losses, cells)

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """See `AligningBackend`."""
        kernel = self._kernel(viterbi.best_path, viterbi.SIGNATURE)
        paths: list[np.ndarray | None] = [None] * len(batch)

        def find(n: int) -> None:
            scores = batch.scores[n, : batch.frames[n]]
            paths[n] = viterbi.Search(kernel, scores, batch.label(n), batch.blank, batch.kind).run()

        # Short samples are mostly Python, which threads would only slow down.
        is_long = batch.lattice_cells > _WORTH_A_THREAD * len(batch)
        run_all(find, range(len(batch)), self.threads if is_long else 1, brief=True)
        return paths

    def _compute_part(
        self, batch: Batch, gradient: Gradient | None, losses: np.ndarray, cells: np.ndarray | None
    ) -> None:
        scores = batch.scores
        dtype = batch.gradient_type
        if scores.dtype != dtype or scores.strides[2] != dtype.itemsize or not scores.flags.aligned:
            scores = widen(scores[:, : batch.frames.max(initial=0)], dtype)
        if dtype == np.float64 or batch.kind == "probs":
            losses[:] = np.nan
        else:
            self._compute_fast(batch, scores, gradient, losses, cells)
        for n in np.isnan(losses).nonzero()[0].tolist():
            frames = batch.frames[n]
            own = np.empty((0, 0), dtype) if cells is None else cells[n]
            losses[n] = self._kernel(exact.float64_loss, exact.signature(dtype))(
                scores[n, :frames],
                batch.label(n),
                batch.blank,
                exact.KINDS.index(batch.kind),
                bool(gradient and gradient.add_probs),
                self._history_bytes,
                gradient.weights[n] if gradient else 0.0,
                own[:frames],
            )
            own[frames:] = 0
            if gradient and not np.isfinite(losses[n]):
                own[:frames] = 0 if gradient.zero_infinity and losses[n] == np.inf else np.nan

    def _compute_fast(
        self,
        batch: Batch,
        scores: np.ndarray,
        gradient: Gradient | None,
        losses: np.ndarray,
        cells: np.ndarray | None,
    ) -> None:
        classes = scores.shape[2]
        target = _NO_GRADIENT if cells is None else cells
        if classes < LANES:  # fill a whole vector, with classes that have no probability
            narrow, scores = scores, np.full((*scores.shape[:2], LANES), -np.inf, np.float32)
            scores[:, :, :classes] = narrow
            target = target if cells is None else np.empty((*cells.shape[:2], LANES), np.float32)
        self._kernel(fast.float32_loss, fast.SIGNATURE)(
            scores,
            batch.frames,
            batch.labels,
            batch.offsets,
            batch.blank,
            batch.kind == "logits",
            bool(gradient and gradient.add_probs),
            self._history_bytes,
            gradient.weights if gradient else _NO_WEIGHTS,
            losses,
            target,
        )
        if cells is not None and classes < LANES:
            cells[:] = target[:, :, :classes]

    def _kernel(self, function: Any, signature: tuple[Any, ...]) -> Any:
        key = function, signature[0].name
        if key not in _kernels:
            with global_compiler_lock:
                if key not in _kernels:
                    _kernels[key] = compile_kernel(function, signature, self._notice)
        return _kernels[key]


def _empty_gradient(batch: Batch) -> np.ndarray:
    """Time-major if the scores are, so that the caller's own layout needs no copy."""
    samples, frames, classes = batch.scores.shape
    if batch.scores.strides[1] > batch.scores.strides[0]:
        return np.empty((frames, samples, classes), batch.gradient_type).transpose(1, 0, 2)
    return np.empty((samples, frames, classes), batch.gradient_type)


def _groups(batch: Batch, threads: int) -> tuple[list[slice], int]:
    """Runs of samples with about equal work, the heaviest first, and the work of that one."""
    per_frame = batch.scores.shape[2] + _FRAME_COST + _PAIR_COST * batch.label_lengths
    done = np.zeros(len(batch) + 1, np.int64)
    np.cumsum(batch.frames * per_frame + 1, out=done[1:])
    total = int(done[-1])
    count = min(threads, total // _WORTH_A_THREAD + 1) * (total // (threads * _GROUP_COST) + 1)
    middles = (done[:-1] + done[1:]) / 2
    cuts = sorted(set(middles.searchsorted(np.arange(count + 1) * (total / count)).tolist()))
    by_work = sorted(((int(done[b] - done[a]), a, b) for a, b in pairwise(cuts)), reverse=True)
    return [slice(a, b) for _, a, b in by_work], by_work[0][0]
