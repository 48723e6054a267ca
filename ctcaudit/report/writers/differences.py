"""Find where a label and the model's decoding differ."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Stretch = tuple[int, int]  # [start, stop) in a text

# Thai, Lao, Burmese, Khmer, Chinese and Japanese have no spaces, so each character is a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\uffef\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\s{UNSPACED}]+|\S")
_CHARACTER = re.compile(".", re.DOTALL)


class Difference(NamedTuple):
    """A range of the label and the range of the decoding that replaces it. One may be empty."""

    label: Stretch
    decoded: Stretch


def differences(label: str, decoded: str, whole_words: bool = False) -> list[Difference]:
    """Return the runs of words that differ, or of characters if only the spacing does.

    Texts of a single word are compared by characters too, unless `whole_words` is true.
    Case, accents and punctuation that the decoding lacks count only if nothing else differs.

    >>> differences("Good mourning, José!", "GOOD MORNING JOSE")
    [Difference(label=(5, 14), decoded=(5, 12))]
    >>> differences("the cat sat", "the hat sat")
    [Difference(label=(4, 7), decoded=(4, 7))]
    >>> differences("the sat", "the cat sat")
    [Difference(label=(4, 4), decoded=(4, 7))]
    >>> differences("40712", "40212")
    [Difference(label=(2, 3), decoded=(2, 3))]
    >>> differences("Mourning", "MORNING")
    [Difference(label=(2, 3), decoded=(2, 2))]
    """
    one_case, plain = decoded in (decoded.upper(), decoded.lower()), decoded.isascii()

    def as_the_model_writes(word: str) -> str:
        word = unicodedata.normalize("NFKD", word) if plain else word
        kept = "".join(each for each in word if each.isalnum() or each in decoded)
        return kept.casefold() if one_case else kept

    is_one_word = _WORD.fullmatch(label) and _WORD.fullmatch(decoded)
    unit = _CHARACTER if is_one_word and not whole_words else _WORD
    return (
        _between(label, decoded, unit, as_the_model_writes)
        or _between(label, decoded, unit)
        or character_differences(label, decoded)
    )


def span_range(label: str, span: Mapping[str, Any]) -> Stretch | None:
    """Return where a span lies in the label: as it states, or where its text occurs just once."""
    if "start_char" in span:
        return span["start_char"], span["end_char"]
    pattern = rf"(?<![^\W{UNSPACED}]){re.escape(span['label'])}(?![^\W{UNSPACED}])"
    found = list(re.finditer(pattern, label, re.IGNORECASE)) if span["label"] else []
    return found[0].span() if len(found) == 1 else None


def touches(text: str, first: Stretch, second: Stretch) -> bool:
    """Return whether two ranges of a text overlap, or have no letter or digit between them."""
    return not any(map(str.isalnum, text[min(first[1], second[1]) : max(first[0], second[0])]))


def character_differences(label: str, decoded: str) -> list[Difference]:
    """Return the runs of characters that differ."""
    return _between(label, decoded, _CHARACTER)


def _between(
    label: str, decoded: str, unit: re.Pattern[str], key: Callable[[str], str] = str
) -> list[Difference]:
    from rapidfuzz.distance import Indel  # late, since most reports have no decoding

    ours, theirs = ([m for m in unit.finditer(text) if key(m[0])] for text in (label, decoded))
    edits = Indel.opcodes([key(each[0]) for each in ours], [key(each[0]) for each in theirs])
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
