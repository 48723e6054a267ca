"""Estimate from a dataset how badly a label must fit a model before it is suspect.

The constants were chosen with benchmarks/wrong_words.py and score_quality.py.
"""

import math
import unicodedata
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.spans import Span
from ctcaudit.inference.label_quality import FEWEST_SAMPLES

_LEAST_MISFIT = 2.0
_DEVIATIONS, _DEVIATIONS_IF_DIFFERENT = 5, 3
_DECODING_LOSS_WEIGHT = 4

# The span threshold is measured in margins: multiples of the median of `ctc.spans.margins`.
_HESITATION = 0.2  # a token with a smaller margin was nearly decoded otherwise
_HESITANT_SHARES = (0.05, 0.15)  # of the samples, for a confident model and for an uncertain one
_WEAK_SPAN = 0.8  # a span with less evidence is taken for an error of the model's
_MARGINS_PER_ERROR_RATE = 35
_FEWEST_UNITS = 100  # so that a few errors in a short text do not make a model weak


class _Limits(NamedTuple):
    """The least threshold for a confident and an uncertain model, and the highest of any use."""

    confident: float
    uncertain: float
    useful: float


# A wrong word costs about five margins. A wrong character costs about one, and an image shows it.
_WORD_LIMITS, _CHARACTER_LIMITS = _Limits(0.4, 1.6, 5.0), _Limits(0.4, 0.6, 2.0)


class SpanThreshold(NamedTuple):
    """The evidence that makes a span suspect, which is inf if the model is too weak for any.

    error_rate: the model's estimated errors per word, or per character of an image.
    """

    evidence: float
    error_rate: float


def evidence(span: Span) -> float:
    """Return the span's cost, discounted where the model is unsure of its own decoding."""
    return span.cost / (1 + _DECODING_LOSS_WEIGHT * span.decoding_loss)


def differ_in_marks(first: str, second: str) -> bool:
    """Return whether two texts differ only in which punctuation marks they have at some places.

    >>> differ_in_marks("``Yes,", "“Yes."), differ_in_marks("Yes,", "Yes")
    (True, False)
    """

    def outline(text: str) -> list[str | None]:
        runs = groupby(text, lambda c: c == "`" or unicodedata.category(c).startswith("P"))
        return [None if is_mark else "".join(run) for is_mark, run in runs]

    return outline(first) == outline(second)


def span_threshold(
    margins: np.ndarray,
    least_margins: np.ndarray,
    evidences: np.ndarray,
    unlisted: int,
    units: float,
    *,
    of_images: bool,
) -> SpanThreshold:
    """Estimate the evidence at which a span is more likely the label's error than the model's.

    A model that never hesitates seldom errs, so one token is enough against a label. One that
    hesitates also misspells, and then it takes more. Beyond that, a model makes confident errors in
    proportion to its unconfident ones, so the threshold grows with the rate of weak spans. Wrong
    labels give strong spans, so they do not raise it.

    margins, least_margins: (N,) the median and the least margin of each sample; NaN if it has none.
    evidences:              those of all listed spans. `unlisted` counts the other, cheaper ones.
    units:                  the number of words in the labels, or of characters for images.
    """
    decoded = ~np.isnan(margins)
    if not decoded.any() or not (usual := float(np.median(margins[decoded]))):
        return SpanThreshold(math.inf, 1.0)
    limits = _CHARACTER_LIMITS if of_images else _WORD_LIMITS
    rate = (np.count_nonzero(evidences < _WEAK_SPAN * usual) + unlisted) / max(units, _FEWEST_UNITS)
    hesitant = np.mean(least_margins[decoded] < _HESITATION * usual)
    share = hesitant if decoded.sum() >= FEWEST_SAMPLES else 1
    least = max(np.interp(share, _HESITANT_SHARES, limits[:2]), _MARGINS_PER_ERROR_RATE * rate)
    return SpanThreshold(usual * float(least) if least <= limits.useful else math.inf, float(rate))


def misfit_thresholds(misfits: np.ndarray) -> tuple[float, float]:
    """Return two misfit thresholds: for any label, and for one that is unlike its decoding.

    `misfits` are those of labels that are mostly right.
    """
    first, second = (far_above(misfits, each) for each in (_DEVIATIONS, _DEVIATIONS_IF_DIFFERENT))
    return max(first, _LEAST_MISFIT), max(second, _LEAST_MISFIT)


def far_above(values: np.ndarray, deviations: float = _DEVIATIONS) -> float:
    """Return the median plus some robust standard deviations, or 0 for too few values."""
    if len(values) < FEWEST_SAMPLES:
        return 0.0
    median = float(np.median(values))
    return median + deviations * 1.4826 * float(np.median(np.abs(values - median)))
