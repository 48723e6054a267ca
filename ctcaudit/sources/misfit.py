"""How badly a label fits a model's output, on a scale that can be compared between samples.

The loss itself cannot: it grows with the length, and with the model's doubt about a right label.
So the loss of the model's own decoding is taken off, and the rest is spread over the tokens.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from ctcaudit.ctc.batch import Backend, Batch
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.decoding import greedy_decoding
from ctcaudit.labels import Labeler, Labels

FEWEST_SAMPLES = 10  # for anything to be usual among them
_USUAL_ENDING_SHARE = 0.8


class LabelFit(NamedTuple):
    """What a model makes of one sample. `misfit` is NaN unless the loss is finite."""

    loss: float
    misfit: float
    decoding: np.ndarray


def fit_labels(batch: Batch, backend: Backend, ending: int | None) -> list[LabelFit]:
    """`batch` holds native float32 or float64 scores.

    Some models close every output with a word separator, which transcripts do not have. If that
    token is given as `ending`, a label is not blamed for lacking it.
    """
    labels, decodings = [batch.label(n) for n in range(len(batch))], _decodings(batch)
    closed = [
        np.append(label, decoding[-1]) if _ends(decoding, ending) else label
        for label, decoding in zip(labels, decodings, strict=True)
    ]
    losses = backend.compute(batch).losses
    closed_losses, own_losses = (_losses(batch, each, backend) for each in (closed, decodings))
    fits = []
    for n, loss in enumerate(losses.tolist()):
        excess = max(min(loss, closed_losses[n]) - own_losses[n], 0.0)
        tokens = max(len(labels[n]), len(decodings[n]), 1)
        misfit = excess / tokens if math.isfinite(loss) else math.nan
        fits.append(LabelFit(loss, misfit, decodings[n]))
    return fits


def ending_of(labeler: Labeler, batch: Batch | None = None) -> int | None:
    """The word separator. With no vocabulary, a token that closes nearly all of `batch`."""
    if labeler.vocabulary is not None or batch is None:
        return labeler.vocabulary.space if labeler.vocabulary else None
    last = [int(decoding[-1]) for decoding in _decodings(batch) if len(decoding)]
    if len(last) < FEWEST_SAMPLES // 2:
        return None
    ending = max(sorted(set(last)), key=last.count)
    return ending if last.count(ending) >= _USUAL_ENDING_SHARE * len(last) else None


def fit_columns(
    fits: Sequence[LabelFit | None], labels: Labels, labeler: Labeler, ending: int | None
) -> dict[str, pa.Array]:
    """The columns misfit, cer and decoded of the sample table."""
    misfits = [fit.misfit if fit else None for fit in fits]
    rates = [
        fit and error_rate(labels.row_ids(row), fit.decoding, labeler, ending)
        for row, fit in enumerate(fits)
    ]
    texts = [fit and as_text(fit.decoding, labeler) for fit in fits]
    return {
        "misfit": pa.array(misfits, pa.float64(), from_pandas=True),  # so that NaN is null
        "cer": pa.array(rates, pa.float64()),
        "decoded": pa.array(texts, pa.string()),
    }


def as_text(ids: np.ndarray, labeler: Labeler) -> str:
    """Numbers, if there is no vocabulary."""
    return labeler.decode(ids.tolist()).strip()


def error_rate(
    label: np.ndarray, decoding: np.ndarray, labeler: Labeler, ending: int | None
) -> float:
    """Edits per character of the label, or per id without a vocabulary. Empty counts as one."""
    wanted, decoded = (_characters(ids, labeler, ending) for ids in (label, decoding))
    return Levenshtein.distance(wanted, decoded) / max(len(wanted), 1)


def _characters(ids: np.ndarray, labeler: Labeler, ending: int | None) -> list[int]:
    if labeler.vocabulary is None:
        return (ids[:-1] if _ends(ids, ending) else ids).tolist()
    text = as_text(ids, labeler)
    if labeler.vocabulary.unknown is not None:
        text = text.replace(labeler.token(labeler.vocabulary.unknown), "\ufffd")
    return list(map(ord, text))


def _ends(ids: np.ndarray, ending: int | None) -> bool:
    return len(ids) > 0 and bool(ids[-1] == ending)


def _decodings(batch: Batch) -> list[np.ndarray]:
    rows = (batch.scores[n, :frames] for n, frames in enumerate(batch.frames))
    return [greedy_decoding(scores, batch.blank) for scores in rows]


def _losses(batch: Batch, labels: Sequence[np.ndarray], backend: Backend) -> list[float]:
    ids = np.concatenate(labels).astype(np.int32)
    offsets = offsets_of(np.array([len(label) for label in labels]))
    return backend.compute(replace(batch, labels=ids, offsets=offsets)).losses.tolist()
