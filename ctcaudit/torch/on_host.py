"""The loss of a tensor by the CPU's kernels, which find the gradient along with it."""

import logging

import numpy as np
import torch

from ctcaudit.ctc.batch import Batch, Gradient, overflowed, without_negative_rounding
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.torch.tensors import as_tensor

_HUGE_LOSS = 1e38  # near the end of float32
_notice = logging.getLogger("ctcaudit").warning


def host_loss(
    scores: torch.Tensor, batch: Batch, gradient: Gradient, per_sample: bool, with_gradient: bool
) -> tuple[torch.Tensor, torch.Tensor | None, np.ndarray]:
    """The loss and its gradient as tensors beside `scores`, and the back end's own losses.

    `batch` holds the scores as a NumPy array. If `per_sample`, the gradient is that of the sum.
    """
    backend = cpu_backend(torch.get_num_threads(), _notice)
    losses, cells = backend.compute(batch, gradient if with_gradient else None)
    kept = losses
    if not are_ordinary(losses):
        kept = as_trained(losses, batch)
        if cells is not None:
            for n in np.flatnonzero(kept == np.inf).tolist():
                cells[n, : batch.frames[n]] = 0 if gradient.zero_infinity else np.nan
        if gradient.zero_infinity:
            kept = np.where(kept == np.inf, 0, kept)

    reduced = kept if per_sample else gradient.weights.dot(kept)
    loss = torch.from_numpy(np.asarray(reduced, batch.gradient_type))
    if not scores.is_cpu:
        loss = loss.to(scores.device)
    return loss, None if cells is None else as_tensor(cells, scores), losses


def are_ordinary(losses: np.ndarray) -> bool:
    """Whether no loss is negative, NaN or near overflow, so that all can be used as they are."""
    values = losses.tolist()  # quicker than NumPy on the few of a batch
    return sum(values) < _HUGE_LOSS and min(values, default=0) >= 0


def as_trained(losses: np.ndarray, batch: Batch) -> np.ndarray:
    """A back end's float64 losses as the trainer gets them, before `zero_infinity`."""
    return overflowed(without_negative_rounding(losses, batch), batch.scores.dtype)
