"""Find where a label differs from a model's greedy decoding, and how confident the model is.

The model's own best path takes the best class of every frame. The label's best path must spell
the label. Where the two spell different words, the label's path loses log-probability: that
stretch is a span, and the loss is its cost.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.alignment import best_path
from ctcaudit.ctc.batch import AligningBackend, Batch
from ctcaudit.ctc.reference import with_blanks

MOST_SPANS = 20  # of one sample,
FRAMES_PER_SPAN = 500  # or in a long one, a span for every so many frames

Tokens = tuple[int, ...]


class Span(NamedTuple):
    """Words on which a label and a model disagree, in the frames [start, end).

    cost:          the log-probability that the label's path loses there.
    decoding_loss: the CTC loss of the model's own decoding there, ignoring word separators.
    position:      the index in the whole label of the first token of `label`, or of the gap.
    """

    start: int
    end: int
    cost: float
    decoding_loss: float
    label: Tokens
    decoded: Tokens
    position: int = 0


@dataclass(frozen=True)
class WordBreaks:
    """The classes that mark the boundaries of words.

    separator: the class that stands between words.
    openers:   classes that begin a word, such as SentencePiece's `▁the`.
    alone:     classes that are a word by themselves, such as Chinese characters.
    """

    separator: int | None = None
    openers: frozenset[int] = frozenset()
    alone: Container[int] = frozenset()

    def breaks_at(self, token: int) -> bool:
        """Return whether this token ends the word before it."""
        return token == self.separator or token in self.openers or token in self.alone

    def words(self, tokens: list[int]) -> list[range]:
        """Return the positions in `tokens` of each word.

        >>> WordBreaks(separator=9, alone={5}).words([9, 1, 2, 9, 3, 5, 4])
        [range(1, 3), range(4, 5), range(5, 6), range(6, 7)]
        """
        words: list[range] = []
        for n, token in enumerate(tokens):
            if token == self.separator:
                continue
            joins = words and words[-1].stop == n and tokens[n - 1] not in self.alone
            if joins and not self.breaks_at(token):
                words[-1] = range(words[-1].start, n + 1)
            else:
                words.append(range(n, n + 1))
        return words

    def for_comparing(self, first: list[int], second: list[int]) -> "WordBreaks":
        """Return these breaks, or one at every token if neither sequence has two words."""
        if len(self.words(first)) > 1 or len(self.words(second)) > 1:
            return self
        return WordBreaks(self.separator, alone={*first, *second})


class _Spelling(NamedTuple):
    """The tokens that a path spells, each with its frames [start, end), from index `first` on."""

    tokens: list[int]
    starts: np.ndarray
    ends: np.ndarray
    first: int = 0

    @classmethod
    def of(cls, path: np.ndarray, blank: int, first: int = 0) -> "_Spelling":
        edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
        spoken = path[edges[:-1]] != blank
        starts, ends = edges[:-1][spoken], edges[1:][spoken]
        return cls(path[starts].tolist(), starts, ends, first)

    def between(self, first: int, last: int) -> "_Spelling":
        """Return the tokens that end after frame `first` and no later than frame `last`."""
        part = slice(*np.searchsorted(self.ends, [first, last], "right"))
        index = self.first + int(part.start)
        return _Spelling(self.tokens[part], self.starts[part], self.ends[part], index)


def find_spans(
    scores: np.ndarray, label: np.ndarray, blank: int, breaks: WordBreaks, backend: AligningBackend
) -> list[Span]:
    """Return the costliest spans, worst first. `scores` is (T, V) logits or log-probabilities."""
    return costliest(
        all_spans(scores, label, blank, breaks, backend), scores, blank, breaks, backend
    )


def all_spans(
    scores: np.ndarray, label: np.ndarray, blank: int, breaks: WordBreaks, backend: AligningBackend
) -> list[Span]:
    """Return every span in the order of the label, without its `decoding_loss`."""
    if not len(scores):
        return []
    scores = forgiving_ends(scores, blank, breaks.separator)
    spoken = np.flatnonzero(label != breaks.separator)
    label = label[spoken[0] : spoken[-1] + 1] if len(spoken) else label[:0]
    states = best_path(scores, label, blank, backend)
    if states is None:
        return []
    forced, free = with_blanks(label, blank)[states], scores.argmax(axis=1)
    lost = scores.max(axis=1) - scores[np.arange(len(scores)), forced]
    wanted = _Spelling.of(forced, blank, int(spoken[0]) if len(spoken) else 0)
    decoded = _Spelling.of(free, blank)
    breaks = breaks.for_comparing(wanted.tokens, decoded.tokens)

    def span_between(first: int, last: int) -> Span | None:
        cost = float(lost[first + 1 : last].sum())
        stretch = wanted.between(first, last), decoded.between(first, last)
        return _difference(*stretch, breaks, cost) if cost > 0 else None

    def words_in(span: Span) -> int:
        return len(breaks.words([*span.label])) + len(breaks.words([*span.decoded]))

    bounds = [-1, *_shared_breaks(wanted, decoded, breaks), len(scores)]
    stretches = [(span_between(*each), *each) for each in pairwise(bounds)]
    spans: list[Span] = []
    for _, group in groupby(stretches, lambda each: each[0] is not None):
        run = list(group)
        parts = [span for span, _, _ in run if span]
        # Extra words push their right neighbours out of place, which then look wrong too.
        if len(parts) > 1 and (whole := span_between(run[0][1], run[-1][2])):
            parts = [whole] if words_in(whole) < sum(map(words_in, parts)) else parts
        spans += parts
    return spans


def costliest(
    spans: list[Span], scores: np.ndarray, blank: int, breaks: WordBreaks, backend: AligningBackend
) -> list[Span]:
    """Return the costliest of one sample's spans, worst first, with their `decoding_loss`."""
    most = max(MOST_SPANS, len(scores) // FRAMES_PER_SPAN)
    worst = sorted(spans, key=lambda span: -span.cost)[:most]
    return [
        span._replace(
            decoding_loss=_decoding_loss(scores[span.start : span.end], blank, breaks, backend)
        )
        for span in worst
    ]


def margins(scores: np.ndarray, blank: int, separator: int | None) -> np.ndarray:
    """Return the margin of each decoded token, except separators.

    A token's margin is the log-probability that is lost by reading another class in its frames.
    """
    if scores.shape[1] < 2:
        return np.zeros(0)
    scores = _without_separators(scores, blank, separator)
    free = scores.argmax(axis=1)
    starts = np.flatnonzero(np.diff(free, prepend=-1))
    totals = np.add.reduceat(scores, starts)[free[starts] != blank]  # over each token's frames
    second, best = np.partition(totals, -2)[:, -2:].T
    return np.asarray(best - second)


def forgiving_ends(scores: np.ndarray, blank: int, separator: int | None) -> np.ndarray:
    """Return scores in which separators before the first word or after the last count as blanks."""
    if not _has_own_class(scores, blank, separator):
        return scores
    free = scores.argmax(axis=1)
    spoken = (free != blank) & (free != separator)
    inside = np.logical_or.accumulate(spoken) & np.logical_or.accumulate(spoken[::-1])[::-1]
    scores = scores.copy()
    scores[~inside, blank] = np.logaddexp(scores[~inside, blank], scores[~inside, separator])
    return scores


def _has_own_class(scores: np.ndarray, blank: int, separator: int | None) -> bool:
    """Return whether the separator is a class of the scores other than the blank."""
    return separator is not None and separator != blank and separator < scores.shape[1]


def _without_separators(scores: np.ndarray, blank: int, separator: int | None) -> np.ndarray:
    if not _has_own_class(scores, blank, separator):
        return scores
    scores = scores.copy()
    scores[:, blank] = np.logaddexp(scores[:, blank], scores[:, separator])
    scores[:, separator] = -np.inf
    return scores


def _shared_breaks(wanted: _Spelling, decoded: _Spelling, breaks: WordBreaks) -> Iterator[int]:
    """Yield a frame of each word boundary that the label's path and the model's both have."""
    taken = -1
    for token, start, end in zip(wanted.tokens, wanted.starts, wanted.ends, strict=True):
        if not breaks.breaks_at(token):
            continue
        first = max(int(np.searchsorted(decoded.ends, start, "right")), taken + 1)
        for n in range(first, int(np.searchsorted(decoded.starts, end))):
            if decoded.tokens[n] == token:
                taken = n
                yield max(start, decoded.starts[n])
                break


def _difference(
    wanted: _Spelling, decoded: _Spelling, breaks: WordBreaks, cost: float
) -> Span | None:
    """Return the span that remains once the common first and last words are removed, if any."""
    ours, theirs = breaks.words(wanted.tokens), breaks.words(decoded.tokens)
    position = 0
    for end in (0, -1):
        while ours and theirs and _word(wanted, ours[end]) == _word(decoded, theirs[end]):
            position = ours[0].stop if end == 0 else position
            del ours[end], theirs[end]
    sides = [(wanted, ours), (decoded, theirs)]
    if not (spelt := [(side, words) for side, words in sides if words]):
        return None
    start = min(side.starts[words[0].start] for side, words in spelt)
    end = max(side.ends[words[-1].stop - 1] for side, words in spelt)
    label, decoding = (
        _word(side, range(words[0].start, words[-1].stop)) if words else () for side, words in sides
    )
    position = wanted.first + (ours[0].start if ours else position)
    return Span(int(start), int(end), cost, 0.0, label, decoding, position)


def _word(spelling: _Spelling, positions: range) -> Tokens:
    return tuple(spelling.tokens[positions.start : positions.stop])


def _decoding_loss(
    scores: np.ndarray, blank: int, breaks: WordBreaks, backend: AligningBackend
) -> float:
    scores = _without_separators(scores, blank, breaks.separator)
    own = np.array(_Spelling.of(scores.argmax(axis=1), blank).tokens, np.int32)
    batch = Batch(scores[None], np.array([len(scores)]), own, np.array([0, len(own)]), blank)
    return float(backend.compute(batch).losses[0])
