"""Flag labels that fit the model's output far worse than the others, as a whole or in one place."""

import heapq
import json
import math
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Note, SummaryEntry
from ctcaudit.checks.label_mismatch import SHORT_LABEL_TOKENS, LabelMismatchCheck
from ctcaudit.errors import InputError
from ctcaudit.inference.label_quality import FEWEST_SAMPLES, as_text, span_entries, word_breaks
from ctcaudit.inference.thresholds import (
    SpanThreshold,
    differ_in_marks,
    evidence,
    far_above,
    misfit_thresholds,
    span_threshold,
)
from ctcaudit.report.documents import SpanEntry
from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows, LeftOut, Media
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.report.writers.phrases import span_place
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted, quoted

KEPT_MEDIA = 1000  # of the worst samples, for a report to play; embedded audio is large
_TOKENS_PER_WORD = 6  # at most, for labels whose words are not known
_MARK_WEIGHT = 0.5  # of a span's evidence: marks are small, and conventions for them differ
_WORDS_PER_SUSPECT = 50  # at most, where suspects are so common that they have a common cause

_KEPT = pa.schema({"label": pa.string(), "text": pa.string(), "spans": pa.string()})
# One record for each sample. `strongest` is its spans' highest evidence.
_FIELDS = "misfit strongest confidence margin least_margin unlisted tokens words"
_MEASURES = np.dtype([(name, float) for name in _FIELDS.split()])


