"""A look at a small part of the scores of a batch whose losses gave no cause for it."""

from dataclasses import replace

import numpy as np
import torch

from ctcaudit.ctc.batch import Batch, ScoreKind, computing_type, widen
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.inference.control_losses import MOST_SAMPLES, ControlLosses, rival_losses
from ctcaudit.torch.tensors import LazyScores

_MOST_CELLS = 1 << 20  # unless one sample has more


class Glance:
    """The first few samples in full, and the first frame of all.

    `scores` are (N, T, V). Unless it may `wait` for a card, the glance is of no use until the card
    has done the work that is queued next, such as the loss.
    """

    def __init__(
        self, scores: np.ndarray | LazyScores, kind: ScoreKind, wait: bool = False
    ) -> None:
        samples, frames, classes = scores.shape
        few = min(max(_MOST_CELLS // max(frames * classes, 1), 1), MOST_SAMPLES)
        if isinstance(scores, LazyScores) and scores.is_computed:  # to keep them out of memory
            few = min(few, max(samples // 4, 1))
        self._few, self._first_frames = (
            scores[:n, :t] if isinstance(scores, np.ndarray) else scores.corner(n, t, wait)
            for n, t in ((few, frames), (samples, 1))
        )
        self._kind = kind

    def survey(self, validated: ValidatedBatch) -> RowSurvey:
        """What these rows look like."""
        survey, few = RowSurvey(len(validated.frames), self._kind), len(self._few)
        survey.add(validated.batch(_widened(self._few), self._kind), 0)
        rest = validated.batch(_widened(self._first_frames[few:]), self._kind, few)
        survey.add(replace(rest, frames=np.minimum(rest.frames, 1)), few)
        return survey

    def rivals(self, validated: ValidatedBatch) -> list[ControlLosses]:
        """The first samples' losses under other labels."""
        batch = validated.batch(_widened(self._few), self._kind)
        return rival_losses(batch, _losses_by_torch)


def _widened(scores: np.ndarray) -> np.ndarray:
    return widen(scores, computing_type(scores.dtype))


def _losses_by_torch(batch: Batch) -> np.ndarray:
    """Watching a healthy run should not have to load and compile our own kernels."""
    scores = torch.from_numpy(batch.scores).transpose(0, 1)
    if batch.kind == "logits":
        scores = scores.log_softmax(2)
    lengths = batch.frames.tolist(), batch.label_lengths.tolist()
    labels, unreduced = torch.from_numpy(batch.labels.astype(np.int64)), 0
    return torch.ops.aten.ctc_loss(scores, labels, *lengths, batch.blank, unreduced).numpy()
