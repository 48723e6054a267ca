"""One call of the drop-in: tensors in, the reduced loss and its gradient out."""

from typing import NamedTuple

import numpy as np
import torch

from ctcaudit.ctc.batch import Gradient, ScoreKind, overflowed, without_negative_rounding
from ctcaudit.ctc.devices import compute
from ctcaudit.ctc.reductions import Reduction, reduction_weights
from ctcaudit.ctc.validation import ordinary_batch
from ctcaudit.torch import tensors
from ctcaudit.torch.guard import (
    LEAST_ORDINARY_LOSS,
    Guard,
    count_samples,
    report_broken,
    screened_batch,
)
from ctcaudit.torch.tensors import Lengths

_HUGE_LOSS = 1e38  # near the end of float32


class Call(NamedTuple):
    """Every argument but the scores. Without a guard, nothing is counted or reported."""

    targets: torch.Tensor
    input_lengths: Lengths
    target_lengths: Lengths
    blank: int
    reduction: Reduction
    zero_infinity: bool
    from_logits: bool
    guard: Guard | None


def evaluate(
    scores: torch.Tensor, call: Call, with_gradient: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Both are float64 for float64 scores, else float32. For `none`, the gradient is the sum's."""
    if not scores.is_cuda:
        return _evaluate(scores, call, with_gradient, "cpu")
    with tensors.on_torchs_stream(scores.device):
        return _evaluate(scores, call, with_gradient, "auto")


def _evaluate(
    scores: torch.Tensor, call: Call, with_gradient: bool, device: str
) -> tuple[torch.Tensor, torch.Tensor | None]:
    array, guard = tensors.batch_major_scores(scores), call.guard
    kind: ScoreKind = "logits" if call.from_logits else "log-probs"
    given = array, call.targets, call.input_lengths, call.target_lengths, call.blank
    if guard:
        count_samples(len(array), guard.ids)
    batch = ordinary_batch(*given, kind)
    if batch is None:
        batch = screened_batch(guard, array, tensors.screen_tensors(*given), kind)

    weights = reduction_weights(call.reduction, batch.label_lengths)
    gradient = Gradient(weights, call.zero_infinity, True) if with_gradient else None
    losses, cells = compute(batch, gradient, device, torch.get_num_threads())
    values = losses.tolist()  # quicker than NumPy on the few of a batch
    if not (sum(values) < _HUGE_LOSS and min(values, default=0) >= 0):
        losses = overflowed(without_negative_rounding(losses, batch), array.dtype)
        if cells is not None:
            for n in np.flatnonzero(losses == np.inf).tolist():
                cells[n, : batch.frames[n]] = 0 if call.zero_infinity else np.nan
        if guard and not (np.isfinite(losses) & (losses >= LEAST_ORDINARY_LOSS)).all():
            screening = tensors.screen_tensors(*given)
            report_broken(guard, array, screening, kind, losses, call.zero_infinity)
        if call.zero_infinity:
            losses[losses == np.inf] = 0

    reduced = losses if call.reduction == "none" and scores.ndim == 3 else weights.dot(losses)
    loss = torch.from_numpy(np.asarray(reduced, batch.gradient_type))
    if not scores.is_cpu:
        loss = loss.to(scores.device)
    return loss, None if cells is None else tensors.as_tensor(cells, scores)


def per_sample(upstream: torch.Tensor) -> torch.Tensor:
    """The gradient that arrives for the loss, shaped to multiply the scores' gradient."""
    return upstream[:, None] if upstream.ndim else upstream
