"""Measure how badly a label fits a model's output, as a whole and in places.

The loss itself cannot be compared between samples: it grows with the length, and with the model's
uncertainty about a right label. So the misfit subtracts the loss of the model's greedy decoding,
and divides the rest by the number of tokens. One wrong word vanishes in that average, and shows
as a span instead.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.alignment import greedy_decoding
from ctcaudit.ctc.batch import AligningBackend, Backend, Batch
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.spans import Span, WordBreaks, all_spans, costliest, margins
from ctcaudit.inference.agreement import edits
from ctcaudit.inference.transcripts import token_offsets, written_range
from ctcaudit.labels import Labeler, Labels
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.report.documents import SpanEntry
from ctcaudit.report.writers.words import Place

FEWEST_SAMPLES = 10  # for statistics over a dataset
_USUAL_ENDING_SHARE = 0.8
_FREQUENT_OPENING_SHARE = 0.1
_WORD_MARKS = ("▁", "Ġ")  # begin a word in SentencePiece and in byte-level BPE
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO")


class LabelFit(NamedTuple):
    """How one label fits a model's output. `misfit` is NaN unless the loss is finite.

    span_count:   how many spans there are. `spans` holds only the costliest.
    margin:       the median of `ctc.spans.margins`; NaN if nothing is decoded.
    least_margin: the smallest of them.
    backwards:    the fit of the reversed label, where that is far better. Its tokens are in the
                  label's order, and its loss is still the label's own.
    """

    loss: float
    misfit: float
    decoding: np.ndarray
    spans: Sequence[Span] = ()
    span_count: int = 0
    margin: float = math.nan
    least_margin: float = math.nan
    backwards: "LabelFit | None" = None


class FrameScale(NamedTuple):
    """Where frames lie in an input: `step` apart, within its `size`. Both are seconds or pixels."""

    step: float
    size: float
    in_pixels: bool


def place_fields(start: int, end: int, scale: FrameScale | None) -> Place:
    """Return a report's fields for the frames [start, end), with seconds or pixels if known."""
    frames = Place(start_frame=start, end_frame=end)
    if scale is None:
        return frames
    first, last = min(start * scale.step, scale.size), min(end * scale.step, scale.size)
    if scale.in_pixels:
        return {**frames, "start_pixel": math.floor(first), "end_pixel": math.ceil(last)}
    return {**frames, "start_seconds": round(first, 3), "end_seconds": round(last, 3)}


@dataclass(frozen=True)
class Fitter:
    """Measures how labels fit scores. Losses come from `backend`, and best paths from `aligner`.

    Some models open or close their output with a word separator, which transcripts do not have.
    A label is not blamed for lacking it.
    """

    labeler: Labeler
    separator: int | None
    backend: Backend
    aligner: AligningBackend

    def fit(self, batch: Batch, losses: np.ndarray) -> list[LabelFit]:
        """Return each sample's fit, given native float32 or float64 scores and their `losses`."""
        fits = self._fit(batch, losses)
        for n, fit in enumerate(fits):
            label = batch.label(n)
            if math.isfinite(fit.loss) and _reads_backwards(label, fit.decoding):
                turned = replace(batch.part(n, n + 1), labels=label[::-1].copy())
                [other] = self._fit(turned, self.backend.compute(turned).losses)
                fits[n] = fit._replace(backwards=_turned(other, len(label))._replace(loss=fit.loss))
        return fits

    def _fit(self, batch: Batch, losses: np.ndarray) -> list[LabelFit]:
        labels, decodings = [batch.label(n) for n in range(len(batch))], _decodings(batch)
        closed = [self._with_ends_of(*pair) for pair in zip(labels, decodings, strict=True)]
        differs = any(len(a) != len(b) for a, b in zip(closed, labels, strict=True))
        best = np.minimum(losses, self._losses(batch, closed)) if differs else losses
        own = self._losses(batch, decodings)
        fits, breaks = [], word_breaks(self.labeler, self.separator)
        for n, (loss, decoding) in enumerate(zip(losses.tolist(), decodings, strict=True)):
            if not math.isfinite(loss):
                fits.append(LabelFit(loss, math.nan, decoding))
                continue
            misfit = max(float(best[n] - own[n]), 0.0) / max(len(labels[n]), len(decoding), 1)
            scores, spans = _log_scores(batch, n), []
            if not np.array_equal(closed[n], decoding):
                spans = all_spans(scores, labels[n], batch.blank, breaks, self.aligner)
            sure = margins(scores, batch.blank, self.separator)
            sureness = (float(np.median(sure)), float(sure.min())) if len(sure) else ()
            worst = costliest(spans, scores, batch.blank, breaks, self.aligner)
            fits.append(LabelFit(loss, misfit, decoding, worst, len(spans), *sureness))
        return fits

    def _with_ends_of(self, label: np.ndarray, decoding: np.ndarray) -> np.ndarray:
        """Return the label with the separators that the decoding has at its ends."""
        before, after = (
            [self.separator]
            * (_has_at(decoding, end, self.separator) > _has_at(label, end, self.separator))
            for end in (0, -1)
        )
        return np.array([*before, *label.tolist(), *after], np.int32)

    def _losses(self, batch: Batch, labels: Sequence[np.ndarray]) -> np.ndarray:
        ids = np.concatenate(labels).astype(np.int32)
        offsets = offsets_of(np.array([len(label) for label in labels]))
        return self.backend.compute(replace(batch, labels=ids, offsets=offsets)).losses


