"""The `Monitor`, which receives loss calls, checks them, warns or raises, and keeps the tally."""

import os
import sys
import threading
import time
import uuid
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import eq
from typing import Any, Literal, NoReturn

import numpy as np

from ctcaudit.checks.check import Note
from ctcaudit.errors import CtcAuditError, InfiniteLossError, InputError
from ctcaudit.monitor.batch_errors import ArgumentError, describe
from ctcaudit.monitor.call_checks import LEAST_ORDINARY_LOSS, SCORE_CODES, CallChecks
from ctcaudit.monitor.dumps import dump_batch
from ctcaudit.monitor.journal import Journal
from ctcaudit.monitor.loss_call import LossCall, SampleIdentity, call_site
from ctcaudit.monitor.naming.tracker import SampleTracker
from ctcaudit.monitor.run_tally import CANDIDATE, NanCause, RunTally
from ctcaudit.monitor.score_sampling import ScoreSample
from ctcaudit.report.findings import Finding
from ctcaudit.util.wording import counted

_SAMPLING_INTERVALS = {"drop-in": 4096, "watch": 100, "run": 100, "audit": 10}  # in calls
_ALWAYS_WARNED = 10  # faulty batches; later ones warn when their number is a power of two
_CALLS_TO_NAN = 256  # a trainer that goes on for so long after a broken loss has skipped that step
_LIBRARIES = ("ctcaudit", "torch", "contextlib")

lock = threading.RLock()  # guards every monitor, since frameworks call from threads of their own
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class CtcWarning(UserWarning):
    """A sample's loss is infinite, NaN or meaningless, or the loss's arguments look wrong."""


