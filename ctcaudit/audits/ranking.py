"""Ranks samples by misfit and flags the outliers, for `score` and `loss --rank` alike."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler
from ctcaudit.results.findings import Excerpt, Finding, Flags, Media
from ctcaudit.results.samples import SampleBlock
from ctcaudit.results.tally import Tally
from ctcaudit.sources.recognition.misfit import (
    LEAST_THRESHOLD,
    Hearing,
    as_text,
    error_rate,
    threshold_for,
)
from ctcaudit.wording import quoted

KEPT_MEDIA = 1000  # of the worst samples, for a report to play; embedded audio is large
_SHOWN_CHARACTERS = 2000


class Ranking:
    """Takes every sample of a tally, in order. `threshold` is None to let the data set it."""

    def __init__(self, threshold: float | None) -> None:
        if threshold is not None and not 0 < threshold < math.inf:
            raise InputError(f"--threshold is {threshold:g}", "Give a misfit above 0.")
        self._threshold = threshold
        self._misfits: list[float] = []
        self._worst_media: list[tuple[float, int, Media]] = []

    def add(
        self,
        table: pa.Table,
        hearings: Sequence[Hearing | None],
        label: Callable[[int], np.ndarray],
        labeler: Labeler,
        ending: int | None,
        media: Callable[[int], Media | None] = lambda row: None,
    ) -> pa.Table:
        """`table` with the ranking's columns. A hearing is None for a sample with none to trust."""
        rows: list[dict[str, object]] = []
        for row, hearing in enumerate(hearings):
            self._misfits.append(hearing.misfit if hearing else math.nan)
            if hearing is None:
                rows.append({})
                continue
            ranked = not math.isnan(hearing.misfit)
            rows.append(
                {
                    "misfit": hearing.misfit if ranked else None,
                    "cer": error_rate(label(row), hearing.decoding, labeler, ending),
                    "decoded": as_text(hearing.decoding, labeler),
                    "_label": as_text(label(row), labeler)[:_SHOWN_CHARACTERS],
                }
            )
            if ranked and (found := media(row)):
                full = len(self._worst_media) >= KEPT_MEDIA
                keep = heapq.heappushpop if full else heapq.heappush
                keep(self._worst_media, (hearing.misfit, len(self._misfits) - 1, found))
        added = pa.Table.from_pylist(rows, _COLUMNS)
        for field, column in zip(_COLUMNS, added.columns, strict=True):
            table = table.append_column(field, column)
        return table

    def finish(self, tally: Tally) -> tuple[float, list[str]]:
        """Flag the outliers. Returns the threshold, and notes for the report."""
        misfits = np.array(self._misfits)
        ranked = misfits[~np.isnan(misfits)]
        threshold = self._threshold or threshold_for(ranked)
        media = {index: found for _, index, found in self._worst_media}
        for number, (start, block) in enumerate(tally.samples.blocks()):
            own = misfits[start : start + len(block)]
            rows = np.flatnonzero(own > threshold)
            describe = partial(_suspect, block, start, threshold, media)
            tally.add_flags(
                number, start, block, [Flags("suspect-label", rows, describe, own[rows])]
            )
        if len(ranked) > 1 and (ranked > LEAST_THRESHOLD).mean() > 0.5:
            median = np.median(ranked)
            return threshold, [
                f"the model fits most labels badly (the median misfit is {median:.2f}), so "
                "suspect-label says little. Check that it is trained for this language, and that "
                "case, punctuation and the blank are as it expects"
            ]
        return threshold, []


_COLUMNS = pa.schema(
    {"misfit": pa.float64(), "cer": pa.float64(), "decoded": pa.string(), "_label": pa.string()}
)


def _suspect(
    block: SampleBlock, start: int, threshold: float, media: dict[int, Media], row: int
) -> Finding:
    [cells] = block.table.slice(row, 1).to_pylist()
    heard = quoted(cells["decoded"]) if cells["decoded"] else "nothing"
    return Finding(
        "suspect-label",
        f"has a misfit of {cells['misfit']:.2f}, over {threshold:.2f}: the model decodes {heard}",
        details={name: cells[name] for name in ("misfit", "cer", "decoded")},
        excerpt=Excerpt(cells["_label"]),
        media=media.get(start + row),
    )
