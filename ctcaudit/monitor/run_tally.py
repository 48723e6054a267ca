"""The results of a training run, in memory that grows with the samples and not with the steps."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.checks.check import Note
from ctcaudit.monitor.label_history import LabelHistories
from ctcaudit.monitor.loss_call import DatasetName, LossCall, repeats
from ctcaudit.report.findings import Finding

MOST_FAULTS = 100_000
# The columns of a dataset's sample rows. A length or frame count that is not known is -1.
INDEX, LABEL_LENGTH, REPEATS, FRAMES, LABEL_HASH, COLUMNS = range(6)
CANDIDATE = -2  # the label length of a sample that reached a loss in some unidentified row
# Rows are merged after this many calls, or later where a large dataset makes merging slow.
_LEAST_PARTS_MERGED, _ROWS_PER_PART = 1024, 1024

FaultKey = tuple[DatasetName | None, Hashable, str]  # the dataset, the sample and the code


class NanCause(NamedTuple):
    """A non-finite loss that went into a gradient. `time` orders those of different processes."""

    time: float
    call: int
    dataset: DatasetName | None
    finding: Finding

    def hint(self, dataset: str | None) -> str:
        """Return the hint for the NaN losses that follow, given the dataset's displayed name."""
        finding = self.finding
        name = "a sample" if finding.id is None else repr(finding.id)
        if finding.index is not None:
            name = f"{dataset}[{finding.index}]"
        return (
            f"This follows the loss of {name} in call {self.call:,}, which was not finite "
            f"({finding.code}). Its gradient has probably destroyed the weights, so correct that "
            "sample first."
        )


@dataclass
class RunTally:
    """The counts, samples and findings of some loss calls. Tallies can be added together.

    counts:      calls, samples, infinite, hidden, nan, and the untraced samples by verdict.
    ids:         the `ids=` of the samples with an error, as an ordered set.
    rows:        for each dataset, lists of the sample rows that have an index. See `samples`.
    faults:      the worst finding of each code for each sample. `index` is that in the dataset.
    conclusions: findings and notes about the whole run. A later entry replaces one with its key.
    nan_cause:   the earliest loss after which whole batches were NaN.
    histories:   how each label has fitted the model's output, if the labels are to be ranked.
    """

    counts: Counter[str] = field(default_factory=Counter)
    ids: dict[str, None] = field(default_factory=dict)
    rows: dict[DatasetName, list[Any]] = field(default_factory=dict)
    faults: dict[FaultKey, Finding] = field(default_factory=dict)
    conclusions: dict[str, Sequence[Finding | Note]] = field(default_factory=dict)
    nan_cause: NanCause | None = None
    histories: LabelHistories | None = None

    def add(self, other: "RunTally") -> None:
        """Add another tally to this one."""
        self.add_counts(other)
        for dataset, parts in other.rows.items():
            own = self.rows.setdefault(dataset, [])
            own += parts
            if len(own) > max(_LEAST_PARTS_MERGED, len(own[0]) // _ROWS_PER_PART):
                self.samples(dataset)
        for (source, _, _), finding in other.faults.items():
            self.add_fault(source, finding)
        self.conclusions.update(other.conclusions)
        if other.histories is not None:
            self.histories = self.histories or LabelHistories()
            self.histories.add(other.histories)
        if (cause := other.nan_cause) and not (self.nan_cause and self.nan_cause.time < cause.time):
            self.nan_cause = cause

    def add_counts(self, other: "RunTally") -> None:
        """Add only the counts and the ids of another tally."""
        for name, count in other.counts.items():  # `update` is slow in cold caches
            self.counts[name] += count
        if len(self.ids) < MOST_FAULTS:
            self.ids.update(other.ids)

    def add_fault(self, dataset: DatasetName | None, finding: Finding) -> None:
        """Add a finding about one sample. The detail `times` counts how often it was made."""
        key, times = (dataset, _sample_key(finding), finding.code), finding.details.get("times", 1)
        if earlier := self.faults.get(key):
            times += earlier.details["times"]
            finding = max(earlier, finding, key=lambda each: each.rank)
        elif len(self.faults) >= MOST_FAULTS:
            self.counts["faults not kept"] += times
            return
        self.faults[key] = replace(finding, details={**finding.details, "times": times})

    def add_unchecked(self, subject: str, message: str, hint: str, samples: int = 0) -> None:
        """Add a `not-checked` finding, or add `samples` to the one that has this `subject`."""
        finding = Finding("not-checked", message, hint, subject=subject)
        self.conclusions[f"unchecked {subject}"] = [finding]
        self.counts[f"unchecked {subject}"] += samples

    def count_samples(self) -> int:
        """Return the number of samples seen. One that was not traced counts each time."""
        untraced = sum(n for name, n in self.counts.items() if name.startswith("unnamed"))
        return untraced + sum(len(self.samples(dataset)) for dataset in self.rows)

    def samples(self, dataset: DatasetName | None) -> np.ndarray:
        """Return a dataset's (n, COLUMNS) rows by index, with each sample's tightest fit."""
        parts = self.rows.get(dataset) or [()]  # type: ignore[arg-type]
        rows = np.concatenate([np.asarray(each, np.int64).reshape(-1, COLUMNS) for each in parts])
        is_judged, margins = frame_margins(rows)
        order = np.select([is_judged, rows[:, LABEL_LENGTH] == CANDIDATE], [margins, np.inf], -0.5)
        rows = rows[np.lexsort((order, rows[:, INDEX]))]
        parts[:] = [rows[np.diff(rows[:, INDEX], prepend=-1) > 0]]
        return parts[0]


def tally_of_samples(call: LossCall) -> RunTally:
    """Return the tally of a call's samples, without any findings."""
    batch, samples = call.batch, call.samples
    tally = RunTally(Counter(calls=1, samples=len(call)))
    rows: defaultdict[Any, list[tuple[int, ...]]] = defaultdict(list)
    for row, (label, frames) in enumerate(zip(call.labels, batch.frames.tolist(), strict=True)):
        pairs, sample = repeats(label), samples[row]
        if not 0 <= frames <= batch.capacity or row in batch.targets.faults:
            frames = -1
        fits = frames >= len(label) + pairs
        if sample.index is not None:
            rows[sample.dataset].append((sample.index, len(label), pairs, frames, hash(label)))
        elif not sample.candidates:
            verdict = "feasible" if fits else "unjudged" if frames < 0 else "infeasible"
            tally.counts[f"unnamed {verdict}"] += 1
        elif not row or sample is not samples[row - 1]:
            rows[sample.dataset] += [(n, CANDIDATE, -1, -1, 0) for n in sample.candidates]
    tally.rows = {dataset: [own] for dataset, own in rows.items()}
    return tally


def frame_margins(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each sample row can be judged, and its frames beyond those it needs."""
    length, frames = rows[:, LABEL_LENGTH], rows[:, FRAMES]
    return (length >= 0) & (frames >= 0), frames - length - rows[:, REPEATS]


def _sample_key(finding: Finding) -> Hashable:
    """Return a key for the finding's sample: its index, or else all that is known of it."""
    details = finding.details
    if finding.index is not None:
        return finding.index
    if finding.id is not None:  # which may be that of a recording with many segments
        return repr([finding.id, details.get("text", details.get("label"))])
    return repr([details.get(name) for name in ("label", "frames", "indices", "batch")])
