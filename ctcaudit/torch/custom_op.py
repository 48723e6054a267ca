"""The loss as a torch operator, for the modes of torch that must not trace into it.

torch.compile and the tracers keep it as one node. Subclasses and torch.func unwrap their tensors
before they reach it, and meta tensors get only its shapes. Stored graphs hold its signature.
"""

import json
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from ctcaudit.monitor.adapters.torch_arguments import Lengths, LossArguments
from ctcaudit.torch import on_cpu, on_gpu
from ctcaudit.torch.derivatives import no_forward_mode, scaled
from ctcaudit.torch.tensors import loss_shape, loss_type

_TENSORS = 5  # the operator's first arguments
# It reads its labels on the host, which the replay of a CUDA graph would not. Older versions of
# torch have no such tag.
_TAGS: Any = (
    {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)


def operator_loss(scores: torch.Tensor, given: LossArguments) -> torch.Tensor:
    """Compute the loss through the operator, which works for any kind of tensor and in any mode."""
    ids, names = given.ids if isinstance(given.ids, torch.Tensor) else None, None
    if ids is None and given.ids is not None:
        names = json.dumps(given.ids if isinstance(given.ids, str) else list(map(str, given.ids)))
    arguments = (
        *(scores, *map(_as_tensor, given.labels), ids, names, given.blank, given.reduction),
        *(given.zero_infinity, given.kind == "logits", given.normalized),
        *(given.on_infinite or "warn", None if given.dump_dir is None else str(given.dump_dir)),
        # jit.trace wants the same graph with and without gradients.
        scores.requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing(),
    )
    # These two would not record an autograd function as it is.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return ctc_loss_operator(*arguments)[0]
    return _Transformable.apply(*arguments)[0]


def _as_tensor(numbers: Lengths) -> torch.Tensor:
    if isinstance(numbers, torch.Tensor):
        return numbers
    if len(numbers) and all(isinstance(number, torch.Tensor) for number in numbers):
        return torch.stack(numbers)  # type: ignore[arg-type]  # sizes, as jit.trace follows them
    return torch.as_tensor(numbers, device="cpu")


@torch.library.custom_op("ctcaudit::ctc_loss", mutates_args=(), **_TAGS)
def ctc_loss_operator(
    scores: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: torch.Tensor,
    target_lengths: torch.Tensor,
    ids: torch.Tensor | None,
    names: str | None,
    blank: int,
    reduction: str,
    zero_infinity: bool,
    from_logits: bool,
    normalized: bool,
    on_infinite: str,
    dump_dir: str | None,
    with_gradient: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the loss, and its gradient or an empty tensor. `names` holds string ids as JSON."""
    if unpack_dual(scores).primal is not scores:  # torch would silently drop the tangent
        raise no_forward_mode()
    options: Any = blank, reduction, zero_infinity, from_logits, normalized, on_infinite
    options += ids if names is None else json.loads(names), dump_dir
    arguments = LossArguments(targets, input_lengths, target_lengths, *options)
    if work := on_gpu.prepare(scores, arguments):
        # A compiled graph reuses the scores' memory, even while we hold a reference.
        loss = work.start(with_gradient, keep_scores=False)
        gradient = work.queue_gradient(scores, loss.dtype) if with_gradient else None
    else:
        loss, gradient = on_cpu.evaluate(scores, arguments, with_gradient)
    return loss, loss.new_empty(0) if gradient is None else gradient.contiguous()


@ctc_loss_operator.register_fake
def _shapes(scores: torch.Tensor, *others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    reduction, with_gradient = others[6], others[-1]
    loss = scores.new_empty(loss_shape(scores, reduction), dtype=loss_type(scores))
    return loss, loss.new_empty(scores.shape if with_gradient else 0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:_TENSORS])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    *ctx.options, ctx.has_gradient = inputs[_TENSORS:]


def _backward(ctx: Any, upstream: torch.Tensor | None, _: None) -> tuple[Any, ...]:
    gradient, *given = ctx.saved_tensors
    others = [None] * (_TENSORS + len(ctx.options))
    if upstream is None:
        return None, *others
    if not ctx.has_gradient:  # as in a graph that was traced from scores that needed none
        with torch.no_grad():
            gradient = _Transformable.apply(*given, *ctx.options, True)[1]
    return scaled(gradient, upstream, given[0]), *others


ctc_loss_operator.register_autograd(_backward, setup_context=_save)


class _Transformable(torch.autograd.Function):
    """Wraps the operator for torch.func, which ignores an operator's registered derivative."""

    generate_vmap_rule = True
    backward = staticmethod(_backward)

    @staticmethod
    def forward(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return ctc_loss_operator(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs, output)
        ctx.set_materialize_grads(True)  # the vmap of torch 2.4 fails on a gradient that is None