class LabelQualityCheck(Check[Block]):
    """Flag labels that disagree with the model, or the whole dataset if most of them do.

    Both thresholds are estimated from the data unless given. `threshold` without `span` turns
    the detection of spans off.
    """

    def __init__(self, threshold: float | None, span: float | None) -> None:
        if threshold is not None and not 0 < threshold < math.inf:
            raise InputError(f"--threshold is {threshold:g}", "Give a misfit above 0.")
        if span is not None and not 0 < span < math.inf:
            raise InputError(f"--span-threshold is {span:g}", "Give a number above 0.")
        self._threshold = threshold
        self._span = span or (math.inf if threshold else None)
        self._mismatch = LabelMismatchCheck(needs_reading=True, has_suspects=True)
        self._in_pixels: set[bool] = set()  # empty for saved scores, whose input is not known
        self._measures: list[np.ndarray] = []
        self._evidences: list[np.ndarray] = []  # rows of a sample's index and a span's evidence
        self._kept = Spool()
        self._worst_media: list[tuple[float, int, Media]] = []
        self._samples = 0
        self._reversed = False

    def block(self, block: Block) -> None:
        """Store each sample's measures, and what its finding would show."""
        self._mismatch.block(block)
        scores, labeler = block.scores, block.labeler
        assert scores and scores.fits is not None and block.readings is not None
        measures = np.full(len(block), np.nan, _MEASURES)
        breaks = word_breaks(labeler, scores.separator)
        kept: list[dict[str, str | None]] = [{}] * len(block)
        evidences = []
        for row, fit in enumerate(scores.fits):
            if fit is None or math.isnan(fit.misfit):
                continue
            index, label, text = self._samples + row, block.labels.row_ids(row), block.text(row)
            if scale := scores.scales[row] if scores.scales else None:
                self._in_pixels.add(scale.in_pixels)
            entries = span_entries(fit.spans, label, labeler, text, scale)
            weights = [
                evidence(span) * self._weight(entry)
                for span, entry in zip(fit.spans, entries, strict=True)
            ]
            evidences += [(index, weight) for weight in weights]
            strongest, unlisted = max(weights, default=0.0), max(fit.span_count - len(entries), 0)
            words = max(len(breaks.words(label.tolist())), len(label) / _TOKENS_PER_WORD)
            confidence = reading.confidence if (reading := block.readings[row]) else 0.0
            certainty = confidence, fit.margin, fit.least_margin
            measures[row] = fit.misfit, strongest, *certainty, unlisted, len(label), words
            spans = json.dumps(list(zip(weights, entries, strict=True)))
            kept[row] = {"label": as_text(label, labeler), "text": text, "spans": spans}
            if media := block.media(row):
                keep = heapq.heappushpop if len(self._worst_media) >= KEPT_MEDIA else heapq.heappush
                keep(self._worst_media, (fit.misfit + strongest, index, media))
        self._measures.append(measures)
        self._evidences.append(np.array(evidences).reshape(-1, 2))
        self._kept.append(pa.Table.from_pylist(kept, _KEPT))
        self._samples += len(block)
        self._reversed |= scores.reversed

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Flag the outliers, and yield the thresholds."""
        if not len(samples):
            return
        yield from self._mismatch.finish(samples)
        measures = np.concatenate(self._measures)
        differs = np.zeros(len(measures), bool)
        differs[self._mismatch.differing] = True
        usual = _probably_right(measures, differs)
        # If most labels are wrong, so are many of those that seem right.
        right = measures["misfit"][usual & (self._mismatch.diagnosis is None)]
        misfit, by_chance = [self._threshold] * 2 if self._threshold else misfit_thresholds(right)
        limits = np.where(differs, by_chance, misfit)
        span = self._span or math.inf
        if self._mismatch.is_model_at_fault and not self._threshold:
            limits[:] = math.inf
        elif not self._span:
            span = yield from self._estimate_span(measures, usual)
        excess = np.maximum(measures["misfit"] / limits, measures["strongest"] / span)
        if not (self._threshold or self._span) and self._mismatch.fails_short_labels:
            excess[is_short := measures["tokens"] <= SHORT_LABEL_TOKENS] = 0
            if is_short.any() and not self._mismatch.is_model_at_fault:
                yield Note(LeftOut(f"{counted(is_short.sum(), 'short label')} could not be judged"))
        media = {index: found for _, index, found in self._worst_media}
        for (start, block), kept in zip(samples.blocks(), filter(len, self._kept), strict=True):
            suspects = start + np.flatnonzero(excess[start : start + len(block)] > 1)
            describe = partial(_suspect, block.table, kept, start, limits, span, media)
            yield FlaggedRows("suspect-label", suspects, describe, excess[suspects])
        yield SummaryEntry("threshold", misfit, f"{misfit:.2f}")
        if span < math.inf:
            yield SummaryEntry("span_threshold", span, f"{span:.1f}")
        if self._span == math.inf:
            yield Note(
                "--threshold alone judges only whole labels. To find single wrong words too, add "
                "--span-threshold, or leave both out"
            )
        if not (self._span or self._in_pixels or self._mismatch.is_model_at_fault):
            lower = float(f"{self._span_threshold(measures, usual, of_images=True).evidence:.3g}")
            more = int(((excess <= 1) & (measures["strongest"] > lower)).sum())
            if 0 < more < len(measures) / 2:
                yield Note(
                    f"if these are the scores of images, give --span-threshold {lower:g}, which is "
                    f"low enough for one wrong character and flags {counted(more, 'more sample')}"
                )
        if self._reversed:
            yield SummaryEntry("reversed", True)
            yield Note(
                "the labels fit better reversed, as with a right-to-left script that the model "
                "reads from the left, so they are ranked that way. The loss is still that of each "
                "label as it is written"
            )

    def _weight(self, span: SpanEntry) -> float:
        """Return the weight of a span's evidence, which is lower if only marks differ.

        It is always 1 if the user gave a threshold.
        """
        is_mark = not self._span and differ_in_marks(span["label"], span["decoded"])
        return _MARK_WEIGHT if is_mark else 1

    def _span_threshold(
        self, measures: np.ndarray, usual: np.ndarray, of_images: bool
    ) -> SpanThreshold:
        indices, evidences = np.concatenate(self._evidences).T
        return span_threshold(
            measures["margin"],
            measures["least_margin"],
            evidences[usual[indices.astype(int)]],
            int(measures["unlisted"][usual].sum()),
            measures["tokens" if of_images else "words"][usual].sum(),
            of_images=of_images,
        )

    def _estimate_span(
        self, measures: np.ndarray, usual: np.ndarray
    ) -> Generator[Conclusion, None, float]:
        """Return the estimated span threshold. Yield a caveat if the model or data undermine it."""
        of_images = self._in_pixels == {True}
        span, rate = self._span_threshold(measures, usual, of_images)
        if span == math.inf and usual.any():
            unit = "characters" if of_images else "words"
            yield Note(
                f"the model is too weak to judge single {unit}, since it misreads about "
                f"{min(rate, 1):.0%} of them. Only labels that fit badly as a whole are suspect. "
                "--span-threshold judges spans all the same"
            )
            yield Note(LeftOut(f"single {unit} were not judged"))
        strongest = measures["strongest"][usual]
        count = np.count_nonzero(strongest > span)
        is_common = (
            2 * count > len(strongest)
            and _WORDS_PER_SUSPECT * count > measures["words"][usual].sum()
        )
        if not is_common or len(strongest) < FEWEST_SAMPLES or self._mismatch.diagnosis:
            return span
        count += len(np.setdiff1d(self._mismatch.differing, np.flatnonzero(usual)))
        yield Finding(
            "labels-mismatch",
            f"the model contradicts some words in {count:,} of {self._mismatch.compared:,} labels, "
            "so only the worst are listed as suspect",
            "Compare some labels with the decoded column. If they differ in case, punctuation or "
            "numbers, give --normalize or --unknown drop. If the labels are wrong, "
            f"--span-threshold {span:.3g} lists them all.",
            details={"count": int(count), "cause": "unknown"},
        )
        return far_above(strongest)


def _probably_right(measures: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """Return a mask of the samples whose labels are taken as right, to estimate thresholds.

    A label that matches no better than chance is left out, unless the model's confidence on it is
    in the lowest quarter: a weak model also fails on right labels, but with low confidence.
    """
    has_fit = ~np.isnan(measures["misfit"])
    agreeing = measures["confidence"][has_fit & ~differs]
    least = np.quantile(agreeing, 0.25) if len(agreeing) else 0
    return has_fit & (~differs | (measures["confidence"] < least))


def _suspect(
    table: pa.Table,
    kept: pa.Table,
    start: int,
    misfit_limits: np.ndarray,
    span_limit: float,
    media: dict[int, Media],
    index: int,
) -> Finding:
    """Describe the suspect at `index`, whose block begins at `start`."""
    [cells], [own] = (each.slice(index - start, 1).to_pylist() for each in (table, kept))
    weighed = json.loads(own["spans"])
    spans: list[SpanEntry] = [span for weight, span in weighed if weight > span_limit]
    if cells["misfit"] > misfit_limits[index]:
        spans = [span for _, span in weighed]
        decoded = quoted(cells["decoded"]) if cells["decoded"] else "nothing"
        message = (
            f"has a misfit of {cells['misfit']:.2f}, over {misfit_limits[index]:.2f}: "
            f"the model decodes {decoded}"
        )
    else:
        sides = spans[0].get("text", spans[0]["label"]), spans[0]["decoded"]
        label, decoded = (quoted(text) if text else "nothing" for text in sides)
        message = f"has {label} where the model decodes {decoded} ({span_place(spans[0])})"
    details = {name: cells[name] for name in ("misfit", "cer", "decoded")} | {"spans": spans}
    excerpt = Excerpt(own["label"])
    if own["text"] is not None:
        details["text"] = own["text"]
        excerpt = Excerpt(own["text"], tuple((s["start_char"], s["end_char"]) for s in spans))
    return Finding(
        "suspect-label", message, details=details, excerpt=excerpt, media=media.get(index)
    )
