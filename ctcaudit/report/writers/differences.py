"""Find where a label and the model's decoding differ."""

import re
from typing import NamedTuple

Stretch = tuple[int, int]  # [start, stop) in a text

# Thai, Lao, Burmese, Khmer, Chinese and Japanese have no spaces, so each character is a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\uffef\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\s{_UNSPACED}]+|\S")
_CHARACTER = re.compile(".", re.DOTALL)


class Difference(NamedTuple):
    """A range of the label and the range of the decoding that replaces it. One may be empty."""

    label: Stretch
    decoded: Stretch


def differences(label: str, decoded: str) -> list[Difference]:
    """Return the runs of words that differ, or of characters if only the spacing does.

    >>> differences("the cat sat", "the hat sat")
    [Difference(label=(4, 7), decoded=(4, 7))]
    >>> differences("the sat", "the cat sat")
    [Difference(label=(4, 4), decoded=(4, 7))]
    """
    return _between(label, decoded, _WORD) or character_differences(label, decoded)


def character_differences(label: str, decoded: str) -> list[Difference]:
    """Return the runs of characters that differ."""
    return _between(label, decoded, _CHARACTER)


def _between(label: str, decoded: str, unit: re.Pattern[str]) -> list[Difference]:
    from rapidfuzz.distance import Indel  # late, since most reports have no decoding

    ours, theirs = list(unit.finditer(label)), list(unit.finditer(decoded))
    edits = Indel.opcodes([each[0] for each in ours], [each[0] for each in theirs])
    found, a, b = [], 0, 0
    for same in edits.as_matching_blocks():  # the last is empty, and lies at both ends
        if (a, b) != (same.a, same.b):
            found.append(Difference(_stretch(ours, a, same.a), _stretch(theirs, b, same.b)))
        a, b = same.a + same.size, same.b + same.size
    return found


def _stretch(units: list[re.Match[str]], first: int, stop: int) -> Stretch:
    if first < stop:
        return units[first].start(), units[stop - 1].end()
    place = units[first].start() if first < len(units) else units[-1].end() if units else 0
    return place, place
