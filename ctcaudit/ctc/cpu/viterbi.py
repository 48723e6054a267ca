"""Find the exact best path (Viterbi), in float64 and in memory that grows with T + L.

Pair i is blank i and the label i after it. A column holds the score of the best path into each
state. The search keeps a column at a few cuts in time, and then traces the pieces from last to
first. All pieces together cost little beside the first pass, and they repeat its arithmetic
exactly, so the path is the one that a whole table would give.

Scores are relative to each frame's best, so a path's score never rises. A state that is below the
score which the best path is known to reach later cannot be on that path, and is dropped. In a
piece, that score is the one of its last state. In the first pass over a long label, it is that of
a complete path from a quick beam search.

With `Skipping`, each pair has a third state, the gap. Its scores have the price of skipping all
earlier tokens added back, so that skipping further tokens is a running maximum over the pairs.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np

from ctcaudit.ctc.batch import ScoreKind, Skipping, widen
from ctcaudit.ctc.cpu.buffers import Buffer, aligned_bytes, buffer_of, gather, load, store
from ctcaudit.ctc.cpu.exact import are_valid_scores
from ctcaudit.ctc.cpu.jit import COUNTS, FLOATS_1D, IDS, helper, scores_type
from ctcaudit.ctc.cpu.simd import LANES, Lanes, filled, largest_lane, maximum, where, window

MOST_PIECES = 32
TABLE_FRAMES = 256  # a piece of at most this many frames keeps every column
BLOCK_FRAMES = 256  # the most frames whose emissions are in memory at once
BEAM_LABELS = 2000  # a longer label gets a beam search first
BEAM = 500.0  # nats; it changes only the speed

# A column is (rows, pairs), with a row each for the blanks, the labels and, if skipping, the gaps.
# It starts at a multiple of LANES pairs. In this module, pair i's state in a row is 3 * i + row.
_BLANK, _LABEL, _GAP = range(3)
_NO_PATH = -1
_LOWEST = float(np.finfo(np.float64).min)
_ROUNDING = 1e-6  # more than entering and leaving a gap can round a score up
_ONE_LANE_UP, _TWO_LANES_UP, _FOUR_LANES_UP = LANES - 1, LANES - 2, LANES - 4


class _Goal(NamedTuple):
    """The best path is in `state` just before `frame`, and has at least `score` there."""

    state: int
    frame: int
    score: float

    @property
    def stop(self) -> int:
        """The end of the vector that holds the state's pair."""
        return (self.state // 3 // LANES + 1) * LANES


def _unreached(*shape: int) -> np.ndarray:
    """Return an array of -inf whose vectors are aligned."""
    scores = aligned_bytes(8 * math.prod(shape)).view(np.float64).reshape(shape)
    scores.fill(-np.inf)
    return scores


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
        skipping: Skipping | None = None,
    ) -> None:
        self._kernel, self._scores, self._kind, self._length = kernel, scores, kind, len(label)
        ids = np.concatenate([label, np.full(LANES - len(label) % LANES, blank)])
        self._classes, slots = np.unique(ids, return_inverse=True)
        self._slots = slots.astype(np.int32)  # where each label's class is in `_classes`
        self._repeats = np.zeros(len(ids), np.int32)
        self._repeats[1:] = ids[1:] == ids[:-1]
        self._path = np.empty(len(scores) + 1, np.int64)
        self._skipping, self._token_price = skipping, skipping.token if skipping else np.inf
        # What a score gains on entering the gap at each pair, and on leaving it there.
        self._entries, self._exits = _unreached(2, len(ids))
        if skipping:
            self._entries[skipping.at] = skipping.at * skipping.token - skipping.opening
            self._exits[skipping.at] = skipping.at * -skipping.token

    def run(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the (T,) states and a mask of the skipped frames, or None if there is no path."""
        if not are_valid_scores(self._scores, self._kind):
            return None
        column = _unreached(3 if self._skipping else 2, len(self._slots))
        column[_BLANK, 0] = 0.0
        goal = _Goal(3 * self._length, len(self._path), _LOWEST)
        if self._length > BEAM_LABELS:
            beam = _unreached(*column.shape)
            beam[:] = column
            self._sweep(beam, 0, range(goal.frame), goal, is_beam=True)
            goal = goal._replace(score=max(beam[_BLANK, self._length], _LOWEST))
        if self._trace(column, 0, 0, goal) == _NO_PATH:
            return None
        pairs, rows = np.divmod(self._path[:-1], 3)
        return 2 * pairs + (rows == _LABEL), rows == _GAP

    def _trace(self, before: np.ndarray, first: int, start: int, goal: _Goal) -> int:
        """Fill in the path from frame `start` to `goal`, and return the state before it.

        `before` is the column that precedes frame `start`, from pair `first` on.
        """
        frames = range(start, goal.frame)
        if not (live := self._live_pairs(before, first, range(first, goal.stop), frames, goal)):
            return _NO_PATH
        low, high, pieces = live.start, goal.stop, min(-(-len(frames) // TABLE_FRAMES), MOST_PIECES)
        columns = _unreached(1 + (len(frames) if pieces == 1 else pieces), len(before), high - low)
        columns[0] = before[:, low - first : high - first]
        if pieces == 1:
            state = self._advance(columns, low, range(low, high), frames, goal.state)
            self._path[start : goal.frame] += 3 * low
            return state if state == _NO_PATH else state + 3 * low

        cuts = [start + len(frames) * n // pieces for n in range(pieces + 1)]
        for n, part in enumerate(pairwise(cuts)):
            columns[n + 1] = columns[n]
            self._sweep(columns[n + 1], low, range(*part), goal)
        state = goal.state
        for n in reversed(range(pieces)):
            pair, row = divmod(state, 3)
            score = columns[n + 1, row, pair - low]
            if score == -np.inf:
                return _NO_PATH
            score += self._exits[pair] if row == _GAP else 0.0
            state = self._trace(columns[n], low, cuts[n], _Goal(state, cuts[n + 1], score))
        return state

    def _sweep(
        self, column: np.ndarray, first: int, frames: range, goal: _Goal, is_beam: bool = False
    ) -> None:
        """Advance a column that starts at pair `first` over `frames`, in place."""
        pairs = range(first, goal.stop)
        for start in frames[::BLOCK_FRAMES]:
            block = range(start, min(start + BLOCK_FRAMES, frames.stop))
            live = self._live_pairs(column, first, pairs, block, goal, is_beam)
            column[:, pairs.start - first : live.start - first] = -np.inf
            column[:, live.stop - first : pairs.stop - first] = -np.inf
            self._advance(column[None], first, live, block, goal.state)
            pairs = live

    def _live_pairs(
        self,
        column: np.ndarray,
        first: int,
        pairs: range,
        frames: range,
        goal: _Goal,
        is_beam: bool = False,
    ) -> range:
        """Return the pairs, in whole vectors, that a path to `goal` can use in `frames`.

        `column` precedes the frames, and only `pairs` are in use in it. A beam search keeps the
        states within BEAM of the best instead.
        """
        own = column[:, pairs.start - first : pairs.stop - first]
        scores = np.maximum(own[_BLANK], own[_LABEL])
        if self._skipping:
            scores = np.maximum(scores, own[_GAP] + self._exits[pairs.start : pairs.stop])
        # A path moves one pair a frame at most, and must pay for skipping the rest.
        last = goal.state // 3
        behind = np.arange(last - (goal.frame - frames.start) - 1 - pairs.start, 0, -1)
        hopes = scores.copy()
        hopes[last + 1 - pairs.start :] = -np.inf
        hopes[: len(behind)] -= self._token_price * behind[: len(hopes)]
        floor = max(hopes.max(initial=_LOWEST) - BEAM, _LOWEST) if is_beam else goal.score
        live = np.flatnonzero(hopes >= floor - _ROUNDING)
        if not len(live):
            return range(pairs.start, pairs.start)
        furthest = live[-1]
        if self._skipping:
            furthest = (live + (scores[live] - floor).clip(0, 1e18) / self._token_price).max() + 1
        stop = int(min(pairs.start + furthest + len(frames), last)) // LANES * LANES + LANES
        return range(pairs.start + live[0] // LANES * LANES, stop)

    def _advance(
        self, columns: np.ndarray, first: int, pairs: range, frames: range, state: int
    ) -> int:
        """Run the kernel on `pairs` of columns that start at pair `first`."""
        return self._kernel(
            self._emissions(frames),
            *(each[first:] for each in (self._slots, self._repeats, self._entries, self._exits)),
            self._slots[-1],
            pairs.start - first,
            pairs.stop - first,
            state - 3 * first,
            columns,
            self._path[frames.start : frames.stop],
        )

    def _emissions(self, frames: range) -> np.ndarray:
        """Return the log scores of the label's classes and of a gap, minus each frame's best.

        What all classes of a frame share does not change the path, so logits need no softmax.
        """
        rows = self._scores[frames.start : frames.stop]
        # A gap is measured against every class. Otherwise the label's own classes are enough.
        given = widen(rows if self._skipping else rows[:, self._classes], np.float64)
        emissions = np.zeros((len(frames), len(self._classes) + 1))
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log(given) if self._kind == "probs" else given
            logs = logs - logs.max(axis=1, keepdims=True, initial=_LOWEST)
        emissions[: len(logs), :-1] = logs[:, self._classes] if self._skipping else logs
        if self._skipping:
            emissions[:, -1] = np.maximum(emissions[:, self._slots[-1]], -self._skipping.frame)
        return emissions


class _Column(NamedTuple):
    """The rows of a column, each indexed by pair."""

    blanks: Buffer
    labels: Buffer
    gaps: Buffer


@helper
def _column(columns: np.ndarray, index: int) -> _Column:
    width = columns.shape[2]
    blanks = buffer_of(columns) + index * columns.shape[1] * width
    return _Column(blanks, blanks + width, blanks + 2 * width)


@helper
def _running_maximum(scores: Lanes, earlier: Lanes) -> tuple[Lanes, Lanes]:
    """Return the maximum up to each lane, and over all. `earlier` is that of earlier vectors."""
    none, best = filled(scores, -np.inf), filled(scores, largest_lane(scores))
    scores = maximum(scores, window(none, scores, _ONE_LANE_UP))
    scores = maximum(scores, window(none, scores, _TWO_LANES_UP))
    scores = maximum(scores, window(none, scores, _FOUR_LANES_UP))
    return maximum(scores, earlier), maximum(best, earlier)


@helper
def _predecessor(column: _Column, repeats: Buffer, state: int) -> int:
    """Return the best predecessor of `state`, a frame earlier. A tie goes to the later state."""
    pair, row = divmod(state, 3)
    best, score = 3 * pair, column.blanks[pair]
    if pair and (row == _BLANK or not repeats[pair]) and column.labels[pair - 1] > score:
        best, score = 3 * (pair - 1) + _LABEL, column.labels[pair - 1]
    return state if row == _GAP or (row == _LABEL and column.labels[pair] >= score) else best


@helper
def _before_skipping(column: _Column, entries: Buffer, exits: Buffer, state: int) -> int:
    """Return the state that emitted a frame, given the one that it led to through a gap."""
    pair, row = divmod(state, 3)
    score = column.gaps[pair]
    if row == _LABEL or (row == _BLANK and column.blanks[pair] != score + exits[pair]):
        return state
    while pair and column.gaps[pair - 1] == score:
        pair -= 1
    if pair and column.labels[pair - 1] + entries[pair] == score:
        return 3 * (pair - 1) + _LABEL
    return 3 * pair + (_BLANK if column.blanks[pair] + entries[pair] == score else _GAP)


def best_path(
    emissions: np.ndarray,
    slots: np.ndarray,
    repeats: np.ndarray,
    entry_scores: np.ndarray,
    exit_scores: np.ndarray,
    blank_slot: int,
    low: int,
    high: int,
    state: int,
    columns: np.ndarray,
    path: np.ndarray,
) -> int:
    """Advance the pairs from `low` to `high` over the frames of `emissions`.

    A single column is moved in place. Otherwise each frame fills the next column, and then `path`
    is traced back from `state`, and the state before it is returned.
    """
    keeps, skips = int(len(columns) > 1), columns.shape[1] > _GAP
    slot_of, is_repeat = buffer_of(slots), buffer_of(repeats)
    entries, exits = buffer_of(entry_scores), buffer_of(exit_scores)
    for t in range(len(emissions)):
        old, new = _column(columns, keeps * t), _column(columns, keeps * (t + 1))
        row = buffer_of(emissions) + t * emissions.shape[1]
        on_blank, on_gap = row[blank_slot], row[emissions.shape[1] - 1]
        before = best_gap = filled(row, -np.inf)
        for i in range(low, high, LANES):
            blanks, labels = load(old.blanks, i), load(old.labels, i)
            left, before = window(before, labels, _ONE_LANE_UP), labels
            if skips:  # between frames, a path may enter a gap, move on in it, and leave it
                gaps = maximum(load(old.gaps, i), maximum(blanks, left) + load(entries, i))
                gaps, best_gap = _running_maximum(gaps, best_gap)
                blanks = maximum(blanks, gaps + load(exits, i))
                if keeps:
                    store(old.gaps, i, gaps)
                    store(old.blanks, i, blanks)
                store(new.gaps, i, gaps + on_gap)
            into_blanks = maximum(blanks, left)
            into_labels = maximum(labels, where(load(is_repeat, i) > 0, blanks, into_blanks))
            store(new.blanks, i, into_blanks + on_blank)
            store(new.labels, i, into_labels + gather(row, slot_of + i))
    if not keeps or columns[-1, state % 3, state // 3] == -np.inf:
        return _NO_PATH
    for t in range(len(path) - 1, -1, -1):
        path[t] = state
        state = _predecessor(_column(columns, t), is_repeat, state)
        if skips:
            state = _before_skipping(_column(columns, t), entries, exits, state)
    return state


_inlined_best_path = helper(best_path)


def short_best_paths(
    scores: np.ndarray,
    frames: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    blank: int,
    paths: np.ndarray,
) -> None:
    """Do as `Search` for a whole batch of logits or log-probs, with one table for each sample.

    Row n of `paths` gets sample n's states, or ends in -1 if it has no path.
    """
    for n in range(len(frames)):
        count, label = frames[n], labels[offsets[n] : offsets[n + 1]]
        length, width = len(label), (len(label) // LANES + 1) * LANES
        slots, repeats = np.empty(width, np.int32), np.empty(width, np.int32)
        for i in range(width):
            slots[i], repeats[i] = min(i, length), 0 < i < length and label[i] == label[i - 1]
        emissions, is_valid = np.zeros((count + 1, length + 1)), True
        for t in range(count):
            for v in range(scores.shape[2]):
                is_valid &= scores[n, t, v] < np.inf
            top = _LOWEST
            for i in range(length + 1):
                emissions[t, i] = scores[n, t, label[i] if i < length else blank]
                top = max(top, emissions[t, i])
            for i in range(length + 1):
                emissions[t, i] -= top
        columns, path = np.full((count + 2, 2, width), -np.inf), paths[n, : count + 1]
        columns[0, _BLANK, 0], unused = 0.0, emissions[0]
        arguments = emissions, slots, repeats, unused, unused, length, 0, width, 3 * length
        is_valid = is_valid and _inlined_best_path(*arguments, columns, path) != _NO_PATH
        for t in range(count):
            path[t] -= path[t] // 3
        paths[n, -1] = 0 if is_valid else _NO_PATH


SHORT_SIGNATURE = (
    scores_type(numba.float32, 3),
    COUNTS,
    IDS,
    COUNTS,
    numba.int64,
    numba.int64[:, ::1],
)
SIGNATURE = (
    *(numba.float64[:, ::1], numba.int32[::1], numba.int32[::1], FLOATS_1D, FLOATS_1D),
    *(numba.int64, numba.int64, numba.int64, numba.int64),
    *(numba.float64[:, :, ::1], numba.int64[::1]),
)
