"""Cut an aligned recording into segments that can serve as training samples."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ctcaudit.inference.alignment import SENTENCE_MARKS, Gap, PlacedWord
from ctcaudit.inference.label_quality import FrameScale

LEAST_CONFIDENCE = 0.1  # a word below this may not have been spoken
MARGIN_SECONDS = 0.5  # the most silence at either end of a segment
_PAUSE_SECONDS = 0.25  # a longer pause shows that a line break or a full stop is heard
_SILENCE_SECONDS = 2.0  # a longer pause always ends a segment
_SENTENCE_END = re.compile(rf"[{SENTENCE_MARKS}]\W*$")


class Segment(NamedTuple):
    """A stretch of a recording in seconds, its text as written, and its words' mean confidence."""

    start: float
    end: float
    text: str
    confidence: float


def cut_segments(
    words: list[PlacedWord], gaps: list[Gap], text: str, scale: FrameScale, max_seconds: float
) -> Iterator[Segment]:
    """Yield segments of at most `max_seconds`, with no gap and no word of low confidence.

    Each line of `text` ends a segment. A longer line is cut after a sentence, or else at a pause.
    """
    starts, ends = _padded_times(words, gaps, scale)
    merits = _merits(words, gaps, text, scale.step)
    for is_sound, run in groupby(
        range(len(words)), lambda n: words[n].confidence >= LEAST_CONFIDENCE
    ):
        positions = list(run)
        first, stop = positions[0], positions[-1] + 1
        while is_sound and first < stop:
            fitting = min(int(ends.searchsorted(starts[first] + max_seconds, "right")), stop)
            options = merits[first:fitting]
            if not len(options):  # one word is too long
                first += 1
                continue
            last = first + int(options.argmax())
            if fitting == stop and merits[last] < np.inf:
                last = stop - 1
            own, first_start, first = words[first : last + 1], starts[first], last + 1
            written = " ".join(text[own[0].first : own[-1].last].split())
            confidence = sum(word.confidence for word in own) / len(own)
            yield Segment(float(first_start), float(ends[last]), written, confidence)


def _padded_times(words: list[PlacedWord], gaps: list[Gap], scale: FrameScale) -> np.ndarray:
    """Return (2, W): where a segment would start that opens with each word, and end that closes.

    That is the middle of the pause beside the word, or MARGIN_SECONDS from it if that is nearer.
    """
    own = np.array([(word.start, word.end) for word in words]).reshape(-1, 2).T * scale.step
    spoken = [(each.start, each.end) for each in (*words, *gaps) if each.end > each.start]
    starts, ends = np.array([(-np.inf, -np.inf), *sorted(spoken), (np.inf, np.inf)]).T * scale.step
    before, after = (
        ends[ends.searchsorted(own[0], "right") - 1],
        starts[starts.searchsorted(own[1])],
    )
    first = np.maximum((before + own[0]) / 2, own[0] - MARGIN_SECONDS)
    last = np.minimum((own[1] + after) / 2, own[1] + MARGIN_SECONDS)
    return np.array([first, np.maximum.accumulate(last)]).clip(0, scale.size)


def _merits(words: list[PlacedWord], gaps: list[Gap], text: str, step: float) -> np.ndarray:
    """Return how good a cut after each word is. It is inf where one is required."""
    merits = np.zeros(len(words))
    gap_starts = np.array([gap.start for gap in gaps])
    ends_sentence = [bool(_SENTENCE_END.search(text, word.first, word.last)) for word in words]
    has_sentences = any(ends_sentence)
    for n, (word, following) in enumerate(pairwise(words)):
        pause = (following.start - word.end) * step
        is_heard = pause > _PAUSE_SECONDS
        # In prose that is wrapped to a width, a line ends anywhere in a sentence.
        is_wrapped = has_sentences and not ends_sentence[n] and not is_heard
        ends_line = "\n" in text[word.last : following.first] and not is_wrapped
        has_gap = bool(gaps) and ((word.end <= gap_starts) & (gap_starts < following.start)).any()
        if ends_line or has_gap or pause > _SILENCE_SECONDS:
            merits[n] = np.inf
        elif following.first < word.last:  # both stand for one written word, such as a number
            merits[n] = -1.0
        else:
            merits[n] = pause + _SILENCE_SECONDS * (ends_sentence[n] and is_heard)
    return merits
