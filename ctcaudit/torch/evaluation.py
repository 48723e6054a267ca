"""One call of the drop-in on either device: check the batch, run the kernels, tell the guard."""

import torch

from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.torch import tensors
from ctcaudit.torch.call import Call
from ctcaudit.torch.observation import Observation
from ctcaudit.torch.on_card import CardLoss
from ctcaudit.torch.on_host import host_loss


def loss_shape(scores: torch.Tensor, reduction: str) -> tuple[int, ...]:
    """(N,) if each sample of a batch gets its own loss, else ()."""
    return tuple(scores.shape[1:-1]) if reduction == "none" else ()


def evaluate_on_host(
    scores: torch.Tensor, call: Call, with_gradient: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The loss, and its gradient in the loss's type. For `none`, the gradient is the sum's."""
    seen = Observation(tensors.batch_major_scores(scores), call, with_gradient)
    per_sample = call.reduction == "none" and scores.ndim == 3
    loss, gradient, losses = host_loss(
        scores, seen.batch(), seen.gradient(), per_sample, with_gradient
    )
    seen.report(losses)
    return loss, gradient


def start_on_card(
    card: CudaBackend, scores: torch.Tensor, call: Call, with_gradient: bool, hold: bool = True
) -> tuple[torch.Tensor, CardLoss]:
    """The loss, and the work from which to queue its gradient.

    With `hold`, the guard may keep the scores until it has the losses.
    """
    call.fetch_labels()
    lazy = tensors.LazyScores(scores.detach())
    seen = Observation(lazy, call, with_gradient)
    tables, work = seen.tables(card), CardLoss(card, scores.device)
    loss = work.queue_loss(lazy, tables, call, with_gradient)
    seen.report_later([tables], card if hold else None)
    return loss, work
