"""Flag characters that do not belong with the rest of a corpus."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.token_table import TokenCounter, TokenTable
from ctcaudit.labels.characters import code_points
from ctcaudit.labels.pieces import Pieces
from ctcaudit.report.findings import Finding
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.wording import counted, quoted

RARE_SCRIPT_SHARE = 0.005  # of the letters
FEW = 0.2  # of the rows for digits, and of the common character's count for a look-alike

# Each character, and those that it is typed in place of. The relation is not symmetric: a rare
# hyphen among dashes, or a rare opening quote among apostrophes, is correct. An en dash
# is correct beside both a hyphen and an em dash, so it is not listed.
_TYPED_FOR = {
    "'": "\u2019\u02bc",
    "\u2019": "'\u02bc",  # right single quotation mark
    "\u2018": "'\u02bb",  # left single quotation mark
    **dict.fromkeys("`\u00b4\u02bc\u2032", "'\u2019"),  # accents, a modifier letter, a prime
    '"': "\u201c\u201d",
    **dict.fromkeys("\u201c\u201d\u201e", '"'),
    **dict.fromkeys("\u2010\u2011\u2212", "-"),  # two hyphens and the minus sign
    "\u2015": "\u2014\u30fc",  # horizontal bar, for an em dash or the Japanese long vowel mark
    **dict(zip("şţŞŢșțȘȚ", "șțȘȚşţŞŢ", strict=True)),  # a cedilla and a comma below
    **dict(zip("\u064a\u0643\u06cc\u06a9", "\u06cc\u06a9\u064a\u0643", strict=True)),  # yeh, kaf
}
_RADICALS = range(0x2F00, 0x2FE0)  # text from PDF files has these in place of Chinese characters
_IPA_LETTERS = range(0x250, 0x2B0)
_GREEK_IN_IPA = "βθχ"  # Unicode has no usual Latin form of these phonetic symbols
_TAG = re.compile(r"<.+>|\[.+\]")

_SCRIPT_HINT = (
    "Inside a word, it is usually a mistyped look-alike. Foreign words are too rare here to be "
    "learnt: write them in the corpus's own script, or drop their rows."
)
_LOOK_ALIKE_HINT = "The model must learn the two as different tokens. Write only one of them."
_LOST_HINT = "The text was decoded with the wrong encoding. Restore it from its source."
_PRIVATE_HINT = (
    "Only one font gives it a shape. Replace it with a standard character or, if the corpus uses "
    "it on purpose, accept it in a baseline."
)
_DIGIT_HINT = "Write the number in words, as it is spoken."


class OddCharacterCheck(Check[ManifestBlock]):
    """Give one finding for each odd character in the normalized transcripts.

    The vocabulary is not consulted, since it is usually built from the same transcripts.
    Tags such as `<unk>` are passed over if `table` shows that each is one token.
    """

    def __init__(self, table: TokenTable) -> None:
        self._characters, self._tokens = TokenCounter(), table.tokens
        self._speech_rows = self._rows_with_digits = 0

    def block(self, block: ManifestBlock) -> None:
        """Count the characters of this block, and its speech transcripts that have a digit."""
        labels, places = block.all_read
        if labels.characters is not None:
            self._characters.add(labels.characters, places)
            if block.is_speech:
                self._speech_rows += len(labels.lengths)
                self._rows_with_digits += _count_rows_with_digits(labels.characters)

    def finish(self, samples: SampleStore) -> Iterator[Finding]:
        """Yield the findings, each located at its character's first occurrence."""
        counts = Counter({character: seen.times for character, seen in self._characters.items()})
        for tag in filter(_TAG.fullmatch, self._tokens):
            counts -= {each: tag.count(each) * self._tokens[tag].times for each in tag}
        look_alikes, rare = dict(_look_alikes(counts)), dict(_rare_scripts(counts))
        has_few_digits = 0 < self._rows_with_digits < FEW * self._speech_rows
        with_digits = f"{self._rows_with_digits:,} of {self._speech_rows:,} speech transcripts"
        for character in sorted(counts):
            if character == "\ufffd":
                reason, hint = "it marks a character that was lost", _LOST_HINT
            elif unicodedata.category(character) == "Co":
                reason, hint = "private-use characters have no standard meaning", _PRIVATE_HINT
            elif character.isdecimal() and has_few_digits:
                reason, hint = f"digits are in only {with_digits}", _DIGIT_HINT
            elif character in rare:
                reason, hint = rare[character], _SCRIPT_HINT
            elif character in look_alikes:
                reason, hint = look_alikes[character], _LOOK_ALIKE_HINT
            else:
                continue
            seen = replace(self._characters[character], times=counts[character])
            message = f"{_spelled(character)} occurs {counted(seen.times, 'time')}: {reason}"
            yield seen.finding(
                "odd-character", message, hint, subject=character, token=character, reason=reason
            )


def _spelled(character: str) -> str:
    return f"{quoted(character)} ({code_points(character)})"


def _count_rows_with_digits(characters: Pieces) -> int:
    digits = [code for code in characters.counts if chr(code).isdecimal()]
    if not digits:
        return 0
    is_digit = np.zeros(len(characters.codes), bool)
    for zero in {code - unicodedata.decimal(chr(code)) for code in digits}:
        is_digit |= (characters.codes >= zero) & (characters.codes <= zero + 9)
    starts = characters.offsets[:-1][np.diff(characters.offsets) > 0]
    return int(np.count_nonzero(np.logical_or.reduceat(is_digit, starts)))


def _rare_scripts(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield each letter of a script that the corpus hardly uses, with the reason in words."""
    if all(map(str.isascii, counts)):
        return
    from fontTools.unicodedata import script, script_name

    # Signs that all scripts share, such as the micro sign, are Common (Zyyy) and do not count.
    scripts = {each: script(each) for each in counts if each.isalpha() and script(each) != "Zyyy"}
    if any(ord(each) in _IPA_LETTERS for each in scripts):
        scripts |= {each: "Latn" for each in _GREEK_IN_IPA if each in scripts}
    letters: Counter[str] = Counter()
    for character, name in scripts.items():
        letters[name] += counts[character]
    total = letters.total()
    # Japanese mixes three scripts in any proportion.
    letters["Hira"] = letters["Kana"] = kana = letters["Hira"] + letters["Kana"]
    letters["Hani"] += kana
    for character, name in scripts.items():
        if letters[name] < RARE_SCRIPT_SHARE * total:
            yield character, f"only {letters[name]:,} of {total:,} letters are {script_name(name)}"


def _look_alikes(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield each rare character that looks like a common one, with the reason in words."""
    same_shape: defaultdict[str, list[str]] = defaultdict(list)
    for character in counts:
        same_shape[_usual_form(character)].append(character)
    for character, times in counts.items():
        others = [*_TYPED_FOR.get(character, ""), *same_shape[_usual_form(character)]]
        common = max(others, key=lambda other: counts.get(other, 0))
        if times <= FEW * counts[common]:
            yield (
                character,
                f"it looks like {_spelled(common)}, which occurs {counts[common]:,} times",
            )


def _usual_form(character: str) -> str:
    """Return the ordinary form of a full-width or half-width character, or of a radical."""
    is_variant = (
        unicodedata.east_asian_width(character) in ("F", "H") or ord(character) in _RADICALS
    )
    return unicodedata.normalize("NFKC", character) if is_variant else character
