"""Sample a few rows of a batch's scores, to detect mistakes that leave the loss finite."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind, computing_type, widen
from ctcaudit.ctc.devices import compute
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.inference.agreement import Reading, read_greedily
from ctcaudit.inference.control_losses import MOST_SAMPLES, ControlLosses, compute_control_losses

_MOST_CELLS = 1 << 20  # unless one sample has more
_MOST_LATTICE_CELLS = 1 << 18  # likewise; torch takes about 8 ms for them, for each control


class ScoreSample:
    """A host copy of the first few samples of (N, T, V) scores, and of every sample's first frame.

    With `wait=False`, the copy of GPU scores is valid only once the GPU's stream has reached it.
    """

    def __init__(self, scores: Array, kind: ScoreKind, wait: bool = True) -> None:
        samples, frames, classes = scores.shape
        few = min(max(_MOST_CELLS // max(frames * classes, 1), 1), MOST_SAMPLES)
        if getattr(scores, "is_computed", False):  # the user is avoiding the memory of all logits
            few = min(few, max(samples // 4, 1))
        self._few, self._first_frames = (
            part if isinstance(part, np.ndarray) else part.get(wait)
            for part in (scores[:few], scores[:, :1])
        )
        self._kind = kind

    def survey(self, validated: ValidatedBatch) -> RowSurvey:
        """Return the statistics of the sampled rows."""
        survey, few = RowSurvey(len(validated.frames), self._kind), len(self._few)
        survey.add(validated.batch(widened(self._few), self._kind), 0)
        rest = validated.batch(widened(self._first_frames[few:]), self._kind, few)
        survey.add(replace(rest, frames=np.minimum(rest.frames, 1)), few)
        return survey

    def control_losses(
        self, validated: ValidatedBatch, compute_losses: Callable[[Batch], np.ndarray]
    ) -> list[ControlLosses]:
        """Return the first samples' losses under their own labels and under wrong ones."""
        batch = validated.batch(widened(self._few), self._kind)
        cells = np.cumsum(batch.frames * (batch.label_lengths + 1))
        few = max(int(np.searchsorted(cells, _MOST_LATTICE_CELLS)), 1)
        return compute_control_losses(batch.part(0, few), compute_losses)

    def readings(self, validated: ValidatedBatch) -> list[Reading | None]:
        """Return the greedy decoding of each of the first samples, and None for the others."""
        pairs = zip(widened(self._few), validated.safe_frames.tolist(), strict=False)
        are_probs = self._kind == "probs"
        found = [read_greedily(rows[:frames], validated.blank, are_probs) for rows, frames in pairs]
        return found + [None] * (len(validated.frames) - len(found))


def widened(scores: np.ndarray) -> np.ndarray:
    """Return host scores as float32, or as float64 if they are that already."""
    return widen(scores, computing_type(scores.dtype))


def losses_on_cpu(batch: Batch) -> np.ndarray:
    """Compute a batch's losses with ctcaudit's CPU back end."""
    return compute(batch, None, "cpu", 1).losses
