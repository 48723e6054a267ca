"""Reports the samples whose loss is broken during training, and counts them."""

import os
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ctcaudit.audits.batch import in_words, sample_errors, valid_batch
from ctcaudit.ctc.batch import Array, Batch, ScoreKind, computing_type, on_host, widen
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.ctc.validation import Screening
from ctcaudit.errors import InfiniteLossError, InputError
from ctcaudit.results.findings import Finding
from ctcaudit.sources.batch import batch_scores
from ctcaudit.torch import pending
from ctcaudit.torch.dumps import dump_batch
from ctcaudit.wording import counted

OnInfinite = Literal["warn", "raise", "zero"]

# Rounding alone takes a loss a little below 0. Under this, the rows are examined.
LEAST_ORDINARY_LOSS = -0.01

_ALWAYS_WARNED = 10  # broken batches; later ones warn when their number is a power of two
_MOST_IDS = 100_000
_LIBRARIES = ("ctcaudit", "torch")


class CtcWarning(UserWarning):
    """A sample's loss is infinite, NaN or meaningless."""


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
        self.counts = Counts()  # less the two fields below, which change too often to copy
        self.samples = 0
        self.ids: dict[str, None] = {}
        self.broken_batches = 0


_ledger = _Ledger()
_lock = threading.Lock()


def counts() -> Counts:
    """The running totals of `ctc_loss`, `CTCLoss` and `watch` in this process.

    This waits for the losses that a card has yet to deliver.
    """
    pending.report_all()
    with _lock:
        return replace(_ledger.counts, samples=_ledger.samples, ids=tuple(_ledger.ids))


def reset_counts() -> None:
    """Start the totals, and the warnings, afresh."""
    global _ledger
    pending.report_all()
    _ledger = _Ledger()


def check_policy(on_infinite: str) -> None:
    if on_infinite not in ("warn", "raise", "zero"):
        raise InputError(
            f"on_infinite={on_infinite!r} is unknown", "Give 'warn', 'raise' or 'zero'."
        )


def fits(ids: Any, samples: int) -> bool:
    return ids is None or (not isinstance(ids, str) and len(ids) == samples)


def count_samples(samples: int, ids: Any) -> None:
    if not fits(ids, samples):
        given = (
            "is one string"
            if isinstance(ids, str)
            else f"has {counted(len(ids), 'entry', 'entries')}"
        )
        raise InputError(
            f"ids {given}, for {counted(samples, 'sample')}", "Give one id per sample."
        )
    with _lock:
        _ledger.samples += samples


def _id_strings(ids: Any) -> list[str] | None:
    if ids is None:
        return None
    return [str(id) for id in (ids.tolist() if hasattr(ids, "tolist") else ids)]


def screened_batch(
    guard: Guard | None, scores: Array, screening: Screening, kind: ScoreKind
) -> Batch:
    """Raises InputError for impossible ids or lengths, after saving the batch if that is asked."""
    ids = _id_strings(guard.ids) if guard else None
    try:
        return valid_batch(scores, screening, kind, ids)
    except InputError as error:
        if guard is None or guard.dump_dir is None:
            raise
        replay = dump_batch(guard.dump_dir, scores, screening, kind, ids)
        raise InputError(error.message, f"{error.hint}{replay}") from None


def report_broken(
    guard: Guard,
    scores: Array | None,
    screening: Screening,
    kind: ScoreKind,
    losses: np.ndarray,
    zeroed: bool,
    late: bool = False,
) -> None:
    """Warn or raise about a batch in which some loss is not finite, is negative, or is invalid.

    `late` is for losses that a card delivered after their call. The samples with too few frames
    were reported then, as infinite, and the scores are None if they are gone.
    """
    ids = _id_strings(guard.ids)
    if scores is None:
        findings = _diagnose_unseen(screening, losses, ids)
    else:
        findings = _diagnose(scores, screening, kind, losses, ids)
    infinite = int(np.isinf(losses).sum())
    if late:
        findings = [finding for finding in findings if finding.code != "too-few-frames"]
        infinite -= int(screening.infeasible.sum())
    if not findings:
        return
    with _lock:
        before = _ledger.counts
        totals = _ledger.counts = Counts(
            infinite=before.infinite + infinite,
            hidden=before.hidden + infinite * zeroed,
            nan=before.nan + int(np.isnan(losses).sum()),
        )
        if ids and len(_ledger.ids) < _MOST_IDS:
            _ledger.ids.update(dict.fromkeys(str(finding.id) for finding in findings))
        number = _ledger.broken_batches = _ledger.broken_batches + 1

    hint = findings[0].hint
    if late:
        hint += "\nThis is about an earlier call: losses are read from the card without waiting."
    if guard.dump_dir is not None and scores is not None:
        hint += dump_batch(guard.dump_dir, scores, screening, kind, ids)
    if guard.on_infinite == "raise":
        raise InfiniteLossError(in_words(findings), hint, findings)
    if number <= _ALWAYS_WARNED or number.bit_count() == 1:
        tally = f"so far {totals.infinite:,} infinite ({totals.hidden:,} hidden as 0) and "
        tally += f"{totals.nan:,} NaN in {counted(_ledger.samples, 'sample')}"
        if number >= _ALWAYS_WARNED:
            tally += "; warnings now thin out, and ctcaudit.torch.counts() has the totals"
        warn_at_caller(f"{in_words(findings)}\nhint: {hint}\n{tally}")


def warn_at_caller(message: str) -> None:
    """Point at the first frame that is neither ctcaudit's nor torch's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CtcWarning, stacklevel=level)


def _diagnose(
    scores: Array, screening: Screening, kind: ScoreKind, losses: np.ndarray, ids: list[str] | None
) -> list[Finding]:
    survey = None
    if (losses < LEAST_ORDINARY_LOSS).any():
        survey = RowSurvey(len(losses), kind)
        survey.add(screening.batch(widen(on_host(scores), computing_type(scores.dtype)), kind), 0)
    measured = batch_scores(
        screening, losses, kind, scores.dtype, lambda n: on_host(scores[n]), survey=survey
    )
    return sample_errors(screening, measured, ids)


def _diagnose_unseen(
    screening: Screening, losses: np.ndarray, ids: list[str] | None
) -> list[Finding]:
    """What the losses say by themselves. Rounding to bfloat16 can cost a frame up to 0.02."""
    hint = "Its scores are gone. To be told where they go wrong, give on_infinite='raise'."
    causes = [
        ("nan-scores", np.isnan(losses), "its loss is NaN"),
        ("zero-probability", np.isinf(losses) & ~screening.infeasible, "no path has a probability"),
        ("unnormalized-scores", losses < -0.02 * screening.frames, "its loss is negative"),
    ]
    found = [
        Finding(code, message, hint, index=n, id=ids[n] if ids else str(n))
        for code, samples, message in causes
        for n in np.flatnonzero(samples).tolist()
    ]
    return sorted(found, key=lambda finding: finding.index or 0)
