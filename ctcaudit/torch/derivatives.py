"""Scale the loss's gradient in backward, and refuse the derivatives that torch also lacks."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ctcaudit.errors import CtcAuditError
from ctcaudit.torch.tensors import are_readable


class DerivativeError(CtcAuditError, NotImplementedError):
    """A derivative that the loss does not have. As in torch, it is a RuntimeError too."""


def has_tangent(tensor: torch.Tensor) -> bool:
    """Return whether the tensor carries a tangent of forward-mode AD."""
    is_active = getattr(forward_ad, "_current_level", 0) >= 0  # far quicker than unpack_dual
    return is_active and forward_ad.unpack_dual(tensor).tangent is not None


def no_forward_mode() -> DerivativeError:
    """Return torch's own error for forward-mode AD, which would otherwise lose its tangent."""
    return DerivativeError(
        "Trying to use forward AD with ctc_loss that does not support it",
        "Use backward mode: torch.func.grad, vjp or jacrev.",
    )


def needs_autograd(upstream: torch.Tensor) -> bool:
    """Return whether backward must scale by `upstream` with operations that torch can follow."""
    return torch.is_grad_enabled() or not are_readable([upstream]) or has_tangent(upstream)


def per_sample(upstream: torch.Tensor) -> torch.Tensor:
    """Reshape the loss's incoming gradient, so that it broadcasts over (T, N, V) scores."""
    return upstream[:, None] if upstream.ndim else upstream


def scaled(gradient: torch.Tensor, upstream: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Return `gradient` times `upstream`, which may be batched or a tensor subclass."""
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
        """Save nothing. torch.func accepts only functions that have this method."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> None:
        raise DerivativeError("the CTC loss has no second derivative here, nor in torch")

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        raise no_forward_mode()
