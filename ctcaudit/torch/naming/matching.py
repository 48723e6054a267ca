"""Pairs the rows of a loss with the items of one batch, which collating may have sorted."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from itertools import chain, pairwise
from operator import eq
from statistics import StatisticsError, correlation
from typing import Any, NamedTuple

from ctcaudit.torch.naming.items import Items, Place, Tokens

Spellings = dict[Place, dict[Any, int]]  # the id that each token of a field has turned into

# With less than this, a wrong batch could agree by chance.
_TELLING_REPEATS, _TELLING_LENGTHS, _TELLING_FRAMES = 4, 4, 5
_CORRELATED = 0.75
_ROUNDING = 2  # frames by which strides may move a length off its straight line


class Evidence(IntEnum):
    """What the rows of the loss and the items have in common."""

    COUNT = 0  # only their number
    SIZES = 1  # the frames grow with the inputs
    LENGTHS = 2  # the labels are as long as a field, or longer by a constant
    PATTERNS = 3  # a field repeats its tokens in the same places as the labels do
    RENAMED = 4  # one table turns a field into the labels
    EQUAL = 5


class LossRows:
    """The labels and the input lengths of one call."""

    def __init__(self, labels: list[tuple[int, ...]], frames: list[int], classes: int) -> None:
        self.labels, self.frames, self.classes = labels, frames, classes

    @property
    def repeats(self) -> list[int]:
        """The equal neighbours in each label."""
        return list(map(_repeats, self.labels))

    @property
    def all_fit(self) -> bool:
        """Whether each label fits its frames. Twice its length always does."""
        for label, frames in zip(self.labels, self.frames, strict=True):
            if frames < 2 * len(label) and frames < len(label) + _repeats(label):
                return False
        return True

    @cached_property
    def patterns(self) -> list[tuple[int, ...]]:
        """Each label with its ids replaced by the place where they first occur."""
        return list(map(_pattern, self.labels))

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the rows go by input length, as after a collate function that sorts."""
        return _is_sorted(self.frames)


class Match(NamedTuple):
    """`items` has each row's place in the batch, or None where that cannot be told.

    is_telling: whether the evidence also tells this batch from any other.
    field:      the one that holds the labels.
    """

    evidence: Evidence
    is_telling: bool
    items: Sequence[int | None]
    field: Place | None = None


def match(rows: LossRows, items: Items, spellings: Spellings) -> Match | None:
    """The best way to pair them. None if they cannot be the same samples."""
    for place, column in items.columns.items():
        for labels in _as_ids(column, spellings.get(place)):
            if labels == rows.labels or not Counter(rows.labels) - Counter(labels):
                order = _by_keys(rows, items, rows.labels, labels)
                return Match(Evidence.EQUAL, any(rows.labels), order, place)
    if len(rows.labels) != items.count:
        return None
    found = [_by_likeness(rows, items, place) for place in items.columns]
    if best := max(filter(None, found), key=lambda each: each[:2], default=None):
        return best
    same = [0] * items.count
    # These labels have been found in this dataset's items before, and are not in these.
    order = _by_keys(rows, items, same, same, is_strange=bool(spellings))
    if len(set(rows.frames)) >= _TELLING_FRAMES and sizes_agree(rows, items, exactly=True):
        return Match(Evidence.SIZES, not rows.is_sorted, order)
    return Match(Evidence.COUNT, False, order)


def sizes_agree(
    rows: LossRows, items: Items, order: Sequence[Any] | None = None, exactly: bool = False
) -> bool | None:
    """Whether larger inputs have more frames, `exactly` in proportion if that is asked.

    None if either is the same throughout.
    """
    if len(set(rows.frames)) == 1 or not items.sizes:
        return None
    for sizes in items.sizes:
        paired = zip(range(items.count) if order is None else order, rows.frames, strict=False)
        pairs = sorted((sizes[item], frames) for item, frames in paired if item is not None)
        grow = pairs and pairs[0][0] < pairs[-1][0] and never_fall([y for _, y in pairs])
        if grow and (not exactly or _are_in_line(pairs)):
            return True
    return False


def never_fall(values: Sequence[float]) -> bool:
    """Whether they are in ascending order."""
    return all(a <= b for a, b in pairwise(values))


def _is_sorted(values: list[int]) -> bool:
    ascending = sorted(values)
    return ascending[0] < ascending[-1] and ascending in (values, values[::-1])


def _are_in_line(points: list[tuple[float, int]]) -> bool:
    (left, low), (right, high) = points[0], points[-1]
    slope = (high - low) / (right - left)
    return all(abs(low + slope * (x - left) - y) <= _ROUNDING for x, y in points)


def _as_ids(column: list[Tokens], spelling: dict[Any, int] | None) -> Iterator[list[Any]]:
    """The labels that a field would give: as it is, without padding, or by a known table."""
    if spelling:
        yield [tuple(map(spelling.get, tokens)) for tokens in column]
    if not isinstance(column[0], str):
        yield column
        if column[0] and len(set(map(len, column))) == 1:
            [(pad, _)] = Counter(tokens[-1] for tokens in column).most_common(1)
            yield [_without(pad, tokens) for tokens in column]


