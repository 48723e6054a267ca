"""The single pass over the scores: validate each row, sum its softmax, and start its gradient.

It takes a tile of LANES rows at a time. Wide rows are processed one after the other. Narrow rows
are transposed, so that each lane is a row and nothing has to be summed across a vector.

A sum is NaN if its row holds NaN or +inf, or only -inf. Sums are compensated, as float32 would drop
a confident row's small terms beside its peak of 1. A row's last vector overlaps the one before, so
no load overruns.
"""

import math
from typing import NamedTuple

import numpy as np

from ctcaudit.ctc.cpu.buffers import (
    Buffer,
    allocate,
    load,
    load_bundle,
    load_square,
    scatter_square,
    store,
)
from ctcaudit.ctc.cpu.exact import LOG_PROBS, LOGITS, PROBS
from ctcaudit.ctc.cpu.exponentials import plain_exp, plain_floor
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.job import Job, clear_row
from ctcaudit.ctc.cpu.scores import (
    Scores,
    as_full_width,
    gather_score_square,
    is_full_width,
    load_score_bundle,
    load_scores,
    prefetch_scores,
)
from ctcaudit.ctc.cpu.simd import (
    BUNDLE,
    LANES,
    Lanes,
    any_lane,
    bundled,
    filled,
    lanes_below,
    largest_lane,
    largest_part,
    maximum,
    minimum,
    sum_lanes,
    sum_parts,
    transposed,
    where,
)

WIDE_CLASSES = 128
_LARGEST_PROB = 2  # larger values could cancel the tiny number that represents probability 0


class Tile(NamedTuple):
    """Buffers with one value for each of LANES rows. Unused lanes repeat the first's offsets."""

    in_scores: Buffer  # the row's offset from the start of the tile
    in_gradient: Buffer
    weights: Buffer
    sums: Buffer  # the softmax's denominator; 1 if there is no softmax, and NaN for a bad row
    columns: Buffer  # room for narrow rows, transposed


@helper
def allocate_tile(job: Job, memory: Buffer, used: int) -> tuple[Tile, int]:
    """Take a `Tile` from scratch memory, as `allocate` takes a buffer."""
    in_scores, used = allocate(memory, used, np.int64, LANES)
    in_gradient, used = allocate(memory, used, np.int64, LANES)
    weights, used = allocate(memory, used, np.float64, LANES)
    sums, used = allocate(memory, used, np.float64, LANES)
    columns, used = allocate(memory, used, job.gradient, WIDE_CLASSES * LANES + BUNDLE)
    return Tile(in_scores, in_gradient, weights, sums, columns), used


@helper
def _checked_top(scores: Scores, row: int, upcoming: int, kind: int) -> float:
    """Return the row's maximum, or NaN if it holds a value that the vector kernels reject."""
    last = scores.classes - LANES
    tops = least = load_scores(scores, row, last)
    broken = tops != tops
    for v in range(0, last, 2 * LANES):
        prefetch_scores(scores, upcoming + v, 2 * LANES)
        one, two = load_scores(scores, row, v), load_scores(scores, row, min(v + LANES, last))
        tops, least = maximum(tops, maximum(one, two)), minimum(least, minimum(one, two))
        broken = broken | (one != one) | (two != two)
    top = largest_lane(tops)
    if kind == PROBS and (top > _LARGEST_PROB or any_lane(least < 0)):
        return math.nan
    return math.nan if any_lane(broken) or not math.isfinite(top) else top


@helper
def _wide_row_top(scores: Scores, row: int) -> float:
    """Return the row's maximum without checking the row. A bad value shows in its sum."""
    last = scores.classes - BUNDLE
    tops = load_score_bundle(scores, row, last)
    for v in range(0, last, BUNDLE):
        tops = maximum(load_score_bundle(scores, row, v), tops)
    return largest_lane(tops)


@helper
def _accumulate(total: Lanes, lost: Lanes, terms: Lanes) -> tuple[Lanes, Lanes]:
    """Add terms that are each at most `total` to it, and their rounding errors to `lost`."""
    after = total + terms
    return after, lost + (terms - (after - total))


@helper
def _scaled(terms: Lanes, factors: Lanes) -> Lanes:
    """Return terms * factors, with 0 where `plain_exp` clamped, as for a masked class."""
    return where(terms > 2 * math.exp(plain_floor(terms)), terms * factors, 0)


@helper
def _factor(job: Job, tile: Tile, tops: Buffer, lane: int) -> float:
    """Return the factor that turns a row's exp(score - top) into weight * probability."""
    if job.kind == LOGITS:
        return tile.weights[lane] / tile.sums[lane]
    return tile.weights[lane] * math.exp(tops[lane])


@helper
def _sum_wide_row(
    job: Job, scores: Scores, rows: tuple[int, int, int], top: float, terms: Buffer
) -> tuple[float, float]:
    """Return the sum of exp(row - top), and the maximum of the next row.

    `rows` are the offsets of this row, of the next, and of one to prefetch. For a gradient, the
    terms of the sum are stored in `terms`.
    """
    row, following, upcoming = rows
    last = scores.classes - BUNDLE
    prefetch_scores(scores, upcoming + last, BUNDLE + 1)
    tops = load_score_bundle(scores, following, last)
    bundle = plain_exp(load_score_bundle(scores, row, last) - top)
    if job.wants_gradient:
        store(terms, last, bundle)
    bundle = where(lanes_below(bundle, -last % BUNDLE), filled(bundle, 0), bundle)
    total, lost = filled(bundle, 1), filled(bundle, 0)
    for v in range(0, last, BUNDLE):
        prefetch_scores(scores, upcoming + v, BUNDLE)
        total, lost = _accumulate(total, lost, bundle)  # one turn late, to hide exp's latency
        bundle = plain_exp(load_score_bundle(scores, row, v) - top)
        if job.wants_gradient:
            store(terms, v, bundle)
        tops = maximum(load_score_bundle(scores, following, v), tops)
    total, lost = _accumulate(total, lost, bundle)
    return sum_lanes(total - 1) + sum_lanes(lost), largest_lane(tops)


