"""Split a batch over threads, and pass each sample to the fastest kernel that supports it."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Batch, Gradient, Result, ScoreKind, Skipping, widen
from ctcaudit.ctc.cpu import exact, job, viterbi
from ctcaudit.ctc.cpu.buffers import aligned_bytes
from ctcaudit.ctc.cpu.jit import compile_kernel
from ctcaudit.ctc.cpu.long_samples import long_sample_loss
from ctcaudit.ctc.cpu.scores import STORAGES
from ctcaudit.ctc.cpu.short_samples import MOST_FRAMES, MOST_LABELS, short_sample_loss
from ctcaudit.ctc.cpu.simd import LANES
from ctcaudit.ctc.cpu.threads import run_all, run_with_scratch
from ctcaudit.util.cores import available_threads

HISTORY_BYTES = 4 << 20  # per thread; a longer sample is recomputed from checkpoints

# The unit of work is one score read, which takes about a quarter of a nanosecond.
_PAIR_COST, _FRAME_COST = 3, 64
_MIN_THREAD_COST = 300_000
_GROUP_COST = 20_000_000
_BRIEF_COST = 50_000_000

Cells = np.ndarray | None  # the gradient array, if one was requested

_NO_WEIGHTS = np.empty(0)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_NO_GRADIENT = {dtype: np.empty((1, 0, 0), dtype) for dtype in (_FLOAT32, _FLOAT64)}
_compiling = threading.Lock()
_kernels: dict[Any, Any] = {}


class CpuBackend:
    """The numba back end. A kernel is compiled on first use, and `notice` is told of that."""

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
        """Return the losses, and the gradient if one is requested."""
        losses = np.empty(len(batch))
        cells = _empty_gradient(batch) if gradient else None
        samples, frames, classes = batch.scores.shape
        in_lanes = samples > 1  # a single short sample would leave the other lanes idle
        most_work = frames * (samples * (classes + _FRAME_COST) + _PAIR_COST * len(batch.labels))
        if most_work < _MIN_THREAD_COST:
            self._compute_part(batch, gradient, losses, cells, in_lanes)
            return Result(losses, cells)

        def compute_group(group: slice) -> None:
            self._compute_part(
                batch.part(group.start, group.stop),
                gradient and gradient.part(group.start, group.stop),
                losses[group],
                None if cells is None else cells[group],
                in_lanes,
            )

        groups, largest = _groups(batch, self.threads)
        run_all(compute_group, groups, self.threads, brief=largest < _BRIEF_COST)
        return Result(losses, cells)

    def best_paths(self, batch: Batch) -> list[np.ndarray | None]:
        """Return each sample's most likely path, as `AligningBackend` specifies."""
        scores, frames = batch.scores, batch.frames
        largest = frames.max(initial=0) * batch.label_lengths.max(initial=0)
        is_plain = scores.dtype == _FLOAT32 and scores.flags.aligned and batch.kind != "probs"
        if is_plain and len(batch) > 1 and largest < viterbi.TABLE_FRAMES**2:
            table = np.empty((len(batch), frames.max() + 1), np.int64)
            arrays = map(np.ascontiguousarray, (frames, batch.labels, batch.offsets))
            kernel = self._kernel(viterbi.short_best_paths, viterbi.SHORT_SIGNATURE)
            kernel(scores, *arrays, batch.blank, table)
            rows = zip(table, frames.tolist(), table[:, -1].tolist(), strict=True)
            return [None if last < 0 else row[:count] for row, count, last in rows]

        paths: list[np.ndarray | None] = [None] * len(batch)

        def find(n: int) -> None:
            found = self.search(scores[n, : frames[n]], batch.label(n), batch.blank, batch.kind)
            paths[n] = found[0] if found else None

        # Short samples are mostly Python, which threads would only slow down.
        is_long = batch.lattice_cells > _MIN_THREAD_COST * len(batch)
        run_all(find, range(len(batch)), self.threads if is_long else 1, brief=True)
        return paths

    def search(
        self,
        scores: np.ndarray,
        label: np.ndarray,
        blank: int,
        kind: ScoreKind,
        skipping: Skipping | None = None,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the states of the best path through (T, V) scores, and a mask of its gaps' frames.

        A gap's frames have the state of the blank at which it opens. None means there is no path.
        """
        kernel = self._kernel(viterbi.best_path, viterbi.SIGNATURE)
        return viterbi.Search(kernel, scores, label, blank, kind, skipping).run()

    def _compute_part(
        self,
        batch: Batch,
        gradient: Gradient | None,
        losses: np.ndarray,
        cells: Cells,
        in_lanes: bool,
    ) -> None:
        """Fill `losses` and `cells`, using the float64 kernel where the vector kernels gave NaN."""
        losses.fill(np.nan)
        self._compute_in_vectors(batch, gradient, losses, cells, in_lanes)
        for n in np.isnan(losses).nonzero()[0].tolist():
            dtype = batch.gradient_type
            frames, label = batch.frames[n], np.ascontiguousarray(batch.label(n))
            scores = batch.scores[n, :frames]
            own = np.empty((0, 0), dtype) if cells is None else cells[n]
            if not exact.are_valid_scores(scores, batch.kind):
                losses[n] = np.nan
            elif frames < len(label) + np.count_nonzero(label[1:] == label[:-1]):
                losses[n] = np.inf
            elif not frames:
                losses[n] = 0.0
            else:
                is_readable = scores.dtype == dtype and scores.flags.aligned
                losses[n] = self._kernel(exact.float64_loss, exact.signature(dtype))(
                    scores if is_readable else widen(scores, dtype),
                    label,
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

    def _compute_in_vectors(
        self,
        batch: Batch,
        gradient: Gradient | None,
        losses: np.ndarray,
        cells: Cells,
        in_lanes: bool,
    ) -> None:
        """Run the vector kernels. They leave a loss NaN if they cannot compute it accurately."""
        dtype, classes = batch.gradient_type, batch.scores.shape[2]
        scores = _readable_scores(batch)
        target = _NO_GRADIENT[dtype] if cells is None else cells
        if cells is not None and classes < LANES:
            target = np.empty((*cells.shape[:2], LANES), dtype)
        arguments = (
            *(scores.view(np.uint8), STORAGES[scores.dtype]),
            *map(np.ascontiguousarray, (batch.frames, batch.labels, batch.offsets)),
            *(batch.blank, exact.KINDS.index(batch.kind), bool(gradient and gradient.add_probs)),
            np.ascontiguousarray(gradient.weights) if gradient else _NO_WEIGHTS,
            *(losses, target),
        )
        # The derivative with respect to a probability can be large, and so would its float32 error.
        precision = _FLOAT64 if batch.kind == "probs" else dtype
        for function, samples in _by_kernel(batch, in_lanes and precision == _FLOAT32):
            kernel = self._kernel(function, job.signature(dtype, precision))
            run_with_scratch(kernel, precision, samples, self._history_bytes, arguments)
        if cells is not None and classes < LANES:
            cells[:] = target[:, :, :classes]

    def _kernel(self, function: Any, signature: tuple[Any, ...]) -> Any:
        key = function, id(signature)  # each signature is made once, and is slow to hash
        if key not in _kernels:
            with _compiling:
                if key not in _kernels:
                    _kernels[key] = compile_kernel(function, signature, self._notice)
        return _kernels[key]


def _readable_scores(batch: Batch) -> np.ndarray:
    """Return the scores with contiguous, aligned, native rows of at least LANES classes."""
    scores = batch.scores
    classes, in_rows = scores.shape[2], scores.strides[2] == scores.itemsize
    if classes >= LANES and in_rows and scores.dtype in STORAGES and scores.flags.aligned:
        return scores
    dtype = batch.gradient_type
    scores = widen(scores[:, : batch.frames.max(initial=0)], dtype)
    if classes >= LANES:
        return scores
    padded = np.full((*scores.shape[:2], LANES), 0 if batch.kind == "probs" else -np.inf, dtype)
    padded[:, :, :classes] = scores
    return padded


def _by_kernel(batch: Batch, in_lanes: bool) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each vector kernel that the batch needs, with the indices of its samples.

    With `in_lanes`, short samples go to the kernel that puts one sample in each lane.
    """
    if not in_lanes:
        yield long_sample_loss, np.arange(len(batch))
        return
    frames, lengths = batch.frames, batch.label_lengths
    is_short = (lengths <= MOST_LABELS) & (frames <= MOST_FRAMES)
    short = is_short.nonzero()[0]
    if len(short) < len(batch):
        yield long_sample_loss, (~is_short).nonzero()[0]
    if len(short) > 1:
        short = short[np.lexsort((lengths[short], -frames[short]))]
    if len(short):
        yield short_sample_loss, short


def _empty_gradient(batch: Batch) -> np.ndarray:
    """Allocate the gradient, time-major if the scores are, so that the caller needs no copy."""
    samples, frames, classes = batch.scores.shape
    size, dtype = batch.scores.size, batch.gradient_type
    if size < _MIN_THREAD_COST:  # aligning it would take longer than it saves
        cells = np.empty(size, dtype)
    else:
        cells = aligned_bytes(size * dtype.itemsize).view(dtype)
    if batch.scores.strides[1] > batch.scores.strides[0]:
        return cells.reshape(frames, samples, classes).transpose(1, 0, 2)
    return cells.reshape(samples, frames, classes)


def _groups(batch: Batch, threads: int) -> tuple[list[slice], int]:
    """Return slices of samples with about equal work, largest first, and the largest's work."""
    per_frame = batch.scores.shape[2] + _FRAME_COST + _PAIR_COST * batch.label_lengths
    done = np.zeros(len(batch) + 1, np.int64)
    np.cumsum(batch.frames * per_frame + 1, out=done[1:])
    total = int(done[-1])
    count = min(threads, total // _MIN_THREAD_COST + 1) * (total // (threads * _GROUP_COST) + 1)
    middles = (done[:-1] + done[1:]) / 2
    cuts = sorted(set(middles.searchsorted(np.arange(count + 1) * (total / count)).tolist()))
    by_work = sorted(((int(done[b] - done[a]), a, b) for a, b in pairwise(cuts)), reverse=True)
    return [slice(a, b) for _, a, b in by_work], by_work[0][0]
