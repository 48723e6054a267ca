"""A batch's labels and lengths as the kernels read them, packed for a single copy to the GPU."""

from collections.abc import Sequence

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.cuda.gpu import Gpu
from ctcaudit.ctc.packing import Integers, integers_of, pack, words_needed
from ctcaudit.ctc.table_layout import FRAMES, LABEL_STARTS, LABELS, UNUSUAL, WEIGHTS


class Tables:
    """A pinned buffer that carries a batch's labels and lengths to the GPU, and its losses back.

    The arguments are those of `packing.pack`, and so are `ids`, `most_frames`, `longest` and
    `any_infeasible`. If `ids` is negative, the input was invalid and the tables must not be used.
    """

    __slots__ = ("any_infeasible", "count", "ids", "longest", "most_frames", "pinned")

    def __init__(
        self,
        gpu: Gpu,
        given: Sequence[Integers],
        shape: tuple[int, ...],
        blank: int,
        mean: bool,
    ) -> None:
        self.count = count = shape[0]
        self.pinned = pinned = gpu.pinned_buffer(words_needed(count, given[0]))
        self.ids, self.most_frames, self.longest, self.any_infeasible = pack(
            given, shape, blank, mean, pinned.words
        )

    def __del__(self) -> None:
        if pinned := getattr(self, "pinned", None):
            pinned.release()

    def column(self, which: int) -> np.ndarray:
        """Return one (N,) int64 column of the tables, as a view of the buffer."""
        return self.pinned.words[which * self.count : (which + 1) * self.count]

    def has_losses(self) -> bool:
        """Return whether the GPU has finished copying the losses back, without waiting."""
        return self.pinned.is_idle()

    def are_ordinary(self) -> bool:
        """Wait for a reduced loss, and return whether no sample's is negative, NaN or huge."""
        if self.pinned.is_queued:
            self._wait()
        return not self.pinned.words[UNUSUAL * self.count]

    def losses(self) -> np.ndarray:
        """Wait for the (N,) float64 losses, and return them as a view of the buffer."""
        self._wait()
        return self.pinned.floats[: self.count]

    def unpacked(self, scores: Array, blank: int, kind: ScoreKind) -> Batch:
        """Rebuild the batch that was packed, with `scores` as its scores."""
        labels = self.pinned.words[LABELS * self.count :].view(np.int32)[: self.ids]
        offsets = np.append(self.column(LABEL_STARTS), self.ids)
        return Batch(scores, self.column(FRAMES).copy(), labels.copy(), offsets, blank, kind)

    def _wait(self) -> None:
        if not self.pinned.is_idle():
            self.pinned.event.synchronize()


def tables_of(gpu: Gpu, batch: Batch, weights: np.ndarray | None) -> Tables:
    """Pack a validated batch of at least one sample, with `weights` or else weights of 1."""
    given = [integers_of(each) for each in (batch.labels, batch.frames, batch.label_lengths)]
    tables = Tables(gpu, given, batch.scores.shape, batch.blank, mean=False)
    if tables.ids < 0:
        raise ValueError("the batch has not been validated")
    if weights is not None:
        tables.column(WEIGHTS).view(np.float64)[:] = weights
    return tables
