"""Validates and packs a batch's labels and lengths in one compiled pass.

This runs at every training step, where a dozen NumPy calls would cost more than a small loss.
"""

import logging
from functools import cache
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind

# The tables are columns of an 8-byte word per sample, and then the concatenated int32 labels.
# cuda/kernels/job.cuh has the same list, and explains it.
LOSSES, NEEDS_FLOAT64, TOTAL_EXPONENTS = range(3)  # written by the GPU
WEIGHTS, LABEL_STARTS, FRAMES, LENGTHS, MEMBERS, LABELS = range(3, 9)
_INVALID = -1, 0, 0, False


def words_needed(samples: int, most_ids: int) -> int:
    """Return how many 8-byte words the tables need for up to `most_ids` label ids in all."""
    return LABELS * samples + most_ids // 2 + 1


def pack(
    labels: np.ndarray,
    frames: np.ndarray,
    lengths: np.ndarray,
    shape: tuple[int, ...],
    blank: int,
    mean: bool,
    words: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Validate int64 labels and lengths against (N, T, V) `shape`, and pack them into `words`.

    `labels` are padded or concatenated. The weights are those of torch's mean, or else 1.

    Returns the number of ids, or -1 for invalid input; the most frames; the longest label that
    has enough frames; and whether any has too few.
    """
    if frames.ndim != 1 or lengths.ndim != 1 or labels.ndim > 2:
        return _INVALID
    padded = labels.ndim == 2
    return _compiled()(
        labels if padded else labels[None], padded, frames, lengths, shape, blank, mean, words
    )


def packed_batch(
    scores: Array,
    labels: np.ndarray,
    frames: np.ndarray,
    lengths: np.ndarray,
    blank: int,
    kind: ScoreKind,
    mean: bool,
) -> tuple[Batch, np.ndarray] | None:
    """Return a Batch and its per-sample weights, or None if `pack` finds the input invalid."""
    count = scores.shape[0]
    words = np.empty(words_needed(count, labels.size), np.int64)
    total = pack(labels, frames, lengths, scores.shape, blank, mean, words)[0]
    if total < 0:
        return None
    # The last label's end takes the first word of the next column, which is not needed here.
    offsets = words[LABEL_STARTS * count : FRAMES * count + 1]
    offsets[count] = total
    ids = np.frombuffer(words, np.int32, total, 8 * LABELS * count)
    weights = np.frombuffer(words, np.float64, count, 8 * WEIGHTS * count)
    return Batch(scores, frames, ids, offsets, blank, kind), weights


def _label_packing(
    labels: np.ndarray,
    padded: bool,
    frames: np.ndarray,
    lengths: np.ndarray,
    shape: tuple[int, int, int],
    blank: int,
    mean: bool,
    words: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Implement `pack` for numba. It must accept exactly what `validate_batch` accepts."""
    count, capacity, classes = shape
    rows, width = labels.shape
    if not (len(frames) == len(lengths) == count and rows == (count if padded else 1)):
        return _INVALID
    if not (count and 0 <= blank < classes):
        return _INVALID
    table = words[: LABELS * count].reshape(LABELS, count)
    weights, ids = table[WEIGHTS].view(np.float64), words[LABELS * count :].view(np.int32)

    total, most_frames, longest, any_infeasible = 0, 0, 0, False
    for n in range(count):
        length, row, first = lengths[n], n if padded else 0, 0 if padded else total
        if not (0 <= frames[n] <= capacity and 0 <= length <= width - first):
            return _INVALID
        needed, previous = length, -1
        for position in range(length):
            id = labels[row, first + position]
            if not 0 <= id < classes or id == blank:
                return _INVALID
            ids[total + position] = id
            needed, previous = needed + (id == previous), id
        kept = length if needed <= frames[n] else -1
        table[LABEL_STARTS, n], table[FRAMES, n], table[LENGTHS, n] = total, frames[n], kept
        table[MEMBERS, n] = n
        weights[n] = 1 / count / max(length, 1) if mean else 1.0
        total += length
        most_frames, longest = max(most_frames, frames[n]), max(longest, kept)
        any_infeasible |= kept < 0
    return (total, most_frames, longest, any_infeasible) if padded or total == width else _INVALID


@cache
def _compiled() -> Any:
    from numba import boolean, int64, types

    from ctcaudit.ctc.cpu.jit import compile_kernel

    rows, counts = (types.Array(int64, axes, "A", readonly=True) for axes in (2, 1))
    signature = rows, boolean, counts, counts, types.UniTuple(int64, 3), int64, boolean, int64[::1]
    return compile_kernel(_label_packing, signature, logging.getLogger("ctcaudit").debug)
