"""Judges the scores of a call whose loss is torch's, so that we are not told each sample's."""

from typing import NamedTuple

import numpy as np
import torch

from ctcaudit.ctc.batch import overflowed
from ctcaudit.ctc.devices import compute
from ctcaudit.ctc.survey import WIDEST_TOLERANCE
from ctcaudit.monitor.diagnosis import LEAST_ORDINARY_LOSS
from ctcaudit.torch import tensors
from ctcaudit.torch.glances import Glance
from ctcaudit.torch.observers import Visit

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
    validated, log_probs = visit.validated, log_probs.detach()
    observer = visit.observer
    is_due = observer.takes_a_glance()
    sums_to_more = (is_due or observer.doubts_sums) and _sums_to_over_1(log_probs)
    observer.doubts_sums |= sums_to_more
    is_odd = sums_to_more or has_odd_scores(log_probs)
    if not (is_due or is_odd or validated.infeasible.any() or not visit.is_ordinary):
        return None
    lazy, glance = tensors.LazyScores(log_probs), None
    if is_due or (is_odd and _sums_to_over_1(log_probs)):
        glance = Glance(lazy, "log-probs", wait=True)
    if not is_odd:
        losses = np.where(validated.infeasible & ~validated.invalid, np.inf, 0)
        return Inspection(lazy, losses, glance)
    scores = tensors.batch_major_scores(log_probs.cpu())
    losses = compute(validated.batch(scores, "log-probs"), None, "cpu", torch.get_num_threads())[0]
    losses = overflowed(losses, scores.dtype)
    return Inspection(scores, losses if visit.normalized else np.maximum(losses, 0), glance)


def has_odd_scores(log_probs: torch.Tensor) -> bool:
    """Whether any score is NaN, a huge mask or above 0."""
    if not log_probs.numel():
        return False
    if log_probs.is_cpu and log_probs.dtype == torch.float32:  # NumPy is quicker to start
        scores = log_probs.detach().numpy().ravel("K")
        lowest, highest = scores.item(scores.argmin()), scores.item(scores.argmax())
    else:
        lowest, highest = torch.stack(log_probs.detach().aminmax()).tolist()
    return not (lowest > _MASKED and highest <= -LEAST_ORDINARY_LOSS)


def _sums_to_over_1(log_probs: torch.Tensor) -> bool:
    """By more than 16 bits can miss it, since such scores are often widened before the loss."""
    return bool((log_probs[:1].logsumexp(-1) > WIDEST_TOLERANCE).any())
