"""Text handling of NeMo's character models: the parsers and `normalize_transcripts`."""

import re
import string
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import import_extra
from ctcaudit.util.columns import bytes_of

_SYMBOLS = {
    "en": {"+": "plus", "&": "and", "%": "percent"},
    "ru": {"+": "плюс"},  # it runs after the text has been put into Latin letters
}
_SHORT = """ms mrs mr messrs dr drs st co jr sr rev hon sgt capt maj col lt gen prof lb rep ave
    etc jan feb mar apr jun jul aug sep oct nov dec"""
_LONG = """miss misess mister messeurs doctor doctors saint company junior senior reverend honorable
    sergeant captain major colonel lieutenant general professor pounds representative avenue
    et_cetera january february march april june july august september october november december"""
_ABBREVIATIONS = {
    short: long.replace("_", " ") for short, long in zip(_SHORT.split(), _LONG.split(), strict=True)
}
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred"))
_NUMBER = re.compile(r"([0-9]+)\.?")
_PLAIN_WORD = re.compile(r"(0|[1-9][0-9]{0,11})[.!?%]?")
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.")


@dataclass(frozen=True)
class Normalizer:
    """The text normalization of NeMo's `en` and `ru` parsers.

    Whole numbers are spelled out as NeMo spells them. A text with a harder one, such as a price or
    a time, loses all of its numbers. Its label is then as short as it can be, and
    `most_for_numbers` bounds what they add.

    >>> Normalizer("en", tuple(" abcdefghijklmnopqrstuvwxyz"))("Dr. No & co, at 42!")
    'doctor no and co at forty two'
    """

    parser: str
    labels: tuple[str, ...]

    def __str__(self) -> str:
        return f"NeMo's {self.parser} parser"

    def __call__(self, text: str) -> str:
        """Return the normalized text."""
        words = _words(text)
        if _has_complex_numerals(words):
            text = " ".join(word for word in words if not _has_digit(word))
        else:
            text = _NUMBER.sub(lambda match: f" {in_words(int(match[1]))} ", " ".join(words))
        text = _ABBREVIATION.sub(lambda match: _ABBREVIATIONS[match[1]], text)
        return " ".join(text.translate(self._punctuation).split())

    def normalize_simple_rows(self, texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """Normalize a whole column at once, and return a mask of the rows that this gets wrong.

        Those have a number, a symbol that is spelled out, an abbreviation, or more than ASCII.
        """
        is_left = _rows_with(texts, "".join(_SYMBOLS[self.parser]))
        data, offsets = bytes_of(texts)
        if np.any(data == ord(".")):
            found = pc.match_substring_regex(texts, _ABBREVIATION.pattern, ignore_case=True)
            is_left |= np.asarray(found)
        spaces = {code for code in range(128) if chr(code).isspace() or code in self._punctuation}
        table = bytes(ord(" ") if code in spaces else code for code in range(256)).lower()
        data = np.frombuffer(data.tobytes().translate(table), np.uint8)
        is_space = data == ord(" ")
        repeats = 1 + np.flatnonzero(is_space[1:] & is_space[:-1])
        buffers = offsets - repeats.searchsorted(offsets), np.delete(data, repeats)
        joined = pa.LargeStringArray.from_buffers(len(texts), *map(pa.py_buffer, buffers))
        return pc.ascii_trim(joined, " "), is_left

    @cached_property
    def _punctuation(self) -> dict[int, str]:
        spaces = {ord(mark): " " for mark in string.punctuation if mark not in self.labels}
        return spaces | {ord(mark): f" {word} " for mark, word in _SYMBOLS[self.parser].items()}


def in_words(number: int) -> str:
    """Spell out a number below a trillion in English, as the library that NeMo uses does.

    >>> in_words(1987), in_words(2005)
    ('one thousand, nine hundred and eighty-seven', 'two thousand and five')
    """
    if number < 20:
        return _SMALL[number]
    if number < 100:
        tens, units = divmod(number, 10)
        return _TENS[tens - 2] + (f"-{_SMALL[units]}" if units else "")
    size, name = next(scale for scale in _SCALES if number >= scale[0])
    count, rest = divmod(number, size)
    if not rest:
        return f"{in_words(count)} {name}"
    return f"{in_words(count)} {name}{' and' if rest < 100 else ','} {in_words(rest)}"


def most_for_numbers(text: str) -> int:
    """Return an upper bound on the frames needed by the numbers that `Normalizer` leaves out.

    >>> most_for_numbers("just 3"), most_for_numbers("the 3rd") >= len(" third")
    (0, True)
    """
    words, frames = _words(text), 0
    if not _has_complex_numerals(words):
        return 0
    for word in filter(_has_digit, words):
        digits = sum(map(str.isdigit, word))
        symbols = sum(map(word.count, "+&%,."))  # each can become a word
        # Three digits make at most "seven hundred and seventy seven quadrillion ".
        frames += 8 * digits if digits < 3 else 16 * digits
        frames += 3 * (len(word) - digits) + 8 * symbols + 1
    return frames + 20 * text.count("$")  # "dollars and", "cents"


def frames_for_numbers(texts: pa.Array) -> np.ndarray:
    """Return `most_for_numbers` of each text."""
    frames, rows = np.zeros(len(texts), np.int64), _rows_with(texts, "")
    frames[rows] = list(map(most_for_numbers, texts.filter(rows).to_pylist()))
    return frames


def _rows_with(texts: pa.Array, symbols: str) -> np.ndarray:
    """Return a mask of the texts that have a digit, one of `symbols`, or more than ASCII."""
    data, offsets = bytes_of(texts)
    found = (data >= 0x80) | ((data >= ord("0")) & (data <= ord("9")))
    for symbol in symbols:
        found |= data == ord(symbol)
    return np.diff(np.flatnonzero(found).searchsorted(offsets)) > 0


def split_characters(whole_words: frozenset[str], text: str) -> list[str]:
    """Split a text into characters, but keep each word that is in `whole_words` as one token.

    >>> split_characters(frozenset(["<unk>"]), "a <unk>")
    ['a', ' ', '<unk>']
    """
    pieces: list[str] = []
    for word in text.split(" "):
        pieces += [word, " "] if word in whole_words else [*word, " "]
    return pieces[:-1]


def _words(text: str) -> list[str]:
    if not text.isascii():
        purpose = "NeMo's normalize_transcripts, on text that is not ASCII,"
        text = import_extra("text_unidecode", "nemo", purpose).unidecode(text)
    return text.lower().split()


def _has_complex_numerals(words: list[str]) -> bool:
    """Return whether any number is more than a plain integer, adjoins another, or may be money."""
    numbers = [index for index, word in enumerate(words) if _has_digit(word)]
    return bool(numbers) and (
        not all(_PLAIN_WORD.fullmatch(words[index]) for index in numbers)
        or any(second == first + 1 for first, second in pairwise(numbers))
        or any("$" in word for word in words)
    )


def _has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))
