"""A batch's labels and lengths as the kernels read them, packed for a single copy to the GPU."""

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.cuda.gpu import Gpu
from ctcaudit.ctc.packing import FRAMES, LABEL_STARTS, LABELS, LENGTHS, WEIGHTS, pack, words_needed

WORD_BYTES = 8


class Tables:
    """A pinned buffer that carries a batch's labels and lengths to the GPU, and its losses back.

    Fill it with `pack`, which sets `most_frames`, `longest` and `any_infeasible`. The longest label
    is the longest of those that have enough frames.
    """

    __slots__ = ("_ids", "any_infeasible", "count", "longest", "most_frames", "pinned")

    def __init__(self, gpu: Gpu, count: int, most_ids: int) -> None:
        self.pinned, self.count = gpu.pinned_buffer(words_needed(count, most_ids)), count

    def __del__(self) -> None:
        if pinned := getattr(self, "pinned", None):
            pinned.release()

    def pack(
        self,
        labels: np.ndarray,
        frames: np.ndarray,
        lengths: np.ndarray,
        shape: tuple[int, ...],
        blank: int,
        mean: bool,
    ) -> bool:
        """Fill the tables with `packing.pack`, and return whether the arguments were valid."""
        self._ids, self.most_frames, self.longest, self.any_infeasible = pack(
            labels, frames, lengths, shape, blank, mean, self.pinned.words
        )
        return self._ids >= 0

    @property
    def parcel(self):  # type: ignore[no-untyped-def]  # noqa: D102
        return self.pinned

    @property
    def size(self) -> int:
        """The number of bytes to copy to the GPU."""
        return LABELS * WORD_BYTES * self.count + 4 * self._ids

    def column(self, which: int) -> np.ndarray:
        """Return one (N,) int64 column of the tables, as a view of the buffer."""
        return self.pinned.words[which * self.count : (which + 1) * self.count]

    def infeasible(self) -> np.ndarray:
        """Return an (N,) mask of the samples that have too few frames."""
        return self.column(LENGTHS) < 0

    def has_losses(self) -> bool:
        """Return whether the GPU has finished copying the losses back, without waiting."""
        return self.pinned.event.done

    def losses(self) -> np.ndarray:
        """Wait for the (N,) float64 losses, and return them as a view of the buffer."""
        if not self.pinned.event.done:
            self.pinned.event.synchronize()
        return self.pinned.floats[: self.count]

    def unpacked(self, scores: Array, blank: int, kind: ScoreKind) -> Batch:
        """Rebuild the batch that was packed, with `scores` as its scores."""
        labels = self.pinned.words[LABELS * self.count :].view(np.int32)[: self._ids]
        offsets = np.append(self.column(LABEL_STARTS), self._ids)
        return Batch(scores, self.column(FRAMES).copy(), labels.copy(), offsets, blank, kind)


def tables_of(gpu: Gpu, batch: Batch, weights: np.ndarray | None) -> Tables:
    """Pack a validated batch of at least one sample, with `weights` or else weights of 1."""
    tables = Tables(gpu, len(batch), len(batch.labels))
    given = (each.astype(np.int64) for each in (batch.labels, batch.frames, batch.label_lengths))
    labels, frames, lengths = given
    if not tables.pack(labels, frames, lengths, batch.scores.shape, batch.blank, mean=False):
        raise ValueError("the batch has not been validated")
    if weights is not None:
        tables.column(WEIGHTS).view(np.float64)[:] = weights
    return tables
