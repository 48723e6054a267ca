"""What the rows of scores look like: normalised or not, and which class acts as the blank."""

import numpy as np

from ctcaudit.ctc.batch import Batch, ScoreKind
from ctcaudit.results.findings import Finding, Flags

# How far a row's log-sum may be from 0. Correct rows in bfloat16 miss it by up to 0.018.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 0.001, 0.03
_CELLS_AT_ONCE = 1 << 19
_LEAST_ROWS_FOR_BLANK = 20


class RowSurvey:
    """Takes a batch a part at a time. Rows past a length, or with NaN or +inf, do not count."""

    def __init__(self, samples: int, kind: ScoreKind) -> None:
        self._kind = kind
        self._rows = 0
        self._all_probs = self._all_log_probs = True
        self._wins = np.zeros(3, np.int64)  # rows led by the blank, the first and the last class
        self._first_bad_frame = np.full(samples, -1)
        self._last_good_frame = np.full(samples, -1)
        self._its_log_sum = np.zeros(samples)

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

    @property
    def appearance(self) -> str:
        if not self._rows:
            return "nothing: none is usable"
        if self._all_probs:
            return "probabilities"
        return "log-probabilities" if self._all_log_probs else "raw logits"

    @property
    def unnormalized(self) -> np.ndarray:
        return self._first_bad_frame >= 0

    def flags(self) -> list[Flags]:
        bad = np.flatnonzero(self.unnormalized)
        return [Flags("unnormalized-scores", bad, self._describe, abs(self._its_log_sum[bad]))]

    def findings(self, labels: np.ndarray, classes: int, blank: int) -> list[Finding]:
        """Those about the whole batch."""
        found = []
        if self._kind == "logits" and self.appearance == "probabilities":
            message = "every row is non-negative and sums to 1, yet softmax is applied to it"
            found.append(Finding("looks-like-probs", message))
        for name, end, wins in (("first", 0, self._wins[1]), ("last", classes - 1, self._wins[2])):
            plainly = wins > 0.4 * self._rows and wins > 10 * self._wins[0]
            if plainly and self._rows >= _LEAST_ROWS_FOR_BLANK and end not in labels:
                message = (
                    f"class {end} is in no label but leads {wins / self._rows:.0%} of the frames, "
                    f"while the blank, {blank}, leads {self._wins[0] / self._rows:.0%}"
                )
                hint = f"If the model's blank is {end}, give --blank {name}, and tell the trainer."
                found.append(Finding("blank-suspect", message, hint))
        return found

    def _read(self, rows: np.ndarray, blank: int) -> np.ndarray | None:
        """Update the counts. If the rows are meant to be normalised, returns their `_misses`."""
        tops = rows.max(axis=1)
        usable = np.isfinite(tops)
        self._rows += int(usable.sum())
        self._wins += ((rows[:, [blank, 0, -1]] == tops[:, None]) & usable[:, None]).sum(axis=0)
        as_probs = as_logs = None
        if self._all_probs or self._kind == "probs":
            as_probs = _misses(np.log(np.maximum(rows.sum(axis=1, dtype=np.float64), 0)), rows)
            self._all_probs &= bool(((as_probs == 0) & (rows.min(axis=1) >= 0))[usable].all())
        if self._all_log_probs or self._kind == "log-probs":
            shifts = np.where(usable, tops, 0)
            as_logs = _misses(shifts + np.log(np.exp(rows - shifts[:, None]).sum(axis=1)), rows)
            self._all_log_probs &= not as_logs[usable].any()
        misses = {"probs": as_probs, "log-probs": as_logs}.get(self._kind)
        return None if misses is None else np.where(tops < np.inf, misses, 0)

    def _note_bad_rows(self, misses: np.ndarray, samples: np.ndarray, frames: np.ndarray) -> None:
        np.maximum.at(self._last_good_frame, samples[misses == 0], frames[misses == 0])
        bad = np.flatnonzero((misses != 0) & (self._first_bad_frame[samples] < 0))
        guilty, first = np.unique(samples[bad], return_index=True)
        self._first_bad_frame[guilty] = frames[bad[first]]
        self._its_log_sum[guilty] = misses[bad[first]]

    def _describe(self, sample: int) -> Finding:
        frame, log_sum = int(self._first_bad_frame[sample]), self._its_log_sum[sample]
        total = f"{np.exp(log_sum):.4g}" if log_sum < 700 else f"exp({log_sum:.4g})"
        hint = ""
        if self.appearance == "probabilities":
            hint = (
                "These are probabilities. Give the loss their log (ctcaudit loss: --input probs)."
            )
        elif self.appearance == "log-probabilities":
            hint = "These are log-probabilities. Give --input log-probs."
        elif frame and self._last_good_frame[sample] < frame:
            hint = (
                f"Only the frames before it are normalised. If padding starts here, this sample's "
                f"input length should be {frame}."
            )
        return Finding(
            "unnormalized-scores",
            f"the probabilities of frame {frame} sum to {total}, not 1",
            hint,
            details={"frame": frame},
        )


def _misses(log_sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows' log-sums, or 0 where rounding explains them.

    16-bit scores are known by their values, as they are often saved in float32.
    """
    excused = abs(log_sums) <= _TOLERANCE
    close = np.flatnonzero(~excused & (abs(log_sums) <= _HALF_PRECISION_TOLERANCE))
    # float16 and bfloat16 both leave the last 13 bits of a float32's mantissa empty.
    excused[close] = ~(rows[close].astype(np.float32).view(np.uint32) & 0x1FFF).any(axis=1)
    return np.where(excused, 0, log_sums)
