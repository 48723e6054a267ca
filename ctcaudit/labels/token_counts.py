"""How often each of some tokens occurs in a block of labels, and where it first does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.counting import rows_of
from ctcaudit.labels.pieces import Pieces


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
    """Count `codes`, which stand at `positions` in the rows that `offsets` bound, by `name`."""
    codes = codes.astype(np.intp)
    times = np.bincount(codes)
    first = np.full(len(times), offsets[-1])
    np.minimum.at(first, codes, positions)
    present = np.flatnonzero(times)
    rows = rows_of(first[present], offsets)
    counts = zip(present.tolist(), times[present].tolist(), rows.tolist(), strict=True)
    return {name(code): TokenCount(count, row) for code, count, row in counts}
