"""The guard's reports for code that calls torch's own loss, and a report on the whole run."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils.module_tracker import ModuleTracker

from ctcaudit.errors import InputError
from ctcaudit.monitor.record import Record
from ctcaudit.monitor.reporting import training_report
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.gates import Gates
from ctcaudit.report.report import Report
from ctcaudit.torch import guard, pending, tensors
from ctcaudit.torch.arguments import faultless_rows, screened
from ctcaudit.torch.guard import CtcWarning, Guard, OnInfinite
from ctcaudit.torch.inspection import batch_major_shape, has_odd_scores, inspect
from ctcaudit.torch.naming.loaders import Listener
from ctcaudit.torch.observers import Observer, Visit, call_site
from ctcaudit.torch.tensors import ArgumentError

_GAP_BETWEEN_GLANCES = 100

watches: list["Watch"] = []  # those that are running, the innermost last
torchs_own = torch.ctc_loss
_autograd = ModuleTracker()  # only asked whether a backward pass is running


def watch(
    *, on_infinite: OnInfinite = "warn", dump_dir: str | os.PathLike[str] | None = None
) -> "Watch":
    """Report on every call of torch's CTC loss, from now until `stop()` or the end of a `with`.

    The loss itself stays torch's. Samples are named by their index in the dataset, if they come
    from a DataLoader whose iteration starts meanwhile. `report()` sums it all up.
    """
    guard.check_policy(on_infinite)
    return Watch(on_infinite, dump_dir, Record())


class Watch:
    """A running watch. To give samples names of your own, set `ids` before each batch.

    One that `is_unasked` was put into a program that knows nothing of it. It raises only for
    `on_infinite`, and leaves impossible arguments to torch.
    """

    def __init__(
        self,
        on_infinite: str,
        dump_dir: str | os.PathLike[str] | None,
        record: Record,
        is_unasked: bool = False,
    ) -> None:
        self.ids: Any = None
        self._on_infinite, self._dump_dir = on_infinite, dump_dir
        self._record, self._is_unasked = record, is_unasked
        self._has_shown_an_error = False
        listener = Listener.current or Listener()
        listener.start()
        self.observer = Observer(_GAP_BETWEEN_GLANCES, batches=listener.batches)
        watches.append(self)
        _share_records()
        # F.ctc_loss and nn.CTCLoss look this name up on every call, however they were imported.
        torch.ctc_loss = _watched_loss
        _let_scripts_compile()

    def stop(self) -> None:
        """Stop watching. The report stays as it is."""
        pending.report_all()
        if self in watches:
            watches.remove(self)
            _share_records()
        if not watches:
            torch.ctc_loss = torchs_own
            Listener.stop()

    def report(self, **gates: Any) -> Report:
        """All findings so far, as `ctcaudit run` reports them.

        The keywords are that command's gates, such as `ignore="empty-label"` or `max_errors=5`.
        """
        pending.report_all()
        return training_report(self._record, "run", Gates(GateOptions(**gates)))

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def guard_for(self, samples: int, own: Guard | None = None) -> Guard:
        """What to do about one call. The drop-in's `own` choices come first."""
        ids = self.ids if own is None or own.ids is None else own.ids
        if ids is self.ids and not guard.fits(ids, samples):
            guard.warn_at_caller(
                "the watcher's ids do not match this batch in number, and are not used"
            )
            ids = None
        if own is None:
            return Guard(self._on_infinite, ids, self._dump_dir)
        raises = self._is_unasked and self._on_infinite == "raise"
        return Guard("raise" if raises else own.on_infinite, ids, own.dump_dir or self._dump_dir)

    def _see(
        self, log_probs: torch.Tensor, labels: tuple[Any, ...], blank: int, zeroed: bool
    ) -> None:
        if not _holds_values(log_probs) or _autograd.is_bw:  # checkpointing repeats a call
            return
        with suppress(Exception):  # the full examination meets it again, and deals with it
            if self._is_healthy(log_probs, labels, blank):
                return
        with self._passing_only_what_was_asked(), guard.harmless(self.observer):
            self._examine(log_probs, labels, int(blank), zeroed)

    def _is_healthy(self, log_probs: torch.Tensor, labels: tuple[Any, ...], blank: int) -> bool:
        """The short way, which nearly every call takes. It records the call if it says yes."""
        observer, shape = self.observer, batch_major_shape(log_probs)
        if observer.calls + 1 >= observer.next_glance or observer.doubts_sums:
            return False
        rows = faultless_rows(shape, labels, blank)
        if rows is None or not guard.fits(self.ids, shape[0]) or has_odd_scores(log_probs):
            return False
        observer.meet_feasible(rows)
        guard.count_call(shape[0], None, observer)
        return True

    def _examine(
        self, log_probs: torch.Tensor, labels: tuple[Any, ...], blank: int, zeroed: bool
    ) -> None:
        tensors.check_scores(log_probs)
        shape = batch_major_shape(log_probs)
        policy = self.guard_for(shape[0])
        observer = guard.count_call(shape[0], None, self.observer)
        try:
            validated = screened(shape, labels, blank)
        except ArgumentError as error:
            observer.note_refusal(error)
            raise
        trains, ids = log_probs.requires_grad, guard.id_strings(policy.ids)
        visit = Visit(observer, validated, "log-probs", zeroed, trains, ids)
        if not (visit.is_ordinary or self._is_unasked) and validated.unsafe.any():
            # torch would read or write outside its arrays.
            guard.refuse(policy, visit, tensors.LazyScores(log_probs.detach()))
        if inspection := inspect(visit, log_probs):
            guard.report(policy, visit, *inspection)

    @contextmanager
    def _passing_only_what_was_asked(self) -> Iterator[None]:
        try:
            yield
        except (InputError, CtcWarning) as error:  # a warning is raised under -W error
            if not self._is_unasked:
                raise
            if not self._has_shown_an_error:
                self._has_shown_an_error, (file, line) = True, call_site()
                warnings.showwarning(str(error), CtcWarning, file or "ctcaudit", line or 0)


def _share_records() -> None:
    """Only the innermost watch examines a call, but all of them record it."""
    for place, each in enumerate(watches):
        each.observer.records = [outer._record for outer in watches[: place + 1]]


def _watched_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 0,  # as in torch.ctc_loss itself, whatever its signature says
    zero_infinity: bool = False,
) -> torch.Tensor:
    labels = targets, input_lengths, target_lengths
    if watches:
        latest = watches[-1]
        zero_infinity = zero_infinity or latest._on_infinite == "zero"
        # torch's loss breaks a compiled graph here in any case.
        see = torch.compiler.disable(latest._see) if torch.compiler.is_compiling() else latest._see
        see(log_probs, labels, blank, zero_infinity)
    return torchs_own(log_probs, *labels, blank, reduction, zero_infinity)


def _let_scripts_compile() -> None:
    """Have TorchScript take our function for torch's operator, as it could not compile it."""
    with suppress(AttributeError):
        torch.jit._builtins._register_builtin(_watched_loss, "aten::ctc_loss")


def _holds_values(tensor: Any) -> bool:
    """Tracing and function transforms pass stand-ins, which have no memory to read."""
    try:
        return isinstance(tensor, torch.Tensor) and tensor.untyped_storage().device.type != "meta"
    except RuntimeError:
        return False
