"""Runs a step with no effect on the model, and catches the arguments of its CTC losses."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.torch import tensors
from ctcaudit.torch.arguments import screened
from ctcaudit.torch.call import Call, TorchReduction
from ctcaudit.torch.dry_run.calls import WholeCalls
from ctcaudit.torch.dry_run.hollow import Hollow
from ctcaudit.torch.dry_run.preserving import ModelState, RandomState
from ctcaudit.torch.evaluation import loss_shape
from ctcaudit.torch.guard import id_strings
from ctcaudit.torch.inspection import batch_major_shape
from ctcaudit.torch.observers import call_site
from ctcaudit.torch.stand_in import stand_ins
from ctcaudit.torch.tensors import ArgumentError

_REDUCTIONS: tuple[TorchReduction, ...] = ("none", "mean", "sum")  # by torch's numbers


class CaughtLoss(NamedTuple):
    """One call. `log_probs` is None if they were hollow."""

    validated: ValidatedBatch
    log_probs: torch.Tensor | None
    call: Call
    ids: list[str] | None
    site: tuple[str | None, int | None]


@dataclass
class Outcome:
    """What one step came to. It `needs_values` if a loss may have depended on hollow ones."""

    losses: list[CaughtLoss] = field(default_factory=list)
    error: Exception | None = None
    needs_values: bool = False


class Rehearsal:
    """Runs `step` dry for as long as that gives what a real run would.

    late_error: the first that followed a backward pass. The lack of gradients explains those, as
                when a GradScaler finds none, so no sample is blamed.
    """

    def __init__(
        self, model: torch.nn.Module, state: ModelState, step: Callable[[Any], object], dry: bool
    ) -> None:
        self._state, self._step = state, step
        self._hollow = Hollow(model.parameters()) if dry else None
        self.gave_up_dry = self.has_completed = False
        self.late_error: Exception | None = None

    def run(self, batch: Any) -> Outcome:
        """A dry step that fails, or that needs values, is done again for real."""
        if self._hollow is None:
            return self._perform(batch, None)
        spare, chance = batch, RandomState()
        with suppress(Exception):  # a step may change its batch
            spare = copy.deepcopy(batch)
        outcome = self._perform(spare, self._hollow)
        if outcome.needs_values or outcome.error:
            chance.restore()
            self._state.drop_caches()
            needs_values, outcome = outcome.needs_values, self._perform(batch, None)
            if needs_values or not outcome.error:
                self._hollow, self.gave_up_dry = None, True
        return outcome

    def _perform(self, batch: Any, hollow: Hollow | None) -> Outcome:
        outcome, calls = Outcome(), WholeCalls(hollow)
        if hollow:
            hollow.was_read = False
        else:
            self._state.keep_weights()
        with ExitStack() as modes:
            if "torch._dynamo" in sys.modules:  # or else nothing has been compiled
                modes.enter_context(torch.compiler.set_stance("force_eager"))
            modes.enter_context(_catching(lambda *given: _catch(outcome, hollow, *given)))
            for mode in filter(None, [torch.no_grad(), calls, hollow]):
                modes.enter_context(mode)
            try:
                self._step(batch)
            except Exception as error:
                if calls.is_past_backward and not isinstance(error, ArgumentError):
                    self.late_error = self.late_error or error
                else:
                    outcome.error = error
        if hollow and hollow.was_read and not outcome.losses:  # a value may have kept it from one
            outcome.needs_values = True
        self.has_completed |= bool(outcome.losses) and not outcome.error
        return outcome


@contextmanager
def _catching(catch: Callable[[torch.Tensor, Call], torch.Tensor]) -> Iterator[None]:
    def as_torchs(
        log_probs: torch.Tensor,
        targets: torch.Tensor,
        input_lengths: Any,
        target_lengths: Any,
        blank: int = 0,
        reduction: int = 0,
        zero_infinity: bool = False,
    ) -> torch.Tensor:
        options = blank, _REDUCTIONS[reduction], zero_infinity, False, True, "warn", None, None
        return catch(log_probs, Call(targets, input_lengths, target_lengths, *options))

    before, torch.ctc_loss = torch.ctc_loss, as_torchs
    stand_ins.append(catch)
    try:
        yield
    finally:
        torch.ctc_loss = before
        stand_ins.pop()


def _catch(
    outcome: Outcome, hollow: Hollow | None, scores: torch.Tensor, call: Call
) -> torch.Tensor:
    """The step gets a loss of 0, so that it goes on to its other losses whatever this one is."""
    tensors.check_scores(scores)
    loss = torch.zeros(
        loss_shape(scores, call.reduction), dtype=tensors.loss_type(scores), device=scores.device
    )
    if hollow and (hollow.was_read or any(map(hollow.holds, call.labels))):
        outcome.needs_values = True
        return loss
    validated = screened(batch_major_shape(scores), call.labels, call.blank)
    log_probs = None
    if not hollow:
        log_probs = scores.detach().clone()
        if call.kind == "logits":
            log_probs = log_probs.to(loss.dtype).log_softmax(-1)
    ids = id_strings(call.guard.ids)
    if ids is not None and len(ids) != len(validated.frames):
        raise ArgumentError("the ids do not match the batch in number", "Give one id per sample.")
    outcome.losses.append(CaughtLoss(validated, log_probs, call, ids, call_site()))
    return loss
