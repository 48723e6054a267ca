"""Align a transcript's words to a model's output, allowing for missing and unspoken words."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.alignment import collapse, log_probs_along
from ctcaudit.ctc.batch import ScoreKind, Skipping
from ctcaudit.ctc.devices import Notice
from ctcaudit.ctc.reference import with_blanks
from ctcaudit.ctc.spans import WordBreaks, forgiving_ends
from ctcaudit.inference.agreement import Reading
from ctcaudit.inference.label_quality import as_text, separator_of, word_breaks
from ctcaudit.inference.transcripts import token_offsets
from ctcaudit.labels import Labeler
from ctcaudit.labels.plain import Bytes

# The prices of `Skipping`, in nats, chosen on the tuning recordings of benchmarks/segments.py.
GAP_PRICE, FRAME_PRICE = 20.0, 1.0
# A gap costs more within a sentence, which places one that starts with the same word as the text.
# It costs little where the text has a word without tokens.
MID_SENTENCE_PRICE, TOKENLESS_PRICE = 24.0, 5.0
# An unsure model gives even spoken tokens low scores, so skipping a token must then cost more.
TOKEN_PRICE, TOKEN_PRICE_PER_NAT = 1.5, 6.0
_UNCERTAINTY_FRAMES = 200  # of speech; the least certain stretch of this length sets that price

_MOST_MISREAD_WORDS = 2  # on each side, for skipped words and skipped speech to be the same thing
_MOST_CHANCE_WORDS = 2  # in a row, that other speech may well have in common with a sentence
_MOST_TOKENLESS_WORDS = 4  # in a row, for them to share the speech at their place
_WORDS_PER_CHARACTER = 2  # at most, when a number or a symbol is read aloud
SENTENCE_MARKS = ".!?…。！？؟।"
_BREAK = re.compile(rf"[\n{SENTENCE_MARKS}]")
_CHUNK = re.compile(r"\S+")


class FramePath(NamedTuple):
    """A label's best path. The last four fields have one entry per frame.

    text:    the transcript as written, or else as the label spells it.
    kept:    the positions in the label of the tokens that were searched for.
    offsets: the characters [start, end) of the transcript that each of those came from.
    states:  2i + 1 on kept token i, and even between tokens.
    classes: the token's id, or between tokens the model's best class.
    probs:   the probability of that class.
    skipped: whether the frame is in a gap.
    """

    text: str
    kept: np.ndarray
    offsets: np.ndarray
    states: np.ndarray
    classes: np.ndarray
    probs: np.ndarray
    skipped: np.ndarray


@dataclass
class PlacedWord:
    """A word in the frames [start, end), and in the characters [first, last) of its transcript.

    A word that was not found has no frames, and a confidence of 0.
    """

    spelling: str
    first: int
    last: int
    start: int = 0
    end: int = 0
    confidence: float = 0.0
    leading: int = 0  # the spoken characters without tokens, such as digits, at its start
    trailing: int = 0  # and at its end
    has_tokens: bool = True
    is_alone: bool = False  # whether it is a character of a script without spaces


# A word, and the number of its characters that some speech may stand for.
_Claim = tuple[PlacedWord, int]


class Gap(NamedTuple):
    """Speech in the frames [start, end) that the transcript lacks, and the model's reading."""

    start: int
    end: int
    reading: str


def _known_breaks(labeler: Labeler) -> WordBreaks | None:
    """Return how the labeler's ids make up words, or None if that is unknown."""
    if isinstance(labeler.tokenizer, Bytes) and labeler.vocabulary is None:
        return WordBreaks(ord(" "))
    breaks = word_breaks(labeler, separator_of(labeler))
    return breaks if breaks.separator is not None or breaks.openers else None


