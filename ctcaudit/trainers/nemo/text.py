"""The text of NeMo's character models: its parsers, and `normalize_transcripts`."""

import re
import string
from dataclasses import dataclass
from functools import cached_property

from ctcaudit.errors import import_extra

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
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.")


@dataclass(frozen=True)
class Normalizer:
    """What the parsers `en` and `ru` do to a text, less the words that hold a digit.

    NeMo spells those out. Without them a label is as short as it can be, and `most_for_numbers`
    bounds what they add.

    >>> Normalizer("en", tuple(" abcdefghijklmnopqrstuvwxyz"))("Dr. No & co, in 1962!")
    'doctor no and co in'
    """

    parser: str
    labels: tuple[str, ...]

    def __str__(self) -> str:
        return f"NeMo's {self.parser} parser"

    def __call__(self, text: str) -> str:
        """The normalized text."""
        text = " ".join(word for word in _words(text) if not _has_digit(word))
        text = _ABBREVIATION.sub(lambda match: _ABBREVIATIONS[match[1]], text)
        return " ".join(text.translate(self._punctuation).split())

    @cached_property
    def _punctuation(self) -> dict[int, str]:
        spaces = {ord(mark): " " for mark in string.punctuation if mark not in self.labels}
        return spaces | {ord(mark): f" {word} " for mark, word in _SYMBOLS[self.parser].items()}


def most_for_numbers(text: str) -> int:
    """The most frames that the words with digits can need, once they are spelled out.

    >>> most_for_numbers("no digits"), most_for_numbers("the 3rd") >= len(" third")
    (0, True)
    """
    frames = 0
    for word in filter(_has_digit, _words(text)):
        digits = sum(map(str.isdigit, word))
        symbols = sum(map(word.count, "+&%,."))  # each can become a word
        # Three digits make at most "seven hundred and seventy seven quadrillion ".
        frames += 8 * digits if digits < 3 else 16 * digits
        frames += 3 * (len(word) - digits) + 8 * symbols + 1
    return frames + 20 * text.count("$") if frames else 0  # "dollars and", "cents"


def split_characters(whole_words: frozenset[str], text: str) -> list[str]:
    """Characters, except that a label of several characters matches a whole word.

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


def _has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))