def word_breaks(labeler: Labeler, separator: int | None) -> WordBreaks:
    """Return the classes of the vocabulary that mark word boundaries."""
    return _word_breaks(labeler.vocabulary, separator)


@lru_cache(maxsize=4)
def _word_breaks(vocabulary: Vocabulary | None, separator: int | None) -> WordBreaks:
    tokens = vocabulary.tokens.items() if vocabulary else ()
    openers = frozenset(id for id, token in tokens if token.startswith(_WORD_MARKS))
    alone = frozenset(
        id
        for id, token in tokens
        if unicodedata.name(token[:1] or " ", "").startswith(_UNSPACED_SCRIPTS)
    )
    # Beside pieces that open words, a lone mark opens one too, and is part of its spelling.
    return WordBreaks(None if openers - {separator} else separator, openers, alone)


def separator_of(labeler: Labeler, batch: Batch | None = None) -> int | None:
    """Return the id of the word separator, inferring it from `batch` if there is no vocabulary.

    It is then a token that closes nearly all decodings, or else one that opens many and no label.
    """
    if labeler.vocabulary is not None or batch is None:
        return labeler.vocabulary.space if labeler.vocabulary else None
    decodings = [decoding.tolist() for decoding in _decodings(batch) if len(decoding)]
    if len(decodings) < FEWEST_SAMPLES // 2:
        return None
    [(last, times)] = Counter(decoding[-1] for decoding in decodings).most_common(1)
    if times >= _USUAL_ENDING_SHARE * len(decodings):
        return int(last)
    label_starts = {id for n in range(len(batch)) for id in batch.label(n)[:1].tolist()}
    for first, times in Counter(decoding[0] for decoding in decodings).most_common():
        if first not in label_starts and times >= max(_FREQUENT_OPENING_SHARE * len(decodings), 3):
            return int(first)
    return None


def are_reversed(fits: Sequence[LabelFit | None]) -> bool | None:
    """Return whether most labels fit better reversed, or None if no decoding is long enough."""
    votes = [fit.backwards is not None for fit in fits if fit and len(fit.decoding) > 1]
    return sum(votes) > len(votes) / 2 if votes else None


def reversed_fits(fits: Sequence[LabelFit | None]) -> list[LabelFit | None]:
    """Replace each fit with that of the reversed label, where that is better."""
    return [fit and (fit.backwards or fit) for fit in fits]


