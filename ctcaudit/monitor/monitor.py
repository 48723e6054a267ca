"""The `Monitor`, which receives loss calls, checks them, warns or raises, and keeps the tally."""

import atexit
import os
import sys
import threading
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from ctcaudit.errors import CtcAuditError, InfiniteLossError, InputError
from ctcaudit.monitor.batch_errors import ArgumentError, describe
from ctcaudit.monitor.call_checks import LEAST_ORDINARY_LOSS, SCORE_CODES, CallChecks
from ctcaudit.monitor.dumps import dump_batch
from ctcaudit.monitor.faults import Attribution
from ctcaudit.monitor.journal import Journal
from ctcaudit.monitor.label_history import LabelHistories
from ctcaudit.monitor.loss_call import LossCall, Rows, Site, call_site
from ctcaudit.monitor.naming.tracker import SampleTracker
from ctcaudit.monitor.run_tally import RunTally, tally_of_samples
from ctcaudit.monitor.score_sampling import ScoreSample
from ctcaudit.report.findings import Finding
from ctcaudit.util.wording import counted

_SAMPLING_INTERVALS = {"drop-in": 4096, "watch": 100, "run": 100, "audit": 10}  # in calls
_ALWAYS_WARNED = 10  # faulty batches; later ones warn when their number is a power of two
_POSTPONED_SECONDS = 0.25  # so a process that is killed loses only the counts of so much training
_LIBRARIES = ("ctcaudit", "torch", "contextlib")
_MOST_POSTPONED = 256  # calls and batches
_LATE = "\nThis is about an earlier call: losses are read from the GPU without waiting."

_postponed: deque[Callable[[], object]] = deque()
_thread = threading.local()
lock = threading.RLock()  # guards every monitor, since frameworks call from threads of their own
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    os.register_at_fork(after_in_child=_postponed.clear)


class CtcWarning(UserWarning):
    """A sample's loss is infinite, NaN or meaningless, or the loss's arguments look wrong."""


