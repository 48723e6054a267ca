"""Find invisible characters, and letters that are spelled in two ways, such as NFC and NFD."""

import unicodedata
from collections import defaultdict
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.labels.pieces import Pieces, TokenCounts, count_codes, count_pieces
from ctcaudit.util.columns import numbers_of

_POINT_BITS = 21
_FIRST_ACCENTED = ord("À")
_TWO_PART_VOWEL_SCRIPTS = range(0x900, 0x1C00)  # Devanagari to Balinese
_HANGUL_VOWELS_AND_FINALS = range(0x1161, 0x11C3)

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_NO_BREAK_SPACES = [0xA0, 0x2007, 0x202F]
_DIRECTION_MARKS = [0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ZERO_WIDTH_SPACE, _SOFT_HYPHEN, _WORD_JOINER, _BYTE_ORDER_MARK = 0x200B, 0xAD, 0x2060, 0xFEFF

# The joiners U+200C and U+200D are left out: they are spelling in Persian and in Indic scripts.
_INVISIBLE = {*_CONTROLS, *_NO_BREAK_SPACES, *_DIRECTION_MARKS}
_INVISIBLE |= {_ZERO_WIDTH_SPACE, _SOFT_HYPHEN, _WORD_JOINER, _BYTE_ORDER_MARK}

# These are correct beside some characters: French punctuation, digits and Mongolian suffixes take a
# no-break space, and Thai, Lao, Myanmar and Khmer separate words with a zero-width one.
_SPELLING_BESIDE = (
    (_NO_BREAK_SPACES, [*map(ord, ":;!?«»‹›0123456789"), *range(0x1800, 0x18B0)]),
    ([_ZERO_WIDTH_SPACE], [*range(0xE00, 0xF00), *range(0x1000, 0x10A0), *range(0x1780, 0x1800)]),
)


def code_points(token: str) -> str:
    """Return the Unicode numbers of a token's characters.

    >>> code_points("e\\u0301")
    'U+0065 U+0301'
    """
    return " ".join(f"U+{ord(character):04X}" for character in token)


def count_spellings(characters: Pieces) -> TokenCounts:
    """Count each letter that Unicode can write in more than one way, as it is written here."""
    present = [point for point in characters.counts if point >= _FIRST_ACCENTED]
    spellings: TokenCounts = {}
    if composed := list(filter(_decomposes, present)):
        spellings |= count_pieces(characters, _positions(characters.codes, composed))
    if marks := list(filter(_is_mark, present)):
        spellings |= _count_clusters(characters, _positions(characters.codes, marks))
    return spellings


def mixed_spellings(spellings: TokenCounts) -> list[list[str]]:
    """Return the spellings, commonest first, of each letter that is written in several ways."""
    letters = defaultdict(list)
    for spelling in sorted(spellings, key=lambda spelling: (-spellings[spelling].times, spelling)):
        letters[unicodedata.normalize("NFC", spelling)].append(spelling)
    return [ways for _, ways in sorted(letters.items()) if len(ways) > 1]


@cache
def _decomposes(point: int) -> bool:
    return not unicodedata.is_normalized("NFD", chr(point))


@cache
def _is_mark(point: int) -> bool:
    """Return whether normalization can merge this with the previous character, or move it."""
    return bool(unicodedata.combining(chr(point))) or point in _second_parts()


@cache
def _second_parts() -> set[int]:
    decomposed = (unicodedata.normalize("NFD", chr(point)) for point in _TWO_PART_VOWEL_SCRIPTS)
    return {ord(part) for parts in decomposed for part in parts[1:]} | {*_HANGUL_VOWELS_AND_FINALS}


def _positions(points: np.ndarray, wanted: list[int]) -> np.ndarray:
    table = np.zeros(wanted[-1] + 2, bool)
    table[wanted] = True
    return np.flatnonzero(table.take(points, mode="clip"))


def _count_clusters(characters: Pieces, marks: np.ndarray) -> TokenCounts:
    """Count each base with its first mark, or its first two, packed into one integer."""
    points = characters.codes
    attached = np.zeros(len(points) + 2, bool)
    attached[marks] = True
    attached[characters.offsets] = False  # a mark that starts a row has no base
    bases = marks[attached[marks] & ~attached[marks - 1]] - 1
    second = np.where(attached[bases + 2], points.take(bases + 2, mode="clip"), 0)
    keys = (points[bases].astype(np.int64) << _POINT_BITS | points[bases + 1]) << _POINT_BITS
    keys |= second
    column = pa.Array.from_buffers(pa.int64(), len(keys), [None, pa.py_buffer(keys)])
    encoded = pc.dictionary_encode(column)  # hashing, where np.unique would sort
    names = list(map(_unpack, encoded.dictionary.to_pylist()))
    return count_codes(
        numbers_of(encoded.indices, np.int32), bases, characters.offsets, names.__getitem__
    )


def _unpack(key: int) -> str:
    points = [key >> shift * _POINT_BITS & (1 << _POINT_BITS) - 1 for shift in (2, 1, 0)]
    return "".join(map(chr, points if points[-1] else points[:-1]))


def count_invisible(characters: Pieces) -> TokenCounts:
    """Count each invisible character in a block of transcripts that is split into characters."""
    if not (present := sorted(_INVISIBLE.intersection(characters.counts))):
        return {}
    points = characters.codes
    places = _positions(points, present)
    starts_a_row = np.isin(places, characters.offsets)
    ends_a_row = np.isin(places + 1, characters.offsets)
    before = np.where(starts_a_row, 0, points.take(places - 1, mode="clip"))
    after = np.where(ends_a_row, 0, points.take(places + 1, mode="clip"))
    spelling = np.zeros(len(places), bool)
    for marks, neighbours in _SPELLING_BESIDE:
        beside = np.isin(before, neighbours) | np.isin(after, neighbours)
        spelling |= np.isin(points[places], marks) & beside
    return count_pieces(characters, places[~spelling])
