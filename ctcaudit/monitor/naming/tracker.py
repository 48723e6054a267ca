"""Keep the batches that data loaders have yielded, and identify the rows of each loss call."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Any, NamedTuple

from ctcaudit.monitor.loss_call import DatasetName, Label, LossCall, SampleIdentity
from ctcaudit.monitor.naming.items import FieldPath, Items, Tokens
from ctcaudit.monitor.naming.matching import Pairing, Table, pair

_MOST_BATCHES, _MOST_DATASETS, _MOST_CANDIDATES = 256, 8, 1024
_CALLS_PER_BATCH = 8  # after more calls, the training has gone on to batches that we do not see
# The tokens that a rule must have predicted to rule out chance, for each batch that is possible.
# Fewer are enough while it has explained every call.
_PROOF, _PROOF_IN_ONE_BATCH, _MANY_BATCHES = 16, 3, 8
_ROUNDING = 2  # the frames by which strides may take a length out of proportion to its input
_TRIMS = ("none", "padding", "first", "last", "both")


class _Rule(NamedTuple):
    """A hypothesis: the labels are an item field's ids, tokens or words (`unit`), once trimmed."""

    field: FieldPath
    unit: str
    item_trim: str
    row_trim: str


@dataclass
class _Evidence:
    """The support for a rule, from the latest consecutive calls whose labels it has explained."""

    calls: int = 0
    table: Table = field(default_factory=dict)
    labels: set[Label] = field(default_factory=set)
    predicted: int = 0


@dataclass
class _Head:
    """The state of the search for one output layer. `rule` is the last that identified samples."""

    calls: int = 0
    unexplained: int = 0  # consecutive calls
    rule: _Rule | None = None
    evidence: dict[_Rule, _Evidence] = field(default_factory=dict)
    frames_follow_sizes: bool = True
    used_ids: set[int] = field(default_factory=set)


@dataclass
class _Window:
    """The recent batches of one dataset. A trainer that prefetches may be at any of them.

    backlog: batches yielded, less loss calls. `size` is the most that it has been.
    burst:   the batches yielded between two calls, most recently after call number `call`.
    """

    batches: list[Items] = field(default_factory=list)
    backlog: int = 0
    size: int = 0
    burst: int = 0
    call: int = -1


class _Match(NamedTuple):
    dataset: DatasetName
    items: Items
    pairing: Pairing


_Source = tuple[DatasetName, Items, int]  # an item, by its position in a batch


