"""Finds the characters that take a label, or change one, but cannot be seen in a transcript."""

import numpy as np

from ctcaudit.labels.pieces import Pieces
from ctcaudit.labels.token_counts import TokenCounts, count_pieces

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_NO_BREAK_SPACES = [0xA0, 0x2007, 0x202F]
_DIRECTION_MARKS = [0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ZERO_WIDTH_SPACE, _SOFT_HYPHEN, _WORD_JOINER, _BYTE_ORDER_MARK = 0x200B, 0xAD, 0x2060, 0xFEFF

# The joiners U+200C and U+200D are left out: they are spelling in Persian and in Indic scripts.
_INVISIBLE = np.zeros(_BYTE_ORDER_MARK + 2, bool)
_INVISIBLE[[*_CONTROLS, *_NO_BREAK_SPACES, *_DIRECTION_MARKS]] = True
_INVISIBLE[[_ZERO_WIDTH_SPACE, _SOFT_HYPHEN, _WORD_JOINER, _BYTE_ORDER_MARK]] = True

# Beside these a character is spelling too: French punctuation, digits and Mongolian suffixes take a
# no-break space, and Thai, Lao, Myanmar and Khmer part their words with a zero-width one.
_SPELLING_BESIDE = (
    (_NO_BREAK_SPACES, [*map(ord, ":;!?«»‹›0123456789"), *range(0x1800, 0x18B0)]),
    ([_ZERO_WIDTH_SPACE], [*range(0xE00, 0xF00), *range(0x1000, 0x10A0), *range(0x1780, 0x1800)]),
)


def count_invisible(characters: Pieces) -> TokenCounts:
    """Count each invisible character in a block of transcripts that is split into characters."""
    points = characters.codes
    if (
        points.dtype == np.uint8
        and 0x20 <= points.min(initial=0x20) <= points.max(initial=0x20) < 0x7F
    ):
        return {}
    places = np.flatnonzero(_INVISIBLE.take(points, mode="clip"))
    starts_a_row = np.isin(places, characters.offsets)
    ends_a_row = np.isin(places + 1, characters.offsets)
    before = np.where(starts_a_row, 0, points.take(places - 1, mode="clip"))
    after = np.where(ends_a_row, 0, points.take(places + 1, mode="clip"))
    spelling = np.zeros(len(places), bool)
    for marks, neighbours in _SPELLING_BESIDE:
        beside = np.isin(before, neighbours) | np.isin(after, neighbours)
        spelling |= np.isin(points[places], marks) & beside
    return count_pieces(characters, places[~spelling])
