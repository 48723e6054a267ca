"""All that is kept of a run. It grows with the datasets, and not with the number of steps."""

import threading
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from ctcaudit.monitor.events import (
    Conclusions,
    DatasetName,
    Event,
    Fault,
    Remark,
    Sightings,
    Totals,
)

MOST_FAULTS = 100_000
# Sightings are merged after this many calls, or more where a large dataset makes it slow.
_LEAST_PARTS_MERGED, _ROWS_PER_PART = 1024, 1024
_LEAST_COMPARED, _RELATED = 8, 0.5  # samples, and the correlation of their labels' lengths


class Record:
    """Each sample is kept at its worst, and each of its faults once."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.faults: dict[Hashable, Fault] = {}
        self.conclusions: dict[str, Conclusions] = {}
        self.remarks: dict[str, None] = {}
        self.lock = threading.RLock()
        self._parts: defaultdict[DatasetName | None, list[Any]] = defaultdict(list)

    def add(self, event: Event) -> None:
        """Take in one event, from any thread."""
        with self.lock:
            match event:
                case Sightings():
                    self.totals["calls"] += event.calls
                    parts = self._parts[event.dataset]
                    parts.append(event.rows)
                    if len(parts) > max(_LEAST_PARTS_MERGED, len(parts[0]) // _ROWS_PER_PART):
                        self._merge(parts)
                case Totals():
                    for name, count in event.counts.items():  # `update` is slow in cold caches
                        self.totals[name] += count
                case Fault():
                    self._add_fault(event)
                case Conclusions():
                    self.conclusions[event.observer] = event
                case Remark(text):
                    self.remarks[text] = None

    def sightings(self) -> dict[DatasetName | None, np.ndarray]:
        """For each dataset, one row for each sample that has an index, in their order."""
        with self.lock:
            return {name: self._merge(parts) for name, parts in self._parts.items()}

    def events(self) -> list[Event]:
        """The fewest events that would make this record again."""
        with self.lock:
            seen = [Sightings(name, rows) for name, rows in self.sightings().items()]
            said: list[Event] = [*self.conclusions.values(), *map(Remark, self.remarks)]
            return [Totals(self.totals.copy()), *seen, *self.faults.values(), *said]

    def take_in(self, other: "Record") -> None:
        """Add another process's record. Its dataset may be a shard of its own, under our name."""
        ours, theirs = self.sightings(), other.sightings()
        names: dict[DatasetName | None, DatasetName] = {}
        for name in filter(None, theirs):
            new = name
            while (new in ours and _are_unrelated(ours[new], theirs[name])) or (
                new != name and (new in theirs or new in names.values())
            ):
                new = new._replace(ordinal=new.ordinal + 1)
            names[name] = new
        for event in other.events():
            if isinstance(event, Sightings | Fault):
                event = event._replace(dataset=names.get(event.dataset))
            elif isinstance(event, Conclusions) and (culprit := event.culprit):
                fault = culprit.fault._replace(dataset=names.get(culprit.fault.dataset))
                event = event._replace(culprit=culprit._replace(fault=fault))
            self.add(event)

    def with_duplicates_joined(self) -> "Record":
        """A copy in which a dataset that was made anew, with the same labels, is the same one.

        So is a fault that was traced to its sample in some calls and not in others.
        """
        seen, joined = self.sightings(), Record()
        firsts: dict[DatasetName | None, DatasetName | None] = {}
        for name in sorted(filter(None, seen), key=lambda each: each.ordinal):
            kin = (each for each in set(firsts.values()) if each and each[:2] == name[:2])
            same = (each for each in kin if name.replaces and _agree(seen[each], seen[name]))
            firsts[name] = min(same, default=name)
        traced = {_looks(f): f for f in self.faults.values() if f.finding.index is not None}
        for event in self.events():
            if isinstance(event, Fault) and event.finding.index is None:
                twin = traced.get(_looks(event))
                if twin and _may_be(event, twin):
                    event = twin._replace(times=event.times)
            if isinstance(event, Sightings | Fault):
                event = event._replace(dataset=firsts.get(event.dataset, event.dataset))
            joined.add(event)
        return joined

    def _merge(self, parts: list[Any]) -> np.ndarray:
        """Samples with no index cannot be told from each other, so they are only counted."""
        rows = np.concatenate([np.asarray(each, np.int64).reshape(-1, 4) for each in parts])
        is_judged, spare = verdicts(rows)
        unnamed = rows[:, 0] < 0
        self.totals["unnamed feasible"] += int((unnamed & is_judged & (spare >= 0)).sum())
        self.totals["unnamed infeasible"] += int((unnamed & is_judged & (spare < 0)).sum())
        self.totals["unnamed unjudged"] += int((unnamed & ~is_judged).sum())
        worst_first = np.lexsort((np.where(is_judged, spare, -0.5), rows[:, 0]))
        rows = rows[worst_first[~unnamed[worst_first]]]
        parts[:] = [rows[np.diff(rows[:, 0], prepend=-1) > 0]]
        return parts[0]

    def _add_fault(self, fault: Fault) -> None:
        key = *sample_of(fault), fault.finding.code
        if earlier := self.faults.get(key):
            worst = max(earlier, fault, key=lambda each: each.finding.rank)
            self.faults[key] = worst._replace(times=earlier.times + fault.times)
        elif len(self.faults) < MOST_FAULTS:
            self.faults[key] = fault
        else:
            self.totals["faults not kept"] += fault.times


def _looks(fault: Fault) -> Hashable:
    details = fault.finding.details
    if "frames" not in details:  # no loss was reached, so nothing was seen of the sample
        return id(fault)
    return fault.finding.code, tuple(details["label"]), details["frames"]


def _may_be(untraced: Fault, traced: Fault) -> bool:
    is_namesake = untraced.finding.id in (None, traced.finding.id)
    return is_namesake and untraced.dataset in (None, traced.dataset)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the samples that both have seen have the same label lengths and repeats."""
    _, ours, theirs = np.intersect1d(first[:, 0], second[:, 0], True, return_indices=True)
    has_no_indices = not len(first) and not len(second)
    return has_no_indices or (
        len(ours) > 0 and np.array_equal(first[ours, 1:3], second[theirs, 1:3])
    )


def _are_unrelated(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the same indices hold other labels. Sampled subwords only vary their lengths."""
    _, ours, theirs = np.intersect1d(first[:, 0], second[:, 0], True, return_indices=True)
    lengths = first[ours, 1], second[theirs, 1]
    if len(ours) < _LEAST_COMPARED or not all(map(np.ptp, lengths)):
        return False
    return bool(np.corrcoef(*lengths)[0, 1] < _RELATED)


def sample_of(fault: Fault) -> tuple[DatasetName | None, Hashable]:
    """What tells one sample from another: its index, else all that was seen of it."""
    finding, details = fault.finding, fault.finding.details
    if finding.index is not None:
        return fault.dataset, finding.index
    if finding.id is not None:  # which may be that of a recording with many segments
        return fault.dataset, repr([finding.id, details.get("text", details.get("label"))])
    seen = [details.get(name) for name in ("label", "frames", "indices", "batch")]
    return fault.dataset, repr(seen)


def verdicts(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the rows of Sightings: whether each can be judged, and its frames to spare."""
    _, length, repeats, frames = rows.T
    return (length >= 0) & (frames >= 0), frames - length - repeats
