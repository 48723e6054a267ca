"""A linear layer fused with the CTC loss, computed a few samples at a time to save memory."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F

from ctcaudit.ctc.batch import Batch, Gradient
from ctcaudit.ctc.cuda import CudaBackend
from ctcaudit.ctc.cuda.tables import tables_of
from ctcaudit.monitor.adapters.torch import loss_overrides
from ctcaudit.monitor.adapters.torch_arguments import (
    Ids,
    LazyScores,
    Lengths,
    LossArguments,
    batch_major,
    check_scores,
)
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import OnInfinite
from ctcaudit.torch import on_cpu, on_gpu, tensors
from ctcaudit.torch.deferred import report_finished, report_later
from ctcaudit.torch.derivatives import final, has_tangent, no_forward_mode, per_sample
from ctcaudit.torch.loss import is_ordinary, loss_of
from ctcaudit.torch.monitoring import kernel_inputs, report_losses

# The number of parts to aim for, and the fewest and most logits in one. A part has at least one
# sample. On a GPU, a part's recursion takes as long as the whole batch's, and each part costs the
# host a dozen launches, so the parts are fewer and larger.
CPU_PART_SIZES = 16, 1 << 20, 1 << 25
GPU_PART_SIZES = 4, 1 << 24, 1 << 28

Layer = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]  # hidden, weight and bias
Gradients = list[torch.Tensor | None]  # one per tensor of a Layer; None where not required


def linear_ctc_loss(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    zero_infinity: bool = False,
    *,
    on_infinite: OnInfinite = "warn",
    ids: Ids = None,
    dump_dir: str | os.PathLike[str] | None = None,
) -> torch.Tensor:
    """Compute `ctc_loss(F.linear(hidden, weight, bias), ..., from_logits=True)` in less memory.

    hidden: (T, N, H) or (T, H).
    weight: (V, H).
    bias:   (V,) or None.

    The (T, N, V) logits and their gradient never exist at once. The other arguments are those of
    `ctc_loss`.
    """
    options = blank, reduction, zero_infinity, True, True, on_infinite, ids, dump_dir
    arguments = LossArguments(targets, input_lengths, target_lengths, *options)
    if torch.compiler.is_compiling():  # a graph would not know how to split the batch
        return torch.compiler.disable(_loss)(hidden, weight, bias, arguments)
    return _loss(hidden, weight, bias, arguments)


def _loss(
    hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, arguments: LossArguments
) -> torch.Tensor:
    _check_shapes(hidden, weight, bias)
    if loss_overrides or not is_ordinary(hidden, weight, bias, *arguments.labels):
        return loss_of(F.linear(hidden, weight, bias), arguments)
    layer = [each if each is None else _as_autocast_would(each) for each in (hidden, weight, bias)]
    present = [each for each in layer if each is not None]
    if any(map(has_tangent, present)):
        raise no_forward_mode()
    if len({(each.dtype, each.device) for each in present}) > 1:
        kinds = ", ".join(f"{each.dtype} on {each.device}" for each in present)
        raise ArgumentError(
            f"hidden, weight and bias differ in type or device: {kinds}",
            "Convert them to one type, or call this under autocast.",
        )
    check_scores(present[0])
    return _LinearLoss.apply(*layer, arguments, torch.is_grad_enabled())


def _check_shapes(hidden: Any, weight: Any, bias: Any) -> None:
    layer = {"hidden": hidden, "weight": weight} | ({} if bias is None else {"bias": bias})
    hint = "Give hidden as (T, N, H), weight as (V, H), and bias as (V,) or None."
    for name, each in layer.items():
        if not isinstance(each, torch.Tensor):
            raise ArgumentError(f"{name} is not a tensor", hint)
    if not (
        hidden.ndim in (2, 3)
        and weight.shape[1:] == hidden.shape[-1:]
        and (bias is None or bias.shape == weight.shape[:1])
    ):
        shapes = ", ".join(f"{name} {tuple(each.shape)}" for name, each in layer.items())
        raise ArgumentError(f"these shapes do not fit together: {shapes}", hint)


def _as_autocast_would(tensor: torch.Tensor) -> torch.Tensor:
    device = tensor.device.type
    is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64
    if is_cast and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


class _LinearLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass where possible, which saves a matrix product.

    That is not possible for per-sample losses, which backward scales separately, nor in float16,
    where gradients underflow without the loss scaler's factor. Backward then recomputes the logits.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        arguments: LossArguments,
        records_graph: bool,
    ) -> torch.Tensor:
        ctx.save_for_backward(hidden, weight, bias)
        per_sample = bool(tensors.loss_shape(hidden, arguments.reduction))
        early = records_graph and not per_sample and hidden.dtype != torch.float16
        arguments.fetch_labels()
        lazy = LazyScores(hidden.detach(), (weight, bias))
        report_finished()
        batch, rule = kernel_inputs(lazy, arguments)
        wanted = ctx.needs_input_grad[:3] if early else (False,) * 3
        backend, longest = on_gpu.backend_for(hidden), int(batch.label_lengths.max(initial=0))
        if backend and not on_gpu.is_verified(backend, lazy, longest):
            backend = None
        work = _Pass((hidden, weight, bias), wanted, arguments, backend)
        work.run(batch, rule)
        if backend:
            report_later(lazy, arguments, work.sample_losses, records_graph)
        else:
            report_losses(batch, arguments, np.concatenate(work.sample_losses), records_graph)
        ctx.gradients = work.gradients if early else None
        ctx.again = (
            arguments,
            replace(batch, scores=None, frames=batch.frames.copy()),
            rule,
            backend,
        )
        losses = torch.cat([loss.reshape(-1) for loss in work.losses])
        return losses if per_sample else losses.sum()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Dropping our reference saves autograd a copy. A second backward recomputes them.
        layer, gradients, ctx.gradients = ctx.saved_tensors, ctx.gradients, None
        if not tensors.are_readable([upstream]):
            raise ArgumentError(
                "linear_ctc_loss does not support batched gradients",
                "Use torch.func.jacrev, or ctc_loss on the output of the layer.",
            )
        if has_tangent(upstream):
            raise no_forward_mode()
        with torch.no_grad():
            if gradients is None:
                arguments, batch, rule, backend = ctx.again
                work = _Pass(layer, ctx.needs_input_grad[:3], arguments, backend)
                work.run(replace(batch, scores=batch_major(layer[0])), rule, upstream)
                gradients = work.gradients
            else:
                gradients = [each if each is None else each.mul_(upstream) for each in gradients]
        return *[each if each is None else final(each, *layer) for each in gradients], None, None


class _Pass:
    """Runs the layer and the loss on each part, and collects the losses and `wanted` gradients."""

    def __init__(
        self,
        layer: Layer,
        wanted: tuple[bool, ...],
        arguments: LossArguments,
        backend: CudaBackend | None,
    ) -> None:
        self._layer, self._arguments, self._with_gradient = layer, arguments, any(wanted)
        self._backend = backend
        self.losses: list[torch.Tensor] = []
        self.sample_losses: list[Any] = []  # arrays, or the Tables that a GPU copies them to
        # In float32 at least: sums over many parts would lose their digits in 16 bits.
        self.gradients: Gradients = [
            torch.zeros_like(each, dtype=tensors.loss_type(each))
            if each is not None and is_wanted
            else None
            for each, is_wanted in zip(layer, wanted, strict=True)
        ]

    def run(self, batch: Batch, rule: Gradient, upstream: torch.Tensor | None = None) -> None:
        hidden, weight, bias = self._layer
        with torch.autocast(hidden.device.type, enabled=False):
            for start, stop in _parts(len(batch), len(hidden) * len(weight), bool(self._backend)):
                part = batch.part(start, stop)
                place = slice(start, stop), slice(max(int(part.frames.max()), 1))
                rows = batch_major(hidden)[place].contiguous()
                factor = (
                    upstream[start:stop] if upstream is not None and upstream.ndim else upstream
                )
                logits = F.linear(rows, weight, bias).transpose(0, 1)
                cells = self._part_loss(logits, part, rule.part(start, stop), factor)
                del logits  # free them before the next part is allocated
                if cells is not None:
                    self._add_gradients(place, rows, cells.transpose(0, 1))
                del cells

    def _part_loss(
        self, logits: torch.Tensor, part: Batch, rule: Gradient, upstream: torch.Tensor | None
    ) -> torch.Tensor | None:
        """Record one part's loss. Return the gradient of its (T, n, V) logits, if one is needed."""
        losses: Any
        cells = None
        if self._backend:
            lazy = LazyScores(logits)
            losses = tables_of(self._backend.gpu, replace(part, scores=lazy), rule.weights)
            work = on_gpu.GpuLoss(self._backend, lazy, losses, self._arguments)
            loss = work.queue_loss(self._with_gradient)
            if self._with_gradient:
                cells = work.queue_gradient(logits, logits.dtype, upstream)
        else:
            part = replace(part, scores=tensors.batch_major_scores(logits))
            each = self._arguments.reduction == "none"
            loss, cells, losses = on_cpu.compute_loss(logits, part, rule, each, self._with_gradient)
            if cells is not None and upstream is not None:
                cells.mul_(per_sample(upstream))
        self.losses.append(loss)
        self.sample_losses.append(losses)
        return cells if cells is None else cells.to(logits.dtype)

    def _add_gradients(
        self, place: tuple[slice, slice], rows: torch.Tensor, cells: torch.Tensor
    ) -> None:
        of_hidden, of_weight, of_bias = self.gradients
        if of_hidden is not None:
            batch_major(of_hidden)[place] = cells @ self._layer[1]
        cells, rows = cells.flatten(0, 1), rows.flatten(0, 1)
        if of_weight is not None and of_weight.dtype == cells.dtype:
            of_weight.addmm_(cells.T, rows)
        elif of_weight is not None:
            of_weight += cells.T @ rows
        if of_bias is not None:
            of_bias += cells.sum(0)


def _parts(samples: int, logits_each: int, is_gpu: bool) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) of each part of the batch."""
    parts, fewest, most = GPU_PART_SIZES if is_gpu else CPU_PART_SIZES
    logits = min(max(math.ceil(samples / parts) * logits_each, fewest), most)
    size = max(logits // logits_each, 1)
    return ((start, min(start + size, samples)) for start in range(0, samples, size))
