"""The vector kernel for short samples: each lane is a sample, and vector i is pair i of them all.

A short label would fill few vectors of its own, and badly. Here every lane works, no value moves
between lanes, and the band of states that a path can use is exact to a pair. A lane's arithmetic
does not depend on the other lanes, so a sample's result does not depend on its batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.ctc.cpu.buffers import (
    Buffer,
    allocate,
    buffer_of,
    load,
    recast,
    store,
    subtract_at,
)
from ctcaudit.ctc.cpu.exact import LOG_PROBS
from ctcaudit.ctc.cpu.exponentials import wide_exp
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.job import Job, clear_padding, gradient_row, job_of, loss_of
from ctcaudit.ctc.cpu.lattice import negligible_share, step_backward, step_forward
from ctcaudit.ctc.cpu.long_samples import UNDITHERED_FRAMES
from ctcaudit.ctc.cpu.row_pass import Tile, allocate_tile, read_tile
from ctcaudit.ctc.cpu.scores import gather_score_bundle
from ctcaudit.ctc.cpu.simd import (
    BUNDLE,
    LANES,
    any_lane,
    bundled,
    converted,
    filled,
    from_bits,
    to_bits,
    where,
)
from ctcaudit.ctc.cpu.wide import (
    CELLS,
    NORMALIZE_EVERY,
    ZERO_EXPONENT,
    Wide,
    clear,
    load_wide,
    normalize,
    normalized,
    plus,
    power_of_two,
    rescaled,
    set_to_one,
    store_wide,
    times,
)

MOST_FRAMES = UNDITHERED_FRAMES  # few enough to keep every column, and for rounding not to build up
MOST_LABELS = 48

_SUMS_IN_A_PRODUCT = 32  # each is at most V, and a float64 must hold it
_EXTRA_ENTRIES = BUNDLE // LANES  # for the blank, and to fill the last bundle


class Samples(NamedTuple):
    """Buffers with one value per lane. The lanes are sorted by frames, most first."""

    indices: Buffer
    frames: Buffer  # 0 for a lane with no sample
    lengths: Buffer
    tops: Buffer  # the maximum of the frame's row
    products: Buffer  # of the rows' sums since they last went into `row_terms`
    row_terms: Buffer
    totals: Buffer  # a wide vector: the probability of all paths
    tile: Tile


class Lattice(NamedTuple):
    """Buffers with one vector per pair. Entries past a label's end refer to the blank."""

    in_scores: Buffer  # where its label is at frame 0, after one entry for the blank
    in_gradient: Buffer
    repeats: Buffer  # -1 where its label equals the one before, else 0
    alpha: Buffer  # before the first frame and, for a gradient, after each
    emissions: Buffer  # of one frame or of each: mantissas laid out as `in_scores`, then exponents
    beta: Buffer


class Extent(NamedTuple):
    """The maxima over all lanes, which bound the loops."""

    frames: int
    pairs: int
    slack: int  # frames minus labels


@helper
def _band(extent: Extent, t: int) -> tuple[int, int]:
    """Return the range of pairs that a path can reach by frame t and still finish from."""
    return max(t - extent.slack - 1, 0), min(t + 1, extent.pairs)


@helper
def _fill_lanes(job: Job, indices: Buffer, count: int, lanes: Samples, lattice: Lattice) -> Extent:
    """Give each of `count` samples a lane. The other lanes point to the first one's memory."""
    pairs, slack, tile = 1, 0, lanes.tile
    for lane in range(LANES):
        n = indices[lane if lane < count else 0]
        frames, length = job.frames[n] if lane < count else 0, job.offsets[n + 1] - job.offsets[n]
        lanes.indices[lane], lanes.frames[lane], lanes.lengths[lane] = n, frames, length
        lanes.products[lane], lanes.row_terms[lane] = 1, 0
        tile.in_scores[lane] = n * job.scores.sample_stride
        tile.in_gradient[lane] = n * job.gradient_strides[0]
        tile.weights[lane] = job.weights[n] if job.wants_gradient else 0.0
        pairs, slack = max(pairs, length + 1), max(slack, frames - length)
    for lane in range(LANES):
        label, length = job.labels + job.offsets[lanes.indices[lane]], lanes.lengths[lane]
        for i in range(pairs + _EXTRA_ENTRIES):
            id, cell = label[i] if i < length else job.blank, i * LANES + lane
            lattice.in_scores[LANES + cell] = tile.in_scores[lane] + id
            lattice.in_gradient[cell] = tile.in_gradient[lane] + id
            lattice.repeats[cell] = -1 if 0 < i < length and id == label[i - 1] else 0
    return Extent(lanes.frames[0], pairs, slack)


