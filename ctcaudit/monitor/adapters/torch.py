"""Watch torch's own CTC loss by replacing `torch.ctc_loss`.

`F.ctc_loss` and `nn.CTCLoss` look that name up on every call, however they were imported.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch

from ctcaudit.monitor.adapters.torch_arguments import (
    LazyScores,
    LossArguments,
    Reduction,
    autograd,
    check_scores,
)
from ctcaudit.monitor.adapters.torch_loaders import follow_loaders
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import LossCall
from ctcaudit.monitor.monitor import Monitor, monitors

# While this has an entry, the last one computes every CTC loss, torch's and the drop-in's.
loss_overrides: list[Callable[[torch.Tensor, LossArguments], torch.Tensor]] = []

_original: Any = torch.ctc_loss
_REDUCTIONS = get_args(Reduction)  # in the order of torch's numbers for them


def install() -> None:
    """Replace `torch.ctc_loss`, and start following DataLoaders."""
    torch.ctc_loss = _ctc_loss
    with suppress(AttributeError):  # TorchScript cannot compile ours, so it gets torch's operator
        torch.jit._builtins._register_builtin(_ctc_loss, "aten::ctc_loss")
    follow_loaders()


def uninstall() -> None:
    """Restore `torch.ctc_loss`."""
    torch.ctc_loss = _original


def _ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 0,  # as in torch.ctc_loss itself, whatever its signature says
    zero_infinity: bool = False,
) -> torch.Tensor:
    # torch's loss breaks a compiled graph here in any case.
    loss = torch.compiler.disable(_watched) if torch.compiler.is_compiling() else _watched
    return loss(
        log_probs, (targets, input_lengths, target_lengths), blank, reduction, zero_infinity
    )


def _watched(
    log_probs: torch.Tensor, labels: tuple[Any, ...], blank: int, reduction: int, zeroes: bool
) -> torch.Tensor:
    """Compute torch's loss for each sample, show it to the monitor, and reduce it as torch does."""
    monitor = monitors[-1]
    zeroes = zeroes or monitor.on_infinite == "zero"
    if loss_overrides:
        arguments = LossArguments(*labels, blank, _REDUCTIONS[reduction], zeroes)  # type: ignore[call-arg]
        return loss_overrides[-1](log_probs, arguments)
    if monitor.mode == "drop-in" or not _has_values(log_probs):
        return _original(log_probs, *labels, blank, reduction, zeroes)
    call = None
    if not autograd.is_bw:
        with monitor.shielded():
            call = _safe_call(monitor, log_probs, LossArguments(*labels, blank, "none", zeroes))  # type: ignore[call-arg]
    try:
        losses = _original(log_probs, *labels, blank, 0, zeroes)
    except Exception:
        if call is not None:
            monitor.observe(call)
        raise
    if call is not None:
        with monitor.shielded():
            values = _as_array(losses)
            if zeroes and (values == 0).any():  # which of them were infinite?
                values = _as_array(_original(log_probs.detach(), *labels, blank, 0, False))
            monitor.observe(replace(call, losses=values))
    if _REDUCTIONS[reduction] == "mean":
        lengths = torch.as_tensor(labels[2], dtype=losses.dtype, device=losses.device)
        return (losses / lengths.reshape(-1).clamp_min(1)).mean()
    return losses.sum() if _REDUCTIONS[reduction] == "sum" else losses


def _safe_call(
    monitor: Monitor, log_probs: torch.Tensor, arguments: LossArguments
) -> LossCall | None:
    """Return the call, if torch can compute it without reading outside its arrays.

    Any other call is reported here, before torch can crash. That raises, except in `ctcaudit run`.
    """
    try:
        check_scores(log_probs)
        scores = LazyScores(log_probs.detach())
        batch = arguments.validate(scores)
    except ArgumentError as error:
        monitor.record_mismatch(error)
        if monitor.mode != "run":
            raise
        monitor.warn(str(error), once=("shapes", ""))
        return None
    call = arguments.loss_call(batch, scores, is_training=log_probs.requires_grad)
    if not batch.unsafe.any():
        return call
    if monitor.mode != "run":
        monitor.reject(call)
    monitor.observe(call)
    return None


def _as_array(losses: torch.Tensor) -> np.ndarray:
    """Copy the losses to the host. Scores of +inf can give -inf, which counts as NaN."""
    values = np.array(losses.tolist(), np.float64, ndmin=1)
    values[values == -np.inf] = np.nan
    return values


def _has_values(tensor: Any) -> bool:
    """Return False for the placeholder tensors of tracers and function transforms."""
    try:
        return isinstance(tensor, torch.Tensor) and tensor.untyped_storage().device.type != "meta"
    except RuntimeError:
        return False