def _without(pad: Any, tokens: Tokens) -> Tokens:
    end = len(tokens)
    while end and tokens[end - 1] == pad:
        end -= 1
    return tokens[:end]


def _by_likeness(rows: LossRows, items: Items, place: Place) -> Match | None:
    """For a field that holds the labels as text, or under other ids."""
    column, lengths = items.columns[place], list(map(len, rows.labels))
    own_lengths = list(map(len, column))
    if own_lengths == lengths:
        pairs = set(zip(chain(*column), chain(*rows.labels), strict=True))
        if len(pairs) == len(dict(pairs)) and sum(lengths) - len(pairs) >= _TELLING_REPEATS:
            order = _by_keys(rows, items, rows.labels, rows.labels)
            return Match(Evidence.RENAMED, True, order, place)
    varied = len(set(lengths)) >= _TELLING_LENGTHS
    if sorted(own_lengths) == sorted(lengths):
        patterns = list(map(_pattern, column))
        if Counter(patterns) == Counter(rows.patterns):
            repeats = sum(len(each) - len(set(each)) for each in patterns)
            order = _by_keys(rows, items, rows.patterns, patterns)
            return Match(Evidence.PATTERNS, varied or repeats >= _TELLING_REPEATS, order, place)
    extra = Counter(ours - own for ours, own in zip(lengths, own_lengths, strict=True))
    if varied and 4 * max(extra.values()) >= 3 * items.count:
        same = [0] * items.count
        return Match(Evidence.LENGTHS, True, _by_keys(rows, items, same, same))
    return None


def _repeats(label: tuple[int, ...]) -> int:
    return sum(map(eq, label, label[1:]))


def _pattern(tokens: Sequence[Any]) -> tuple[int, ...]:
    firsts: dict[Any, int] = {}
    return tuple(firsts.setdefault(token, n) for n, token in enumerate(tokens))


def _by_keys(
    rows: LossRows,
    items: Items,
    row_keys: Sequence[Hashable],
    item_keys: Sequence[Hashable],
    is_strange: bool = False,
) -> Sequence[int | None]:
    """Pair equal keys. Items that share one are told apart by their order, or by their size."""
    if row_keys == item_keys and (
        len(set(row_keys)) == len(row_keys) or _keeps_order(rows, items, is_strange)
    ):
        return range(items.count)
    groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, keys in enumerate((row_keys, item_keys)):
        for n, key in enumerate(keys):
            groups[key][side].append(n)
    order: list[int | None] = [None] * len(row_keys)
    by_size = order.copy()
    for own_rows, own_items in groups.values():
        if len(own_items) == 1:
            for row in own_rows:
                order[row] = by_size[row] = own_items[0]
        elif len(own_items) == len(own_rows) and items.sizes and rows.is_sorted:
            places = [_ranks(sizes, own_items) for sizes in items.sizes]
            for rank, row in _ranks(rows.frames, own_rows).items():
                if len(found := {each.get(rank) for each in places}) == 1:
                    by_size[row] = found.pop()
    # Two rows are always in order, and in line.
    is_sure = items.reordered or len(by_size) - by_size.count(None) > 2
    return by_size if is_sure and sizes_agree(rows, items, by_size, exactly=True) else order


def _ranks(values: Sequence[float], members: list[int]) -> dict[int, int]:
    """The member at each rank by its value, but for those that share theirs."""
    times = Counter(values[each] for each in members)
    ranked = enumerate(sorted(members, key=values.__getitem__))
    return {rank: each for rank, each in ranked if times[values[each]] == 1}


def _keeps_order(rows: LossRows, items: Items, is_strange: bool) -> bool:
    """Whether the rows are in the sampler's order, where their labels leave that open."""
    agree = sizes_agree(rows, items)
    if items.reordered or agree is False:
        return False
    if rows.is_sorted:  # then sorting must have had nothing to change
        step = 1 if rows.frames[0] < rows.frames[-1] else -1
        return bool(agree) and all(never_fall(sizes[::step]) for sizes in items.sizes)
    if agree:
        return True
    lengths = list(map(len, rows.labels))
    fields = [list(map(len, column)) for column in items.columns.values()]
    if len(lengths) > 2 and _is_sorted(lengths) and items.reordered is None:
        step = 1 if lengths[0] < lengths[-1] else -1
        if not any(_is_sorted(own) and never_fall(own[::step]) for own in fields):
            return False
    likeness = [1 if own == lengths else _correlation(own, lengths) for own in fields]
    if max(likeness, default=0) > _CORRELATED:
        return True
    if items.reordered is False:  # but the step may sort
        return not is_strange and max(likeness, default=0) >= 0
    are_unrelated = len(set(lengths)) > 1 and any(len(set(own)) > 1 for own in fields)
    looks_sorted = abs(_correlation(range(len(lengths)), lengths)) > _CORRELATED
    return not (is_strange or items.sizes or are_unrelated or looks_sorted)


def _correlation(first: Sequence[int], second: Sequence[int]) -> float:
    with suppress(StatisticsError):  # one of them is constant
        return correlation(first, second)
    return 0.0
