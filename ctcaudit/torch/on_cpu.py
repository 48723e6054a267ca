"""The loss of a tensor by the CPU's kernels, which compute the gradient along with it."""

from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.batch import Batch, Gradient
from ctcaudit.ctc.devices import cpu_backend, log_notice
from ctcaudit.monitor.adapters.torch_arguments import LossArguments
from ctcaudit.torch.derivatives import needs_autograd, per_sample, scaled
from ctcaudit.torch.monitoring import are_ordinary, as_trained, kernel_inputs, report_losses
from ctcaudit.torch.tensors import as_tensor, batch_major_scores


def evaluate(
    scores: torch.Tensor, arguments: LossArguments, with_gradient: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Validate, compute and report one call. Return the loss, and its gradient if asked."""
    batch, request = kernel_inputs(batch_major_scores(scores), arguments)
    is_unreduced = arguments.reduction == "none" and scores.ndim == 3
    loss, gradient, losses = compute_loss(scores, batch, request, is_unreduced, with_gradient)
    report_losses(batch, arguments, losses, with_gradient)
    return loss, gradient


def compute_loss(
    scores: torch.Tensor, batch: Batch, request: Gradient, is_unreduced: bool, with_gradient: bool
) -> tuple[torch.Tensor, torch.Tensor | None, np.ndarray]:
    """Return the loss and its gradient on the device of `scores`, and the back end's own losses.

    `batch` holds the scores as a NumPy array. The gradient of an unreduced loss is that of its sum.
    """
    backend = cpu_backend(torch.get_num_threads(), log_notice)
    losses, cells = backend.compute(batch, request if with_gradient else None)
    kept = losses
    if not are_ordinary(losses):
        kept = as_trained(losses, batch)
        if cells is not None:
            for n in np.flatnonzero(kept == np.inf).tolist():
                cells[n, : batch.frames[n]] = 0 if request.zero_infinity else np.nan
        if request.zero_infinity:
            kept = np.where(kept == np.inf, 0, kept)

    reduced = kept if is_unreduced else request.weights.dot(kept)
    loss = torch.from_numpy(np.asarray(reduced, batch.gradient_type))
    if not scores.is_cpu:
        loss = loss.to(scores.device)
    return loss, None if cells is None else as_tensor(cells, scores), losses


class CpuFunction(torch.autograd.Function):
    """Computes the gradient in the forward pass, while the scores are in the cache."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, arguments: LossArguments) -> torch.Tensor:
        """Return the loss, and keep its gradient."""
        loss, ctx.gradient = evaluate(scores, arguments, with_gradient=True)
        ctx.arguments = arguments
        # Saved, so that autograd notices if one is changed before a second backward.
        labels = [each for each in arguments.labels if isinstance(each, torch.Tensor)]
        ctx.save_for_backward(scores, *labels)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Give the kept gradient away, which saves autograd a copy. A second call recomputes it."""
        gradient, ctx.gradient = ctx.gradient, None
        if gradient is None:
            gradient = evaluate(ctx.saved_tensors[0], ctx.arguments, with_gradient=True)[1]
        if needs_autograd(upstream):
            return scaled(gradient, upstream, ctx.saved_tensors[0]), None
        if upstream.ndim or not upstream.is_cpu or upstream.item() != 1:
            gradient.mul_(per_sample(upstream))
        return gradient, None
