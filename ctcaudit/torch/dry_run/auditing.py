"""`audit`, which checks the user's own loader, model and step before any training."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader

from ctcaudit.errors import InputError
from ctcaudit.monitor.adapters.torch_loaders import length_of
from ctcaudit.monitor.monitor import Monitor
from ctcaudit.monitor.naming.tracker import SampleTracker
from ctcaudit.monitor.reporting import training_report
from ctcaudit.monitor.watching import Watch
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.torch.dry_run.dry_step import DryStep
from ctcaudit.torch.dry_run.epochs import STEP_HINT, DryEpochs
from ctcaudit.torch.dry_run.preserving import ModelState, RandomState, generators_of
from ctcaudit.util.wording import counted

_REDRAW_SECONDS = 0.1
_IN_EVAL_MODE = LeftOut("the model is in eval mode, so what it does only in training was not run")


def audit(
    model: torch.nn.Module,
    loader: Iterable[Any],
    step: Callable[[Any], object] | None = None,
    epochs: int = 1,
    dry: bool = True,
    **gates: Any,
) -> Report:
    """Run `step(batch)` on each batch of `loader`, and check what reaches a CTC loss within it.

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
    notes: list[str] = [] if model.training else [_IN_EVAL_MODE]
    monitor = Monitor("audit", tracker=SampleTracker())
    rng_state, state = RandomState(generators_of(loader)), ModelState(model)
    try:
        dry_step = DryStep(model, state, step or (lambda batch: _call(model, batch)), dry)
        run = DryEpochs(_without_persistent_workers(loader), dry_step, monitor)
        with Watch(monitor), _progress(loader, epochs) as advance:
            for _ in range(epochs):
                run.epoch(advance)
            run.run_undrawn()
    finally:
        state.restore()
        rng_state.restore()
    run.require_a_loss()
    if dry_step.why_computed:
        notes.append(f"{dry_step.why_computed}, so the model's arithmetic was computed")
    if dry_step.late_error:
        notes.append(
            "the end of the step was not run, since audit computes no gradients. After the "
            f"backward pass it raises {dry_step.late_error}"
        )
    arithmetic = "skipped" if dry and not dry_step.why_computed else "computed"
    if arithmetic == "skipped":
        notes.append(LeftOut("the model's scores were not computed"))
    settings = {"model": type(model).__name__, "epochs": epochs, "arithmetic": arithmetic}
    size = length_of(getattr(loader, "dataset", None)) or 0
    notes += _left_out(size, len(run.drawn), monitor.tally.count_samples())
    return training_report(monitor.tally, "audit", judge, settings, notes)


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
        raise InputError(f"step is a {type(step).__name__}, not a function", STEP_HINT)
    if not isinstance(epochs, int) or epochs < 1:
        raise InputError(f"epochs is {epochs!r}", "Give a whole number from 1.")
    if epochs > 1 and isinstance(loader, Iterator):
        raise InputError("the loader is an iterator, which lasts one epoch", "Give the DataLoader.")
    if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in model.parameters()):
        raise InputError(
            "some of the model's weights are lazy, or on the meta device",
            "Make the model on the CPU, and run one batch through any lazy layers first.",
        )


def _beneath_accelerate(loader: Any, moves_its_batch: bool) -> Any:
    """Unwrap a loader that Accelerate has prepared, unless the step needs it to move the batches.

    The wrapper ends at the first error, and hides which batch failed.
    """
    base = getattr(loader, "base_dataloader", None)
    is_on_host = str(getattr(loader, "device", None) or "cpu").startswith("cpu")
    return base if isinstance(base, DataLoader) and (moves_its_batch or is_on_host) else loader


def _without_persistent_workers(loader: Any) -> Any:
    """Return a loader that does not share persistent workers, and their random state, with this."""
    if type(loader) is not DataLoader or not loader.persistent_workers:
        return loader
    twin = object.__new__(DataLoader)
    vars(twin).update(vars(loader), _iterator=None)
    return twin


def _left_out(dataset_size: int, drawn: int, judged: int) -> Iterator[LeftOut]:
    """Yield a note on the samples that the training itself never gives to a loss."""
    if 0 < drawn < dataset_size:
        yield LeftOut(f"the sampler never draws {counted(dataset_size - drawn, 'sample')}")
    if judged < drawn:
        yield LeftOut(f"the loader or the step skips {counted(drawn - judged, 'sample')}")


def _call(model: torch.nn.Module, batch: Any) -> object:
    """Run the default step: `model(**batch)`, on the model's device."""
    if not isinstance(batch, Mapping):
        raise TypeError(f"model(**batch) needs a dict, and the batch is a {type(batch).__name__}")
    device = next((each.device for each in model.parameters()), None)
    moved = {k: v.to(device) if isinstance(v, torch.Tensor) else v for k, v in batch.items()}
    return model(**moved)


@contextmanager
def _progress(loader: Any, epochs: int) -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal or in a notebook, and yield the function that advances it.

    The bar has no thread of its own, which would make it unsafe for a loader to fork.
    """
    from rich.console import Console
    from rich.progress import Progress

    console, due, length = Console(stderr=True), 0.0, length_of(loader)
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