@dataclass(eq=False)
class Monitor:
    """Checks a series of loss calls, and sums up the results in `tally`.

    mode:    "drop-in" is the process's own monitor, which keeps only counts. "run" watches a
             program that knows nothing of it, so it raises only for `on_infinite`. "audit" is
             silent, and its calls count nowhere else.
    tracker: identifies the samples of a call among the batches that data loaders have yielded.
    ids:     the user's names for the samples of the next call.
    """

    mode: Literal["drop-in", "watch", "run", "audit"]
    on_infinite: str = "warn"
    dump_dir: str | os.PathLike[str] | None = None
    tracker: SampleTracker | None = None
    journal: Journal | None = None
    ids: Any = None
    tally: RunTally = field(default_factory=RunTally)

    def __post_init__(self) -> None:
        self.calls, self._next_sampling = 0, 1
        self._key, self._checks = uuid.uuid4().hex, CallChecks()
        self._warned: set[tuple[str, str]] = set()
        self._nan_cause: NanCause | None = None
        self._all_nan: Finding | None = None

    def skip(self, samples: int) -> bool:
        """Count a call with sound labels, or return False if it must be given to `observe`.

        This spares the drop-in the cost of a LossCall in most steps.
        """
        if self.tracker or self.calls + 1 >= self._next_sampling:
            return False
        with lock:
            self.calls += 1
            self.tally.counts["samples"] += samples
        return True

    def observe(self, call: LossCall) -> LossCall:
        """Record and check a call, and warn or raise about its faults. Any thread may call this.

        Return the call with its number and samples filled in.
        """
        with self.shielded():
            call, needs_checks = self._admit(call)
            if needs_checks:
                self._report(call, self._check(call))
        return call

    def observe_losses(self, call: LossCall) -> None:
        """Check the losses of an earlier call, which was skipped or observed without them."""
        with self.shielded():
            if not call.samples:
                call = replace(call, samples=SampleTracker().identify(call, call.ids))
            call = replace(call, is_deferred=False, dump_dir=call.dump_dir or self.dump_dir)
            remark = (
                "\nThis is about an earlier call: losses are read from the GPU without waiting."
            )
            self._report(call, self._check(call, is_late=True), remark)

    def reject(self, call: LossCall) -> NoReturn:
        """Record a call with an impossible id or length, and raise an error naming the samples."""
        call = self._admit(replace(call, is_deferred=True))[0]
        errors = [each for each in self._check(call) if each.code != "too-few-frames"]
        raise ArgumentError(describe(errors), errors[0].hint + dump_batch(call))

    def record_mismatch(self, error: InputError) -> None:
        """Record a call whose arguments have shapes that do not fit together."""
        file, line = call_site()
        finding = Finding("length-mismatch", error.message, error.hint or "", file=file, line=line)
        self.record(RunTally(Counter(calls=1), conclusions={"shapes": [finding]}))

    def record(self, update: RunTally) -> None:
        """Add `update` to the tally of this monitor, and of those that enclose it."""
        is_nested = self in monitors and self.mode != "audit"
        with lock:
            for each in monitors[: monitors.index(self) + 1] if is_nested else [self]:
                (each.tally.add_counts if each.mode == "drop-in" else each.tally.add)(update)
                if each.journal:
                    each.journal.write(update, each.tally)

    def raises(self, on_infinite: str | None) -> bool:
        """Return whether a broken loss raises, in a call that has this setting of its own."""
        is_forced = on_infinite is None or self.mode == "run"
        return on_infinite == "raise" or (is_forced and self.on_infinite == "raise")

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Turn a bug in ctcaudit into a warning and a note, so that the training goes on."""
        try:
            yield
        except (CtcAuditError, CtcWarning):  # a warning is raised under -W error
            raise
        except Exception as error:
            text = f"ctcaudit failed, and left a call unchecked: {type(error).__name__}: {error}"
            if self.warn(text, once=("failure", "")):
                self.record(RunTally(conclusions={"failure": [Note(text)]}))

    def warn(self, message: str, once: tuple[str, str] | None = None) -> bool:
        """Warn at the user's line. Return False instead if the key `once` was used before."""
        if once in self._warned:
            return False
        self._warned.update([once] if once else [])
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
            frame, level = frame.f_back, level + 1
        try:
            if self.mode != "audit":
                warnings.warn(message, CtcWarning, stacklevel=level)
        except CtcWarning:  # under -W error
            if self.mode != "run":
                raise
            warnings.showwarning(message, CtcWarning, frame.f_code.co_filename, frame.f_lineno)
        return True

    def _admit(self, call: LossCall) -> tuple[LossCall, bool]:
        """Number a call and record its samples. Also return whether it needs the checks."""
        ids = call.ids or self._own_ids(len(call))
        with lock:
            self.calls += 1
            samples = call.samples or (self.tracker or SampleTracker()).identify(call, ids)
            update, is_sound = _tally_of_samples(call, samples)
            self.record(update)
            number, is_due, sample = self.calls, self._is_sampling_due(), None
        if is_due and call.scores is not None:
            sample = ScoreSample(call.scores, call.kind, wait=not call.is_deferred)
        dump_dir = call.dump_dir or self.dump_dir
        call = replace(
            call, number=number, ids=ids, samples=samples, score_sample=sample, dump_dir=dump_dir
        )
        return call, is_due or not is_sound

    def _own_ids(self, samples: int) -> list[str] | None:
        if self.ids is not None and (isinstance(self.ids, str) or len(self.ids) != samples):
            self.warn("the watcher's ids do not match this batch in number, and are not used")
            return None
        return id_strings(self.ids)

    def _is_sampling_due(self) -> bool:
        """Return whether to sample the latest call's scores, and if so schedule the next time.

        Calls 1 to 4, 16, 64 and then every doubling are sampled, until the gap reaches the mode's
        interval. Much later the gap grows again, to about a tenth of the calls so far.
        """
        calls, interval = self.calls, _SAMPLING_INTERVALS[self.mode]
        if calls < self._next_sampling:
            return False
        gap = interval * max(calls // (10 * interval), 1)
        later = calls + 1 if calls < 4 else calls * (4 if calls < 64 else 2)
        self._next_sampling = min(later, (calls // gap + 1) * gap)
        return True

    def _check(self, call: LossCall, is_late: bool = False) -> list[Finding]:
        """Run the checks and record their findings. Return the errors, indexed by batch row.

        If the call `is_late`, its labels have been checked and counted already.
        """
        call = replace(call, site=call.site or call_site())
        losses, infeasible = _effective_losses(call)
        infinite = int(np.isinf(losses).sum()) - is_late * int(infeasible.sum())
        nan = int(np.isnan(losses).sum())
        update = RunTally(Counter(infinite=infinite, hidden=infinite * call.zero_infinity, nan=nan))
        with lock:
            found = self._checks.of_samples(call, losses)
            found = [each for each in found if each.code in SCORE_CODES or not is_late]
            found = self._add_faults(update, call, losses, found)
            conclusions = self._checks.of_run(call.site, call.number * (self.mode != "audit"))  # type: ignore[arg-type]
            update.conclusions[self._key] = [*conclusions, *filter(None, [self._all_nan])]
            errors = [each for each in found if each.severity == "error"]
            update.counts["faulty calls"] = int(bool(errors))
            update.ids = dict.fromkeys(str(each.id) for each in errors if call.ids)
            self.record(update)
        cut_off = [each for each in found if each.code == "padding-suspect"]
        for each in [*cut_off, *conclusions, self._checks.unnormalized]:
            if isinstance(each, Finding):
                message = f"{describe([each])}\nhint: {each.hint}\nThis is said only once."
                self.warn(message, once=(each.code, each.subject))
        return errors

    def _add_faults(
        self, update: RunTally, call: LossCall, losses: np.ndarray, found: list[Finding]
    ) -> list[Finding]:
        """Add the samples' findings to `update`, and return them as warnings show them.

        When every loss is NaN, the weights are at fault and not these samples. Such calls are one
        finding, whose hint points at the broken loss that came before them.
        """
        if (cause := self._nan_cause) and not self._all_nan:
            self._nan_cause = cause = cause if call.number - cause.call <= _CALLS_TO_NAN else None
        is_nan, (file, line) = np.isnan(losses), call.site or (None, None)
        is_all_nan = is_nan.any() and (is_nan | (call.batch.safe_frames == 0)).all()
        if is_all_nan := bool(is_all_nan and (len(call) > 1 or cause or self._all_nan)):
            message = f"every loss of a batch is NaN, first in call {call.number:,}"
            first = Finding("nan-scores", message, file=file, line=line, subject="every loss")
            self._all_nan = self._all_nan or first
            update.counts["all NaN"], update.nan_cause = 1, cause
        infinite = () if call.zero_infinity else ("too-few-frames", "zero-probability")
        shown = []
        for finding in found:
            sample = call.samples[finding.index or 0]
            if not (is_all_nan and finding.code == "nan-scores"):
                fault = replace(_in_dataset(finding, sample), file=file, line=line)
                update.add_fault(sample.dataset, fault)
                spoils_weights = call.is_training and finding.code in ("nan-scores", *infinite)
                if spoils_weights and not (self._nan_cause or self._all_nan):
                    self._nan_cause = NanCause(time.time(), call.number, sample.dataset, fault)
            elif cause:
                finding = replace(finding, hint=cause.hint(cause.dataset and cause.dataset.kind))
            shown.append(_in_batch(finding, sample))
        return shown

    def _report(self, call: LossCall, errors: list[Finding], remark: str = "") -> None:
        """Warn or raise about the errors of a call, if it has any."""
        if not errors or self.mode == "audit":
            return
        hint = errors[0].hint + remark + dump_batch(call)
        if self.raises(call.on_infinite):
            raise InfiniteLossError(describe(errors), hint, errors)
        counts = monitors[0].tally.counts
        number = counts["faulty calls"]
        if number <= _ALWAYS_WARNED or number.bit_count() == 1:
            totals = f"so far {counts['infinite']:,} infinite ({counts['hidden']:,} hidden as 0) "
            totals += f"and {counts['nan']:,} NaN in {counted(counts['samples'], 'sample')}"
            if number >= _ALWAYS_WARNED:
                totals += "; warnings now thin out, and ctcaudit.torch.counts() has the totals"
            self.warn(f"{describe(errors)}\nhint: {hint}\n{totals}")


# The process's own monitor, then those of the running watches. The last one receives the calls.
monitors = [Monitor("drop-in")]
# Functions that wait for the calls that an accelerator has not delivered yet, and observe them.
flushers: list[Callable[[], None]] = []


def flush() -> None:
    """Wait until every loss call so far has reached its monitor."""
    for each in flushers:
        each()


def check_on_infinite(on_infinite: str) -> None:
    """Raise InputError for an unknown value of `on_infinite`."""
    if on_infinite not in ("warn", "raise", "zero"):
        raise InputError(
            f"on_infinite={on_infinite!r} is unknown", "Give 'warn', 'raise' or 'zero'."
        )


def id_strings(ids: Any) -> list[str] | None:
    """Return a copy of the user's `ids`, a sequence or an array, as strings."""
    if ids is None:
        return None
    return [str(id) for id in (ids.tolist() if hasattr(ids, "tolist") else ids)]


def _tally_of_samples(call: LossCall, samples: Sequence[SampleIdentity]) -> tuple[RunTally, bool]:
    """Return the tally of a call's samples, and whether their labels and losses are all sound.

    This runs in every watched step, when the caches are cold. A loop over a few Python lists then
    costs a fraction of the equivalent NumPy calls.
    """
    batch, losses = call.batch, [0] if call.losses is None else call.losses.tolist()
    update = RunTally(Counter(calls=1, samples=len(call)))
    used = set().union(*call.labels)
    is_sound = batch.blank not in used and all(0 <= id < batch.classes for id in used)
    is_negative = call.normalized and min(losses, default=0) < LEAST_ORDINARY_LOSS
    is_sound &= sum(losses) < np.inf and not is_negative
    rows: defaultdict[Any, list[tuple[int, ...]]] = defaultdict(list)
    for row, (label, frames) in enumerate(zip(call.labels, batch.frames.tolist(), strict=True)):
        repeats, sample = sum(map(eq, label, label[1:])), samples[row]
        if not 0 <= frames <= batch.capacity or row in batch.targets.faults:
            frames = -1
        fits = frames >= len(label) + repeats
        is_sound &= fits and bool(label)
        if sample.index is not None:
            rows[sample.dataset].append((sample.index, len(label), repeats, frames, hash(label)))
        elif not sample.candidates:
            verdict = "feasible" if fits else "unjudged" if frames < 0 else "infeasible"
            update.counts[f"unnamed {verdict}"] += 1
        elif not row or sample is not samples[row - 1]:
            rows[sample.dataset] += [(n, CANDIDATE, -1, -1, 0) for n in sample.candidates]
    update.rows = {dataset: [own] for dataset, own in rows.items()}
    return update, is_sound


def _effective_losses(call: LossCall) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses that the checks judge, and a mask of the valid but infeasible samples.

    Feasibility is decided by counting, since some frameworks give such samples a finite loss.
    """
    batch = call.batch
    losses = np.zeros(len(call)) if call.losses is None else call.losses
    infeasible = batch.infeasible & ~batch.invalid
    losses = np.select([np.isnan(losses), infeasible, batch.invalid], [np.nan, np.inf, 0], losses)
    return losses if call.normalized else np.maximum(losses, 0), infeasible


def _in_dataset(finding: Finding, sample: SampleIdentity) -> Finding:
    """Return the finding as reports show it, with the sample's index in its dataset."""
    candidates = {"candidates": list(sample.candidates)} if sample.candidates else {}
    return replace(
        finding, id=sample.id, index=sample.index, details={**finding.details, **candidates}
    )


def _in_batch(finding: Finding, sample: SampleIdentity) -> Finding:
    """Return the finding as warnings and exceptions show it, with its batch row as `index`."""
    details = {**finding.details, "batch_row": finding.index}
    if sample.dataset:
        details |= {"dataset": sample.dataset.kind, "dataset_index": sample.index}
    id = str(finding.index) if sample.id is None else sample.id
    return replace(finding, id=id, details=details)
