"""Reports the samples whose loss is broken during training, and counts them."""

import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from ctcaudit.ctc.batch import Array
from ctcaudit.errors import CtcAuditError, InfiniteLossError, InputError
from ctcaudit.monitor.batch_errors import in_words
from ctcaudit.monitor.events import Remark
from ctcaudit.torch import pending
from ctcaudit.torch.dumps import dump_batch
from ctcaudit.torch.glances import Glance
from ctcaudit.torch.observers import Observer, Visit
from ctcaudit.torch.tensors import ArgumentError
from ctcaudit.util.wording import counted

OnInfinite = Literal["warn", "raise", "zero"]

_ALWAYS_WARNED = 10  # broken batches; later ones warn when their number is a power of two
_MOST_IDS = 100_000
_LIBRARIES = ("ctcaudit", "torch", "contextlib")
_GAP_BETWEEN_GLANCES = 4096  # calls of the drop-in, where nothing watches it


class CtcWarning(UserWarning):
    """A sample's loss is infinite, NaN or meaningless, or the loss's arguments look wrong."""


@dataclass(frozen=True)
class Counts:
    """What this process's losses have been, since it started or since `reset_counts`.

    samples:  all that were seen, each time they were.
    infinite: those whose loss was infinite.
    hidden:   those of the infinite ones that were turned into 0.
    nan:      those whose loss was NaN.
    ids:      the distinct `ids=` of the samples with any finding, in order of first sight.
    """

    samples: int = 0
    infinite: int = 0
    hidden: int = 0
    nan: int = 0
    ids: tuple[str, ...] = ()


class Guard(NamedTuple):
    """What to do about a broken loss."""

    on_infinite: str
    ids: Any
    dump_dir: str | os.PathLike[str] | None


class _Ledger:
    def __init__(self) -> None:
        self.samples = 0
        self.broken_losses: Counter[str] = Counter()
        self.ids: dict[str, None] = {}
        self.broken_batches = 0
        self.observer = Observer(_GAP_BETWEEN_GLANCES)


_ledger = _Ledger()
_lock = threading.Lock()


def counts() -> Counts:
    """The running totals of `ctc_loss`, `CTCLoss` and `watch` in this process.

    This waits for the losses that a card has yet to deliver.
    """
    pending.report_all()
    with _lock:
        infinite, hidden, nan = (_ledger.broken_losses[n] for n in ("infinite", "hidden", "nan"))
        return Counts(_ledger.samples, infinite, hidden, nan, tuple(_ledger.ids))


def reset_counts() -> None:
    """Start the totals, and the warnings, afresh."""
    global _ledger
    pending.report_all()
    _ledger = _Ledger()


def check_policy(on_infinite: str) -> None:
    """Refuse a value that `on_infinite` cannot have."""
    if on_infinite not in ("warn", "raise", "zero"):
        raise InputError(
            f"on_infinite={on_infinite!r} is unknown", "Give 'warn', 'raise' or 'zero'."
        )


def fits(ids: Any, samples: int) -> bool:
    """Whether `ids` are absent, or one for each sample."""
    return ids is None or (not isinstance(ids, str) and len(ids) == samples)


def count_call(samples: int, ids: Any, watching: Observer | None) -> Observer:
    """Count a call. Returns its observer, which is the process's own if none is `watching`."""
    if ids is not None and not fits(ids, samples):
        given = (
            "is one string"
            if isinstance(ids, str)
            else f"has {counted(len(ids), 'entry', 'entries')}"
        )
        raise ArgumentError(
            f"ids {given}, for {counted(samples, 'sample')}", "Give one id per sample."
        )
    with _lock:
        _ledger.samples += samples
        observer = watching or _ledger.observer
        observer.calls += 1
    return observer


def id_strings(ids: Any) -> list[str] | None:
    """A copy of the user's `ids`, as text."""
    if ids is None:
        return None
    return [str(id) for id in (ids.tolist() if hasattr(ids, "tolist") else ids)]


def refuse(guard: Guard, visit: Visit, scores: Array) -> NoReturn:
    """Raise for impossible ids or lengths, after saving the batch if that is asked."""
    errors = visit.examine(losses=np.zeros(len(scores)))[0].errors
    found = [each for each in errors if each.code != "too-few-frames"]
    raise ArgumentError(in_words(found), found[0].hint + _dumped(guard, visit, scores))


def report(
    guard: Guard,
    visit: Visit,
    scores: Array | None,
    losses: np.ndarray,
    glance: Glance | None = None,
    late: bool = False,
) -> None:
    """Examine a call, and warn or raise about what that shows.

    `late` is for losses that a card delivered after their call. The samples with too few frames
    were reported then, as infinite, and the scores are None if they are gone.
    """
    (findings, doubts, _), broken = visit.examine(scores, losses, glance)
    for doubt in doubts:
        warn_at_caller(f"{in_words([doubt])}\nhint: {doubt.hint}\nThis is said only once.")
    if not findings:
        return
    with _lock:
        _ledger.broken_losses.update(broken)
        totals = _ledger.broken_losses.copy()
        if visit.ids and len(_ledger.ids) < _MOST_IDS:
            _ledger.ids.update(dict.fromkeys(str(finding.id) for finding in findings))
        number = _ledger.broken_batches = _ledger.broken_batches + 1

    hint = findings[0].hint
    if late:
        hint += "\nThis is about an earlier call: losses are read from the card without waiting."
    hint += _dumped(guard, visit, scores)
    if guard.on_infinite == "raise":
        raise InfiniteLossError(in_words(findings), hint, findings)
    if number <= _ALWAYS_WARNED or number.bit_count() == 1:
        tally = f"so far {totals['infinite']:,} infinite ({totals['hidden']:,} hidden as 0) and "
        tally += f"{totals['nan']:,} NaN in {counted(_ledger.samples, 'sample')}"
        if number >= _ALWAYS_WARNED:
            tally += "; warnings now thin out, and ctcaudit.torch.counts() has the totals"
        warn_at_caller(f"{in_words(findings)}\nhint: {hint}\n{tally}")


@contextmanager
def harmless(observer: Observer) -> Iterator[None]:
    """A fault in our own checks becomes a warning and a note, and the training goes on."""
    try:
        yield
    except (CtcAuditError, CtcWarning):  # a warning is raised under -W error
        raise
    except Exception as error:
        if not observer.has_failed:
            observer.has_failed = True
            text = f"ctcaudit failed, and left a call unchecked: {type(error).__name__}: {error}"
            observer.tell(Remark(text))
            warn_at_caller(text)


def warn_at_caller(message: str) -> None:
    """Point at the first frame that is neither ctcaudit's nor torch's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CtcWarning, stacklevel=level)


def _dumped(guard: Guard, visit: Visit, scores: Array | None) -> str:
    if guard.dump_dir is None or scores is None:
        return ""
    names, ids = visit.names, visit.ids
    if ids is None and names.dataset and None not in names.indices:
        ids = [f"{names.dataset.kind}[{index}]" for index in names.indices]
    return dump_batch(guard.dump_dir, scores, visit.validated, visit.kind, ids)
