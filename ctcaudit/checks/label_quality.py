"""Flag labels that fit the model's output far worse than the others, as a whole or in one place.

The constants were chosen on the tuning sets of benchmarks/wrong_words.py and score_quality.py.
"""

import heapq
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Note, SummaryEntry
from ctcaudit.ctc.spans import Span
from ctcaudit.errors import InputError
from ctcaudit.inference.label_quality import FEWEST_SAMPLES, as_text, span_entry
from ctcaudit.report.documents import SpanEntry
from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows, Media
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.report.writers.phrases import span_place
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted, quoted

LEAST_THRESHOLD = 2.0
DEVIATIONS = 5
DECODING_LOSS_WEIGHT = 4
HESITATION = 0.2  # of the usual margin: a token with less was nearly decoded otherwise
HESITANT_SHARES = (0.05, 0.15)  # of samples, for a model that is sure and one that is not
SPAN_MARGINS = (0.4, 1.6)  # the least threshold for each of those, in usual margins
IMAGE_SPAN_MARGINS = (0.4, 0.6)  # a wrong character costs about one, so these must stay below
KEPT_MEDIA = 1000  # of the worst samples, for a report to play; embedded audio is large

_KEPT = pa.schema({"label": pa.string(), "spans": pa.string()})


class LabelQualityCheck(Check[Block]):
    """Flag labels that disagree with the model.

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
        self._in_pixels: set[bool] = set()  # empty for saved scores, which do not tell
        self._measures: list[np.ndarray] = []  # misfit, evidence, margin and least margin
        self._kept = Spool()
        self._worst_media: list[tuple[float, int, Media]] = []
        self._samples = 0
        self._reversed = False

    def block(self, block: Block) -> list[FlaggedRows]:
        """Store each sample's measures, and what its finding would show."""
        scores, labeler = block.scores, block.labeler
        assert scores and scores.fits is not None
        measures = np.full((len(block), 4), np.nan)
        kept: list[dict[str, str]] = [{}] * len(block)
        for row, fit in enumerate(scores.fits):
            if fit is None or math.isnan(fit.misfit):
                continue
            strongest = max(map(evidence, fit.spans), default=0.0)
            measures[row] = fit.misfit, strongest, fit.margin, fit.least_margin
            scale = scores.scales[row] if scores.scales else None
            if scale:
                self._in_pixels.add(scale.in_pixels)
            spans = [(evidence(span), span_entry(span, labeler, scale)) for span in fit.spans]
            label = as_text(block.labels.row_ids(row), labeler)
            kept[row] = {"label": label, "spans": json.dumps(spans)}
            if media := block.media(row):
                keep = heapq.heappushpop if len(self._worst_media) >= KEPT_MEDIA else heapq.heappush
                keep(self._worst_media, (fit.misfit + strongest, self._samples + row, media))
        self._measures.append(measures)
        self._kept.append(pa.Table.from_pylist(kept, _KEPT))
        self._samples += len(block)
        self._reversed |= scores.reversed
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Flag the outliers, and yield the thresholds."""
        if not len(samples):
            return
        measures = np.concatenate(self._measures)
        misfits, strongest = measures.T[:2]
        ranked = measures[~np.isnan(misfits)]
        limits = _Limits(
            self._threshold or max(_far_above(ranked[:, 0]), LEAST_THRESHOLD),
            self._span or span_threshold(*ranked.T[1:], of_images=self._in_pixels == {True}),
        )
        excess = np.maximum(misfits / limits.misfit, strongest / limits.span)
        media = {index: found for _, index, found in self._worst_media}
        for (start, block), kept in zip(samples.blocks(), filter(len, self._kept), strict=True):
            suspects = start + np.flatnonzero(excess[start : start + len(block)] > 1)
            describe = partial(_suspect, block.table, kept, start, limits, media)
            yield FlaggedRows("suspect-label", suspects, describe, excess[suspects])
        yield SummaryEntry("threshold", limits.misfit, f"{limits.misfit:.2f}")
        if limits.span < math.inf:
            yield SummaryEntry("span_threshold", limits.span, f"{limits.span:.1f}")
        if self._span == math.inf:
            yield Note(
                "--threshold alone judges only whole labels. To find single wrong words too, add "
                "--span-threshold, or leave both out"
            )
        if not self._span and not self._in_pixels:
            lower = float(f"{span_threshold(*ranked.T[1:], of_images=True):.3g}")
            if more := int(((excess <= 1) & (strongest > lower)).sum()):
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
        if len(ranked) > 1 and (ranked[:, 0] > LEAST_THRESHOLD).mean() > 0.5:
            yield Note(
                f"the model fits most labels badly (the median misfit is "
                f"{np.median(ranked[:, 0]):.2f}), so suspect-label says little. Check that it is "
                "trained for this language, and that case, punctuation and the blank are as it "
                "expects"
            )


def evidence(span: Span) -> float:
    """Return the span's cost, discounted where the model is unsure of its own decoding."""
    return span.cost / (1 + DECODING_LOSS_WEIGHT * span.decoding_loss)


def span_threshold(
    strongest: np.ndarray, margins: np.ndarray, least_margins: np.ndarray, *, of_images: bool
) -> float:
    """Estimate the evidence at which a span makes its label suspect. Each array has one value
    per sample.

    A model that never hesitates seldom errs, so one token is enough against a label. One that does
    hesitate also misspells, as models of speech do, and then it takes more. An image does show its
    spelling, so there it takes only a little more. Labels play no part in that, so it holds however
    many are wrong.
    """
    decoded = ~np.isnan(margins)
    if not decoded.any() or not (usual := float(np.median(margins[decoded]))):
        return math.inf
    hesitant = np.mean(least_margins[decoded] < HESITATION * usual)
    share = hesitant if decoded.sum() >= FEWEST_SAMPLES else 1
    ends = IMAGE_SPAN_MARGINS if of_images else SPAN_MARGINS
    least = usual * float(np.interp(share, HESITANT_SHARES, ends))
    return max(least, _far_above(strongest))


def _far_above(values: np.ndarray) -> float:
    """Return the median plus `DEVIATIONS` robust standard deviations, or 0 for too few values."""
    if len(values) < FEWEST_SAMPLES:
        return 0.0
    median = float(np.median(values))
    return median + DEVIATIONS * 1.4826 * float(np.median(np.abs(values - median)))


@dataclass(frozen=True)
class _Limits:
    misfit: float
    span: float


def _suspect(
    table: pa.Table,
    kept: pa.Table,
    start: int,
    limits: _Limits,
    media: dict[int, Media],
    index: int,
) -> Finding:
    [cells] = table.slice(index - start, 1).to_pylist()
    weighed = json.loads(kept["spans"][index - start].as_py())
    spans: list[SpanEntry] = [span for weight, span in weighed if weight > limits.span]
    if cells["misfit"] > limits.misfit:
        spans = [span for _, span in weighed]
        decoded = quoted(cells["decoded"]) if cells["decoded"] else "nothing"
        message = (
            f"has a misfit of {cells['misfit']:.2f}, over {limits.misfit:.2f}: "
            f"the model decodes {decoded}"
        )
    else:
        label, decoded = (
            quoted(text) if text else "nothing" for text in (spans[0]["label"], spans[0]["decoded"])
        )
        message = f"has {label} where the model decodes {decoded} ({span_place(spans[0])})"
    return Finding(
        "suspect-label",
        message,
        details={name: cells[name] for name in ("misfit", "cer", "decoded")} | {"spans": spans},
        excerpt=Excerpt(kept["label"][index - start].as_py()),
        media=media.get(index),
    )
