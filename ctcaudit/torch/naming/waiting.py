"""The batches that loaders have yielded, and the choice of the one that a loss is about."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctcaudit.monitor.events import DatasetName, Names
from ctcaudit.torch.naming.items import Items
from ctcaudit.torch.naming.matching import (
    Evidence,
    LossRows,
    Match,
    Spellings,
    match,
    never_fall,
    sizes_agree,
)

_MOST_WAITING, _MOST_PASSES = 256, 8
_LOSSES_PER_BATCH, _SPARE_CALLS = 4, 8  # which bound how long a batch is waited for


@dataclass(eq=False)
class Pass:
    """One pass of one loader.

    runs_ahead: whether its batches are fetched early, by a trainer that prefetches or accumulates.
    burst:      the most batches that it has yielded between two losses.
    """

    dataset: DatasetName
    waiting: deque["Yielded"] = field(default_factory=lambda: deque(maxlen=_MOST_WAITING))
    has_ended: bool = False
    runs_ahead: bool = False
    first_call: int = -1
    last_call: int = -1
    fresh: int = 0
    burst: int = 0


@dataclass(eq=False)
class Yielded:
    """One batch. `indices` is None for an iterable dataset. `call` counts the losses before it."""

    source: Pass
    indices: Sequence[int] | None
    items: Items
    call: int = 0
    classes_served: set[int] = field(default_factory=set)


class WaitingBatches:
    """Gets batches as they are yielded, and names the rows of each loss."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passes: deque[Pass] = deque(maxlen=_MOST_PASSES)  # the latest to yield is last
        self._calls = 0
        self._current: Yielded | None = None
        self._previous: tuple[LossRows, Match] | None = None
        self._spellings: defaultdict[tuple[DatasetName, int], Spellings] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._passes)

    def add(self, batch: Yielded) -> None:
        """Take the next batch of a pass."""
        source = batch.source
        with self._lock:
            if source in self._passes:
                self._passes.remove(source)
            else:
                source.first_call = self._calls
                source.runs_ahead = any(map(_hands_on_its_lead, self._passes))
            self._passes.append(source)
            source.fresh = source.fresh + 1 if source.last_call == self._calls else 1
            source.last_call = batch.call = self._calls
            source.burst = max(source.burst, source.fresh)
            source.runs_ahead |= source.fresh > 1
            source.waiting.append(batch)

    def discard_latest(self) -> None:
        """The step on the last batch is over, so no more of its losses will come."""
        with self._lock:
            self._calls += 1
            if self._passes and not self._passes[-1].runs_ahead:
                self._passes[-1].waiting.clear()

    def name(self, rows: LossRows) -> Names | None:
        """The samples of a loss, or None if its batch cannot be told."""
        with self._lock:
            chosen = self._choose(rows)
            self._calls += 1
            self._forget_the_old()
            self._previous = chosen and (rows, chosen[1])
            if chosen is None:
                if self._current and rows.classes in self._current.classes_served:
                    self._current = None  # the training has gone on to a batch that we do not know
                return None
            batch, found = chosen
            self._current = batch
            batch.classes_served.add(rows.classes)
            while batch in batch.source.waiting:
                batch.source.waiting.popleft()
            self._learn_spelling(rows, batch, found)
        return _names(batch, found)

    def _choose(self, rows: LossRows) -> tuple[Yielded, Match] | None:
        newest = self._passes[-1]
        fresh = [each for each in self._passes if each.last_call == self._calls]
        is_alone = [each for each in fresh if each is newest or not each.has_ended] == [newest]
        only = newest.waiting[-1] if is_alone and not newest.runs_ahead else None
        found = self._match(rows, only) if only else None
        if only and found and found.is_telling:
            return only, found

        current = [self._current] if self._current else []
        usual = [*current, *(self._current.source.waiting if self._current else ())]
        others = [batch for each in self._passes for batch in each.waiting if batch not in usual]
        best = self._best(rows, usual)
        if not best or best[0][1].evidence < Evidence.RENAMED:
            best = self._best(rows, usual + others)
        if only and found and not (best and best[0][1].evidence >= Evidence.RENAMED):
            return only, found
        if best:
            return best[0] if len(best) == 1 else None
        return None if fresh else self._same_batch_again(rows)

    def _match(self, rows: LossRows, batch: Yielded) -> Match | None:
        return match(rows, batch.items, self._spellings[batch.source.dataset, rows.classes])

    def _best(self, rows: LossRows, batches: list[Yielded]) -> list[tuple[Yielded, Match]]:
        """Those of the batches that have the strongest telling evidence."""
        scored = defaultdict(list)
        for batch in batches:
            if (found := self._match(rows, batch)) and found.is_telling:
                scored[found.evidence].append((batch, found))
        best = scored[max(scored)] if scored else []
        if len(best) > 1:
            return [
                each for each in best if sizes_agree(rows, each[0].items, each[1].items)
            ] or best
        return best

    def _same_batch_again(self, rows: LossRows) -> tuple[Yielded, Match] | None:
        """A further loss of the step, whose labels the batch does not show."""
        if self._current is None or self._previous is None:
            return None
        before, found = self._previous
        if len(before.labels) != len(rows.labels):
            return None
        if not never_fall([y for _, y in sorted(zip(before.frames, rows.frames, strict=True))]):
            return None
        same_inputs = before.frames == rows.frames and len(set(rows.frames)) > 2
        is_new_layer = rows.classes not in self._current.classes_served
        rivals = self._current.source.waiting or any(
            each.waiting and each.last_call >= self._current.call for each in self._passes
        )
        nothing_else = not rivals and (same_inputs or is_new_layer)
        if before.labels == rows.labels or nothing_else or (same_inputs and is_new_layer):
            return self._current, Match(Evidence.COUNT, False, found.items)
        return None

    def _forget_the_old(self) -> None:
        for each in self._passes:
            if not each.waiting or each.waiting[0].call >= self._calls - _SPARE_CALLS:
                continue
            oldest = self._calls - _LOSSES_PER_BATCH * each.burst - _SPARE_CALLS
            is_paused = self._current and self._current.source is not each and not each.has_ended
            while len(each.waiting) > (each.burst if is_paused else 0):
                if each.waiting[0].call >= oldest:
                    break
                each.waiting.popleft()

    def _learn_spelling(self, rows: LossRows, batch: Yielded, found: Match) -> None:
        if not found.is_telling or found.field is None:
            return
        known = self._spellings[batch.source.dataset, rows.classes]
        spelling, column = known.setdefault(found.field, {}), batch.items.columns[found.field]
        if found.evidence != Evidence.EQUAL:
            for label, item in zip(rows.labels, found.items, strict=True):
                if item is not None:
                    spelling.update(zip(column[item], label, strict=True))


def _hands_on_its_lead(earlier: Pass) -> bool:
    """A prefetcher that goes straight on to the next epoch stays ahead, without a burst."""
    fed_losses = earlier.last_call > earlier.first_call
    return earlier.has_ended and earlier.runs_ahead and fed_losses and bool(earlier.waiting)


def _names(batch: Yielded, found: Match) -> Names:
    def picked(values: Sequence[Any] | None) -> Sequence[Any]:
        if values is not None and isinstance(found.items, range):
            return values
        return [None if values is None or item is None else values[item] for item in found.items]

    column = batch.items.columns.get(found.field) if found.field is not None else None
    texts = column if column and isinstance(column[0], str) else None
    ids = batch.items.ids and list(map(str, batch.items.ids))
    return Names(batch.source.dataset, picked(batch.indices), picked(ids), picked(texts))
