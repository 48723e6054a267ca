"""Run a training step with no effect on the model, and capture the calls of its CTC losses."""

import copy
import gc
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ctcaudit.monitor.adapters.torch import loss_overrides
from ctcaudit.monitor.adapters.torch_arguments import LazyScores, LossArguments, check_scores
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import LossCall, call_site
from ctcaudit.monitor.score_sampling import widened
from ctcaudit.torch.dry_run.preserving import ModelState, RandomState
from ctcaudit.torch.dry_run.shape_only import ShapeOnlyMode
from ctcaudit.torch.dry_run.skipped_ops import SkippedOps
from ctcaudit.torch.tensors import loss_shape, loss_type

_BACKWARD = {torch.Tensor.backward, torch.autograd.backward}
_NEEDING_A_GRAPH = {torch.Tensor.register_hook, torch.Tensor.retain_grad}
_LONGEST_MESSAGE = 300


@dataclass
class Outcome:
    """The result of one step. It `needs_values` if a loss may depend on skipped arithmetic."""

    calls: list[LossCall] = field(default_factory=list)
    error: Exception | None = None
    needs_values: bool = False


class DryStep:
    """Runs `step` without the model's arithmetic, and with it once the step needs its results.

    why_computed: the reason for which the arithmetic is no longer skipped, if there is one.
    late_error:   the first error after a backward pass. The lack of gradients explains those, as
                  when a GradScaler finds none, so no sample is blamed.
    """

    def __init__(
        self, model: torch.nn.Module, state: ModelState, step: Callable[[Any], object], dry: bool
    ) -> None:
        self._state, self._step = state, step
        self._mode = ShapeOnlyMode(model) if dry else None
        self.has_completed = False
        self.why_computed = self.late_error = ""

    def run(self, batch: Any) -> Outcome:
        """Run the step on a batch. If it fails or needs values, run it again with arithmetic."""
        if (mode := self._mode) is None:
            return self._attempt(batch, None)
        rng_state = RandomState()
        try:
            outcome = self._attempt(_copied(batch), mode)
            has_failed, outcome.error = bool(outcome.error), None  # its traceback holds results
        finally:
            self._fill_in_kept_results(mode.skipped)
        if outcome.needs_values or has_failed:
            rng_state.restore()
            self._state.restore_attributes()
            needs_values, outcome = outcome.needs_values, self._attempt(batch, None)
            if needs_values or not outcome.error:
                self._mode, self.why_computed = None, "the step needs the model's output"
        return outcome

    def _fill_in_kept_results(self, skipped: SkippedOps) -> None:
        """If the step has stored a shape-only tensor, compute its values, and stop skipping."""
        for release in self._state.restore_attributes, partial(gc.collect, 1), gc.collect:
            if skipped.has_survivors():
                release()
        if skipped.has_survivors():
            skipped.compute()
            self._mode = None
            self.why_computed = "the step keeps a result, as in a moving average or a cache"
        skipped.clear()

    def _attempt(self, batch: Any, mode: ShapeOnlyMode | None) -> Outcome:
        outcome, functions = Outcome(), _NoBackwardMode(mode)
        if mode:
            mode.was_read = False
        else:
            self._state.keep_weights()
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # or else nothing has been compiled
                stack.enter_context(_uncompiled())
            loss_overrides.append(partial(_capture, outcome, mode))
            stack.callback(loss_overrides.pop)
            for each in filter(None, [torch.no_grad(), functions, mode]):
                stack.enter_context(each)
            try:
                self._step(batch)
            except Exception as error:
                if functions.is_past_backward and not isinstance(error, ArgumentError):
                    self.late_error = self.late_error or in_one_line(error)
                else:
                    outcome.error = error
        if mode and mode.was_read and not outcome.calls:  # a value may have made it skip the loss
            outcome.needs_values = True
        self.has_completed |= bool(outcome.calls) and not outcome.error
        return outcome


class _NoBackwardMode(TorchFunctionMode):
    """Leaves out backward passes, and shows whole functions to `mode` before they are split up.

    While any such mode is on, torch's transformer layers take the path that they take in training.
    """

    def __init__(self, mode: ShapeOnlyMode | None) -> None:
        super().__init__()
        self._mode, self.is_past_backward = mode, False

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.is_past_backward |= function in _BACKWARD or function is torch.autograd.grad
        if function in _BACKWARD or function in _NEEDING_A_GRAPH:
            return None
        if self._mode:
            return self._mode.call_function(function, args, kwargs or {})
        return function(*args, **(kwargs or {}))


def in_one_line(error: Exception) -> str:
    """Return an exception's type and the start of its message."""
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:_LONGEST_MESSAGE]}..."
    return f"{type(error).__name__}: {text}"


def _copied(batch: Any) -> Any:
    """Return a copy of the batch if one can be made, since a step may change its batch."""
    try:
        return copy.deepcopy(batch)
    except Exception:
        return batch


def _uncompiled() -> Any:
    """Return a context in which torch.compile does nothing. `set_stance` is new in torch 2.6."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return torch._dynamo.config.patch(disable=True)


def _capture(
    outcome: Outcome, mode: ShapeOnlyMode | None, scores: torch.Tensor, arguments: LossArguments
) -> torch.Tensor:
    """Add a loss call to `outcome`. Return 0, so that the step goes on to its other losses."""
    check_scores(scores)
    shape = loss_shape(scores, arguments.reduction)
    loss = torch.zeros(shape, dtype=loss_type(scores), device=scores.device)
    if mode and (mode.was_read or any(map(mode.is_shape_only, arguments.labels))):
        outcome.needs_values = True
        return loss
    lazy = LazyScores(scores.detach())
    arguments.check_ids(len(lazy))
    call = arguments.loss_call(arguments.validate(lazy), None, site=call_site())
    if not mode:
        values = widened(lazy.get()).copy()
        losses = call.compute_losses(call.batch.batch(values, call.kind))
        call = replace(call, scores=values, losses=losses)
    outcome.calls.append(call)
    return loss