class Aligner:
    """Finds the frames of each word of a label. If word breaks are unknown, a token is a word."""

    def __init__(self, labeler: Labeler) -> None:
        assert labeler.blank is not None
        self._labeler, self._blank, breaks = labeler, labeler.blank, _known_breaks(labeler)
        self._breaks = breaks or WordBreaks(alone=range(2**31))
        self.knows_words = breaks is not None

    def path(
        self,
        scores: np.ndarray,
        kind: ScoreKind,
        label: np.ndarray,
        text: str | None,
        may_skip: bool,
        notice: Notice,
    ) -> FramePath | None:
        """Return the best path through (T, V) native float scores, or None if there is none.

        Some models open or close with a separator that labels lack. It counts as a blank there, so
        that the first or last word is not stretched over it.

        A label whose loss is infinite has no path, even if skipping would find one.
        """
        from ctcaudit.ctc.cpu.backend import CpuBackend  # loads numba

        kept = self._spoken_tokens(label) if may_skip else np.arange(len(label))
        frames = np.arange(len(scores))
        ids, best = label[kept], scores.argmax(axis=1)
        text = text or as_text(label, self._labeler)
        offsets = token_offsets(text, ids, self._labeler).astype(np.int32)
        with np.errstate(all="ignore"):  # scores that are not normalised may be anything
            logs = np.log(scores, dtype=np.float64) if kind == "probs" else scores
            tops = log_probs_along(best, scores, kind)
            search = partial(
                CpuBackend(1, notice).search,
                blank=self._blank,
                kind="log-probs" if kind == "probs" else kind,
            )
            largest = float(np.finfo(scores.dtype).max)  # a loss above it is inf in training
            if may_skip and logs.min(initial=0) < -largest / (2 * len(scores) + 1):
                if (exact := search(logs, label)) is None:
                    return None
                path = with_blanks(label, self._blank)[exact[0]]
                if log_probs_along(path, scores, kind).sum() < -largest:
                    return None
            speech = tops[best != self._blank]
            prices = self._prices(ids, text, offsets, speech) if may_skip else None
            forgiving = forgiving_ends(logs, self._blank, separator_of(self._labeler))
            found = search(forgiving, ids, skipping=prices)
            if found is None:
                return None
            states, skipped = found[0].astype(np.int32), found[1]
            if prices:
                self._skip_chance_matches(states, skipped, ids, prices)
            classes = np.where(states % 2, with_blanks(ids, self._blank)[states], best)
            log_probs = tops + (logs[frames, classes] - logs[frames, best])
            probs = np.nan_to_num(np.exp(log_probs).astype(np.float32))
        return FramePath(text, kept, offsets, states, classes.astype(np.int32), probs, skipped)

    def _skip_chance_matches(
        self, states: np.ndarray, skipped: np.ndarray, ids: np.ndarray, prices: Skipping
    ) -> None:
        """Merge two gaps, in place, if only a word or two from mid-sentence lie between them.

        In a long gap, the search finds the common words of any sentence that was never spoken.
        """
        inside = set(prices.at[prices.opening == MID_SENTENCE_PRICE].tolist())
        edges = np.flatnonzero(np.diff(skipped, prepend=False, append=False))
        for start, stop in edges[1:-1].reshape(-1, 2).tolist():
            tokens = states[start:stop][states[start:stop] % 2 == 1] // 2
            if len(tokens) and inside >= {tokens[0], tokens[-1] + 1}:
                words = self._breaks.words(ids[tokens[0] : tokens[-1] + 1].tolist())
                if len(words) <= _MOST_CHANCE_WORDS:
                    states[start:stop], skipped[start:stop] = states[start - 1], True

    def without_gaps(self, reading: Reading | None, path: FramePath | None) -> Reading | None:
        """Remove the untranscribed speech from a decoding, if the model finds most of the label.

        A transcript of a small part of its recording would otherwise seem to contradict it.
        """
        if reading is None or path is None or not path.skipped.any():
            return reading
        found = np.unique(path.states[(path.states % 2 == 1) & (path.probs > 0.5)])
        if 2 * len(found) <= len(path.kept):
            return reading
        return reading._replace(ids=collapse(path.classes[~path.skipped], self._blank))

    def _spoken_tokens(self, label: np.ndarray) -> np.ndarray:
        """Return the positions of a label's tokens, without <unk> and redundant separators."""
        vocabulary = self._labeler.vocabulary
        known = np.flatnonzero(label != (vocabulary.unknown if vocabulary else None))
        in_word = label[known] != self._breaks.separator
        follows_word = np.append(False, in_word[:-1])
        precedes_word = np.logical_or.accumulate(in_word[::-1])[::-1]
        return known[in_word | (follows_word & precedes_word)]

    def _prices(
        self, ids: np.ndarray, text: str, offsets: np.ndarray, speech_log_probs: np.ndarray
    ) -> Skipping:
        """Return the costs of skipping speech or tokens, which the search may do between words."""
        openings, characters = {}, [(0, 0), *offsets.tolist(), (len(text), len(text))]
        words = [range(0), *self._breaks.words(ids.tolist()), range(len(ids), len(ids))]
        for before, word in pairwise(words):
            last, first = characters[before.stop], characters[word.start + 1]
            if any(map(_is_spoken, text[last[1] : first[0]])):
                price = TOKENLESS_PRICE
            elif before and word and not _BREAK.search(text, last[0], first[1]):
                price = MID_SENTENCE_PRICE
            else:
                price = GAP_PRICE
            openings[before.stop] = openings[word.start] = price
        costs = np.nan_to_num(-speech_log_probs).clip(0, GAP_PRICE)
        parts = np.array_split(costs, max(len(costs) // _UNCERTAINTY_FRAMES, 1))
        uncertainty = max(part.sum() / max(len(part), 1) for part in parts)
        token_price = TOKEN_PRICE + TOKEN_PRICE_PER_NAT * float(uncertainty)
        return Skipping(
            np.array([*openings]), np.array([*openings.values()]), FRAME_PRICE, token_price
        )

    def words(
        self, path: FramePath, label: np.ndarray, tokens: list[str] | None = None
    ) -> tuple[list[PlacedWord], list[Gap]]:
        """Return the transcript's words and the gaps. `tokens` may spell the label's ids."""
        words = _with_written_text(self._token_words(path, label, tokens), path.text)
        opening, closing = (PlacedWord("", 0, 0, frame, frame) for frame in (0, len(path.states)))
        padded = [opening, *words, closing]
        found = [n for n, word in enumerate(padded) if word.end > word.start]
        is_speech = (path.classes != self._blank) & (path.classes != self._breaks.separator)
        gaps = []
        for a, b in pairwise([0, *found, len(words) + 1]):
            before, *missing, after = padded[a : b + 1]
            speech = before.end + is_speech[before.end : after.start].nonzero()[0]
            if len(speech):
                claims = [(before, before.trailing)]
                claims += [(word, word.leading + word.trailing) for word in missing]
                claims = [claim for claim in (*claims, (after, after.leading)) if claim[1]]
                gaps += self._assign_speech(path, speech, missing, claims)
            for previous, word in pairwise([before, *missing]):
                if word.end == word.start:
                    word.start = word.end = previous.end
        return words, gaps

    def _token_words(
        self, path: FramePath, label: np.ndarray, tokens: list[str] | None
    ) -> Iterator[PlacedWord]:
        """Yield the words that have tokens, each with the frames and the characters of those."""
        text, offsets = path.text, path.offsets.tolist()
        states = 2 * np.arange(len(path.kept)) + 1
        starts = path.states.searchsorted(states).tolist()
        ends = path.states.searchsorted(states, "right").tolist()
        totals = np.bincount(path.states, path.probs, 2 * len(states) + 1)[1::2].tolist()
        kept_before = path.kept.searchsorted(np.arange(len(label) + 1)).tolist()
        for word in self._breaks.words(label.tolist()):
            own = slice(word.start, word.stop)
            a, b = kept_before[word.start], kept_before[word.stop]
            spelling = "".join(tokens[own]) if tokens else as_text(label[own], self._labeler)
            if a < b and spelling.strip():
                first, last = offsets[a][0], offsets[b - 1][1]
                first += len(text[first:last]) - len(text[first:last].lstrip())
                confidence = sum(totals[a:b]) / max(sum(ends[a:b]) - sum(starts[a:b]), 1)
                placed = PlacedWord(spelling, first, last, starts[a], ends[b - 1], confidence)
                placed.is_alone = int(label[word.start]) in self._breaks.alone
                yield placed

    def _assign_speech(
        self, path: FramePath, speech: np.ndarray, missing: list[PlacedWord], claims: list[_Claim]
    ) -> list[Gap]:
        """Give the `speech` frames between two found words to the words there, or return a gap.

        `missing` are the words in between. `claims` are those with tokenless characters there.
        """
        frames = slice(int(speech[0]), int(speech[-1]) + 1)
        reading = collapse(path.classes[frames], self._blank)
        count = len(self._breaks.words(reading.tolist()))
        room = _WORDS_PER_CHARACTER * sum(size for _, size in claims)
        if count <= room and len(claims) <= _MOST_TOKENLESS_WORDS:
            _share(speech, claims, path.probs)
        elif not path.skipped[frames].any() or len(reading) < 2:
            pass  # too little to be sure that it is speech
        elif missing and max(len(missing), count) <= _MOST_MISREAD_WORDS:
            _share(speech, [(word, len(word.spelling)) for word in missing], path.probs)
        else:
            return [Gap(frames.start, frames.stop, as_text(reading, self._labeler))]
        return []


def _share(speech: np.ndarray, claims: list[_Claim], probs: np.ndarray) -> None:
    """Divide the `speech` frames among words, in proportion to their claims."""
    sizes = np.cumsum([size for _, size in claims])
    parts = np.split(speech, sizes[:-1] * len(speech) // sizes[-1])
    for (word, _), frames in zip(claims, parts, strict=True):
        if len(frames):
            own = [word.start, word.end - 1] if word.end > word.start else []
            word.start, word.end = int(min([frames[0], *own])), int(max([frames[-1], *own])) + 1
            if not word.has_tokens:  # where several share the speech, their border is a guess
                word.confidence = float(probs[frames].mean()) / len(claims)


def _with_written_text(token_words: Iterable[PlacedWord], text: str) -> list[PlacedWord]:
    """Extend the words over adjoining characters without tokens, and add the words that have none.

    Punctuation that stands alone joins the word before it, or at the start of a line the next one.
    """
    words: list[PlacedWord] = []
    for word in *token_words, None:
        done, opening = words[-1].last if words else 0, len(text)
        for chunk in _CHUNK.finditer(text, done, word.first if word else len(text)):
            spoken = "".join(filter(_is_spoken, chunk[0]))
            if words and chunk.start() == words[-1].last and not (spoken and words[-1].is_alone):
                words[-1].last, words[-1].trailing = chunk.end(), len(spoken)
            elif word and chunk.end() == word.first and not (spoken and word.is_alone):
                word.first, word.leading = chunk.start(), len(spoken)
            elif spoken:
                span, opening = (min(opening, chunk.start()), chunk.end()), len(text)
                words.append(PlacedWord(spoken, *span, leading=len(spoken), has_tokens=False))
            elif words and "\n" not in text[words[-1].last : chunk.start()]:
                words[-1].last = chunk.end()
            else:
                opening = min(opening, chunk.start())
        if word:
            word.first = min(opening, word.first)
            words.append(word)
    return words


def _is_spoken(character: str) -> bool:
    """Return whether a character is a letter, a digit or a symbol that is read aloud."""
    return unicodedata.category(character).startswith(("L", "M", "N", "Sc")) or character in "%&+@°"
