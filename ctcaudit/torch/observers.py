"""Who is looking at this process's losses, and what is done with one call that they look at."""

import os
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from types import FrameType

import numpy as np

from ctcaudit.ctc.batch import Array, ScoreKind, computing_type, on_host, widen
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import InputError
from ctcaudit.monitor.diagnosis import LEAST_ORDINARY_LOSS, CallSite, Diagnosis, Diagnostician
from ctcaudit.monitor.events import Conclusions, Event, Names, Sightings, Totals
from ctcaudit.monitor.record import Record
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.sources.batch import batch_block, batch_scores
from ctcaudit.sources.block import Places, Scores
from ctcaudit.torch.glances import Glance
from ctcaudit.torch.naming.matching import LossRows
from ctcaudit.torch.naming.waiting import WaitingBatches

_FIRST_CALLS = 3  # after each of which the next gets a glance too
_EARLY_CALLS = 64  # in which a model changes too little to show anything new
_UNSEEN_HINT = "Its scores are gone. To be told where they go wrong, give on_infinite='raise'."


@dataclass(eq=False)
class Observer:
    """The checks' memory of a series of calls, and the records that they go into.

    Healthy calls get a glance at first, and then ever more rarely: at most `widest_gap` apart,
    until that is a tenth of the calls so far.
    """

    widest_gap: int
    records: Sequence[Record] = ()
    batches: WaitingBatches | None = None
    diagnostician: Diagnostician = field(default_factory=Diagnostician)
    calls: int = 0
    next_glance: int = 1
    has_failed: bool = False
    doubts_sums: bool = False  # once a frame has summed to over 1, every call is looked at for that

    def takes_a_glance(self) -> bool:
        """Whether the latest call is to get one. Asking sets the time of the next."""
        if self.calls < self.next_glance:
            return False
        gap = self.widest_gap * max(self.calls // (10 * self.widest_gap), 1)
        later = self.calls * (4 if self.calls < _EARLY_CALLS else 2)
        self.next_glance = min(
            later if self.calls > _FIRST_CALLS else self.calls + 1, (self.calls // gap + 1) * gap
        )
        return True

    def tell(self, *events: Event) -> None:
        """Pass events to each record."""
        for record in self.records:
            for event in events:
                record.add(event)

    def meet(self, rows: LossRows) -> Names:
        """Name the samples of a call, and record that they were seen."""
        names = (self.batches and self.batches.name(rows)) or Names.unknown(len(rows.labels))
        indices = [-1 if index is None else index for index in names.indices]
        table = zip(indices, map(len, rows.labels), rows.repeats, rows.frames, strict=True)
        self.tell(Sightings(names.dataset, list(table), calls=1))
        return names

    def meet_feasible(self, rows: LossRows) -> None:
        """`meet`, for samples that all fit. Where no loader could name them, they are counted."""
        if self.batches:
            self.meet(rows)
        else:
            self.tell(_one_feasible_call(len(rows.labels)))

    def note_refusal(self, error: InputError) -> None:
        """Record a call whose arguments do not belong together."""
        file, line = call_site()
        finding = Finding("length-mismatch", error.message, error.hint or "", file=file, line=line)
        self.tell(Totals(Counter(calls=1)))
        self.tell(Conclusions("shapes", [finding], []))


@dataclass
class Visit:
    """One call, from before its losses are known. Making it names and records its samples.

    site: where the call was made, if that is not where it is examined.
    """

    observer: Observer
    validated: ValidatedBatch
    kind: ScoreKind
    zeroed: bool
    trains: bool
    ids: list[str] | None = None
    normalized: bool = True
    site: tuple[str | None, int | None] | None = None

    def __post_init__(self) -> None:
        self._call, self._was_examined = self.observer.calls, False
        self._infinite_so_far = 0
        validated = self.validated
        self.names = Names.unknown(len(validated.frames))
        if self.observer.records:
            ids, ends = validated.targets.ids.tolist(), validated.targets.offsets.tolist()
            labels = [tuple(ids[start:stop]) for start, stop in pairwise(ends)]
            frames = np.where(validated.frames_known & validated.label_known, validated.frames, -1)
            self.names = self.observer.meet(LossRows(labels, frames.tolist(), validated.classes))
        if self.ids:
            self.names = self.names._replace(ids=self.ids)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether all ids and lengths are possible, and no label is empty."""
        validated = self.validated
        ids, frames = validated.targets.ids, validated.frames
        if not (len(ids) and validated.targets.lengths.all()) or validated.blank in ids:
            return False
        in_range = ids.min() >= 0 and ids.max() < validated.classes
        return bool(in_range and frames.min() >= 0 and frames.max() <= validated.capacity)

    def examine(
        self,
        scores: Array | None = None,
        losses: np.ndarray | None = None,
        glance: Glance | None = None,
    ) -> tuple[Diagnosis, Counter[str]]:
        """Run the checks, and record what they find. With no `losses`, only counting is known.

        `scores` are (N, T, V), and are read only where a loss is broken. None if they are gone.
        Also returns how many losses are infinite, hidden and NaN. Of a call that is examined
        again, once a card has delivered its losses, only what is new is given.
        """
        validated, observer = self.validated, self.observer
        is_repeat, self._was_examined = self._was_examined, True
        if losses is None:
            losses = np.where(validated.infeasible & ~validated.invalid, np.inf, 0)
        block = batch_block(validated, Places(), self._measured(scores, losses, glance))
        if scores is None:
            block = replace(block, faults=[*block.faults, *group_by_code(self._unseen(losses))])
        site = CallSite(*(self.site or call_site()), self.trains)
        observer.diagnostician.calls = self._call
        diagnosis = observer.diagnostician.examine(block, self.names, site, is_repeat)
        infinite = int(np.isinf(losses).sum()) - self._infinite_so_far
        self._infinite_so_far += infinite
        nan = int(np.isnan(losses).sum())
        broken = Counter(infinite=infinite, hidden=infinite * self.zeroed, nan=nan)
        observer.tell(*diagnosis.faults, observer.diagnostician.conclusions(), Totals(broken))
        return diagnosis, broken

    def _measured(self, scores: Array | None, losses: np.ndarray, glance: Glance | None) -> Scores:
        validated, survey, rivals = self.validated, None, []
        if scores is not None and (losses < LEAST_ORDINARY_LOSS).any():
            survey, wide = RowSurvey(len(losses), self.kind), computing_type(scores.dtype)
            survey.add(validated.batch(widen(on_host(scores), wide), self.kind), 0)
        elif glance and self.normalized:
            survey = glance.survey(validated)
            rivals = [] if survey.unnormalized.any() else glance.rivals(validated)
        measured = batch_scores(
            validated,
            losses,
            self.kind,
            np.dtype(np.float64) if scores is None else scores.dtype,
            lambda n: on_host(scores[n]),  # type: ignore[index]
            survey=survey,
            rivals=rivals,
            zeroed=self.zeroed,
        )
        return replace(measured, rows=None) if scores is None else measured

    def _unseen(self, losses: np.ndarray) -> list[tuple[int, Finding]]:
        """What the losses say by themselves. Rounding to bfloat16 can cost a frame up to 0.02."""
        fits, frames = ~self.validated.infeasible, self.validated.safe_frames
        causes = [
            ("nan-scores", np.isnan(losses), "its loss is NaN"),
            ("zero-probability", np.isinf(losses) & fits, "no path has a probability"),
            ("unnormalized-scores", losses < -0.02 * frames, "its loss is negative"),
        ]
        return [
            (n, Finding(code, message, _UNSEEN_HINT))
            for code, samples, message in causes
            for n in np.flatnonzero(samples).tolist()
        ]


@cache
def _one_feasible_call(samples: int) -> Totals:
    return Totals(Counter({"calls": 1, "unnamed feasible": samples}))


def call_site() -> tuple[str | None, int | None]:
    """The user's own line that has led here."""
    return users_line(traceback.walk_stack(sys._getframe()))


def users_line(stack: Iterable[tuple[FrameType, int]]) -> tuple[str | None, int | None]:
    """The first line that is neither in an installed package nor in ctcaudit."""
    for frame, line in stack:
        if _is_users(path := frame.f_code.co_filename):
            return path.removeprefix(os.getcwd() + os.sep), line
    return None, None


@cache
def _is_users(file: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return not (is_installed or file.startswith(("<", ours, sysconfig.get_path("stdlib"))))
