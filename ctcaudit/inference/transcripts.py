"""Map the tokens of a label back to its transcript as the dataset has it.

Cleaning may change case, drop punctuation, spell out numbers or run a user's function, so it cannot
be undone. Instead the text that the tokens spell is aligned with the transcript: first by whole
words, and then by the characters between and within those.
"""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ctcaudit.labels import Labeler

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_WORDS = re.compile(r"\w(.*\w)?", re.DOTALL)


def token_offsets(text: str, ids: np.ndarray, labeler: Labeler) -> np.ndarray:
    """Return the (L, 2) range [start, end) of characters in `text` that each token came from.

    Starts and ends never decrease. Tokens that replace other characters, as `twenty` does `20`,
    all get the range of those. A token with nothing to stand for gets an empty range.
    """
    spellings = _spellings(ids.tolist(), labeler)
    spelled = "".join(spellings)
    ranges = np.full((len(spelled) + 1, 2), len(text))
    cuts = [(0, 0), *_shared_word_bounds(text, spelled), (len(text), len(spelled))]
    for (a, c), (b, d) in pairwise(cuts):
        ranges[c:d] = a + _character_ranges(text[a:b], spelled[c:d])
    bounds = list(accumulate(map(len, spellings), initial=0))
    # The space with which a subword token opens a word is not part of that word.
    firsts = [
        end - len(each.lstrip() or each) for end, each in zip(bounds[1:], spellings, strict=True)
    ]
    lasts = np.maximum(np.array(bounds[1:], int) - 1, firsts).astype(int)
    return np.stack([ranges[firsts, 0], ranges[lasts, 1]], axis=1)


def written_range(text: str, offsets: np.ndarray, first: int, stop: int) -> tuple[int, int]:
    """Return the characters [start, end) of `text` that stand for the tokens [first, stop).

    `offsets` are from `token_offsets`. The range takes in adjoining letters that cleaning dropped.
    For no tokens, it is the words that cleaning dropped there, or else an empty range.
    """
    left = next((end for start, end in offsets[:first][::-1] if text[start:end].strip()), 0)
    right = next((start for start, end in offsets[stop:] if text[start:end].strip()), len(text))
    if first == stop:
        if dropped := _WORDS.search(text, left, right):
            return dropped.span()
        place = int(offsets[first, 0] if first < len(offsets) else left)
        return place, place
    start, end = int(offsets[first, 0]), int(offsets[stop - 1, 1])
    while start > left and _is_letter(text[start - 1]):
        start -= 1
    while end < right and _is_letter(text[end]):
        end += 1
    return start, end


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def _equal_runs(first: list[str], second: list[str]) -> list[Any]:
    """Return (start in first, start in second, length) of each common run, and last the ends."""
    from rapidfuzz.distance import Indel  # late: a training step needs none of it

    return Indel.opcodes(first, second).as_matching_blocks()


def _spellings(ids: list[int], labeler: Labeler) -> list[str]:
    """Return the text that each token adds to a label, with the space before it, if any."""
    vocabulary, utf8 = labeler.vocabulary, codecs.getincrementaldecoder("utf-8")("replace")
    special = {vocabulary.unknown: "\ufffd", vocabulary.space: " "} if vocabulary else {}

    @cache
    def spelling(id: int) -> str | bytes:
        if byte := _BYTE_TOKEN.fullmatch(labeler.token(id)):
            return bytes.fromhex(byte[1])
        return special.get(id) or labeler.decode([id, id])[len(labeler.decode([id])) :]

    return [each if isinstance(each, str) else utf8.decode(each) for each in map(spelling, ids)]


@cache
def _folded(character: str) -> str:
    """Return a character without its case and accents. The result may have any length."""
    letters = " " if character.isspace() else unicodedata.normalize("NFKD", character).casefold()
    return "".join(c for c in letters if not unicodedata.combining(c))


def _shared_word_bounds(text: str, spelled: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end, in both texts, of each word that they have in common."""
    words: list[list[re.Match[str]]] = [[], []]
    keys: list[list[str]] = [[], []]
    for side, each in enumerate((text, spelled)):
        for word in re.finditer(r"\S+", each):
            if key := "".join(filter(str.isalnum, "".join(map(_folded, word[0])))):
                words[side].append(word)
                keys[side].append(key)
    for a, b, size in _equal_runs(*keys):
        for ours, theirs in zip(words[0][a : a + size], words[1][b : b + size], strict=True):
            yield from zip(ours.span(), theirs.span(), strict=True)


def _character_ranges(text: str, spelled: str) -> np.ndarray:
    """Return the range in `text` of each character of `spelled`."""
    ranges = np.zeros((len(spelled), 2), int)
    ours = theirs = 0  # the ends of the last run of equal characters
    folded = ([*map(_folded, each)] for each in (text, spelled))
    for a, b, size in _equal_runs(*folded):
        unmatched = text[ours:a]
        start = a - len(unmatched.lstrip())
        ranges[theirs:b] = start, start + len(unmatched.strip())
        ranges[b : b + size] = a + np.arange(size)[:, None] + [0, 1]
        ours, theirs = a + size, b + size
    return ranges
