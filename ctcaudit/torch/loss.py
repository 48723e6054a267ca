"""`ctc_loss` and `CTCLoss`, with torch's arguments and meaning."""

import os
from typing import Any, Literal

import torch
from torch.overrides import has_torch_function

from ctcaudit.monitor.adapters.torch import loss_overrides
from ctcaudit.monitor.adapters.torch_arguments import Ids, Lengths, LossArguments, check_scores
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import OnInfinite
from ctcaudit.monitor.monitor import check_on_infinite
from ctcaudit.torch import on_cpu, on_gpu
from ctcaudit.torch.custom_op import operator_loss
from ctcaudit.torch.derivatives import has_tangent, no_forward_mode
from ctcaudit.torch.tensors import are_readable


def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    zero_infinity: bool = False,
    *,
    from_logits: bool = False,
    normalized: bool = True,
    on_infinite: OnInfinite = "warn",
    ids: Ids = None,
    dump_dir: str | os.PathLike[str] | None = None,
) -> torch.Tensor:
    """Compute `torch.nn.functional.ctc_loss`, and report which sample is broken and why.

    from_logits: `log_probs` holds logits, and log-softmax is fused into the loss.
    normalized:  False if `log_probs` do not sum to 1 on purpose, as with label priors. The
                 gradient is then the true derivative, and a negative loss gives no warning.
    on_infinite: "warn" gives a CtcWarning and torch's values. "raise" raises InfiniteLossError.
                 "zero" warns, and acts as `zero_infinity`.
    ids:         a name for each sample of the batch, for those reports.
    dump_dir:    a folder in which the first offending batches are saved for `ctcaudit loss`.

    Raises InputError, naming the sample, for an impossible id or length. Like torch's errors, it
    is a RuntimeError too.
    """
    options = blank, reduction, zero_infinity, from_logits, normalized, on_infinite, ids, dump_dir
    return loss_of(log_probs, LossArguments(targets, input_lengths, target_lengths, *options))


class CTCLoss(torch.nn.CTCLoss):
    """`torch.nn.CTCLoss`, with the further options of `ctc_loss`. `ids=` goes to each call."""

    normalized = True  # for a module that was pickled without it

    def __init__(
        self,
        blank: int = 0,
        reduction: Literal["mean", "sum", "none"] = "mean",
        zero_infinity: bool = False,
        *,
        from_logits: bool = False,
        normalized: bool = True,
        on_infinite: OnInfinite = "warn",
        dump_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        check_on_infinite(on_infinite)
        self.from_logits, self.on_infinite, self.dump_dir = from_logits, on_infinite, dump_dir
        self.normalized = normalized

    def forward(
        self,
        log_probs: torch.Tensor,
        targets: torch.Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
        *,
        ids: Ids = None,
    ) -> torch.Tensor:
        """Compute `ctc_loss` with this module's options."""
        return ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            self.blank,
            self.reduction,  # type: ignore[arg-type]
            self.zero_infinity,
            from_logits=self.from_logits,
            normalized=self.normalized,
            on_infinite=self.on_infinite,
            ids=ids,
            dump_dir=self.dump_dir,
        )


def loss_of(scores: torch.Tensor, arguments: LossArguments) -> torch.Tensor:
    """Compute the loss in the cheapest way that is right for these tensors, in the present mode."""
    if not isinstance(scores, torch.Tensor):
        raise ArgumentError("log_probs is not a tensor", "For other arrays, use ctcaudit.ctc_loss.")
    check_scores(scores)
    if torch.compiler.is_compiling():
        if arguments.ids is None or isinstance(arguments.ids, torch.Tensor):
            return operator_loss(scores, arguments)
        return torch.compiler.disable(_uncompiled)(
            scores, arguments
        )  # a graph cannot carry strings
    return _uncompiled(scores, arguments)


def is_ordinary(*values: Any) -> bool:
    """Return whether the tensors among `values` can be read directly, with no tracer recording."""
    if not are_readable(values):
        return False
    if has_torch_function(values):  # as under make_fx, but also with a default device
        from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode

        if get_innermost_proxy_mode() is not None:
            return False
    return not torch.jit.is_tracing()


def _uncompiled(scores: torch.Tensor, arguments: LossArguments) -> torch.Tensor:
    """Use an autograd function for ordinary tensors, since it costs less than the operator."""
    if loss_overrides:
        return loss_overrides[-1](scores, arguments)
    if not is_ordinary(scores, *arguments.labels):
        return operator_loss(scores, arguments)
    if has_tangent(scores):
        raise no_forward_mode()
    work = on_gpu.prepare(scores, arguments)
    if scores.requires_grad and torch.is_grad_enabled():
        if work:
            return on_gpu.GpuFunction.apply(scores, work)
        return on_cpu.CpuFunction.apply(scores, arguments)
    if work:
        return work.start(with_gradient=False)
    return on_cpu.evaluate(scores, arguments, with_gradient=False)[0]
