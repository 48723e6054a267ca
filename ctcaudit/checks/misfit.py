"""Labels that fit the model's output far worse than the others do."""

import heapq
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Figure, Note
from ctcaudit.errors import InputError
from ctcaudit.results.findings import Excerpt, Finding, Flags, Media
from ctcaudit.results.samples import SampleStore
from ctcaudit.results.spool import Spool
from ctcaudit.sources.block import Block
from ctcaudit.sources.misfit import FEWEST_SAMPLES, as_text
from ctcaudit.wording import quoted

# Midway between the sound and the faulty samples in the tuning set of benchmarks/score_quality.py.
LEAST_THRESHOLD = 2.0
DEVIATIONS = 5
KEPT_MEDIA = 1000  # of the worst samples, for a report to play; embedded audio is large
_SHOWN_CHARACTERS = 2000


class MisfitCheck(Check[Block]):
    """`threshold` is None to let the data set it."""

    def __init__(self, threshold: float | None) -> None:
        if threshold is not None and not 0 < threshold < math.inf:
            raise InputError(f"--threshold is {threshold:g}", "Give a misfit above 0.")
        self._threshold = threshold
        self._misfits: list[float] = []
        self._labels = Spool()
        self._worst_media: list[tuple[float, int, Media]] = []

    def block(self, block: Block) -> list[Flags]:
        """Only keeps what the findings will show."""
        assert block.scores and block.scores.fits is not None
        labels = []
        for row, fit in enumerate(block.scores.fits):
            self._misfits.append(fit.misfit if fit else math.nan)
            labels.append(
                fit and as_text(block.labels.row_ids(row), block.labeler)[:_SHOWN_CHARACTERS]
            )
            if fit and not math.isnan(fit.misfit) and (media := block.media(row)):
                keep = heapq.heappushpop if len(self._worst_media) >= KEPT_MEDIA else heapq.heappush
                keep(self._worst_media, (fit.misfit, len(self._misfits) - 1, media))
        self._labels.append(pa.table({"label": pa.array(labels, pa.string())}))
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """The outliers, and the threshold that they pass."""
        if not len(samples):
            return
        misfits = np.array(self._misfits)
        ranked = misfits[~np.isnan(misfits)]
        threshold = self._threshold or threshold_for(ranked)
        media = {index: found for _, index, found in self._worst_media}
        for (start, block), labels in zip(samples.blocks(), filter(len, self._labels), strict=True):
            suspects = start + np.flatnonzero(misfits[start : start + len(block)] > threshold)
            table = block.table.append_column("label", labels["label"])
            describe = partial(_suspect, table, start, threshold, media)
            yield Flags("suspect-label", suspects, describe, misfits[suspects])
        yield Figure("threshold", threshold, f"{threshold:.2f}")
        if len(ranked) > 1 and (ranked > LEAST_THRESHOLD).mean() > 0.5:
            yield Note(
                f"the model fits most labels badly (the median misfit is {np.median(ranked):.2f}), "
                "so suspect-label says little. Check that it is trained for this language, and "
                "that case, punctuation and the blank are as it expects"
            )


def threshold_for(misfits: np.ndarray) -> float:
    """Far above the usual misfit, as the median deviation measures, which outliers cannot widen."""
    if len(misfits) < FEWEST_SAMPLES:
        return LEAST_THRESHOLD
    median = float(np.median(misfits))
    spread = 1.4826 * float(np.median(np.abs(misfits - median)))
    return max(median + DEVIATIONS * spread, LEAST_THRESHOLD)


def _suspect(
    table: pa.Table, start: int, threshold: float, media: dict[int, Media], index: int
) -> Finding:
    [cells] = table.slice(index - start, 1).to_pylist()
    decoded = quoted(cells["decoded"]) if cells["decoded"] else "nothing"
    return Finding(
        "suspect-label",
        f"has a misfit of {cells['misfit']:.2f}, over {threshold:.2f}: the model decodes {decoded}",
        details={name: cells[name] for name in ("misfit", "cer", "decoded")},
        excerpt=Excerpt(cells["label"]),
        media=media.get(index),
    )
