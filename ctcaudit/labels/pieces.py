"""What a tokenizer returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from ctcaudit.ctc.counting import offsets_of


@dataclass(frozen=True)
class Pieces:
    """A block of split transcripts. Row n is codes[offsets[n]:offsets[n + 1]].

    Equal pieces have equal codes, which are small and not negative. `name` spells one.

    are_ids:  the codes are the model's own ids instead, as a column or a user's function gave them.
    problems: the rows that a user's function failed on, with the cause.
    """

    codes: np.ndarray
    offsets: np.ndarray
    name: Callable[[int], str]
    are_ids: bool = False
    problems: dict[int, str] = field(default_factory=dict)

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], name: Callable[[int], str]) -> "Pieces":
        """Pieces from one list of codes for each row."""
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets, name)

    def between(self, start: Sequence[int], end: Sequence[int]) -> "Pieces":
        """Put the codes of `start` before each row, and those of `end` after it."""
        rows, added = len(self.offsets) - 1, len(start) + len(end)
        bounds = np.column_stack([self.offsets[:-1]] * len(start) + [self.offsets[1:]] * len(end))
        codes = np.insert(
            self.codes.astype(np.int64), bounds.ravel(), np.tile([*start, *end], rows)
        )
        return replace(self, codes=codes, offsets=self.offsets + added * np.arange(rows + 1))

    def without(self, unwanted: np.ndarray) -> "Pieces":
        """Leave out the pieces where a mask over `codes` is true."""
        removed = np.searchsorted(np.flatnonzero(unwanted), self.offsets)
        return replace(self, codes=self.codes[~unwanted], offsets=self.offsets - removed)

    def with_rows(self, rows: np.ndarray, other: "Pieces") -> "Pieces":
        """Put `other`, whose codes extend these, in place of the rows where a mask is true."""
        old_lengths = np.diff(self.offsets)
        lengths = old_lengths.copy()
        lengths[rows] = np.diff(other.offsets)
        replaced = np.repeat(rows, lengths)
        codes = np.empty(len(replaced), np.int32)
        codes[replaced] = other.codes
        codes[~replaced] = self.codes[np.repeat(~rows, old_lengths)]
        return Pieces(codes, offsets_of(lengths), other.name)
