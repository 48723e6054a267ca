"""The interface of a tokenizer, the pieces that it returns, and counts of those pieces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.counting import offsets_of, rows_of


@dataclass(frozen=True)
class Pieces:
    """A block of split transcripts. Row n is codes[offsets[n]:offsets[n + 1]].

    Equal pieces have equal codes, which are small and not negative. `name` gives a code's text.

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
        """Build pieces from one list of codes for each row."""
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets, name)

    @cached_property
    def counts(self) -> dict[int, int]:
        """Return how often each code occurs."""
        if self.are_ids and len(self.codes) and not 0 <= self.codes.min() <= self.codes.max() < 1e6:
            codes, counts = np.unique(self.codes, return_counts=True)
        else:
            histogram = _histogram(self.codes)
            codes = np.flatnonzero(histogram)
            counts = histogram[codes]
        return dict(zip(codes.tolist(), counts.tolist(), strict=True))

    def surrounded(self, start: Sequence[int], end: Sequence[int]) -> "Pieces":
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
        """Replace the rows where `rows` is true by `other`, whose codes must extend these."""
        old_lengths = np.diff(self.offsets)
        lengths = old_lengths.copy()
        lengths[rows] = np.diff(other.offsets)
        replaced = np.repeat(rows, lengths)
        codes = np.empty(len(replaced), np.int32)
        codes[replaced] = other.codes
        codes[~replaced] = self.codes[np.repeat(~rows, old_lengths)]
        return Pieces(codes, offsets_of(lengths), other.name)


def _histogram(codes: np.ndarray) -> np.ndarray:
    """Return `np.bincount(codes)`. Pillow counts bytes 8 times as fast, as channels of pixels."""
    if codes.dtype != np.uint8 or len(codes) < 1 << 18:  # too few to repay the import
        return np.bincount(codes)
    from PIL import Image

    pixels = len(codes) // 4
    image = Image.frombuffer("RGBA", (pixels, 1), codes, "raw", "RGBA", 0, 1)
    left_over = np.bincount(codes[4 * pixels :], minlength=256)
    return np.reshape(image.histogram(), (4, 256)).sum(axis=0) + left_over


@runtime_checkable
class Tokenizer(Protocol):
    """A tokenizer splits text into pieces, and joins pieces back into text."""

    @property
    def name(self) -> str:
        """Return the tokenizer's name, for a report's header."""

    def split(self, texts: pa.Array) -> Pieces:
        """Split each string of a column that has no nulls."""

    def join(self, pieces: list[str]) -> str:
        """Return the text that these pieces spell."""


class TokenCount(NamedTuple):
    """How often a token occurs, and the first row that holds it."""

    times: int
    row: int


TokenCounts = dict[str, TokenCount]


def count_pieces(pieces: Pieces, positions: np.ndarray) -> TokenCounts:
    """Count the pieces at some positions of a block."""
    return count_codes(pieces.codes[positions], positions, pieces.offsets, pieces.name)


def count_codes(
    codes: np.ndarray, positions: np.ndarray, offsets: np.ndarray, name: Callable[[int], str]
) -> TokenCounts:
    """Count `codes` by name. They stand at `positions` in the rows that `offsets` delimit."""
    codes = codes.astype(np.intp)
    times = np.bincount(codes)
    first = np.full(len(times), offsets[-1])
    np.minimum.at(first, codes, positions)
    present = np.flatnonzero(times)
    rows = rows_of(first[present], offsets)
    counts = zip(present.tolist(), times[present].tolist(), rows.tolist(), strict=True)
    return {name(code): TokenCount(count, row) for code, count, row in counts}
