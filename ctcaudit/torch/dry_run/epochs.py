"""Run a dry step on each batch, and find the faulty samples by running parts of a batch again."""

import operator
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, WeightedRandomSampler

from ctcaudit.errors import InputError
from ctcaudit.monitor.adapters import torch_loaders as loaders
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import DatasetName, LossCall, SampleIdentity, call_site
from ctcaudit.monitor.monitor import Monitor
from ctcaudit.monitor.naming.items import Items
from ctcaudit.monitor.naming.tracker import common_identity
from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.report.findings import Finding
from ctcaudit.torch.dry_run.dry_step import DryStep, Outcome, in_one_line

STEP_HINT = (
    "Give step, a function that takes a batch and calls the loss as your training does. "
    "Without one, audit calls model(**batch), and the batch must hold the labels."
)
_AFTER_THE_LOSS_HINT = (
    "It raises after the loss, which in audit is 0 and has no gradient. End the step at its loss."
)
_UNSEEN_HINT = f"{STEP_HINT} A loss inside TorchScript, or that of another library, is not seen."
_FAILURES_TO_GIVE_UP = 32  # samples, if no step has worked yet


class DryEpochs:
    """Runs a dry step on every batch of a loader, and gives the loss calls to `monitor`.

    drawn: the indices that the sampler has drawn. Those are not yet mapped through any Subset.
    """

    def __init__(self, loader: Any, step: DryStep, monitor: Monitor) -> None:
        assert monitor.tracker
        self._loader, self._step = loader, step
        self._monitor, self._tracker = monitor, monitor.tracker
        self._first_error: Exception | None = None
        self._failures = self._steps = 0
        self._batch_sizes: set[int] = set()
        self.drawn: set[int] = set()

    def epoch(self, advance: Callable[[], None]) -> None:
        """Run one epoch, and call `advance` after each batch."""
        batches = iter(self._loader)
        for number in count():
            if type(self._loader) is DataLoader:  # any other loader may fetch ahead
                self._tracker.clear()
            try:
                batch = next(batches)
            except StopIteration:
                return
            except Exception as error:
                if (drawn := loaders.last_drawn(batches)) is None:
                    raise
                # A worker's error has lost the traceback by which it is recognised.
                again = self._run(drawn)[0].error
                outcome = Outcome(error=again if again and str(again) in str(error) else error)
            else:
                outcome = self._step.run(batch)
            self._judge(outcome, loaders.last_drawn(batches), number)
            advance()

    def run_undrawn(self) -> None:
        """Run the samples that these epochs left out by chance or by drop_last.

        A last batch is filled up with healthy samples, since a model may refuse a small one.
        """
        loader = self._loader
        if not (isinstance(loader, DataLoader) and self.drawn):
            if getattr(loader, "drop_last", False):
                message = "drop_last may have hidden the last samples, which have no index to load"
                self._monitor.not_checked("drop_last", message, "Audit a loader without drop_last.")
            return
        undrawn, size = sorted(set(_reachable(loader)) - self.drawn), min(self._batch_sizes)
        faulty = {each.index for each in self._monitor.tally.faults.values()}
        indices = loaders.beneath_subsets(loader.dataset, drawn := list(self.drawn))[1]
        healthy = [n for n, index in zip(drawn, indices, strict=True) if index not in faulty]
        for start in range(0, len(undrawn), size):
            drawn = [*undrawn[start : start + size], *healthy[:size]][:size]
            self._judge(self._run_as_next_batch(drawn), drawn, self._steps)

    def require_a_loss(self) -> None:
        """Raise InputError if the step has never worked, since no sample is to blame for that."""
        calls = self._monitor.tally.counts["calls"]
        if (error := self._first_error) and not self._step.has_completed:
            message = f"the step raises on every batch: {in_one_line(error)}"
            raise InputError(message, _AFTER_THE_LOSS_HINT if calls else STEP_HINT) from error
        if not self._steps:
            raise InputError("the loader yields no batch", "Look at its dataset and drop_last.")
        if not calls:
            raise InputError("the step never calls torch's CTC loss, nor ctcaudit's", _UNSEEN_HINT)

    def _judge(self, outcome: Outcome, drawn: list[int] | None, number: int) -> None:
        """Record the loss calls of batch `number`, and the samples that made its step raise."""
        self._steps += 1
        if drawn:
            self.drawn.update(drawn)
            self._batch_sizes.add(len(drawn))
        self._observe(outcome, drawn)
        if isinstance(error := outcome.error, ArgumentError):
            self._monitor.record_mismatch(error)
        elif error:
            self._first_error = self._first_error or error
            if drawn is None:
                self._record_failure(None, _failure(error, f"batch {number:,}", batch=number), 1)
            else:
                self._trace_error(error, drawn, is_observed=bool(outcome.calls))
        if self._failures >= _FAILURES_TO_GIVE_UP:
            self.require_a_loss()

    def _observe(self, outcome: Outcome, drawn: list[int] | None) -> None:
        """Identify the rows of a step's loss calls, and give the calls to the monitor."""
        alone = None
        for position, call in enumerate(outcome.calls):
            batch, samples = call.batch, self._tracker.identify(call, call.ids)
            is_faulty = batch.infeasible | batch.invalid | (batch.targets.lengths == 0)
            is_faulty |= False if call.losses is None else ~np.isfinite(call.losses)
            if drawn and any(samples[row].index is None for row in np.flatnonzero(is_faulty)):
                alone = alone or [self._run([index]) for index in drawn]
                samples = self._identify_by_single_runs(call, position, alone, samples)
            call.samples = samples
            self._monitor.observe(call)

    def _identify_by_single_runs(
        self,
        call: LossCall,
        position: int,
        alone: list[tuple[Outcome, Items | None]],
        samples: list[SampleIdentity],
    ) -> list[SampleIdentity]:
        """Identify a call's rows by what each sample, run alone, gave the loss at that position.

        The frames count too, unless they depend on the rest of the batch, as with padding.
        """
        dataset = loaders.dataset_name(self._loader.dataset)
        singles = [
            (own, (dataset, items, 0))
            for outcome, items in alone
            for own in outcome.calls[position : position + 1]
            if items and len(own) == 1
        ]
        for keys_of in _labels_and_frames, lambda each: each.labels:
            keys, own_keys = keys_of(call), [keys_of(own)[0] for own, _ in singles]
            if Counter(keys) == Counter(own_keys):
                pairs = list(zip(own_keys, singles, strict=True))
                found = [common_identity([s for k, (_, s) in pairs if k == key]) for key in keys]
                return [
                    new._replace(id=old.id or new.id, text=old.text or new.text)
                    for old, new in zip(samples, found, strict=True)
                ]
        return samples

    def _trace_error(self, error: Exception | None, drawn: list[int], is_observed: bool) -> None:
        """Find the samples that make a batch raise, and check the rest of it without them."""
        dataset = loaders.dataset_name(self._loader.dataset)
        while error and (found := self._bisect(drawn, error)):
            for index, cause in found.items():
                self._blame(dataset, index, cause)
            drawn, error = [index for index in drawn if index not in found], None
            if drawn:
                outcome = self._run_as_next_batch(drawn)
                error = outcome.error
                if not is_observed:
                    self._observe(outcome, drawn)
                    is_observed = bool(outcome.calls)
        if error:
            indices = loaders.beneath_subsets(self._loader.dataset, drawn)[1]
            subject = f"the batch of the indices {indices}, though none of them alone,"
            self._record_failure(dataset, _failure(error, subject, indices=indices), len(drawn))

    def _bisect(self, drawn: Sequence[int], error: Exception) -> dict[int, Exception]:
        """Return the samples that raise at the same place when they are run alone.

        A part may fail in another way only because it is small, as batch normalisation does on one
        sample. That is no fault of the sample's.
        """
        if len(drawn) == 1:
            return {drawn[0]: error}
        found: dict[int, Exception] = {}
        for half in drawn[: len(drawn) // 2], drawn[len(drawn) // 2 :]:
            if (again := self._run(half)[0].error) and _origin(again) == _origin(error):
                found |= self._bisect(half, again)
        return found

    def _blame(self, dataset: DatasetName, drawn: int, error: Exception) -> None:
        """Record `step-failed` for the sample that the sampler knows as `drawn`."""
        [index] = loaders.beneath_subsets(self._loader.dataset, [drawn])[1]
        try:
            items = loaders.load(self._loader, [drawn], lambda _: None)[1]
        except Exception:
            finding = replace(_failure(error, "loading it"), index=index)
        else:
            # No loss has shown which field is the label, so it is given only if one alone could be.
            labels = [column[0] for column in items.labels.values() if len(items.labels) == 1]
            label = dict(("text", x) if isinstance(x, str) else ("label", list(x)) for x in labels)
            index = index if not items.indices or items.indices[0] is None else items.indices[0]
            sample = common_identity([(dataset, items, 0)])
            finding = _failure(error, "its step", **label)
            finding = replace(finding, index=index, id=sample.id, media=sample.media)
        self._monitor.record(RunTally(rows={dataset: [[(index, -1, -1, -1, 0)]]}))
        self._record_failure(dataset, finding, 1)

    def _record_failure(self, dataset: DatasetName | None, finding: Finding, samples: int) -> None:
        self._failures += samples
        self._monitor.tally.add_fault(dataset, finding)

    def _run_as_next_batch(self, drawn: Sequence[int]) -> Outcome:
        """Run the step on some samples, and let the tracker know them as the only batch."""
        outcome, items = self._run(drawn)
        self._tracker.clear()
        if items:
            self._tracker.add(loaders.dataset_name(self._loader.dataset), items)
        return outcome

    def _run(self, drawn: Sequence[int]) -> tuple[Outcome, Items | None]:
        """Load some samples as one batch, and run the step on it."""
        try:
            batch, items = loaders.load(self._loader, list(drawn), self._loader.collate_fn)
        except Exception as error:
            return Outcome(error=error), None
        return self._step.run(batch), items


def _reachable(loader: DataLoader[Any]) -> Iterable[int]:
    """Return the indices that the loader's sampler may draw in some epoch, if drop_last is off."""
    outer: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = outer.sampler if type(outer) is BatchSampler else outer
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    varies = hasattr(sampler, "set_epoch") or getattr(sampler, "drop_last", False)
    if varies or isinstance(sampler, RandomSampler):
        return range(loaders.length_of(loader.dataset) or 0)
    return () if sampler is outer else map(operator.index, sampler)


def _failure(error: Exception, subject: str, **details: object) -> Finding:
    """Return a step-failed finding at the user's line that raised. `subject` opens its message."""
    file, line = call_site(reversed(list(traceback.walk_tb(error.__traceback__))))
    details = {"exception": type(error).__name__, **details}
    message = f"{subject} raises {in_one_line(error)}"
    return Finding("step-failed", message, file=file, line=line, details=details)


def _origin(error: Exception) -> tuple[type, str, int]:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return type(error), frame.f_code.co_filename, line


def _labels_and_frames(call: LossCall) -> list[Any]:
    return list(zip(call.labels, call.batch.frames.tolist(), strict=True))
