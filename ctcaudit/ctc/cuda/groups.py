"""Splits the work so that the kernels' workspace stays within a budget of bytes."""

from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.cuda.programs import (
    LATTICE_THREADS,
    NUMBER_BYTES,
    PAIR_BYTES,
    POSITION_BYTES,
    ROW_BYTES,
    RUN_BYTES,
    SPARE_ROWS,
    stored_pairs,
)

# Per frame: two directions, each with the two edge columns that tiles alternate between.
EDGE_BYTES = 4 * NUMBER_BYTES


# The samples `order[start:stop]`, which share their launches and one workspace, as
# (start, stop, the most frames and at least 1, `stored_pairs` of the longest label, window).
# The window is how many frames the workspace holds at a time. Only a group of one sample can have a
# window that is shorter than its frames.
Group = tuple[int, int, int, int, int]


@lru_cache(maxsize=4096)
def workspace_sizes(group: Group, classes: int, with_gradient: bool) -> tuple[int, ...]:
    """Return the bytes of the lattice, checkpoints, runs, rows, edges, emissions and positions."""
    start, stop, frames, pairs, window = group
    count, columns = stop - start, pairs if pairs < classes else classes
    rows, states, kept = count * window, pairs * PAIR_BYTES, count * with_gradient
    # Beta's, and alpha's at the start of each later window. Losses need only alpha's latest.
    checkpoints = 0 if window == frames else -(-frames // window) if with_gradient else 1
    return (
        2 * kept * window * states,
        checkpoints * states,
        kept * columns * RUN_BYTES,
        rows * ROW_BYTES,
        rows * EDGE_BYTES if pairs > LATTICE_THREADS else 0,
        (rows + 2 * SPARE_ROWS) * columns * NUMBER_BYTES,
        kept * pairs * POSITION_BYTES,
    )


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
        while (stop := groups[-1][1]) < len(order):
            groups.append(self._group_from(stop, *sizes))
        return order, groups

    def _bytes(self, count: int, frames: int, pairs: int) -> int:
        group = 0, count, frames, pairs, frames
        return sum(workspace_sizes(group, self.classes, self.with_gradient))

    def _group_from(self, start: int, all_frames: list[int], all_pairs: list[int]) -> Group:
        frames, pairs = all_frames[start], all_pairs[start]
        if self._bytes(1, frames, pairs) > self.budget:
            return start, start + 1, frames, pairs, min(self._window(frames, pairs), frames)
        stop = start + 1
        while stop < len(all_frames):
            longer = max(frames, all_frames[stop])
            if self._bytes(stop + 1 - start, longer, pairs) > self.budget:
                break
            frames, stop = longer, stop + 1
        return start, stop, frames, pairs, frames

    def _window(self, frames: int, pairs: int) -> int:
        """Return how many frames to process at a time for a sample that exceeds the budget.

        Half the budget goes to the window, and half to a checkpoint per window. A checkpoint is
        half a frame's size, so the total is smallest for a window of sqrt(frames / 2). That window
        is used even if it is over the budget.
        """
        affordable = self.budget // 2 // (self._bytes(1, 2, pairs) - self._bytes(1, 1, pairs))
        return max(affordable, isqrt(frames // 2) if self.with_gradient else 0, 1)
