"""Inspect rows of scores: whether they are normalised, and which class acts as the blank."""

from typing import Literal

import numpy as np

from ctcaudit.ctc.batch import Batch, ScoreKind

# How far a row's log-sum may be from 0. With thousands of classes, bfloat16 rounds a
# log-probability by up to 1/32, and torch's log_softmax rounds twice.
_TOLERANCE, _16_BIT_TOLERANCE, MAX_LOG_SUM_ERROR = 0.001, 0.03, 0.07
_CELLS_AT_ONCE = 1 << 19
_CLASSES_SUMMED = 64

# For detecting a second softmax: how far the recovered probabilities' sum may be from 1.
_ABOVE_ONE, _NEARLY, _EXACTLY = 0.02, 0.05, 0.002
_FEWEST_ROWS = 8
_TOP_SHARE = 0.5  # of the probability, which a confident row's best few classes exceed


class RowSurvey:
    """Statistics of the rows of a batch's scores, gathered one part of the batch at a time.

    A row is one frame's scores. Padding, and rows with NaN or +inf, are left out.

    rows:            the number of rows read.
    wins:            in how many the best class is the blank, the first class, and the last.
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
        self._second_softmax = _SecondSoftmax()
        self._first_frames: np.ndarray | float = -np.inf  # each class's log-sum over the batch
        self._sums_over_time = False

    def add(self, batch: Batch, first_sample: int) -> None:
        """Add the samples from `first_sample` on. `batch` has native float32 or float64 scores."""
        samples = np.repeat(np.arange(len(batch)), batch.frames)
        frames = np.arange(len(samples)) - (np.cumsum(batch.frames) - batch.frames)[samples]
        step = max(_CELLS_AT_ONCE // batch.scores.shape[2], 1)
        for start in range(0, len(samples), step):
            part = slice(start, start + step)
            with np.errstate(all="ignore"):
                errors = self._read(batch.scores[samples[part], frames[part]], batch.blank)
            if errors is not None:
                self._note_bad_rows(errors, first_sample + samples[part], frames[part])
        if self.unnormalized.any() and batch.scores.size:
            with np.errstate(all="ignore"):
                self._sum_other_axes(batch)

    @property
    def normalized_axis(self) -> Literal["time", "batch"] | None:
        """The axis other than the classes over which the probabilities sum to 1, if any."""
        if self._sums_over_time:
            return "time"
        return "batch" if _are_zero(self._first_frames) else None

    @property
    def has_second_softmax(self) -> bool:
        """Whether softmax was applied to values that were already probabilities."""
        return self._second_softmax.is_detected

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
        """`looks_like` in words, for the header of a report."""
        words = {"probs": "probabilities", "log-probs": "log-probabilities", "logits": "raw logits"}
        return words[self.looks_like] if self.looks_like else "nothing: none is usable"

    @property
    def unnormalized(self) -> np.ndarray:
        """A mask of the samples with a row that should be normalised and is not."""
        return self.first_bad_frame >= 0

    def _read(self, rows: np.ndarray, blank: int) -> np.ndarray | None:
        """Update the counts. Return `_log_sum_errors` of the rows, or None for logits."""
        tops = rows.max(axis=1)
        usable = np.isfinite(tops)
        self.rows += int(usable.sum())
        self.wins += ((rows[:, [blank, 0, -1]] == tops[:, None]) & usable[:, None]).sum(axis=0)
        as_probs = as_logs = None
        if self._second_softmax.is_possible:
            self._second_softmax.add(self._as_logs(rows[usable]))
        if self._all_probs or self._kind == "probs":
            sums = np.maximum(rows.sum(axis=1, dtype=np.float64), 0)
            as_probs = _log_sum_errors(np.log(sums), rows, are_logs=False)
            self._all_probs &= bool(((as_probs == 0) & (rows.min(axis=1) >= 0))[usable].all())
        if self._all_log_probs or self._kind == "log-probs":
            shifts = np.where(usable, tops, 0)
            log_sums = shifts + np.log(np.exp(rows - shifts[:, None]).sum(axis=1))
            as_logs = _log_sum_errors(log_sums, rows, are_logs=True)
            self._all_log_probs &= not as_logs[usable].any()
        errors = {"probs": as_probs, "log-probs": as_logs}.get(self._kind)
        return None if errors is None else np.where(tops < np.inf, errors, 0)

    def _as_logs(self, scores: np.ndarray) -> np.ndarray:
        return np.log(scores) if self._kind == "probs" else scores

    def _sum_other_axes(self, batch: Batch) -> None:
        over_batch = np.logaddexp.reduce(self._as_logs(batch.scores[:, 0]))
        self._first_frames = np.logaddexp(self._first_frames, over_batch)
        if batch.scores.shape[1] > 1:
            some_classes = self._as_logs(batch.scores[0, :, :_CLASSES_SUMMED])
            self._sums_over_time |= _are_zero(np.logaddexp.reduce(some_classes))

    def _note_bad_rows(self, errors: np.ndarray, samples: np.ndarray, frames: np.ndarray) -> None:
        np.maximum.at(self.last_good_frame, samples[errors == 0], frames[errors == 0])
        bad = np.flatnonzero((errors != 0) & (self.first_bad_frame[samples] < 0))
        affected, first = np.unique(samples[bad], return_index=True)
        self.first_bad_frame[affected] = frames[bad[first]]
        self.bad_log_sum[affected] = errors[bad[first]]


class _SecondSoftmax:
    """A detector of log_softmax(p), where p are already probabilities.

    Such a row is p minus a constant. So the row minus its own minimum is p - min(p), which sums to
    at most 1, and to nearly 1 once the model is confident. One row that sums to more rules it out.
    """

    def __init__(self) -> None:
        self.is_possible = True
        self._rows = self._nearly = self._exactly = 0
        self._best_classes: set[int] = set()

    def add(self, rows: np.ndarray) -> None:
        """Add (n, V) rows of logits or log-probabilities."""
        excess = rows - rows.min(axis=1, keepdims=True)
        sums = excess.sum(axis=1)
        self.is_possible &= bool((sums <= 1 + _ABOVE_ONE).all())
        if not self.is_possible:
            return
        few = min(max(rows.shape[1] // 5, 1), 3)
        leading = np.partition(excess, -few, axis=1)[:, -few:].sum(axis=1)
        nearly = (leading > _TOP_SHARE) & (sums > 1 - _NEARLY)
        self._rows += len(rows)
        self._nearly += int(nearly.sum())
        self._exactly += int((nearly & (abs(sums - 1) < _EXACTLY)).sum())
        self._best_classes.update(excess[nearly].argmax(axis=1).tolist())

    @property
    def is_detected(self) -> bool:
        """Whether most rows look like the result of a second softmax.

        Early in training, a healthy model's rows also pass through a sum of 1 as its blank rises.
        So if all rows have the same best class, the sums must be exact.
        """
        fitting = self._nearly if len(self._best_classes) > 1 else self._exactly
        return self.is_possible and self._rows >= _FEWEST_ROWS and 2 * fitting > self._rows


def _are_zero(log_sums: np.ndarray | float) -> bool:
    return bool((abs(np.asarray(log_sums)) <= MAX_LOG_SUM_ERROR).all())


def _log_sum_errors(log_sums: np.ndarray, rows: np.ndarray, are_logs: bool) -> np.ndarray:
    """Return each row's log-sum, or 0 where it differs from 0 only by rounding.

    16-bit scores are recognised by their values, because they are often saved as float32.
    """
    is_rounding = abs(log_sums) <= _TOLERANCE
    close = np.flatnonzero(~is_rounding & (abs(log_sums) <= MAX_LOG_SUM_ERROR))
    bits = np.bitwise_or.reduce(rows[close].astype(np.float32).view(np.uint32), axis=1)
    # float16 leaves the last 13 bits of a float32's mantissa empty, and bfloat16 the last 16.
    limits = np.where((bits & 0x1FFF) == 0, _16_BIT_TOLERANCE, _TOLERANCE)
    if are_logs:
        limits[(bits & 0xFFFF) == 0] = MAX_LOG_SUM_ERROR
    is_rounding[close] = abs(log_sums[close]) <= limits.astype(log_sums.dtype)
    return np.where(is_rounding, 0, log_sums)