@helper
def _scale_wide_row(terms: Buffer, classes: int, factor: float) -> None:
    last, factors = classes - BUNDLE, bundled(filled(terms, factor))
    tail = _scaled(load_bundle(terms, last), factors)
    for v in range(0, last, BUNDLE):
        store(terms, v, _scaled(load_bundle(terms, v), factors))
    store(terms, last, tail)


@helper
def _upcoming(job: Job, tile: Tile, rows: int, lane: int, step: int) -> int:
    """Return the offset from the tile's start of the row to prefetch while `lane` is read."""
    if job.scores.classes < WIDE_CLASSES:
        return step + tile.in_scores[lane]
    return tile.in_scores[lane + 2] if lane + 2 < rows else step + tile.in_scores[lane + 2 - rows]


@helper
def _read_wide_rows(
    job: Job,
    scores: Scores,
    tile: Tile,
    rows: int,
    start: int,
    step: int,
    cells: Buffer,
    tops: Buffer,
) -> None:
    """Do as `read_tile` for wide rows. Each row's pass also finds the next row's maximum."""
    top = _wide_row_top(scores, start + tile.in_scores[0])
    for lane in range(rows):
        row, following = tile.in_scores[lane], tile.in_scores[min(lane + 1, rows - 1)]
        places = start + row, start + following, start + _upcoming(job, tile, rows, lane, step)
        tops[lane], own = top, cells + tile.in_gradient[lane]
        tile.sums[lane], top = _sum_wide_row(job, scores, places, top, own)
        if job.wants_gradient:
            _scale_wide_row(own, scores.classes, _factor(job, tile, tops, lane))


@helper
def _sum_narrow_rows(job: Job, tile: Tile, start: int, upcoming: int, tops: Buffer) -> None:
    """Fill `tops` and `tile.sums`, and leave each exp(score - top) in `tile.columns`."""
    scores, columns, classes = job.scores, tile.columns, job.scores.classes
    top = filled(columns, -math.inf)
    store(columns, classes * LANES, bundled(top))
    for first in range(0, classes, LANES):
        v = min(first, classes - LANES)
        square = transposed(gather_score_square(scores, start + v, tile.in_scores))
        store(columns, v * LANES, square)
        top = maximum(largest_part(square), top)
    store(tops, 0, top)

    lost = bundle = bundled(filled(top, 0))
    total = filled(bundle, 1)
    for turn in range(-(-classes * LANES // BUNDLE)):
        cell, ahead = turn * BUNDLE, tile.in_scores[turn % LANES] + turn // LANES * BUNDLE
        prefetch_scores(scores, upcoming + ahead, BUNDLE + 1)
        total, lost = _accumulate(total, lost, bundle)  # one turn late, to hide exp's latency
        bundle = plain_exp(load_bundle(columns, cell) - bundled(top))
        store(columns, cell, bundle)
    total, lost = _accumulate(total, lost, bundle)
    store(tile.sums, 0, sum_parts(total - 1) + sum_parts(lost))


@helper
def _write_narrow_rows(job: Job, tile: Tile, cells: Buffer, tops: Buffer) -> None:
    columns, classes = tile.columns, job.scores.classes
    for lane in range(LANES):
        columns[classes * LANES + lane] = _factor(job, tile, tops, lane)
    factors = load(columns, classes * LANES)
    for cell in range(0, classes * LANES, LANES):
        store(columns, cell, _scaled(load(columns, cell), factors))
    for first in range(0, classes, LANES):
        v = min(first, classes - LANES)
        scatter_square(cells + v, tile.in_gradient, transposed(load_square(columns, v * LANES)))


@helper
def read_tile(
    job: Job, tile: Tile, rows: int, start: int, step: int, cells: Buffer, tops: Buffer
) -> None:
    """Fill `tops` with the maxima of the tile's first `rows` rows, and the tile with their sums.

    The tile is at `start` in the scores, and the next one `step` further. For a gradient, the
    tile's rows in `cells` get the part that does not depend on the label.
    """
    adds_probs = job.wants_gradient and job.add_probs and job.kind == LOG_PROBS
    needs_terms, scores = job.kind == LOGITS or adds_probs, job.scores
    if not needs_terms:
        for lane in range(rows):
            row, upcoming = start + tile.in_scores[lane], _upcoming(job, tile, rows, lane, step)
            tops[lane] = _checked_top(scores, row, start + upcoming, job.kind)
            tile.sums[lane] = math.nan if math.isnan(tops[lane]) else 1.0
            if job.wants_gradient:
                clear_row(cells + tile.in_gradient[lane], scores.classes)
    elif scores.classes < WIDE_CLASSES:
        _sum_narrow_rows(job, tile, start, start + 2 * step, tops)
        if job.wants_gradient:
            _write_narrow_rows(job, tile, cells, tops)
    elif is_full_width(scores):  # LLVM would leave this test inside the loops
        _read_wide_rows(job, as_full_width(scores), tile, rows, start, step, cells, tops)
    else:
        _read_wide_rows(job, scores, tile, rows, start, step, cells, tops)
    if adds_probs:
        store(tile.sums, 0, load(tile.sums, 0) * 0 + 1)  # NaN stays
