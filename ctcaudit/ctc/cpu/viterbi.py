"""Find the exact best path (Viterbi), in float64 and in memory that grows with T + L.

Pair i is blank i and the label i after it. A column holds the score of the best path into each
state. The search keeps a column at a few cuts in time, and then traces the pieces from last to
first. A piece's last state is known by then, and a path moves one pair a frame at most, so tracing
D frames takes only D pairs. All pieces together cost little beside the first pass, and they repeat
its arithmetic exactly, so the path is the one that a whole table would give.
"""

from collections.abc import Callable
from itertools import pairwise

import numba
import numpy as np

from ctcaudit.ctc.batch import ScoreKind, widen
from ctcaudit.ctc.cpu.buffers import Buffer, buffer_of, gather, load, store
from ctcaudit.ctc.cpu.exact import are_valid_scores
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.simd import LANES, maximum, where

MOST_PIECES = 32
TABLE_FRAMES = 128  # a piece of at most this many frames keeps every column
BLOCK_FRAMES = 512  # the most frames whose emissions are in memory at once

# A column is (2, pairs + 1). Row 0 has the blanks, and row 1 has label i at i + 1.
_NO_PATH = -1


class Search:
    """The search for the best path through one sample's (T, V) scores.

    One frame is added at the end, in which every path moves into the last blank.
    """

    def __init__(
        self,
        kernel: Callable[..., int],
        scores: np.ndarray,
        label: np.ndarray,
        blank: int,
        kind: ScoreKind,
    ) -> None:
        self._kernel, self._scores, self._kind, self._length = kernel, scores, kind, len(label)
        ids = np.concatenate([label, np.full(LANES, blank)])
        self._classes, slots = np.unique(ids, return_inverse=True)
        self._slots = slots.astype(np.int32)  # where each label's class is in `_classes`
        self._repeats = np.zeros(len(ids), np.int32)
        self._repeats[1:] = ids[1:] == ids[:-1]
        self._path = np.empty(len(scores) + 1, np.int64)

    def run(self) -> np.ndarray | None:
        """Return the (T,) state at each frame, or None if the loss is not finite."""
        if len(self._scores) < self._length or not are_valid_scores(self._scores, self._kind):
            return None
        column = np.full((2, self._length + 2), -np.inf)
        column[0, 0] = 0.0
        found = self._trace(column, 0, range(len(self._path)), 2 * self._length)
        return None if found == _NO_PATH else self._path[:-1]

    def _trace(self, before: np.ndarray, first_pair: int, frames: range, state: int) -> int:
        """Fill in the path over `frames`, which ends in `state`, and return the state before it.

        `before` is the column that precedes these frames, from `first_pair` on.
        """
        low, high = max(state // 2 - len(frames) - 1, first_pair), state // 2 + 1
        pieces = min(-(-len(frames) // TABLE_FRAMES), MOST_PIECES)
        pairs = -(-(high - low) // LANES) * LANES
        columns = np.full((len(frames) + 1 if pieces == 1 else pieces, 2, pairs + 1), -np.inf)
        columns[0, :, : high - low + 1] = before[:, low - first_pair : high - first_pair + 1]
        if pieces == 1:
            return self._advance(columns, low, frames, frames.stop, state)

        cuts = [frames.start + len(frames) * n // pieces for n in range(pieces + 1)]
        for n in range(1, pieces):
            columns[n] = columns[n - 1]
            for start in range(cuts[n - 1], cuts[n], BLOCK_FRAMES):
                block = range(start, min(start + BLOCK_FRAMES, cuts[n]))
                self._advance(columns[n : n + 1], low, block, frames.stop, state)
        for column, (start, stop) in zip(columns[::-1], list(pairwise(cuts))[::-1], strict=True):
            if (state := self._trace(column, low, range(start, stop), state)) == _NO_PATH:
                break
        return state

    def _advance(self, columns: np.ndarray, low: int, frames: range, end: int, state: int) -> int:
        """Run the kernel on the pairs from `low`, for a path that ends in `state` at `end`."""
        path = self._path[frames.start : frames.stop]
        found = self._kernel(
            self._emissions(frames),
            self._slots[low:],
            self._repeats[low:],
            self._slots[-1],
            state // 2 - (end - frames.start) - low,
            frames.start - low,
            state - 2 * low,
            columns,
            path,
        )
        if found == _NO_PATH:
            return _NO_PATH
        path += 2 * low
        return found + 2 * low

    def _emissions(self, frames: range) -> np.ndarray:
        """Return the log scores of the label's classes, minus each frame's maximum.

        What all classes of a frame share does not change the path, so logits need no softmax.
        """
        given = widen(self._scores[frames.start : frames.stop, self._classes], np.float64)
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log(given) if self._kind == "probs" else given
            tops = logs.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
            emissions = np.zeros((len(frames), len(self._classes)))
            np.subtract(logs, tops, out=emissions[: len(logs)])
        return emissions


@helper
def _predecessor(blanks: Buffer, labels: Buffer, repeats: Buffer, state: int) -> int:
    """Return the best predecessor of `state`. A tie goes to the later state."""
    pair = state // 2
    best, score = 2 * pair, blanks[pair]
    if (state % 2 == 0 or not repeats[pair]) and labels[pair - 1] > score:
        best, score = 2 * pair - 1, labels[pair - 1]
    return state if state % 2 == 1 and labels[pair] >= score else best


def best_path(
    emissions: np.ndarray,
    slots: np.ndarray,
    repeats: np.ndarray,
    blank_slot: int,
    lowest: int,
    highest: int,
    state: int,
    columns: np.ndarray,
    path: np.ndarray,
) -> int:
    """Advance over the frames of `emissions`. Frame t needs the pairs lowest + t to highest + t.

    A single column is moved in place. Otherwise each frame fills the next column, and then `path`
    is traced back from `state`, and the state before it is returned.
    """
    step = columns[0].size if len(columns) > 1 else 0
    blanks, labels = buffer_of(columns), buffer_of(columns) + (columns.shape[2] + 1)
    slot_of, is_repeat = buffer_of(slots), buffer_of(repeats)
    for t in range(len(emissions)):
        row = buffer_of(emissions) + t * emissions.shape[1]
        on_blank, last = row[blank_slot], min(highest + t, state // 2) // LANES * LANES
        # Downwards, so that a vector's left neighbours are still those of the frame before.
        for i in range(last, max(lowest + t, 0) - LANES, -LANES):
            into_blanks = maximum(load(blanks, i), load(labels, i - 1))
            onward = where(load(is_repeat, i) > 0, load(blanks, i), into_blanks)
            into_labels = maximum(load(labels, i), onward)
            store(blanks, step + i, into_blanks + on_blank)
            store(labels, step + i, into_labels + gather(row, slot_of + i))
        blanks, labels = blanks + step, labels + step
    if not step or (labels if state % 2 else blanks)[state // 2] == -np.inf:
        return _NO_PATH
    for t in range(len(path) - 1, -1, -1):
        blanks, labels = blanks + -step, labels + -step
        path[t] = state
        state = _predecessor(blanks, labels, is_repeat, state)
    return state


SIGNATURE = (
    *(numba.float64[:, ::1], numba.int32[::1], numba.int32[::1]),
    *(numba.int64, numba.int64, numba.int64, numba.int64),
    *(numba.float64[:, :, ::1], numba.int64[::1]),
)
