"""A batch's labels and lengths as the kernels read them, packed for a single copy to the card."""

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.cuda.card import Card
from ctcaudit.ctc.packing import FRAMES, LABEL_STARTS, LABELS, LENGTHS, WEIGHTS, pack, words_needed

WORD_BYTES = 8


class Tables:
    """Pinned host memory, which takes the tables to the card and brings the losses back.

    Fill it with `pack`, which sets `most_frames`, `longest` and `any_infeasible`. The longest label
    is the longest of those that have enough frames.
    """

    __slots__ = ("_ids", "any_infeasible", "count", "longest", "most_frames", "parcel")

    def __init__(self, card: Card, count: int, most_ids: int) -> None:
        self.parcel, self.count = card.parcel(words_needed(count, most_ids)), count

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
        """Whether `packing.pack` takes these."""
        self._ids, self.most_frames, self.longest, self.any_infeasible = pack(
            labels, frames, lengths, shape, blank, mean, self.parcel.words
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

    def has_losses(self) -> bool:
        """Return whether the GPU has finished copying the losses back, without waiting."""
        return self.parcel.event.done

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
