"""`audit`: the verdict on the user's own loader, model and step, before any training."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch

from ctcaudit.errors import InputError
from ctcaudit.monitor.diagnosis import Diagnostician
from ctcaudit.monitor.events import Fault, Sightings
from ctcaudit.monitor.record import Record
from ctcaudit.monitor.reporting import training_report
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.torch.dry_run.failures import culprits, in_one_line, step_failed
from ctcaudit.torch.dry_run.preserving import ModelState, RandomState, generators_of
from ctcaudit.torch.dry_run.rehearsal import Outcome, Rehearsal
from ctcaudit.torch.inspection import inspect
from ctcaudit.torch.naming import loaders
from ctcaudit.torch.naming.items import Items, NotingCollate
from ctcaudit.torch.naming.waiting import Pass, WaitingBatches, Yielded
from ctcaudit.torch.observers import Observer, Visit
from ctcaudit.torch.tensors import ArgumentError
from ctcaudit.util.wording import counted

_GAP_BETWEEN_GLANCES = 10
_FAILURES_TO_GIVE_UP = 32  # samples, if no step has worked yet
_REDRAW_SECONDS = 0.1
_STEP_HINT = (
    "Give step, a function that takes a batch and calls the loss as your training does. "
    "Without one, audit calls model(**batch), and the batch must hold the labels."
)
_AFTER_THE_LOSS_HINT = (
    "It raises after the loss, which in audit is 0 and has no gradient. End the step at its loss."
)
_UNSEEN_HINT = f"{_STEP_HINT} A loss inside TorchScript, or that of another library, is not seen."


def audit(
    model: torch.nn.Module,
    loader: Iterable[Any],
    step: Callable[[Any], object] | None = None,
    epochs: int = 1,
    dry: bool = True,
    **gates: Any,
) -> Report:
    """Run `step(batch)` on each batch of `loader`, and judge what reaches a CTC loss within it.

    step:   calls the model and the loss. By default it is `model(**batch)`. A backward pass in it
            is left out, and an optimizer's step finds no gradients.
    epochs: each sample is judged at its worst, so more of them catch random augmentation.
    dry:    skip the model's arithmetic, and with it the checks that need the scores' values.
    gates:  those of `ctcaudit run`, such as `ignore="empty-label"`.

    A finding's `index` is the sample's in the dataset. The model's weights, buffers, gradients and
    mode are left as they were, and so is the random state. Raises InputError if no loss is reached.
    """
    _check_arguments(model, loader, step, epochs)
    judge = Gates(GateOptions(**gates))
    loader = _beneath_accelerate(loader, moves_its_batch=step is None)
    notes = [] if model.training else [_IN_EVAL_MODE]
    chance, state = RandomState(generators_of(loader)), ModelState(model)
    try:
        rehearsal = Rehearsal(model, state, step or (lambda batch: _call(model, batch)), dry)
        with loaders.Listener().alone() as listener, _progress(loader, epochs) as advance:
            run = _Epochs(loaders.without_kept_workers(loader), rehearsal, listener)
            for _ in range(epochs):
                run.epoch(advance)
    finally:
        state.restore()
        chance.restore()
    run.require_a_loss()
    if rehearsal.gave_up_dry:
        notes.append("the step needs the values of the model's output, so they were computed")
    if error := rehearsal.late_error:
        notes.append(
            "the end of the step was not run, since audit computes no gradients. After the "
            f"backward pass it raises {in_one_line(error)}"
        )
    arithmetic = "skipped" if dry and not rehearsal.gave_up_dry else "computed"
    settings = {"model": type(model).__name__, "epochs": epochs, "arithmetic": arithmetic}
    report = training_report(run.record, "audit", judge, settings, notes)
    return replace(report, notes=[*report.notes, *_left_out(loader, report.summary["samples"])])


def _beneath_accelerate(loader: Any, moves_its_batch: bool) -> Any:
    """Its wrapper ends at an error, and hides which batch failed. It only moves the batches."""
    base = getattr(loader, "base_dataloader", None)
    if not isinstance(base, torch.utils.data.DataLoader):
        return loader
    is_on_host = str(getattr(loader, "device", None) or "cpu").startswith("cpu")
    return base if moves_its_batch or is_on_host else loader


def _left_out(loader: Any, samples: int) -> Iterator[str]:
    length = loaders.length_of(getattr(loader, "dataset", None)) or 0
    if samples < length:
        yield (
            f"{counted(length - samples, 'sample')} of the dataset's {length:,} never "
            "reached a loss, and got no verdict. To judge all, audit a loader that has no "
            "drop_last, no sampler and no filter"
        )


_IN_EVAL_MODE = (
    "the model is in eval mode; call model.train() first to include what it does only in training"
)


def _check_arguments(model: Any, loader: Any, step: Any, epochs: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}, not a torch.nn.Module",
            "Call audit(model, loader, step). Put several modules into one torch.nn.ModuleList.",
        )
    if isinstance(loader, torch.utils.data.Dataset | str) or not isinstance(loader, Iterable):
        raise InputError(
            f"the loader is a {type(loader).__name__}, which does not yield batches",
            "Give the DataLoader that you train with.",
        )
    if step is not None and not callable(step):
        raise InputError(f"step is a {type(step).__name__}, not a function", _STEP_HINT)
    if not isinstance(epochs, int) or epochs < 1:
        raise InputError(f"epochs is {epochs!r}", "Give a whole number from 1.")
    if epochs > 1 and isinstance(loader, Iterator):
        raise InputError("the loader is an iterator, which lasts one epoch", "Give the DataLoader.")
    if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in model.parameters()):
        raise InputError(
            "some of the model's weights are lazy, or on the meta device",
            "Make the model on the CPU, and run one batch through any lazy layers first.",
        )


def _call(model: torch.nn.Module, batch: Any) -> object:
    if not isinstance(batch, Mapping):
        raise TypeError(f"model(**batch) needs a dict, and the batch is a {type(batch).__name__}")
    device = next((each.device for each in model.parameters()), None)
    moved = {k: v.to(device) if isinstance(v, torch.Tensor) else v for k, v in batch.items()}
    return model(**moved)


class _Epochs:
    """Feeds each step's losses to a record, and looks into the steps that raise."""

    def __init__(self, loader: Any, rehearsal: Rehearsal, listener: loaders.Listener) -> None:
        self._loader, self._rehearsal, self._listener = loader, rehearsal, listener
        self.record = Record()
        self._observer = Observer(
            _GAP_BETWEEN_GLANCES, [self.record], listener.batches, Diagnostician(is_training=False)
        )
        self._first_error: Exception | None = None
        self._failures = self._steps = 0

    def epoch(self, advance: Callable[[], None]) -> None:
        batches = iter(self._loader)
        for number in count():
            try:
                batch = next(batches)
            except StopIteration:
                return
            except Exception as error:
                if (drawn := loaders.last_drawn(batches)) is None:
                    raise
                # A worker's error has lost its traceback, by which it is known again.
                again = self._try(drawn)[0].error
                outcome = Outcome(error=again if again and str(again) in str(error) else error)
            else:
                outcome = self._rehearsal.run(batch)
            self._steps += 1
            self._judge(outcome, self._listener.batches)
            if outcome.error or not outcome.losses:
                self._listener.batches.discard_latest()
            if isinstance(outcome.error, ArgumentError):
                self._observer.note_refusal(outcome.error)
            elif outcome.error:
                self._look_into(outcome, loaders.last_drawn(batches), number)
            if self._failures >= _FAILURES_TO_GIVE_UP:
                self.require_a_loss()
            advance()

    def require_a_loss(self) -> None:
        """A step that never works is wrong itself, and no sample is to blame."""
        if (error := self._first_error) and not self._rehearsal.has_completed:
            message = f"the step raises on every batch: {in_one_line(error)}"
            hint = _AFTER_THE_LOSS_HINT if self.record.totals["calls"] else _STEP_HINT
            raise InputError(message, hint) from error
        if self.record.totals["calls"]:
            return
        if not self._steps:
            raise InputError("the loader yields no batch", "Look at its dataset and drop_last.")
        raise InputError("the step never calls torch's CTC loss, nor ctcaudit's", _UNSEEN_HINT)

    def _judge(self, outcome: Outcome, batches: WaitingBatches) -> None:
        observer = self._observer
        for validated, log_probs, call, ids, site in outcome.losses:
            observer.calls, observer.batches = observer.calls + 1, batches
            options = call.zero_infinity, False, ids, call.normalized, site
            visit = Visit(observer, validated, "log-probs", *options)
            if log_probs is not None:
                if inspection := inspect(visit, log_probs):
                    visit.examine(*inspection)
            elif observer.takes_a_glance() or validated.infeasible.any() or not visit.is_ordinary:
                visit.examine()

    def _look_into(self, outcome: Outcome, drawn: list[int] | None, number: int) -> None:
        """Blame the samples that raise alone, and judge the others as one batch without them."""
        error = outcome.error
        assert error is not None
        self._first_error = self._first_error or error
        if drawn is None:
            self._failures += 1
            self.record.add(Fault(None, step_failed(error, f"batch {number:,}", batch=number)))
            return
        is_judged = bool(outcome.losses)
        while error and (found := culprits(drawn, error, lambda part: self._try(part)[0].error)):
            for index, cause in found.items():
                self._blame(index, cause)
            drawn, error = [index for index in drawn if index not in found], None
            if drawn:
                again, items = self._try(drawn)
                error = again.error
                if items and not is_judged:
                    self._judge(again, self._only_batch(drawn, items))
                    is_judged = bool(again.losses)
        if error:
            self._failures += len(drawn)
            indices = self._in_dataset(drawn)
            subject = f"the batch of the indices {indices}, though none of them alone,"
            dataset = self._listener.name_of(self._loader.dataset)
            self.record.add(Fault(dataset, step_failed(error, subject, indices=indices)))

    def _try(self, drawn: Sequence[int]) -> tuple[Outcome, Items | None]:
        loader = self._loader
        try:
            fetched = loaders.fetch(loader, list(drawn))
            batch, items = NotingCollate(loader.collate_fn, loader.batch_sampler is not None)(
                fetched
            )
        except Exception as error:
            return Outcome(error=error), None
        return self._rehearsal.run(batch), items or Items(len(drawn))

    def _blame(self, drawn: int, error: Exception) -> None:
        self._failures += 1
        dataset, [index] = self._listener.name_of(self._loader.dataset), self._in_dataset([drawn])
        items = loaders.items_of(self._loader, [drawn])
        finding = step_failed(error, "its step" if items else "loading it", **_label_of(items))
        id = str(items.ids[0]) if items and items.ids else None
        self.record.add(Sightings(dataset, np.array([[index, -1, -1, -1]])))
        self.record.add(Fault(dataset, replace(finding, index=index, id=id)))

    def _in_dataset(self, drawn: Sequence[int]) -> list[int]:
        return loaders.beneath_subsets(self._loader.dataset, list(drawn))[1]

    def _only_batch(self, drawn: Sequence[int], items: Items) -> WaitingBatches:
        batches, source = WaitingBatches(), Pass(self._listener.name_of(self._loader.dataset))
        batches.add(Yielded(source, items.among(self._in_dataset(drawn)), items))
        return batches


def _label_of(items: Items | None) -> dict[str, Any]:
    """No loss has shown which field is the label, so it is given only if one alone could be."""
    columns = [column[0] for column in items.columns.values()] if items else []
    if len(columns) != 1:
        return {}
    return {"text": columns[0]} if isinstance(columns[0], str) else {"label": list(columns[0])}


@contextmanager
def _progress(loader: Any, epochs: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal or in a notebook. It has no thread, which a loader's fork could catch."""
    from rich.console import Console
    from rich.progress import Progress

    console, due = Console(stderr=True), 0.0
    length = loaders.length_of(loader)
    redirects = {"redirect_stdout": False, "redirect_stderr": False}
    is_shown = console.is_terminal or console.is_jupyter
    bar = Progress(console=console, auto_refresh=False, transient=True, **redirects)  # type: ignore[arg-type]
    task = bar.add_task("auditing batches", total=length and length * epochs)

    def advance() -> None:
        nonlocal due
        bar.advance(task)
        if is_shown and time.monotonic() > due:
            bar.start()
            bar.refresh()
            due = time.monotonic() + _REDRAW_SECONDS

    try:
        yield advance
    finally:
        if is_shown:
            bar.stop()
