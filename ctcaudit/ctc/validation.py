"""Validate ids and lengths, which the kernels use as indices without checking them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.conversion import is_torch_tensor
from ctcaudit.ctc.counting import count_repeats
from ctcaudit.ctc.packing import integer_memory, packed_batch
from ctcaudit.ctc.targets import Targets, require_count
from ctcaudit.errors import InputError


def first_blank(ids: np.ndarray, offsets: np.ndarray, blank: int) -> np.ndarray:
    """Return the position of the first blank in each label, or -1.

    >>> first_blank(np.array([3, 0, 4, 1]), np.array([0, 3, 4]), blank=0)
    array([ 1, -1])
    """
    return _first_in_each_label(ids == blank, offsets)


def first_out_of_range(ids: np.ndarray, offsets: np.ndarray, classes: int | None) -> np.ndarray:
    """Return the position in each label of the first id outside [0, classes), or -1."""
    return _first_in_each_label(
        ids < 0 if classes is None else (ids < 0) | (ids >= classes), offsets
    )


@dataclass(frozen=True)
class ValidatedBatch:
    """The labels and lengths of N samples as given, with masks of the samples that are faulty.

    frames:   (N,) the stated input lengths.
    capacity: the frames that the scores hold: one number, or one per sample.
    absent:   the samples that have no scores at all.
    """

    targets: Targets
    frames: np.ndarray
    capacity: np.ndarray | int
    classes: int
    blank: int
    absent: Collection[int] = ()

    @cached_property
    def label_known(self) -> np.ndarray:
        """A mask of the samples whose label could be read."""
        return self._all_but(self.targets.faults)

    @cached_property
    def frames_known(self) -> np.ndarray:
        """A mask of the samples whose input length lies within their scores."""
        return (self.frames >= 0) & (self.frames <= self.capacity) & self._all_but(self.absent)

    @cached_property
    def infeasible(self) -> np.ndarray:
        """A mask of the samples that are known to have too few frames for their label."""
        needed = self.targets.lengths + count_repeats(self.targets.ids, self.targets.offsets)
        return (self.frames < needed) & self.label_known & self.frames_known

    @cached_property
    def unsafe(self) -> np.ndarray:
        """A mask of the samples that would make a kernel index out of bounds."""
        outside = first_out_of_range(self.targets.ids, self.targets.offsets, self.classes)
        return (outside >= 0) | ~self.label_known | ~self.frames_known

    @cached_property
    def invalid(self) -> np.ndarray:
        """A mask of the samples whose loss is undefined: unsafe, or with the blank in the label."""
        return self.unsafe | (first_blank(self.targets.ids, self.targets.offsets, self.blank) >= 0)

    @cached_property
    def safe_frames(self) -> np.ndarray:
        """The input lengths, with 0 for each impossible one."""
        return np.where(self.frames_known, self.frames, 0)

    def batch(self, scores: Array, kind: ScoreKind, start: int = 0) -> Batch:
        """Return a `Batch` that is safe for the kernels, given the scores from sample `start` on.

        An invalid sample gets an empty label, so that its scores are still searched for NaN.
        """
        stop, safe = start + len(scores), self._safe_targets
        offsets = safe.offsets[start : stop + 1]
        ids = safe.ids[offsets[0] : offsets[-1]]
        return Batch(
            scores, self.safe_frames[start:stop], ids, offsets - offsets[0], self.blank, kind
        )

    @cached_property
    def _safe_targets(self) -> Targets:
        kept = self.targets.shortened(np.where(self.invalid, 0, self.targets.lengths))
        return Targets(kept.ids.astype(np.int32), kept.offsets)

    def _all_but(self, samples: Collection[int]) -> np.ndarray:
        mask = np.ones(len(self.targets), bool)
        mask[list(samples)] = False
        return mask


def validate_batch(
    scores: Array, targets: Targets, frames: np.ndarray, blank: int
) -> ValidatedBatch:
    """Pair (N, T, V) scores with their labels and lengths, to find the faulty samples.

    Raise InputError if the numbers of samples differ, or if the blank is not one of the classes.
    """
    samples, capacity, classes = scores.shape
    require_count(frames, samples, "input length")
    require_count(targets.lengths, samples, "label")
    if not 0 <= blank < classes:
        raise InputError(
            f"blank is {blank}, but the scores have {classes} classes",
            f"Give an id from 0 to {classes - 1}, and check the order of the axes.",
        )
    return ValidatedBatch(targets, frames, capacity, classes, blank)


def batch_if_valid(
    scores: Array, labels: Any, input_lengths: Any, label_lengths: Any, blank: int, kind: ScoreKind
) -> Batch | None:
    """Return a `Batch` if the labels and lengths are valid integer arrays, and otherwise None.

    This is the fast path for (N, T, V) scores. After None, `validate_batch` finds what is wrong, if
    anything. A property test checks that the two agree.
    """
    arrays = labels, input_lengths, label_lengths
    given = integer_memory(each.cpu() if is_torch_tensor(each) else each for each in arrays)
    packed = given and packed_batch(scores, given, blank, kind, mean=False)
    return packed[0] if packed else None


def _first_in_each_label(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    positions = np.append(np.flatnonzero(mask), len(mask))
    first = positions[np.searchsorted(positions, offsets[:-1])]
    return np.where(first < offsets[1:], first - offsets[:-1], -1)
