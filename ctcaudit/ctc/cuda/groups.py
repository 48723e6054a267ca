"""Splits the work so that the kernels' workspace stays within a budget of bytes."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.cuda.programs import (
    NUMBER_BYTES,
    POSITION_BYTES,
    ROW_BYTES,
    RUN_BYTES,
    SPARE_ROWS,
    stored_pairs,
)

# Per frame: two directions, each with the two edge columns that tiles alternate between.
EDGE_BYTES = 4 * NUMBER_BYTES


class Group(NamedTuple):
    """The samples `order[start:stop]`, which share their launches and one workspace.

    Only a group of one sample can have a window that is shorter than its frames.
    """

    start: int
    stop: int
    frames: int  # the most of any sample, and at least 1
    pairs: int  # `stored_pairs` of the longest label
    window: int  # the frames that the workspace holds at a time


class Planner(NamedTuple):
    """Forms the groups for scores of `classes` classes, within `budget` bytes each."""

    classes: int
    with_gradient: bool
    budget: int

    def split(self, frames: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, list[Group]]:
        """Return the samples' indices in processing order, and the groups that divide that order.

        A negative length counts as 0.
        """
        # A group is padded to its largest sample, so put samples of like size together.
        order = np.lexsort((-frames, -lengths))
        pairs = [stored_pairs(max(length, 0)) for length in lengths[order].tolist()]
        sizes = np.maximum(frames[order], 1).tolist(), pairs
        groups = [self._group_from(0, *sizes)]
        while groups[-1].stop < len(order):
            groups.append(self._group_from(groups[-1].stop, *sizes))
        return order, groups

    def sample_bytes(self, frames: int, pairs: int) -> int:
        """Return the bytes of workspace that each sample of a group needs."""
        per_pair = RUN_BYTES + POSITION_BYTES + 2 * SPARE_ROWS * NUMBER_BYTES
        return frames * self._frame_bytes(pairs) + pairs * per_pair

    def _frame_bytes(self, pairs: int) -> int:
        lattice = 4 * pairs if self.with_gradient else 0
        return ROW_BYTES + EDGE_BYTES + (min(pairs, self.classes) + lattice) * NUMBER_BYTES

    def _group_from(self, start: int, all_frames: list[int], all_pairs: list[int]) -> Group:
        frames, pairs = all_frames[start], all_pairs[start]
        if self.sample_bytes(frames, pairs) > self.budget:
            return Group(start, start + 1, frames, pairs, self._window(frames, pairs))
        stop = start + 1
        while stop < len(all_frames):
            longer = max(frames, all_frames[stop])
            if (stop + 1 - start) * self.sample_bytes(longer, pairs) > self.budget:
                break
            frames, stop = longer, stop + 1
        return Group(start, stop, frames, pairs, frames)

    def _window(self, frames: int, pairs: int) -> int:
        """Return how many frames to process at a time for a sample that exceeds the budget.

        Half the budget goes to the window, and half to a checkpoint per window. A checkpoint is
        half a frame's size, so the total is smallest for a window of sqrt(frames / 2). That window
        is used even if it is over the budget.
        """
        affordable = self.budget // 2 // self._frame_bytes(pairs)
        return max(affordable, isqrt(frames // 2) if self.with_gradient else 0, 1)
