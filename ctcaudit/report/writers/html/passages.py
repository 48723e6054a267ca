"""Split a label or a decoding into marked, plain and folded pieces for the page."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel

from ctcaudit.report.findings import Excerpt
from ctcaudit.report.writers.differences import (
    Stretch,
    character_differences,
    differences,
    span_range,
    touches,
)
from ctcaudit.report.writers.html.review import Sample
from ctcaudit.report.writers.phrases import reads_another_text

MOST_CHARACTERS = 10_000  # of one text; a longer one is cut, from shortly before its first mark
_UNFOLDED = 160  # a text up to this length is never folded
_CONTEXT = 50  # characters in view on each side of a mark
_SIMILAR = 0.6  # words at least this alike also get their differing characters marked
_MOST_STRESSED = 3  # places in one run of words; more would only be noise

Look = Literal["plain", "folded", "cut", "marked", "stressed", "missing"]


class Piece(NamedTuple):
    """A run of text with one style. A `missing` piece is empty, and marks an absent word."""

    text: str
    look: Look


def passage(
    text: str, marks: Sequence[Stretch] = (), stressed: Iterable[Stretch] = ()
) -> list[Piece]:
    """Split `text` at its `marks`, and at the `stressed` ranges that stand out within them."""
    whole = len(text) <= MOST_CHARACTERS
    first = 0 if whole else max(0, min(marks, default=(0, 0))[0] - _CONTEXT)
    kept = text[first : first + MOST_CHARACTERS]
    looks: list[Look] = ["plain" if len(text) <= _UNFOLDED else "folded"] * len(kept)

    def paint(stretches: Iterable[Stretch], look: Look) -> None:
        for start, stop in stretches:
            start, stop = max(start - first, 0), min(stop - first, len(kept))
            while 0 < start < stop and _is_accent(kept[start]):  # it stays on its letter
                start -= 1
            while start < stop < len(kept) and _is_accent(kept[stop]):
                stop += 1
            if start < stop:
                looks[start:stop] = [look] * (stop - start)

    paint([_surroundings(text, mark) for mark in marks] or [_surroundings(text, (0, 0))], "plain")
    paint(marks, "marked")
    paint(stressed, "stressed")
    gaps = {start - first for start, stop in marks if start == stop}
    cells = []
    for position in range(len(kept) + 1):
        if position in gaps:
            cells.append(Piece("", "missing"))
        if position < len(kept):
            cells.append(Piece(kept[position], looks[position]))
    pieces = [
        Piece("".join(cell.text for cell in run), look)
        for look, run in groupby(cells, key=lambda cell: cell.look)
    ]
    before, after = first > 0, first + len(kept) < len(text)
    return [Piece("", "cut")] * before + pieces + [Piece("", "cut")] * after


def transcript_lines(sample: Sample) -> tuple[list[Piece], list[Piece] | None]:
    """Return a sample's transcript with its faults marked, and the model's reading, if any."""
    text, suspect = sample.text, sample.suspect
    if suspect is None:
        excerpts = [each.excerpt for each in sample.findings if each.excerpt]
        if sample.label is None and excerpts:
            return passage(excerpts[0].text, excerpts[0].marks), None
        return passage(text, [mark for each in excerpts for mark in _marks_in(text, each)]), None
    decoded = suspect.details["decoded"]
    if reads_another_text(suspect):
        return passage(text), passage(decoded)
    places = [span_range(text, span) for span in sample.spans]
    return compared(text, decoded, [] if None in places else list(filter(None, places)))


def compared(
    label: str, decoded: str, places: Sequence[Stretch] = ()
) -> tuple[list[Piece], list[Piece]]:
    """Return both texts with differing words marked, and differing characters in similar words.

    If `places` of the label are given, only those are marked.
    """
    words = differences(label, decoded, whole_words=True)
    words = [
        w for w in words if not places or any(touches(label, w.label, each) for each in places)
    ]
    in_label, in_decoded = [], []
    for (a, b), (c, d) in words:
        ours, theirs = label[a:b], decoded[c:d]
        if decoded.isupper() or decoded.islower():
            ours, theirs = _lower(ours), _lower(theirs)
        characters = character_differences(ours, theirs)
        similarity = Indel.normalized_similarity(ours, theirs)
        if similarity >= _SIMILAR and len(characters) <= _MOST_STRESSED:
            for (e, f), (g, h) in characters:
                in_label.append((a + e, a + f))
                in_decoded.append((c + g, c + h))
    return (
        passage(label, places or [each.label for each in words], in_label),
        passage(decoded, [each.decoded for each in words], in_decoded),
    )


def _marks_in(transcript: str, excerpt: Excerpt) -> list[Stretch]:
    """Move the marks of a cleaned and tokenized label to the same characters of its transcript."""
    if excerpt.text == transcript or not excerpt.marks:
        return list(excerpt.marks)
    ours, theirs = _lower(excerpt.text), _lower(transcript[:MOST_CHARACTERS])
    return [
        (max(start, same.a) + same.b - same.a, min(stop, same.a + same.size) + same.b - same.a)
        for same in Indel.opcodes(ours, theirs).as_matching_blocks()
        for start, stop in excerpt.marks
        if max(start, same.a) < min(stop, same.a + same.size)
    ]


def _is_accent(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _lower(text: str) -> str:
    """Return `text` in lower case, with every character in its place."""
    return "".join(character.lower()[0] for character in text)


def _surroundings(text: str, mark: Stretch) -> Stretch:
    """Return the range of a mark with its context, widened to whole words if a space is near."""
    start, stop = max(mark[0] - _CONTEXT, 0), mark[1] + _CONTEXT
    before, after = text.rfind(" ", max(start - 20, 0), start), text.find(" ", stop, stop + 20)
    start = 0 if start < 20 else start if before < 0 else before
    return start, len(text) if stop + 20 > len(text) else stop if after < 0 else after + 1
