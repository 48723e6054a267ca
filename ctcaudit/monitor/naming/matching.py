"""Pair the labels of a loss call with one field of a batch's items."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from ctcaudit.monitor.loss_call import Label
from ctcaudit.monitor.naming.items import Tokens

Table = dict[Any, int]  # the id of each character, word or other token
Options = dict[Tokens, list[Label]]  # the labels that each text may have become

_MOST_GUESSED = 8  # texts whose options are tried one by one, which bounds the time


class Pairing(NamedTuple):
    """Which items may have produced each label.

    items:   for each label, the positions of those items in their batch.
    proven:  the labels that are certainly the encoding of an item.
    learned: the table entries that the pairing implies.
    """

    items: dict[Label, list[int]]
    proven: set[Label]
    learned: Table


def pair(
    labels: Counter[Label], column: Sequence[Tokens], table: Table | None, may_guess: bool
) -> Pairing | None:
    """Return how the items in `column` can account for all `labels`, or None if they cannot.

    With no `table`, the items must hold the labels' ids. Otherwise each token has one id, and
    the table has those that are known. The step may have dropped items or changed their order.
    """
    if not set(map(len, labels)) <= set(map(len, column)):
        return None
    items: defaultdict[Any, list[int]] = defaultdict(list)
    unknown: defaultdict[Tokens, list[int]] = defaultdict(list)
    for position, text in enumerate(column):
        ids = text if table is None else tuple(map(table.get, text))
        (unknown[text] if None in ids else items[ids]).append(position)
    proven, learned = labels.keys() & items.keys(), {}
    if table is not None and unknown:
        if Counter(map(len, labels.elements())) - Counter(map(len, column)):
            return None
        free = labels - Counter({ids: len(positions) for ids, positions in items.items()})
        known = {token: table[token] for token in chain(*unknown) if token in table}
        options = {text: [x for x in labels if _fits(text, x, known)] for text in unknown}
        if labels.total() == len(column):  # every item is some row, so its options constrain
            search = _Search(options, known, free, {x: len(own) for x, own in unknown.items()})
            if not (search.propagate() and (not may_guess or search.try_options())):
                return None
            options = search.options | {text: [label] for text, label in search.solved.items()}
            proven.update(search.solved.values())
            learned = {token: id for token, id in search.table.items() if token not in table}
        for text, possible in options.items():
            for label in possible:
                items[label] += unknown[text]
    if any(len(items[label]) < rows for label, rows in labels.items()):
        return None
    return Pairing(items, proven, learned)


def _fits(text: Tokens, label: Label, table: Table) -> bool:
    """Return whether some extension of `table` encodes `text` as `label`."""
    if len(text) != len(label):
        return False
    new: Table = {}
    for token, id in zip(text, label):  # noqa: B905  # the search spends its time in this loop
        if id != (table[token] if token in table else new.setdefault(token, id)):
            return False
    return True


class _Search:
    """Narrows down which label each text became, given that a token always has the same id.

    It never chooses between two possibilities, so every valid pairing stays within `options`.

    free:   how many rows of each label no text has taken yet.
    counts: how many items hold each text.
    """

    def __init__(
        self, options: Options, table: Table, free: Counter[Label], counts: dict[Tokens, int]
    ) -> None:
        self.options, self.table = dict(options), dict(table)
        self.solved: dict[Tokens, Label] = {}
        self._free, self._counts = free.copy(), counts

    def propagate(self) -> bool:
        """Solve each text that has a single option left. Return False on a contradiction."""
        solved = -1
        while solved < (solved := len(self.solved)):
            for text, labels in list(self.options.items()):
                free, needed, table = self._free, self._counts[text], self.table
                labels = [x for x in labels if free[x] >= needed and _fits(text, x, table)]
                self.options[text] = labels
                if not labels:
                    return False
                if len(labels) == 1:
                    [self.solved[text]] = self.options.pop(text)
                    self.table.update(zip(text, labels[0], strict=True))
                    self._free[labels[0]] -= self._counts[text]
        return True

    def try_options(self) -> bool:
        """Drop the longest texts' options that lead to a contradiction. Return False if all do."""
        for text in sorted(self.options, key=len, reverse=True)[:_MOST_GUESSED]:
            if text in self.options:
                self.options[text] = [x for x in self.options[text] if self._allows(text, x)]
                if not self.propagate():
                    return False
        return True

    def _allows(self, text: Tokens, label: Label) -> bool:
        options = {text: [label]} | {x: own for x, own in self.options.items() if x != text}
        return _Search(options, self.table, self._free, self._counts).propagate()