@helper
def _read_rows(job: Job, lanes: Samples, t: int, live: int) -> None:
    """Read frame t of the first `live` lanes, and add to their terms of the loss."""
    step = job.scores.frame_stride
    read_tile(job, lanes.tile, live, t * step, step, gradient_row(job, 0, t), lanes.tops)
    store(lanes.products, 0, load(lanes.products, 0) * load(lanes.tile.sums, 0))
    if job.kind == LOG_PROBS:
        tops = converted(load(lanes.tops, 0), lanes.row_terms)
        store(lanes.row_terms, 0, load(lanes.row_terms, 0) - tops)
    if (t + 1) % _SUMS_IN_A_PRODUCT == 0:
        for lane in range(live):
            lanes.row_terms[lane] += math.log(lanes.products[lane])
            lanes.products[lane] = 1


@helper
def _fill_emissions(
    job: Job, lanes: Samples, lattice: Lattice, extent: Extent, t: int, emissions: Buffer
) -> None:
    """Compute frame t's emissions: the blank's, then the band's labels'. Ended lanes get 1."""
    first, stop = _band(extent, t)
    store(lattice.in_scores, first * LANES, load(lattice.in_scores, extent.pairs * LANES))
    row, is_live = t * job.scores.frame_stride, bundled(load(lanes.frames, 0)) > t
    tops = where(is_live, bundled(load(lanes.tops, 0)), 0)
    for cell in range(first * LANES, (stop + 1) * LANES, BUNDLE):
        given = gather_score_bundle(job.scores, row, lattice.in_scores + cell)
        mantissas, exponents = wide_exp(where(is_live, given, 0), tops, 0.0)
        store(emissions, cell, mantissas)
        store(emissions, (extent.pairs + _EXTRA_ENTRIES) * LANES + cell, from_bits(exponents))


@helper
def _emission(emissions: Buffer, extent: Extent, entry: int) -> Wide:
    exponents = emissions + (extent.pairs + _EXTRA_ENTRIES) * LANES
    return load(emissions, entry * LANES), to_bits(load(exponents, entry * LANES))


@helper
def _finish_lane(job: Job, lanes: Samples, lane: int, alpha: Buffer, temp: Buffer) -> None:
    """Store the total probability and the loss of a lane, given alpha at its last frame."""
    length, tile = lanes.lengths[lane], lanes.tile
    tile.in_scores[lane], tile.in_gradient[lane] = tile.in_scores[0], tile.in_gradient[0]
    if length > lanes.frames[lane]:  # the band has not reached its end
        return
    total = load_wide(alpha, 2 * length)
    if length:
        total = plus(total, load_wide(alpha, 2 * length - 1))
    store_wide(temp, 0, normalized(total))
    mantissa, exponent = temp[lane], recast(temp, np.int32)[LANES + lane]
    lanes.totals[lane], recast(lanes.totals, np.int32)[LANES + lane] = mantissa, exponent
    row_terms = lanes.row_terms[lane] + math.log(lanes.products[lane])
    job.losses[lanes.indices[lane]] = loss_of(row_terms, np.float64(mantissa), exponent, job.kind)


@helper
def _forward(job: Job, lanes: Samples, lattice: Lattice, extent: Extent, live: int) -> None:
    keep, pairs = job.wants_gradient, extent.pairs
    old, emissions = lattice.alpha, lattice.emissions
    store_wide(old, 0, power_of_two(old, 0))
    clear(old, 1, 2)
    store_wide(lanes.totals, 0, power_of_two(old, 0))
    for t in range(extent.frames):
        _read_rows(job, lanes, t, live)
        first, stop = _band(extent, t)
        _fill_emissions(job, lanes, lattice, extent, t, emissions)
        new = old + keep * 2 * CELLS * pairs
        if stop < pairs:  # the pair that paths enter next
            clear(new, 2 * stop, 2 * stop + 2)
        on_blank, before = _emission(emissions, extent, first), power_of_two(old, ZERO_EXPONENT)
        for i in range(first, stop):
            labels, repeated = load_wide(old, 2 * i + 1), load(lattice.repeats, i * LANES) < 0
            step_forward(
                (old, new), i, before, repeated, (on_blank, _emission(emissions, extent, i + 1))
            )
            before = labels
        if (t + 1) % NORMALIZE_EVERY == 0:
            normalize(new, 2 * first, 2 * stop)
        while live and lanes.frames[live - 1] == t + 1:
            live -= 1
            _finish_lane(job, lanes, live, new, lattice.beta)
        old, emissions = new, emissions + keep * CELLS * (pairs + _EXTRA_ENTRIES)


