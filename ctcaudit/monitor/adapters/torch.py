"""Watch torch's own CTC loss by replacing `torch.ctc_loss`.

`F.ctc_loss` and `nn.CTCLoss` look that name up on every call, however they were imported.
"""

import operator
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, get_args

import numpy as np
import torch

from ctcaudit.monitor.adapters.torch_arguments import (
    LazyScores,
    LossArguments,
    Reduction,
    autograd,
    check_scores,
    plain_rows,
)
from ctcaudit.monitor.adapters.torch_loaders import follow_loaders
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import LossCall, Rows
from ctcaudit.monitor.monitor import Monitor, are_usual, is_paused, monitors

# While this has an entry, the last one computes every CTC loss, torch's and the drop-in's.
loss_overrides: list[Callable[[torch.Tensor, LossArguments], torch.Tensor]] = []

_original: Any = torch.ctc_loss
_REDUCTIONS = get_args(Reduction)  # in the order of torch's numbers for them
_SCRIPT_OPERATORS = ("aten::ctc_loss", "aten::_ctc_loss")


def install() -> None:
    """Replace `torch.ctc_loss`, and start following DataLoaders."""
    torch.ctc_loss = _ctc_loss
    _keep_scriptable()
    _notice_scripts()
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


@cache
def _keep_scriptable() -> None:
    """Give TorchScript torch's operator in place of our function, which it could not compile."""
    builtins = torch.jit._builtins
    original = builtins._find_builtin
    builtins._find_builtin = lambda each: "aten::ctc_loss" if each is _ctc_loss else original(each)


@cache
def _notice_scripts() -> None:
    """Report any TorchScript with a CTC loss that is run, whether scripted, traced or loaded."""

    def noticing(run: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(run)
        def call(script: Any, /, *args: Any, **keywords: Any) -> Any:
            monitor = monitors[-1]
            if monitor.tracker and vars(script).get("_searched_for") is not monitor:
                script._searched_for = monitor
                with monitor.shielded():
                    if any(map(script.inlined_graph.findAllNodes, _SCRIPT_OPERATORS)):
                        _note_unseen("runs within TorchScript")
            return run(script, *args, **keywords)

        return call

    for each in torch.ScriptMethod, torch.ScriptFunction:
        each.__call__ = noticing(each.__call__)  # type: ignore[method-assign]


def _note_unseen(where: str) -> None:
    """Record as `not-checked` that a loss runs where it cannot be watched."""
    message = f"a CTC loss {where}, where its calls are not seen"
    monitors[-1].not_checked(where, message, "Call the loss outside it for this check.")


def _watched(
    log_probs: torch.Tensor, labels: tuple[Any, Any, Any], blank: int, number: int, zeroes: bool
) -> torch.Tensor:
    """Compute torch's loss for each sample, show it to the monitor, and reduce it as torch does."""
    monitor, reduction = monitors[-1], _REDUCTIONS[number]
    zeroes = zeroes or monitor.on_infinite == "zero"
    if loss_overrides:
        return loss_overrides[-1](log_probs, LossArguments(*labels, blank, reduction, zeroes))
    if monitor.mode == "drop-in" or is_paused() or not _has_values(log_probs):
        return _original(log_probs, *labels, blank, number, zeroes)
    rows = _sound_rows(log_probs, labels, blank) if monitor.may_postpone() else None
    call = None
    if rows is None:
        call = _safe_call(monitor, log_probs, labels, blank, zeroes)
        drop_in = next((each.fast_loss for each in monitors if each.fast_loss), None)
        if drop_in and call is not None and call.batch.blank not in call.used_ids:
            # The drop-in gives the call to the monitor itself.
            return drop_in(log_probs, LossArguments(*labels, blank, reduction, zeroes))
    try:
        losses = _original(log_probs, *labels, blank, 0, zeroes)
    except Exception as error:
        if rows or call is not None:
            _note_error(monitor, log_probs, error, call)
        raise
    if (rows or call is not None) and not autograd.is_bw:
        values = losses.tolist() if losses.ndim else [losses.item()]
        if zeroes and 0 in values:  # which of them were infinite?
            values = _original(log_probs.detach(), *labels, blank, 0, False).reshape(-1).tolist()
        if rows and are_usual(values):
            monitor.postpone(rows)
        elif (call := call or _safe_call(monitor, log_probs, labels, blank, zeroes)) is not None:
            call.losses = np.array([np.nan if each == -np.inf else each for each in values])
            monitor.observe(call)
    return _mean(losses, labels[2]) if reduction == "mean" else losses.sum() if number else losses


def _mean(losses: torch.Tensor, lengths: Any) -> torch.Tensor:
    """Reduce as torch does: the mean of the losses, each divided by its label's length."""
    if isinstance(lengths, torch.Tensor):
        return (losses / lengths.to(losses).reshape(-1).clamp_min(1)).mean()
    return (losses / losses.new_tensor([n or 1 for n in lengths])).mean()


def _sound_rows(log_probs: torch.Tensor, labels: tuple[Any, ...], blank: int) -> Rows | None:
    """Return the rows of a call whose labels need no checks, and None for any other."""
    try:
        frames, samples, classes = log_probs.shape
        rows = plain_rows((samples, frames, classes), labels, operator.index(blank))
    except Exception:  # `_safe_call` meets it again, and explains it
        return None
    return rows if rows and rows.are_sound() else None


def _safe_call(
    monitor: Monitor,
    log_probs: torch.Tensor,
    labels: tuple[Any, Any, Any],
    blank: int,
    zeroes: bool,
) -> LossCall | None:
    """Return the call, if torch can compute it without reading outside its arrays.

    Any other call is reported here, before torch can crash. That raises, except in `ctcaudit run`.
    """
    with monitor.shielded():
        try:
            check_scores(log_probs)
            scores = LazyScores(log_probs.detach())
            arguments = LossArguments(*labels, blank, "none", zeroes)
            batch = arguments.validate(scores)
        except ArgumentError as error:
            monitor.record_mismatch(error)
            if monitor.mode != "run":
                raise
            monitor.warn(str(error), once=("shapes", ""))
            return None
        call = arguments.loss_call(batch, scores, is_training=log_probs.requires_grad)
        if call.has_sound_labels or not batch.unsafe.any():
            return call
        if monitor.mode != "run":
            monitor.reject(call)
        if not autograd.is_bw:
            monitor.observe(call)
    return None


def _note_error(
    monitor: Monitor, log_probs: torch.Tensor, error: Exception, call: LossCall | None
) -> None:
    """Record that torch's loss has raised, and check the labels of `call` without its scores."""
    kind, reason = type(error).__name__, str(error).partition("\n")[0]
    hint = "Correct the cause of that error, and run again."
    if log_probs.itemsize == 2:
        name = str(log_probs.dtype).removeprefix("torch.")
        hint = f"The scores are {name}, and torch's loss needs float32: pass log_probs.float()."
    samples = log_probs.shape[1:-1].numel()
    monitor.not_checked(kind, f"the loss raised {kind}: {reason}", hint, samples)
    if call is not None:
        call.scores = None
        monitor.observe(call)


def _has_values(tensor: Any) -> bool:
    """Return False for the placeholder tensors of tracers and function transforms."""
    if torch.jit.is_tracing():
        return False
    try:
        return isinstance(tensor, torch.Tensor) and tensor.untyped_storage().device.type != "meta"
    except RuntimeError:
        _note_unseen("is called within a transform of torch.func")
        return False
