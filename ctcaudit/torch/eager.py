"""The loss of ordinary tensors, through autograd functions, which cost less than the operator."""

from typing import Any

import torch

from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.torch import on_card
from ctcaudit.torch.call import Call
from ctcaudit.torch.derivatives import has_tangent, no_forward_mode, per_sample, scaled
from ctcaudit.torch.evaluation import evaluate_on_host, start_on_card
from ctcaudit.torch.tensors import are_readable, loss_type


def eager_loss(scores: torch.Tensor, call: Call) -> torch.Tensor:
    """The loss of scores, labels and lengths whose values can all be read."""
    if has_tangent(scores):
        raise no_forward_mode()
    card = on_card.card_for(scores)
    if scores.requires_grad and torch.is_grad_enabled():
        return _CardLoss.apply(scores, call, card) if card else _HostLoss.apply(scores, call)
    if card:
        return start_on_card(card, scores, call, with_gradient=False)[0]
    return evaluate_on_host(scores, call, with_gradient=False)[0]


def _needs_torchs_operations(upstream: torch.Tensor) -> bool:
    return torch.is_grad_enabled() or not are_readable([upstream]) or has_tangent(upstream)


class _HostLoss(torch.autograd.Function):
    """Finds the gradient along with the loss, while the scores are in the cache."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, call: Call) -> torch.Tensor:
        loss, ctx.gradient = evaluate_on_host(scores, call, with_gradient=True)
        ctx.call = call
        # Saved, so that autograd notices if one is changed before a second backward.
        ctx.save_for_backward(
            scores, *[each for each in call.labels if isinstance(each, torch.Tensor)]
        )
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        # Giving the buffer away saves autograd a copy. A second backward computes it again.
        gradient, ctx.gradient = ctx.gradient, None
        if gradient is None:
            gradient = evaluate_on_host(ctx.saved_tensors[0], ctx.call, with_gradient=True)[1]
        if _needs_torchs_operations(upstream):
            return scaled(gradient, upstream, ctx.saved_tensors[0]), None
        if upstream.ndim or not upstream.is_cpu or upstream.item() != 1:
            gradient.mul_(per_sample(upstream))
        return gradient, None


class _CardLoss(torch.autograd.Function):
    """Keeps the lattice, and writes the gradient once, when it knows what to scale it by."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, call: Call, card: CudaBackend) -> torch.Tensor:
        loss, ctx.work = start_on_card(card, scores, call, with_gradient=True)
        ctx.save_for_backward(scores)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (scores,) = ctx.saved_tensors
        if _needs_torchs_operations(upstream):
            gradient = ctx.work.queue_gradient(scores, loss_type(scores))
            return scaled(gradient, upstream, scores), None, None
        return ctx.work.queue_gradient(scores, scores.dtype, upstream), None, None
