"""Compute the size of a PAGE or ALTO line after kraken has cut it out and straightened it."""

import re
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.media.stored import UNKNOWN
from ctcaudit.toolkits.inputs import Inputs, Pictures

SHORTEST_BASELINE = 5
SLACK = 3  # pixels by which kraken's resampling may change either side of a line that is not level
SHARPEST_TURN = 40  # in degrees, of a baseline whose line still has a predictable size

_PAGE_POINTS = re.compile(r"[-+]?[0-9]{1,9}(?:[ ,][-+]?[0-9]{1,9})*")
_ALTO_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9])?")


class Fault(IntEnum):
    """Why kraken cannot cut out a line."""

    NONE = 0
    NO_BASELINE = 1
    NO_POLYGON = 2
    SHORT_BASELINE = 3
    OFF_THE_PAGE = 4


@dataclass(frozen=True)
class StraightLines(Pictures):
    """The sizes of straightened lines. Each may be off by its `slack`, in pixels.

    A `hooked` baseline turns so sharply that the warp folds over, and any size may come out.
    """

    slack: np.ndarray
    hooked: np.ndarray
    fault: np.ndarray


def straighten(rows: pa.Table, inputs: Inputs, format: str) -> StraightLines:
    """Measure the straightened lines of a block from its `baseline` and `polygon` columns."""
    pages = np.full((rows.num_rows, 2), np.inf)
    if files := inputs.files:
        stored = Pictures(
            files.column("width"), files.column("height"), files.column("rotated") > 0
        )
        pages = np.column_stack(stored.as_loaded(exif=True))
        pages = np.where(pages < 0, np.inf, pages)
    baselines, polygons = (
        rows[name].to_pylist() if name in rows.column_names else [None] * rows.num_rows
        for name in ("baseline", "polygon")
    )
    lines = [
        _measure(points_of(baseline, format), points_of(polygon, format), page)
        for baseline, polygon, page in zip(baselines, polygons, pages, strict=True)
    ]
    width, height, slack, hooked, fault = np.array(lines, np.int64).reshape(-1, 5).T
    return StraightLines(width, height, np.zeros(rows.num_rows, bool), slack, hooked > 0, fault)


def points_of(text: str | None, format: str) -> np.ndarray:
    """Parse coordinates as kraken does into an (N, 2) array, which is empty if they are invalid.

    >>> points_of("1,2 1,2 5,6", "page").tolist(), len(points_of("1.5,2 5,6", "page"))
    ([[1.0, 2.0], [5.0, 6.0]], 0)
    """
    numbers = _ALTO_NUMBER.findall(text or "")
    if not _PAGE_POINTS.fullmatch(text or "") if format == "page" else len(numbers) % 2:
        numbers = []
    whole = [int(float(number)) for number in numbers]
    distinct = [point for point, _ in groupby(zip(whole[::2], whole[1::2], strict=False))]
    return np.array(distinct, np.float64).reshape(-1, 2)


class _Line(NamedTuple):
    width: int = UNKNOWN
    height: int = UNKNOWN
    slack: int = 0
    hooked: bool = False
    fault: Fault = Fault.NONE


def _measure(baseline: np.ndarray, polygon: np.ndarray, page: np.ndarray) -> _Line:
    if not len(baseline) or len(polygon) < 2:
        return _Line(fault=Fault.NO_POLYGON if len(baseline) else Fault.NO_BASELINE)
    steps = np.diff(baseline @ [1, 1j])
    if np.abs(steps).sum() < SHORTEST_BASELINE:
        return _Line(fault=Fault.SHORT_BASELINE)
    corners = np.concatenate([baseline, polygon])
    if corners.min() < 0 or (corners >= page).any():
        return _Line(fault=Fault.OFF_THE_PAGE)
    is_level = len(steps) == 1 and np.angle(steps[0]) == 0
    outline = polygon if len(steps) == 1 else _cut_corners(polygon)
    width, height = np.ptp(_baseline_coordinates(baseline, outline), axis=0).round().astype(int) + 1
    turn = np.abs(np.angle(steps[1:] / steps[:-1], deg=True)).max(initial=0)
    return _Line(width, height, 0 if is_level else SLACK, turn > SHARPEST_TURN)


def _cut_corners(polygon: np.ndarray) -> np.ndarray:
    """Cut a quarter off each side at every corner, as kraken does. Open outlines keep both ends."""
    starts, ends = polygon[:-1], polygon[1:]
    kept = polygon[:0] if (polygon[0] == polygon[-1]).all() else polygon[[0, -1]]
    return np.concatenate([(3 * starts + ends) / 4, (starts + 3 * ends) / 4, kept])


def _baseline_coordinates(baseline: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each point's distance along the baseline and from it, using the nearest segment."""
    corners, places = baseline @ [1, 1j], points @ [1, 1j]
    steps = np.diff(corners)
    lengths = np.abs(steps)
    # With points as complex numbers, dividing by a segment's direction makes that segment level.
    level = (places - corners[:-1, None]) / (steps / lengths)[:, None]
    beyond = np.maximum(-level.real, level.real - lengths[:, None])
    segment = beyond.argmin(axis=0)
    straight = level[segment, np.arange(len(places))] + (lengths.cumsum() - lengths)[segment]
    return np.column_stack([straight.real, straight.imag])
