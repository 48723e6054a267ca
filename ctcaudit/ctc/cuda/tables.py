"""A batch's labels and lengths as the kernels read them, packed for a single copy to the card.

A trainer pays for this on every step, so one compiled pass checks, counts and packs them.
"""

import logging
from functools import cache
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.cuda.card import Card

# The tables are columns of an 8-byte word per sample, and then the concatenated int32 labels.
# kernels/job.cuh has the same list, and explains it.
LOSSES, DOUBTS, WEIGHTS, LABEL_STARTS, FRAMES, LENGTHS, MEMBERS, LABELS = range(8)
WORD_BYTES = 8


class Tables:
    """Pinned host memory, which takes the tables to the card and brings the losses back.

    Fill it with `pack`, which sets `most_frames`, `longest` and `any_infeasible`. The longest label
    is the longest of those that have enough frames.
    """

    __slots__ = ("_ids", "any_infeasible", "count", "longest", "most_frames", "parcel")

    def __init__(self, card: Card, count: int, most_ids: int) -> None:
        self.parcel, self.count = card.parcel(LABELS * count + most_ids // 2 + 1), count

    def __del__(self) -> None:
        if parcel := getattr(self, "parcel", None):
            parcel.give_back()

    def pack(
        self,
        labels: np.ndarray,
        frames: np.ndarray,
        lengths: np.ndarray,
        shape: tuple[int, ...],
        blank: int,
        mean: bool,
    ) -> bool:
        """Whether these int64 arrays are fit for a kernel on (N, T, V) scores of `shape`.

        `labels` are padded or concatenated. The weights are those of torch's mean, or else 1.
        """
        if frames.ndim != 1 or lengths.ndim != 1 or labels.ndim > 2:
            return False
        padded = labels.ndim == 2
        self._ids, self.most_frames, self.longest, self.any_infeasible = _compiled()(
            labels if padded else labels[None],
            padded,
            frames,
            lengths,
            shape,
            blank,
            mean,
            self.parcel.words,
        )
        return self._ids >= 0

    @property
    def size(self) -> int:
        """The bytes that are in use."""
        return LABELS * WORD_BYTES * self.count + 4 * self._ids

    def column(self, which: int) -> np.ndarray:
        """(N,) int64, in the pinned memory."""
        return self.parcel.words[which * self.count : (which + 1) * self.count]

    def infeasible(self) -> np.ndarray:
        """(N,) whether each sample has too few frames."""
        return self.column(LENGTHS) < 0

    def losses(self) -> np.ndarray:
        """(N,) float64, in the pinned memory. This waits until the card has sent them."""
        if not self.parcel.event.done:
            self.parcel.event.synchronize()
        return self.parcel.floats[: self.count]

    def unpacked(self, scores: Array, blank: int, kind: ScoreKind) -> Batch:
        """The batch that was packed."""
        labels = self.parcel.words[LABELS * self.count :].view(np.int32)[: self._ids]
        offsets = np.append(self.column(LABEL_STARTS), self._ids)
        return Batch(scores, self.column(FRAMES).copy(), labels.copy(), offsets, blank, kind)


def tables_of(card: Card, batch: Batch, weights: np.ndarray | None) -> Tables:
    """The tables of a validated batch of at least one sample."""
    tables = Tables(card, len(batch), len(batch.labels))
    given = (each.astype(np.int64) for each in (batch.labels, batch.frames, batch.label_lengths))
    labels, frames, lengths = given
    if not tables.pack(labels, frames, lengths, batch.scores.shape, batch.blank, mean=False):
        raise ValueError("the batch has not been validated")
    if weights is not None:
        tables.column(WEIGHTS).view(np.float64)[:] = weights
    return tables


def label_packing(
    labels: np.ndarray,
    padded: bool,
    frames: np.ndarray,
    lengths: np.ndarray,
    shape: tuple[int, int, int],
    blank: int,
    mean: bool,
    words: np.ndarray,
) -> tuple[int, int, int, bool]:
    """What `Tables.pack` compiles. It refuses exactly what `validation.ordinary_batch` does."""
    refused = -1, 0, 0, False
    count, capacity, classes = shape
    rows, width = labels.shape
    if not (len(frames) == len(lengths) == count and rows == (count if padded else 1)):
        return refused
    if not 0 <= blank < classes:
        return refused
    table = words[: LABELS * count].reshape(LABELS, count)
    weights, ids = table[WEIGHTS].view(np.float64), words[LABELS * count :].view(np.int32)

    total, most_frames, longest, any_infeasible = 0, 0, 0, False
    for n in range(count):
        length, row, first = lengths[n], n if padded else 0, 0 if padded else total
        if not (0 <= frames[n] <= capacity and 0 <= length <= width - first):
            return refused
        needed, previous = length, -1
        for position in range(length):
            id = labels[row, first + position]
            if not 0 <= id < classes or id == blank:
                return refused
            ids[total + position] = id
            needed, previous = needed + (id == previous), id
        kept = length if needed <= frames[n] else -1
        table[LABEL_STARTS, n], table[FRAMES, n], table[LENGTHS, n] = total, frames[n], kept
        table[MEMBERS, n] = n
        weights[n] = 1 / count / max(length, 1) if mean else 1.0
        total += length
        most_frames, longest = max(most_frames, frames[n]), max(longest, kept)
        any_infeasible |= kept < 0
    return (total, most_frames, longest, any_infeasible) if padded or total == width else refused


@cache
def _compiled() -> Any:
    from numba import boolean, int64, types

    from ctcaudit.ctc.cpu.jit import compile_kernel

    rows, counts = (types.Array(int64, axes, "A", readonly=True) for axes in (2, 1))
    signature = rows, boolean, counts, counts, types.UniTuple(int64, 3), int64, boolean, int64[::1]
    return compile_kernel(label_packing, signature, logging.getLogger("ctcaudit").debug)