@dataclass(eq=False)
class Monitor:
    """Checks a series of loss calls, and sums up the results in `tally`.

    mode:      "drop-in" is the process's own monitor, which keeps only counts. "run" watches a
               program that knows nothing of it, so it raises only for `on_infinite`. "audit" is
               silent, and its calls count nowhere else.
    tracker:   identifies the samples of a call among the batches that data loaders have yielded.
    rank:      whether to keep a history of how each label fits the model's output.
    fast_loss: if given, computes torch's CTC losses from the scores and their `LossArguments`.
    ids:       the user's names for the samples of the next call.
    """

    mode: Literal["drop-in", "watch", "run", "audit"]
    on_infinite: str = "warn"
    dump_dir: str | os.PathLike[str] | None = None
    tracker: SampleTracker | None = None
    journal: Journal | None = None
    rank: bool = False
    fast_loss: Callable[[Any, Any], Any] | None = None
    ids: Any = None
    tally: RunTally = field(default_factory=RunTally)

    def __post_init__(self) -> None:
        self.calls, self._next_sampling = 0, 1
        self._key, self._checks = uuid.uuid4().hex, CallChecks(self.mode != "drop-in")
        self._warned: set[tuple[str, str]] = set()
        self._postponed_calls, self._catch_up_time = 0, 0.0
        self._attribution = Attribution()
        self._deleted_ids: set[int] = set()

    def skip(self, samples: int) -> bool:
        """Only count a call that has no fault. Return False if it must go to `observe` instead.

        This saves the drop-in the cost of a LossCall in most steps.
        """
        if self.tracker or self.calls + 1 >= self._next_sampling:
            return False
        with lock:
            self.calls += 1
            self.tally.counts["samples"] += samples
        return True

    def may_postpone(self) -> bool:
        """Return whether the next call needs neither its scores nor `ids`, if it has no fault."""
        is_plain = self.ids is None and not any(each.rank or each.fast_loss for each in monitors)
        return is_plain and self.calls + self._postponed_calls + 1 < self._next_sampling

    def postpone(self, rows: Rows) -> None:
        """Queue a call that has no fault, and record the queue a few times a second.

        That costs a fraction of recording each at once, since the code is then in the caches.
        """
        with lock:
            self._postponed_calls += 1
            _postponed.append(partial(self._observe_postponed, rows))
            if (now := time.monotonic()) > self._catch_up_time:
                self._catch_up_time = now + _POSTPONED_SECONDS
                catch_up()

    def _observe_postponed(self, rows: Rows) -> None:
        self._postponed_calls -= 1
        call = LossCall(rows.validated())
        call.labels, call.has_sound_labels = rows.labels, True  # known already
        self._observe(call)

    def observe(self, call: LossCall) -> LossCall:
        """Record and check a call, and warn or raise about its faults. Any thread may call this.

        Return the same call, with its number and samples filled in.
        """
        catch_up()
        return self._observe(call)

    def _observe(self, call: LossCall) -> LossCall:
        with self.shielded():
            needs_checks = self._admit(call)
            if call.scores is not None and any(each.rank for each in monitors):
                self.record(RunTally(histories=LabelHistories.of_call(call)))
            if needs_checks:
                self._report(call, self._check(call))
        return call

    def observe_losses(self, call: LossCall) -> None:
        """Check the losses of an earlier call, which was skipped or observed without them."""
        with self.shielded():
            if not call.samples:
                call = replace(call, samples=SampleTracker().identify(call, call.ids))
            call = replace(call, is_deferred=False, dump_dir=call.dump_dir or self.dump_dir)
            self._report(call, self._check(call, is_late=True), _LATE)

    def reject(self, call: LossCall) -> NoReturn:
        """Record a call with an impossible id or length, and raise an error naming the samples."""
        catch_up()
        self._admit(call := replace(call, is_deferred=True))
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
        """Return whether a broken loss raises an error, given the call's own `on_infinite`."""
        is_forced = on_infinite is None or self.mode == "run"
        return on_infinite == "raise" or (is_forced and self.on_infinite == "raise")

    def not_checked(self, subject: str, message: str, hint: str, samples: int = 0) -> None:
        """Record that some calls could not be checked, which fails the report."""
        update = RunTally()
        update.add_unchecked(subject, message, hint, samples)
        self.record(update)

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Turn a bug in ctcaudit into a warning and a finding, so that the training goes on."""
        try:
            yield
        except (CtcAuditError, CtcWarning):  # a warning is raised under -W error
            raise
        except Exception as error:
            text = f"ctcaudit failed, and left a call unchecked: {type(error).__name__}: {error}"
            self.not_checked("failure", text, "This is a bug in ctcaudit. Please report it.")
            self.warn(text, once=("failure", ""))

    def warn(
        self, message: str, once: tuple[str, str] | None = None, site: Site | None = None
    ) -> None:
        """Warn at `site`, or else at the user's line, unless the key `once` was used before."""
        if once in self._warned or self.mode == "audit":
            return
        self._warned.update([once] if once else [])
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
            frame, level = frame.f_back, level + 1
        file, line = site or (None, None)
        try:
            if file and line:
                warnings.warn_explicit(message, CtcWarning, file, line)
            else:
                warnings.warn(message, CtcWarning, stacklevel=level)
        except CtcWarning:  # under -W error
            if self.mode != "run":
                raise
            file, line = file or frame.f_code.co_filename, line or frame.f_lineno
            warnings.showwarning(message, CtcWarning, file, line)

    def _admit(self, call: LossCall) -> bool:
        """Fill in a call's fields and record its samples. Return whether it needs the checks."""
        call.ids = call.ids or self._own_ids(len(call))
        call.dump_dir = call.dump_dir or self.dump_dir
        tracker = self.tracker or SampleTracker()
        with lock:
            call.number = self.calls = self.calls + 1
            call.samples = call.samples or tracker.identify(call, call.ids)
            self.record(tally_of_samples(call))
            is_due = self._is_sampling_due()
        if is_due and call.scores is not None:
            call.score_sample = ScoreSample(call.scores, call.kind, wait=not call.is_deferred)
        losses = [] if call.losses is None else call.losses.tolist()
        losses = losses if call.normalized else list(map(abs, losses))
        is_sound = call.has_sound_labels and are_usual(losses)
        return is_due or not is_sound or tracker.deleted_ids != self._deleted_ids

    def _own_ids(self, samples: int) -> list[str] | None:
        """Return the watcher's `ids` as strings, if there is one for each of the `samples`."""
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
        given_site, call = call.site, replace(call, site=call.site or call_site())
        losses, infeasible = _effective_losses(call)
        infinite = int(np.isinf(losses).sum()) - is_late * int(infeasible.sum())
        hidden, nan = infinite * call.hides_infinity, int(np.isnan(losses).sum())
        update = RunTally(Counter(infinite=infinite, hidden=hidden, nan=nan))
        if call.infeasible_as and not call.zero_infinity:
            update.counts[f"hidden as {call.infeasible_as}"] = hidden
        with lock:
            found = self._checks.of_samples(call, losses)
            found = [each for each in found if each.code in SCORE_CODES or not is_late]
            found = self._attribution.add(update, call, losses, found)
            self._deleted_ids = set(self.tracker.deleted_ids if self.tracker else ())
            conclusions = self._checks.of_run(call, self.mode != "audit", self._deleted_ids)
            update.conclusions[self._key] = [*conclusions, *self._attribution.of_model]
            errors = [each for each in found if each.severity == "error"]
            update.counts["faulty calls"] = int(bool(errors))
            update.ids = dict.fromkeys(str(each.id) for each in errors if call.ids)
            self.record(update)
            if self.tracker and any(self._checks.mismatches.values()):  # does it last to the end?
                self._next_sampling = min(self._next_sampling, self.calls + self.calls // 100 + 1)
        cut_off = [each for each in found if each.code == "padding-suspect"]
        for each in [*cut_off, *conclusions, self._checks.unnormalized]:
            if isinstance(each, Finding) and each.code != "labels-mismatch":
                message = f"{describe([each])}\nhint: {each.hint}\nThis warning is shown only once."
                self.warn(message, once=(each.code, each.subject), site=given_site)
        return errors

    def _report(self, call: LossCall, errors: list[Finding], remark: str = "") -> None:
        """Warn or raise about the errors of a call, if it has any."""
        if not errors or self.mode == "audit":
            return
        hint = errors[0].hint + remark + dump_batch(call)
        if self.raises(call.on_infinite):
            raise InfiniteLossError(describe(errors), hint, errors)
        counts = monitors[0].tally.counts
        number, hidden_as = counts["faulty calls"], call.infeasible_as or 0
        if number <= _ALWAYS_WARNED or number.bit_count() == 1:
            totals = (
                f"so far {counts['infinite']:,} infinite ({counts['hidden']:,} hidden as "
                f"{hidden_as}) and {counts['nan']:,} NaN in {counted(counts['samples'], 'sample')}"
            )
            if number >= _ALWAYS_WARNED:
                totals += "; from now on, fewer warnings are shown"
            self.warn(f"{describe(errors)}\nhint: {hint}\n{totals}", site=call.site)


# The process's own monitor, then those of the running watches. The last one receives the calls.
monitors = [Monitor("drop-in")]
# Functions that wait for the calls that an accelerator has not delivered yet, and observe them.
flushers: list[Callable[[], None]] = []


def flush() -> None:
    """Wait until every loss call so far has been recorded."""
    for each in flushers:
        each()
    catch_up()


def run_in_order(job: Callable[[], object]) -> None:
    """Run `job` now, or if calls have been postponed, after those have been recorded."""
    with lock:
        _postponed.append(job)
        if len(_postponed) == 1 or len(_postponed) > _MOST_POSTPONED:
            catch_up()


@atexit.register
def catch_up() -> None:
    """Record the postponed calls."""
    with lock:
        while _postponed:
            _postponed.popleft()()


def are_usual(losses: list[float]) -> bool:
    """Return whether no loss is infinite, NaN or clearly negative."""
    return sum(losses) < np.inf and min(losses, default=0) >= LEAST_ORDINARY_LOSS


@contextmanager
def paused() -> Iterator[None]:
    """Make the adapters pass this thread's loss calls on without observing them."""
    before, _thread.is_paused = is_paused(), True
    try:
        yield
    finally:
        _thread.is_paused = before


def is_paused() -> bool:
    """Return whether this thread is within `paused`."""
    return getattr(_thread, "is_paused", False)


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


def _effective_losses(call: LossCall) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses that the checks judge, and a mask of the valid but infeasible samples.

    Feasibility is decided by counting, since some frameworks give such samples a finite loss.
    """
    batch = call.batch
    losses = np.zeros(len(call)) if call.losses is None else call.losses
    infeasible = batch.infeasible & ~batch.invalid
    losses = np.select([np.isnan(losses), infeasible, batch.invalid], [np.nan, np.inf, 0], losses)
    return losses if call.normalized else np.maximum(losses, 0), infeasible
