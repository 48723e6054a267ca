"""Count on concatenated labels. A label needs one frame per id, plus one per repeat."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Real

import numpy as np

from ctcaudit.errors import InputError


def min_frames(label: str | Sequence[int] | Sequence[str] | np.ndarray) -> int:
    """Return the fewest frames on which CTC can emit `label`, a string or a sequence of ids.

    >>> min_frames("hello")
    6
    """
    tokens = label.tolist() if hasattr(label, "tolist") else label
    kinds = set(map(type, tokens)) if isinstance(tokens, Sequence) else {object}
    if not all(issubclass(kind, str | Real) for kind in kinds):
        raise InputError("this is not one label", "Give a string, or one flat sequence of tokens.")
    if kinds != {str} and any(not isinstance(token, str) and token < 0 for token in tokens):
        raise InputError("the label holds a negative id", "Remove the padding first.")
    return len(tokens) + sum(1 for left, right in pairwise(tokens) if left == right)


def count_repeats(ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Count the equal adjacent ids of each label. Each such pair costs one blank frame.

    Label n is ids[offsets[n]:offsets[n + 1]]. offsets has shape (N + 1,), the result (N,).

    >>> count_repeats(np.array([7, 7, 3, 3]), np.array([0, 3, 4]))
    array([1, 0])
    """
    repeated = np.zeros((len(ids) // 64 + 1) * 64, bool)
    np.equal(ids[1:], ids[:-1], out=repeated[1 : len(ids)])
    repeated[offsets] = False  # a pair that spans two labels is not a repeat
    # Count 64 positions at a time: whole words up to each offset, less the bits from it on.
    words = np.packbits(repeated, bitorder="little").view("<u8")
    totals = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word, bit = offsets >> 6, (offsets & 63).astype(np.uint64)
    return np.diff(totals[word] - np.bitwise_count(words[word] >> bit))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Return the (N + 1,) start of each row once all are concatenated, and the last one's end."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def rows_of(positions: np.ndarray | int, offsets: np.ndarray) -> np.ndarray:
    """Return the index of the row that holds each position of the concatenated rows."""
    return np.searchsorted(offsets, positions, "right") - 1