@helper
def _backward(job: Job, lanes: Samples, lattice: Lattice, extent: Extent) -> None:
    beta, pairs, live = lattice.beta, extent.pairs, 0
    mantissas, exponents = load_wide(lanes.totals, 0)
    inverses, weights = filled(beta, 1) / mantissas, converted(load(lanes.tile.weights, 0), beta)
    clear(beta, 0, 2 * pairs)
    for t in range(extent.frames - 1, -1, -1):
        while live < LANES and lanes.frames[live] == t + 1:
            set_to_one(beta, 2 * lanes.lengths[live], live)
            set_to_one(beta, max(2 * lanes.lengths[live] - 1, 0), live)
            live += 1
        first, stop = _band(extent, t)
        alpha = lattice.alpha + (t + 1) * 2 * CELLS * pairs
        emissions = lattice.emissions + t * CELLS * (pairs + _EXTRA_ENTRIES)
        cells, on_labels = gradient_row(job, 0, t), filled(beta, 0)
        for i in range(first, stop):
            paths = times(load_wide(alpha, 2 * i + 1), load_wide(beta, 2 * i + 1))
            shares = rescaled(paths, exponents) * inverses
            counts = shares > negligible_share(beta)
            if any_lane(counts):
                on_labels = on_labels + where(counts, shares, 0)
                amounts = where(counts, shares * weights, 0)
                subtract_at(cells, lattice.in_gradient + i * LANES, amounts)
        amounts = where(load(lanes.frames, 0) > t, (filled(beta, 1) - on_labels) * weights, 0)
        subtract_at(cells, lattice.in_gradient + (pairs - 1) * LANES, amounts)

        on_blank, after = _emission(emissions, extent, first), power_of_two(beta, ZERO_EXPONENT)
        for i in range(stop - 1, first - 1, -1):
            repeated = load(lattice.repeats, i * LANES) < 0
            staying, onward = step_backward(
                beta, i, repeated, (on_blank, _emission(emissions, extent, i + 1))
            )
            store_wide(beta, 2 * i + 1, plus(staying, after))
            after = onward
        if t % (NORMALIZE_EVERY // 2) == 0:
            normalize(beta, 2 * first, 2 * stop)


def short_sample_loss(
    scratch: np.ndarray, samples: np.ndarray, history_bytes: int, arguments: tuple[Any, ...]
) -> int:
    """Compute the job's `samples` if `scratch` is large enough, and return the bytes needed.

    `samples` must be sorted by frames, most first. Each run of LANES samples shares a vector.
    """
    job, memory = job_of(arguments), recast(buffer_of(scratch), np.uint8)
    kept, pairs = MOST_FRAMES if job.wants_gradient else 0, MOST_LABELS + 1
    indices, used = allocate(memory, 0, np.int64, LANES)
    frames, used = allocate(memory, used, np.int32, LANES)
    lengths, used = allocate(memory, used, np.int64, LANES)
    tops, used = allocate(memory, used, scratch, LANES)
    products, used = allocate(memory, used, np.float64, LANES)
    row_terms, used = allocate(memory, used, np.float64, LANES)
    totals, used = allocate(memory, used, scratch, CELLS)
    tile, used = allocate_tile(job, memory, used)
    lanes = Samples(indices, frames, lengths, tops, products, row_terms, totals, tile)
    in_scores, used = allocate(memory, used, np.int64, (pairs + _EXTRA_ENTRIES + 1) * LANES)
    in_gradient, used = allocate(memory, used, np.int64, (pairs + _EXTRA_ENTRIES + 1) * LANES)
    repeats, used = allocate(memory, used, np.int32, (pairs + _EXTRA_ENTRIES + 1) * LANES)
    alpha, used = allocate(memory, used, scratch, (kept + 1) * 2 * CELLS * pairs)
    emissions, used = allocate(
        memory, used, scratch, max(kept, 1) * CELLS * (pairs + _EXTRA_ENTRIES)
    )
    beta, used = allocate(memory, used, scratch, 2 * CELLS * pairs)
    lattice = Lattice(in_scores, in_gradient, repeats, alpha, emissions, beta)
    if used > scratch.nbytes:
        return used

    with_frames = len(samples)
    while with_frames and not job.frames[samples[with_frames - 1]]:
        with_frames -= 1
    for first in range(0, with_frames, LANES):
        count = min(with_frames - first, LANES)
        extent = _fill_lanes(job, buffer_of(samples) + first, count, lanes, lattice)
        _forward(job, lanes, lattice, extent, count)
        if job.wants_gradient:
            _backward(job, lanes, lattice, extent)
            for lane in range(count):
                clear_padding(job, lanes.indices[lane])
    return used