class SampleTracker:
    """Finds the dataset item of each row of a loss call, by comparing labels with recent batches.

    deleted_ids: the ids that stand inside the items' labels, but have never reached a loss.
    """

    def __init__(self) -> None:
        self.deleted_ids: set[int] = set()
        self._calls = 0
        self._windows: dict[DatasetName, _Window] = {}  # the latest to yield is last
        self._heads: defaultdict[int, _Head] = defaultdict(_Head)  # by their number of classes

    def add(self, dataset: DatasetName, items: Items) -> None:
        """Take a batch that a loader has just yielded."""
        window = self._windows[dataset] = self._windows.pop(dataset, _Window())
        if len(self._windows) > _MOST_DATASETS:
            del self._windows[next(iter(self._windows))]
        window.burst = window.burst + 1 if window.call == self._calls else 1
        window.call, window.backlog = self._calls, window.backlog + 1
        window.size = min(max(window.size, window.backlog), _MOST_BATCHES)
        # If the right batch may have been pushed out, a match with another would be chance.
        is_lost = window.burst > _MOST_BATCHES
        window.batches = [] if is_lost else [*window.batches, items][-window.size :]

    def clear(self) -> None:
        """Forget all batches, when no further call can be about them."""
        self._windows.clear()

    def identify(self, call: LossCall, ids: Sequence[str] | None = None) -> list[SampleIdentity]:
        """Return the identity of each row of a call. `ids` are the user's names for them."""
        samples = [SampleIdentity()] * len(call)
        if self._windows and len(call):
            samples = self._by_labels(call) or [self._any_recent()] * len(call)
            if ids and any(each.index is None for each in samples):
                samples = self._by_ids(ids) or samples
            window = next(reversed(self._windows.values()))
            window.backlog = max(window.backlog - 1, 0)
        self._calls += 1
        return [s._replace(id=id) for s, id in zip(samples, ids, strict=True)] if ids else samples

    def _batches(self) -> list[tuple[DatasetName, Items]]:
        return [(name, items) for name, each in self._windows.items() for items in each.batches]

    def _by_labels(self, call: LossCall) -> list[SampleIdentity] | None:
        """Identify the rows by the first rule that explains them, and has enough evidence."""
        head, batches = self._heads[call.batch.classes], self._batches()
        head.calls += 1
        head.used_ids |= call.used_ids
        self.deleted_ids -= call.used_ids
        earlier, head.evidence = head.evidence, {}
        # While no rule works, the slow searches are tried ever more rarely.
        may_guess = head.unexplained.bit_count() <= 1
        may_search = may_guess or earlier or len(batches) < _MANY_BATCHES
        for rule in self._rules(head, call.labels, batches) if may_search else ():
            if (labels := _trimmed(call.labels, rule.row_trim)) is None or rule in head.evidence:
                continue
            evidence, counts = earlier.get(rule) or _Evidence(), Counter(labels)
            table = None if rule.unit == "ids" else evidence.table
            matches = [
                _Match(dataset, items, pairing)
                for dataset, items in batches
                if (column := _column(items, rule, head.used_ids))
                if (pairing := pair(counts, column, table, may_guess))
            ]
            if not matches:
                continue
            matches = [each for each in matches if self._is_in_use(each.dataset)] or matches
            head.evidence[rule] = evidence
            if _is_proven(rule, evidence, matches, head, len(batches), len(call)):
                head.rule, head.unexplained = rule, 0
                self._drop_batches_before(matches[0])
                if rule.item_trim == "deleted" and len(matches) == 1:
                    inner = _inner_ids(matches[0], rule.field, head.used_ids)
                    self.deleted_ids |= inner.difference(
                        *(x.used_ids for x in self._heads.values())
                    )
                return _identities(call, labels, matches, rule, head)
        head.unexplained += 1
        return None

    def _is_in_use(self, dataset: DatasetName) -> bool:
        """Return whether a dataset was the latest to yield, or has batches that await a loss."""
        window, latest = self._windows[dataset], next(reversed(self._windows.values()))
        return window.call == latest.call or window.backlog > 0

    def _rules(
        self, head: _Head, labels: list[Label], batches: list[tuple[DatasetName, Items]]
    ) -> Iterator[_Rule]:
        """Yield the rules to try, the likeliest and simplest first."""
        if head.rule:
            yield head.rule
        row_trims = [trim for trim in _TRIMS if _trimmed(labels, trim)]
        fields = {path: column for _, items in batches for path, column in items.labels.items()}
        for unit, (path, column) in product(("ids", "tokens", "words"), fields.items()):
            is_text = isinstance(column[0], str)
            if unit != ("ids" if is_text else "words"):
                item_trims = (
                    (*_TRIMS, "deleted") if unit == "ids" else _TRIMS[: 1 if is_text else 2]
                )
                yield from (_Rule(path, unit, *each) for each in product(item_trims, row_trims))

    def _drop_batches_before(self, match: _Match) -> None:
        """Forget the batches before a match, except those that were prefetched together with it."""
        window = self._windows[match.dataset]
        position = next(n for n, items in enumerate(window.batches) if items is match.items)
        window.backlog = min(window.backlog, len(window.batches) - position)
        del window.batches[: max(min(position, len(window.batches) - window.burst), 0)]

    def _by_ids(self, ids: Sequence[str]) -> list[SampleIdentity] | None:
        """Identify the rows by the user's `ids`, if one field of the items holds them all."""
        sources: defaultdict[str, list[_Source]] = defaultdict(list)
        for dataset, items in self._batches():
            for column in [items.ids or [], *items.numbers, *items.labels.values()]:
                if set(ids) <= set(values := list(map(str, column))):
                    for position, value in enumerate(values):
                        sources[value].append((dataset, items, position))
        return [common_identity(sources[id]) for id in ids] if sources else None

    def _any_recent(self) -> SampleIdentity:
        """Return an identity whose candidates are all recent items, if they are of one dataset."""
        *others, (dataset, window) = self._windows.items()
        is_stale = self._calls - window.call >= _CALLS_PER_BATCH * window.size
        if is_stale or any(each.call == window.call for _, each in others):
            return SampleIdentity()
        indices = {index for items in window.batches for index in items.indices or [None]}
        if None in indices or len(indices) > _MOST_CANDIDATES:
            return SampleIdentity(dataset)
        return SampleIdentity(dataset, candidates=sorted(indices))  # type: ignore[arg-type]


def _column(items: Items, rule: _Rule, used_ids: set[int]) -> Sequence[Tokens] | None:
    """Return the tokens that `rule` reads from each item, or None if it does not apply."""
    column = items.labels.get(rule.field)
    if column and rule.unit == "words":
        return [tuple(str(text).split()) for text in column]
    if column and rule.item_trim == "deleted":
        return [tuple(filter(used_ids.__contains__, ids)) for ids in column]
    return column and _trimmed(column, rule.item_trim)


def _inner_ids(match: _Match, label_field: FieldPath, used_ids: set[int]) -> set[int]:
    """Return the unused ids that stand between used ones, in the items that reached the loss."""
    found: set[Any] = set()
    for label in match.pairing.proven:
        if len(positions := match.pairing.items[label]) == 1:
            ids = match.items.labels[label_field][positions[0]]
            used = [position for position, id in enumerate(ids) if id in used_ids]
            found.update(ids[used[0] : used[-1]] if used else ())
    return {id for id in found - used_ids if id >= 0}  # negative ids are markers


