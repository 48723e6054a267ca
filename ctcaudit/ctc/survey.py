"""What the rows of scores look like: normalised or not, and which class acts as the blank."""

from typing import Literal

import numpy as np

from ctcaudit.ctc.batch import Batch, ScoreKind
from ctcaudit.ctc.second_softmax import SecondSoftmax

# How far a row's log-sum may be from 0. With thousands of classes, bfloat16 rounds a
# log-probability by up to 1/32, and torch's log_softmax rounds twice.
_TOLERANCE, _16_BIT_TOLERANCE, WIDEST_TOLERANCE = 0.001, 0.03, 0.07
_CELLS_AT_ONCE = 1 << 19
_CLASSES_SUMMED = 64


class RowSurvey:
    """Takes a batch a part at a time. Rows past a length, or with NaN or +inf, do not count.

    rows:            how many were read.
    wins:            how many of them the blank, the first class and the last class lead.
    first_bad_frame: (N,) each sample's first row that should be normalised and is not, or -1.
    bad_log_sum:     (N,) the log of that row's total probability.
    last_good_frame: (N,) its last row that is normalised, or -1.
    """

    def __init__(self, samples: int, kind: ScoreKind) -> None:
        self._kind = kind
        self.rows = 0
        self._all_probs = self._all_log_probs = True
        self.wins = np.zeros(3, np.int64)
        self.first_bad_frame = np.full(samples, -1)
        self.last_good_frame = np.full(samples, -1)
        self.bad_log_sum = np.zeros(samples)
        self._second_softmax = SecondSoftmax()
        self._first_frames: np.ndarray | float = -np.inf  # each class's log-sum over the batch
        self._sums_over_time = False

    def add(self, batch: Batch, first_sample: int) -> None:
        """`batch` holds native float32 or float64 scores."""
        samples = np.repeat(np.arange(len(batch)), batch.frames)
        frames = np.arange(len(samples)) - (np.cumsum(batch.frames) - batch.frames)[samples]
        step = max(_CELLS_AT_ONCE // batch.scores.shape[2], 1)
        for start in range(0, len(samples), step):
            part = slice(start, start + step)
            with np.errstate(all="ignore"):
                misses = self._read(batch.scores[samples[part], frames[part]], batch.blank)
            if misses is not None:
                self._note_bad_rows(misses, first_sample + samples[part], frames[part])
        if self.unnormalized.any() and batch.scores.size:
            with np.errstate(all="ignore"):
                self._sum_other_axes(batch)

    @property
    def normalized_axis(self) -> Literal["time", "batch"] | None:
        """The axis that sums to 1, where the classes do not."""
        if self._sums_over_time:
            return "time"
        return "batch" if _are_zero(self._first_frames) else None

    @property
    def has_second_softmax(self) -> bool:
        """Whether the rows are a softmax of probabilities."""
        return self._second_softmax.is_plain

    @property
    def looks_like(self) -> ScoreKind | None:
        """The kind of scores that every row fits, whatever kind was stated."""
        if not self.rows:
            return None
        if self._all_probs:
            return "probs"
        return "log-probs" if self._all_log_probs else "logits"

    @property
    def appearance(self) -> str:
        """`looks_like`, for the header of a report."""
        words = {"probs": "probabilities", "log-probs": "log-probabilities", "logits": "raw logits"}
        return words[self.looks_like] if self.looks_like else "nothing: none is usable"

    @property
    def unnormalized(self) -> np.ndarray:
        """Whether each sample has a bad frame."""
        return self.first_bad_frame >= 0

    def _read(self, rows: np.ndarray, blank: int) -> np.ndarray | None:
        """Update the counts. If the rows are meant to be normalised, returns their `_misses`."""
        tops = rows.max(axis=1)
        usable = np.isfinite(tops)
        self.rows += int(usable.sum())
        self.wins += ((rows[:, [blank, 0, -1]] == tops[:, None]) & usable[:, None]).sum(axis=0)
        as_probs = as_logs = None
        if self._second_softmax.is_possible:
            self._second_softmax.add(self._as_logs(rows[usable]))
        if self._all_probs or self._kind == "probs":
            sums = np.maximum(rows.sum(axis=1, dtype=np.float64), 0)
            as_probs = _misses(np.log(sums), rows, are_logs=False)
            self._all_probs &= bool(((as_probs == 0) & (rows.min(axis=1) >= 0))[usable].all())
        if self._all_log_probs or self._kind == "log-probs":
            shifts = np.where(usable, tops, 0)
            log_sums = shifts + np.log(np.exp(rows - shifts[:, None]).sum(axis=1))
            as_logs = _misses(log_sums, rows, are_logs=True)
            self._all_log_probs &= not as_logs[usable].any()
        misses = {"probs": as_probs, "log-probs": as_logs}.get(self._kind)
        return None if misses is None else np.where(tops < np.inf, misses, 0)

    def _as_logs(self, scores: np.ndarray) -> np.ndarray:
        return np.log(scores) if self._kind == "probs" else scores

    def _sum_other_axes(self, batch: Batch) -> None:
        over_batch = np.logaddexp.reduce(self._as_logs(batch.scores[:, 0]))
        self._first_frames = np.logaddexp(self._first_frames, over_batch)
        if batch.scores.shape[1] > 1:
            some_classes = self._as_logs(batch.scores[0, :, :_CLASSES_SUMMED])
            self._sums_over_time |= _are_zero(np.logaddexp.reduce(some_classes))

    def _note_bad_rows(self, misses: np.ndarray, samples: np.ndarray, frames: np.ndarray) -> None:
        np.maximum.at(self.last_good_frame, samples[misses == 0], frames[misses == 0])
        bad = np.flatnonzero((misses != 0) & (self.first_bad_frame[samples] < 0))
        guilty, first = np.unique(samples[bad], return_index=True)
        self.first_bad_frame[guilty] = frames[bad[first]]
        self.bad_log_sum[guilty] = misses[bad[first]]


def _are_zero(log_sums: np.ndarray | float) -> bool:
    return bool((abs(np.asarray(log_sums)) <= WIDEST_TOLERANCE).all())


def _misses(log_sums: np.ndarray, rows: np.ndarray, are_logs: bool) -> np.ndarray:
    """The rows' log-sums, or 0 where rounding explains them.

    16-bit scores are known by their values, as they are often saved in float32.
    """
    excused = abs(log_sums) <= _TOLERANCE
    close = np.flatnonzero(~excused & (abs(log_sums) <= WIDEST_TOLERANCE))
    bits = np.bitwise_or.reduce(rows[close].astype(np.float32).view(np.uint32), axis=1)
    # float16 leaves the last 13 bits of a float32's mantissa empty, and bfloat16 the last 16.
    limits = np.where((bits & 0x1FFF) == 0, _16_BIT_TOLERANCE, _TOLERANCE)
    if are_logs:
        limits[(bits & 0xFFFF) == 0] = WIDEST_TOLERANCE
    excused[close] = abs(log_sums[close]) <= limits.astype(log_sums.dtype)
    return np.where(excused, 0, log_sums)
