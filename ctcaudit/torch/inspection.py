"""Judges the scores of a call whose loss is torch's, so that we are not told each sample's."""

from typing import NamedTuple

import numpy as np
import torch

from ctcaudit.ctc.batch import overflowed
from ctcaudit.ctc.devices import compute
from ctcaudit.torch import tensors
from ctcaudit.torch.glances import Glance
from ctcaudit.torch.observers import Visit
from ctcaudit.training.diagnosis import LEAST_ORDINARY_LOSS

_MASKED = -1e30


class Inspection(NamedTuple):
    """The arguments of `Visit.examine`."""

    scores: np.ndarray | tensors.LazyScores
    losses: np.ndarray
    glance: Glance | None


def batch_major_shape(log_probs: torch.Tensor) -> tuple[int, int, int]:
    """(N, T, V), of (T, N, V) or (T, V) scores."""
    frames, *batch, classes = log_probs.shape
    return batch[0] if batch else 1, frames, classes


def inspect(visit: Visit, log_probs: torch.Tensor) -> Inspection | None:
    """None if there is nothing to examine. Most calls need no kernel and no copy for that."""
    screening, log_probs = visit.screening, log_probs.detach()
    is_due, is_odd = visit.observer.takes_a_glance(), _looks_broken(log_probs)
    if not (is_due or is_odd or visit.has_short_samples or not visit.is_ordinary):
        return None
    lazy, glance = tensors.LazyScores(log_probs), None
    if is_due or (is_odd and not _is_normalized(log_probs)):
        glance = Glance(lazy, "log-probs", wait=True)
    if not is_odd:
        losses = np.where(screening.infeasible & ~screening.invalid, np.inf, 0)
        return Inspection(lazy, losses, glance)
    scores = tensors.batch_major_scores(log_probs.cpu())
    losses = compute(screening.batch(scores, "log-probs"), None, "cpu", torch.get_num_threads())[0]
    losses = overflowed(losses, scores.dtype)
    return Inspection(scores, losses if visit.normalized else np.maximum(losses, 0), glance)


def _looks_broken(log_probs: torch.Tensor) -> bool:
    """Whether any score is NaN, a huge mask or above 0, or the first frame sums to over 1."""
    if not log_probs.numel():
        return False
    excess = torch.maximum(log_probs.amax(), log_probs[0].logsumexp(-1).amax())
    lowest, highest = torch.stack([log_probs.amin(), excess]).tolist()
    return not (lowest > _MASKED and highest <= -LEAST_ORDINARY_LOSS)


def _is_normalized(log_probs: torch.Tensor) -> bool:
    return not (log_probs[0].logsumexp(-1) > -LEAST_ORDINARY_LOSS).any()