def _trimmed(labels: list, trim: str) -> list | None:
    """Remove the padding, or the first or last id that all labels share. None if there is none."""
    if trim == "none":
        return labels
    if not all(labels):
        return None
    if trim == "padding":
        [(pad, _)] = Counter(label[-1] for label in labels).most_common(1)
        ends = (max((n + 1 for n, id in enumerate(x) if id != pad), default=0) for x in labels)
        is_padded = len(set(map(len, labels))) == 1
        return [x[:end] for x, end in zip(labels, ends, strict=True)] if is_padded else None
    start, stop = int(trim != "last"), int(trim != "first")
    if len({(label[:start], label[len(label) - stop :]) for label in labels}) > 1:
        return None
    return [label[start : len(label) - stop] for label in labels]


def _is_proven(
    rule: _Rule, evidence: _Evidence, matches: list[_Match], head: _Head, batches: int, rows: int
) -> bool:
    """Add a call's matches to the rule's evidence, and return whether chance is now ruled out.

    A token counts as predicted if its id was known before, and its label is not a repetition.
    `batches` is the number of those that the call, with its `rows`, was compared with.
    """
    evidence.calls += 1
    pairing = matches[0].pairing
    learned, tokens = len(pairing.learned), sum(map(len, pairing.proven))
    if len(matches) == 1:
        evidence.table.update(pairing.learned)
        if evidence.predicted < _PROOF * _MANY_BATCHES:
            evidence.predicted += sum(map(len, pairing.proven - evidence.labels)) - learned
            evidence.labels |= pairing.proven
    needed = _PROOF * min(batches, _MANY_BATCHES)
    if evidence.calls == head.calls and batches < _MANY_BATCHES:  # it has explained every call
        needed = _PROOF
        if rule[1:] == ("ids", "none", "none"):
            return True
        if batches == 1 and matches[0].items.count == rows:
            return rows == 1 or evidence.predicted >= _PROOF_IN_ONE_BATCH
    # A table that has to learn most of a call's tokens would fit other labels too.
    return evidence.predicted >= needed and tokens > 0 and tokens - learned >= min(learned, _PROOF)


def _identities(
    call: LossCall, labels: list[Label], matches: list[_Match], rule: _Rule, head: _Head
) -> list[SampleIdentity]:
    """Return each row's identity. Items with the same label are told apart only by their size."""
    dataset, items, pairing = matches[0]
    sources = [
        [(m.dataset, m.items, n) for m in matches for n in m.pairing.items[x]] for x in labels
    ]
    is_ambiguous = len(matches) == 1 and any(len(each) > 1 for each in sources)
    if is_ambiguous and items.sizes and items.count == len(call) and head.frames_follow_sizes:
        positions = _by_size(labels, call.batch.frames.tolist(), pairing, items.sizes)
        head.frames_follow_sizes = positions is not None
        sources = [[(dataset, items, n) for n in each] for each in positions or ()] or sources
    return [common_identity(each, rule.field) for each in sources]


def _by_size(
    labels: list[Label], frames: list[int], pairing: Pairing, sizes: Sequence[int]
) -> list[list[int]] | None:
    """Return the items that each row may be, or None unless frames are proportional to sizes."""
    size_of: dict[int, int] = {}
    for label, count in Counter(labels).items():
        rows = sorted((n for n, x in enumerate(labels) if x == label), key=frames.__getitem__)
        if len(pairing.items[label]) != count:  # the table is not complete yet
            return [pairing.items[label] for label in labels]
        size_of.update(zip(rows, sorted(sizes[n] for n in pairing.items[label]), strict=True))
    points, ratio = (
        sorted({(size_of[n], x) for n, x in enumerate(frames)}),
        sum(frames) / sum(sizes),
    )
    if any(a[0] == b[0] or a[1] > b[1] for a, b in pairwise(points)):
        return None
    if any(abs(ratio * size - count) > _ROUNDING for size, count in points):
        return None
    rows_and_frames = zip(labels, frames, strict=True)
    return [[n for n in pairing.items[x] if (sizes[n], f) in points] for x, f in rows_and_frames]


def common_identity(sources: list[_Source], label_field: FieldPath | None = None) -> SampleIdentity:
    """Return the identity of a row that is one of `sources`: the fields that they all share."""
    found = []
    for dataset, items, n in sources:
        labels = items.labels.get(label_field)  # type: ignore[arg-type]
        texts = labels if labels and isinstance(labels[n], str) else items.texts
        columns: Any = items.indices, items.ids, texts, items.paths
        index, id, text, path = [each[n] if each else None for each in columns]
        found.append(SampleIdentity(dataset, index, id, text, (), path))
    if len(found) == 1:
        return found[0]
    values = [set(each) for each in zip(*found, strict=True)]
    shared = SampleIdentity._make(min(each) if len(each) == 1 else None for each in values)
    if shared.dataset is None:
        return shared._replace(index=None)
    is_listed = shared.index is None and None not in values[1]
    return shared._replace(candidates=sorted(values[1])) if is_listed else shared
