"""Scales a gradient by what arrives for the loss, and refuses the derivatives that torch lacks."""

from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from ctcaudit.errors import CtcAuditError


class DerivativeError(CtcAuditError, NotImplementedError):
    """A derivative that the loss does not have. As in torch, it is a RuntimeError too."""


def has_tangent(tensor: torch.Tensor) -> bool:
    """Whether forward-mode AD follows it."""
    return unpack_dual(tensor).tangent is not None


def no_forward_mode() -> DerivativeError:
    """The error for a tangent, which would otherwise be lost in silence. In torch's own words."""
    return DerivativeError(
        "Trying to use forward AD with ctc_loss that does not support it",
        "Use backward mode: torch.func.grad, vjp or jacrev.",
    )


def per_sample(upstream: torch.Tensor) -> torch.Tensor:
    """The gradient that arrives for the loss, shaped to multiply the scores' gradient."""
    return upstream[:, None] if upstream.ndim else upstream


def scaled(gradient: torch.Tensor, upstream: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """What backward returns, for any kind of `upstream`, such as a batch of them."""
    return final(gradient * per_sample(upstream), scores)


def final(gradient: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
    """Tie a gradient to the loss's inputs, so that a second derivative fails instead of being 0."""
    return _Final.apply(gradient, *inputs) if torch.is_grad_enabled() else gradient


class _Final(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        """Nothing needs saving, but torch.func takes only functions that have this method."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> None:
        raise DerivativeError("the CTC loss has no second derivative here, nor in torch")

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        raise no_forward_mode()
