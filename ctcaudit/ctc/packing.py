"""Validate and pack a batch's labels and lengths in one compiled pass.

This runs at every training step, where a dozen NumPy calls would cost more than a small loss.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.table_layout import (
    FRAMES,
    INVALID,
    LABEL_STARTS,
    LABELS,
    LENGTHS,
    MEMBERS,
    WEIGHTS,
)

# C-ordered int64 values in host memory: their address, their shape, and the object that owns them.
# Making NumPy arrays of three tensors would take longer than packing them.
Integers = tuple[int, tuple[int, ...], object]


def integers_of(array: np.ndarray) -> Integers:
    """Describe an integer array as Integers, after converting it if need be."""
    array = np.ascontiguousarray(array, np.int64)
    return array.ctypes.data, array.shape, array


def integer_memory(values: Iterable[Any]) -> list[Integers] | None:
    """Describe labels and lengths for `pack`, or return None unless all are integers on the CPU."""
    found, torch = [], sys.modules.get("torch")
    for value in values:
        if torch and isinstance(value, torch.Tensor):
            is_usual = type(value) is torch.Tensor and value.dtype is torch.int64 and value.is_cpu
            if is_usual and value.is_contiguous():
                found.append((value.data_ptr(), value.shape, value))
                continue
            if value.is_cuda or value.is_floating_point():
                return None
            value = value.cpu().numpy()
        elif type(value) in (tuple, list) and all(type(each) is int for each in value):
            value = np.array(value)
        if type(value) is not np.ndarray or value.dtype.kind != "i" or not value.ndim:
            return None
        found.append(integers_of(value))
    return found


def words_needed(samples: int, labels: Integers) -> int:
    """Return how many 8-byte words the tables need."""
    return LABELS * samples + math.prod(labels[1]) // 2 + 1


def pack(
    given: Sequence[Integers],
    shape: tuple[int, ...],
    blank: int,
    mean: bool,
    words: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Validate labels and lengths against (N, T, V) `shape`, and pack them into `words`.

    `given` holds the labels, padded or concatenated, the frames and the label lengths. The weights
    are those of torch's mean, or else 1.

    Returns the number of ids, or -1 for invalid input; the most frames; the longest label that
    has enough frames; and whether any has too few.
    """
    (count, capacity, classes), ((address, sizes, _), frames, lengths) = shape, given
    padded = len(sizes) == 2 and sizes[0] == count
    if not (frames[1] == lengths[1] == (count,) and (padded or len(sizes) == 1)):
        return INVALID
    if not (count and 0 <= blank < classes):
        return INVALID
    return _compiled()(
        address,
        frames[0],
        lengths[0],
        words,
        padded,
        sizes[-1],
        count,
        capacity,
        classes,
        blank,
        mean,
    )


def packed_batch(
    scores: Array,
    given: Sequence[Integers],
    blank: int,
    kind: ScoreKind,
    mean: bool,
) -> tuple[Batch, np.ndarray] | None:
    """Return a Batch and its per-sample weights, or None if `pack` finds the input invalid."""
    count = scores.shape[0]
    words = np.empty(words_needed(count, given[0]), np.int64)
    total = pack(given, scores.shape, blank, mean, words)[0]
    if total < 0:
        return None
    # The last label's end takes the first word of the next column, which is not needed here.
    offsets = words[LABEL_STARTS * count : MEMBERS * count + 1]
    offsets[count] = total
    ids = np.frombuffer(words, np.int32, total, 8 * LABELS * count)
    weights = np.frombuffer(words, np.float64, count, 8 * WEIGHTS * count)
    frames = words[FRAMES * count : LENGTHS * count]
    return Batch(scores, frames, ids, offsets, blank, kind), weights


@cache
def _compiled() -> Any:
    from ctcaudit.ctc.packing_kernel import compile_packing  # importing numba is slow

    return compile_packing()