def fit_columns(
    fits: Sequence[LabelFit | None], labels: Labels, labeler: Labeler, separator: int | None
) -> dict[str, pa.Array]:
    """Return the columns misfit, cer and decoded of the sample table."""
    misfits = [fit.misfit if fit else math.nan for fit in fits]
    rates = [
        fit and error_rate(labels.row_ids(row), fit.decoding, labeler, separator)
        for row, fit in enumerate(fits)
    ]
    texts = [fit and as_text(fit.decoding, labeler) for fit in fits]
    return {
        "misfit": pa.array(misfits, pa.float64(), from_pandas=True),  # so that NaN is null
        "cer": pa.array(rates, pa.float64()),
        "decoded": pa.array(texts, pa.string()),
    }


def span_entries(
    spans: Sequence[Span],
    label: np.ndarray,
    labeler: Labeler,
    text: str | None,
    scale: FrameScale | None = None,
) -> list[SpanEntry]:
    """Convert a label's spans to their JSON form, each with its place in the transcript `text`."""
    entries = [
        SpanEntry(
            label=as_text(np.array(span.label), labeler),
            decoded=as_text(np.array(span.decoded), labeler),
            **place_fields(span.start, span.end, scale),
            cost=span.cost,
        )
        for span in spans
    ]
    if spans and text is not None:
        offsets = token_offsets(text, label, labeler)
        for span, entry in zip(spans, entries, strict=True):
            start, end = written_range(
                text, offsets, span.position, span.position + len(span.label)
            )
            entry.update({"text": text[start:end], "start_char": start, "end_char": end})
    return entries


def as_text(ids: np.ndarray, labeler: Labeler) -> str:
    """Return the text of some ids, or the numbers themselves if there is no vocabulary."""
    return labeler.decode(ids.tolist()).strip()


def error_rate(
    label: np.ndarray, decoding: np.ndarray, labeler: Labeler, separator: int | None
) -> float:
    """Return the edits per character of the label, or per id if there is no vocabulary."""
    wanted, decoded = (_characters(ids, labeler, separator) for ids in (label, decoding))
    return edits(wanted, decoded) / max(len(wanted), 1)


def _characters(ids: np.ndarray, labeler: Labeler, separator: int | None) -> list[int]:
    """Return the units that `error_rate` counts: code points, or ids without a vocabulary."""
    if labeler.vocabulary is None:
        ids = ids[_has_at(ids, 0, separator) :]
        return list(ids[: len(ids) - _has_at(ids, -1, separator)].tolist())
    text = as_text(ids, labeler)
    if labeler.vocabulary.unknown is not None:
        text = text.replace(labeler.token(labeler.vocabulary.unknown), "\ufffd")
    return list(map(ord, text))


def _has_at(ids: np.ndarray, end: int, token: int | None) -> bool:
    return len(ids) > 0 and bool(ids[end] == token)


def _decodings(batch: Batch) -> list[np.ndarray]:
    rows = (batch.scores[n, :frames] for n, frames in enumerate(batch.frames))
    return [greedy_decoding(scores, batch.blank) for scores in rows]


def _log_scores(batch: Batch, n: int) -> np.ndarray:
    """Return sample n's scores in log space, with a floor that keeps margins finite."""
    scores = batch.scores[n, : batch.frames[n]]
    if batch.kind == "probs":
        return np.asarray(np.log(np.maximum(scores, np.finfo(scores.dtype).tiny)))
    return np.asarray(np.maximum(scores, -1e30))


def _reads_backwards(label: np.ndarray, decoding: np.ndarray) -> bool:
    wanted, decoded = label.tolist(), decoding.tolist()
    return 2 * edits(wanted[::-1], decoded) < edits(wanted, decoded)


def _turned(fit: LabelFit, length: int) -> LabelFit:
    """Put the tokens of a reversed label's fit back in the order of the label."""
    spans = [
        s._replace(
            label=s.label[::-1],
            decoded=s.decoded[::-1],
            position=length - s.position - len(s.label),
        )
        for s in fit.spans
    ]
    return fit._replace(decoding=fit.decoding[::-1], spans=spans)
