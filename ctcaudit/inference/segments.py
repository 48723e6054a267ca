"""Cut an aligned recording into segments that can serve as training samples."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ctcaudit.inference.alignment import SENTENCE_MARKS, Gap, PlacedWord
from ctcaudit.inference.label_quality import FrameScale

LEAST_CONFIDENCE = 0.1  # a word below this may not have been spoken
MARGIN_SECONDS = 0.5  # the most silence at either end of a segment
_PAUSE_SECONDS = 0.25  # a longer pause shows that a line break or a full stop is heard
_SILENCE_SECONDS = 2.0  # a longer pause always ends a segment
_FEWEST_WORDS = 3  # where a doubtful word forces a cut in mid-speech, which may clip a sound
_MERIT_PER_SECOND = 0.01  # so that of equal pauses the last is chosen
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
    words = _written_words(words)
    starts, ends = _padded_times(words, gaps, scale, min(MARGIN_SECONDS, max_seconds / 4))
    merits = _merits(words, gaps, text, scale.step) + _MERIT_PER_SECOND * ends
    doubtful = [n for n, word in enumerate(words) if word.confidence < LEAST_CONFIDENCE]
    in_speech = {n for n in doubtful if _is_in_speech(words, n, scale.step)}
    for before, stop in pairwise([-1, *doubtful, len(words)]):
        first = before + 1
        while first < stop:
            fitting = min(int(ends.searchsorted(starts[first] + max_seconds, "right")), stop)
            last = first  # a word that is too long by itself is left out
            if fitting > first:
                last += int(merits[first:fitting].argmax())
                if fitting == stop and merits[last] < np.inf:
                    last = stop - 1
                own = words[first : last + 1]
                if len(own) >= _FEWEST_WORDS or in_speech.isdisjoint((first - 1, last + 1)):
                    written = " ".join(text[own[0].first : own[-1].last].split())
                    confidence = fmean(word.confidence for word in own)
                    yield Segment(float(starts[first]), float(ends[last]), written, confidence)
            first = last + 1


def _is_in_speech(words: list[PlacedWord], n: int, step: float) -> bool:
    """Return whether word `n` took some speech, or stands between two words with no pause."""
    if words[n].end > words[n].start:
        return True
    around = [word for word in words[max(n - 1, 0) : n + 2] if word.end > word.start]
    return len(around) == 2 and (around[1].start - around[0].end) * step <= _PAUSE_SECONDS


def _written_words(words: list[PlacedWord]) -> list[PlacedWord]:
    """Merge the words that were written as one, such as a number, so that no cut parts them."""
    joined = words[:1]
    for word in words[1:]:
        if word.first < joined[-1].last:
            confidence = min(word.confidence, joined[-1].confidence)
            joined[-1] = replace(joined[-1], last=word.last, end=word.end, confidence=confidence)
        else:
            joined.append(word)
    return joined


def _padded_times(
    words: list[PlacedWord], gaps: list[Gap], scale: FrameScale, margin: float
) -> np.ndarray:
    """Return the (2, W) seconds at which to cut before and after each word.

    That is the middle of the pause beside the word, or `margin` seconds from it if that is nearer.
    """
    own = np.array([(word.start, word.end) for word in words]).reshape(-1, 2).T * scale.step
    spoken = [(word.start, word.end) for word in words if word.end > word.start]
    spoken += [(gap.start, gap.end) for gap in gaps]
    starts, ends = np.array([(-np.inf, -np.inf), *sorted(spoken), (np.inf, np.inf)]).T * scale.step
    before, after = (
        ends[ends.searchsorted(own[0], "right") - 1],
        starts[starts.searchsorted(own[1])],
    )
    first = np.maximum((before + own[0]) / 2, own[0] - margin)
    last = np.minimum((own[1] + after) / 2, own[1] + margin)
    return np.array([first, np.maximum.accumulate(last)]).clip(0, scale.size)


def _merits(words: list[PlacedWord], gaps: list[Gap], text: str, step: float) -> np.ndarray:
    """Return how good a cut after each word is, as seconds of pause, or inf if it is required."""
    merits = np.zeros(len(words))
    gap_starts = np.array([gap.start for gap in gaps])
    ends_sentence = [bool(_SENTENCE_END.search(text, word.first, word.last)) for word in words]
    has_sentences = any(ends_sentence)
    for n, (word, following) in enumerate(pairwise(words)):
        pause = (following.start - word.end) * step
        is_heard = pause > _PAUSE_SECONDS
        ends_line = "\n" in text[word.last : following.first]
        # In prose that is wrapped to a width, a line ends anywhere in a sentence.
        is_wrapped = has_sentences and not ends_sentence[n] and not is_heard
        has_gap = bool(gaps) and ((word.end <= gap_starts) & (gap_starts < following.start)).any()
        if (ends_line and not is_wrapped) or has_gap or pause > _SILENCE_SECONDS:
            merits[n] = np.inf
        elif ends_sentence[n] and is_heard:
            merits[n] = pause + _SILENCE_SECONDS
        else:  # a full stop that is not heard may be that of an abbreviation
            merits[n] = pause + _PAUSE_SECONDS * (ends_sentence[n] or ends_line)
    return merits
