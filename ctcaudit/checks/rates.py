"""Flag labels that are far too long or short for their input, as swapped transcripts are."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Note
from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows, LeftOut, Media
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.sources.manifest.block import ManifestBlock

FEWEST_SAMPLES = 5
DEVIATIONS = 3.5
FACTOR_RANGE = (2.0, 5.0)


class UsualRate(NamedTuple):
    """The median rate of labels, and the factor from it beyond which a rate is an outlier."""

    median: float
    factor: float

    def distance(self, rates: np.ndarray) -> np.ndarray:
        """Return the factor by which each rate is above or below the median."""
        return np.maximum(rates / self.median, self.median / rates)


class RateCheck(Check[ManifestBlock]):
    """Flag outliers in the number of labels per second, per unit of width, or per frame."""

    def __init__(self) -> None:
        self._kept = Spool()
        self._blocks: list[tuple[int, str]] = []  # the first index and the unit of each kept table
        self._samples = 0

    def block(self, block: ManifestBlock) -> None:
        """Store each sample's rate, label and media, since outliers are known only at the end."""
        if rated := _label_rates(block):
            self._blocks.append((self._samples, rated[0]))
            self._kept.append(pa.table({"rate": rated[1], **_shown_columns(block)}))
        self._samples += len(block)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Flag the outliers, comparing only rates that have the same unit."""
        rates: defaultdict[str, bytearray] = defaultdict(bytearray)
        for (_, unit), table in zip(self._blocks, self._kept, strict=True):
            values = table["rate"].to_numpy()
            rates[unit] += values[~np.isnan(values)].data
        usual = {unit: _usual_rate(np.frombuffer(rates[unit], np.float32)) for unit in rates}
        del rates
        if not any(usual.values()):
            yield Note(
                LeftOut(f"--outliers needs {FEWEST_SAMPLES} samples of known size, so it is off")
            )
        for (start, unit), table in zip(self._blocks, self._kept, strict=True):
            if norm := usual[unit]:
                distance = norm.distance(table["rate"].to_numpy())
                rows = np.flatnonzero(distance > norm.factor)
                describe = partial(_outlier, table, start, unit, norm)
                yield FlaggedRows("rate-outlier", start + rows, describe, distance[rows])


def _shown_columns(block: ManifestBlock) -> dict[str, object]:
    """Return what a finding displays: each sample's label, media path and segment."""
    columns, files = {"text": block.label_texts}, block.inputs.files
    if files is not None and "crop_width" not in block.rows.column_names:
        paths = [
            source if isinstance(source, str) and not found.code else None
            for source, found in zip(files.sources, files.found, strict=True)
        ]
        columns[files.kind] = pa.array(paths, pa.string()).take(files.index % len(paths))
        if (clips := block.inputs.clips) and block.seconds is not None:
            columns |= {"start": clips.start, "end": clips.start + block.seconds}
    return columns


def _outlier(table: pa.Table, start: int, unit: str, usual: UsualRate, index: int) -> Finding:
    [cells] = table.slice(index - start, 1).to_pylist()
    rate, media = cells["rate"], None
    if cells.get("audio"):
        segment = None if math.isnan(cells["start"]) else (cells["start"], cells["end"])
        media = Media("audio", cells["audio"], segment)
    elif cells.get("image"):
        media = Media("image", cells["image"])
    return Finding(
        "rate-outlier",
        f"has {rate:.3g} labels per {unit}, where the median is {usual.median:.3g}",
        details={"rate": round(rate, 4), "median_rate": round(usual.median, 4)},
        excerpt=Excerpt(cells["text"][:2000], whole=len(cells["text"]) <= 2000),
        media=media,
    )


def _label_rates(block: ManifestBlock) -> tuple[str, np.ndarray] | None:
    """Return the unit of input and each row's labels per unit, or NaN if either is missing."""
    inputs = block.inputs
    if block.seconds is not None and not np.isnan(block.seconds).all():
        unit, extent = "second", block.seconds
    elif inputs.pictures is not None and (inputs.pictures.height > 0).any():
        width, height = inputs.pictures.as_loaded(block.rule is None or block.rule.exif)
        unit, extent = "line height of width", np.where(height > 0, width / height.clip(1), 0)
    elif inputs.features is not None:
        unit, extent = "feature frame", inputs.features
    elif inputs.frames is not None:
        unit, extent = "frame", inputs.frames
    else:
        return None
    usable = (extent > 0) & (block.labels.lengths > 0) & ~block.unreadable
    return unit, (block.labels.lengths / np.where(usable, extent, np.nan)).astype(np.float32)


def _usual_rate(rates: np.ndarray) -> UsualRate | None:
    """Estimate the usual rate by the median deviation, which is robust. Overwrites `rates`."""
    if len(rates) < FEWEST_SAMPLES:
        return None
    median = float(np.median(rates, overwrite_input=True))
    rates /= median
    deviations = np.abs(np.log(rates, out=rates), out=rates)
    spread = 1.4826 * float(np.median(deviations, overwrite_input=True))
    least, most = FACTOR_RANGE
    return UsualRate(median, max(math.exp(min(DEVIATIONS * spread, math.log(most))), least))
