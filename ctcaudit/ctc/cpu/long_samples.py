"""The vector kernel for any sample: fused softmax, loss and gradient, a sample at a time.

The forward pass keeps alpha at the start of each segment, and at every frame of the last one. The
backward pass then knows each state's occupancy, so it follows only the states where that is not
negligible, and recomputes alpha only for those that lead to them. On a long label that is a narrow
strip.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.ctc.batch import FAST_FRAMES_PER_PAIR
from ctcaudit.ctc.cpu.buffers import Buffer, allocate, buffer_of, recast
from ctcaudit.ctc.cpu.exact import LOG_PROBS, PROBS
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.job import Job, clear_padding, gradient_row, job_of, loss_of
from ctcaudit.ctc.cpu.lattice import (
    Label,
    Vectors,
    backward_frame,
    fill_table,
    forward_frame,
    is_occupied,
    subtract_derivatives,
    subtract_occupancy,
    total_probability,
)
from ctcaudit.ctc.cpu.row_pass import Tile, allocate_tile, read_tile
from ctcaudit.ctc.cpu.simd import BUNDLE, LANES, is_double
from ctcaudit.ctc.cpu.wide import (
    CELLS,
    NORMALIZE_EVERY,
    clear,
    load_wide,
    normalize,
    set_to_one,
    store_wide,
)

# Rounding makes alpha * beta drift from the total, so each segment measures the total afresh.
LONGEST_SEGMENT = 2048
UNDITHERED_FRAMES = 256


class Sample(NamedTuple):
    """One sample, and its part of the scratch memory."""

    number: int
    frames: int
    label: Label
    segment: int  # frames; a multiple of NORMALIZE_EVERY
    column_cells: int
    table_cells: int
    checkpoints: Buffer  # alpha before each segment; the forward pass moves it in place
    history: Buffer  # alpha before one segment, and after each of its frames
    tables: Buffer  # the emissions at each frame of one segment
    beta: Buffer
    tops: Buffer  # each row's maximum
    tile: Tile  # adjacent frames


class Strip(NamedTuple):
    """States below vector `stop` that can lead to pair `low`, or further, before frame `end`."""

    low: int
    end: int
    stop: int


@helper
def _vectors(strip: Strip, t: int) -> Vectors:
    """Return the range of the strip's vectors that a path can reach by frame t."""
    return max(strip.low - strip.end + t, 0) // LANES, min(t // LANES + 1, strip.stop)


@helper
def _dither(sample: Sample, t: int) -> float:
    """Return a tiny amount that is added to every score of frame t, and removed from the loss.

    In float32, equal frames would round the same way thousands of times, and bias the gradient by
    1e-4. A short sample gets none, which keeps the probability of a frame's best class exactly 1.
    """
    if is_double(sample.beta) or sample.frames <= UNDITHERED_FRAMES:
        return 0.0
    return t * 40503 % 2**16 * 2.0**-27  # exact in float32


@helper
def _copy(source: Buffer, target: Buffer, vectors: Vectors) -> None:
    for k in range(2 * vectors[0], 2 * vectors[1]):
        store_wide(target, k, load_wide(source, k))


@helper
def _read_rows(job: Job, sample: Sample, start: int, stop: int, slot: int, is_new: bool) -> float:
    """Fill the emission tables of frames `start` to `stop`, from table number `slot` on.

    On the first visit to these frames, also run the row pass and return its terms of the loss.
    """
    scores, tile, tops = job.scores, sample.tile, sample.tops
    product, terms = 1.0, 0.0
    for t in range(start, stop):
        row = sample.number * scores.sample_stride + t * scores.frame_stride
        if is_new and t % LANES == 0:
            rows, cells = min(stop - t, LANES), gradient_row(job, sample.number, t)
            for lane in range(rows, LANES):
                tile.in_scores[lane] = tile.in_gradient[lane] = 0
            read_tile(job, tile, rows, row, LANES * scores.frame_stride, cells, tops + t)
        dither, table = _dither(sample, t), sample.tables + (slot + t - start) * sample.table_cells
        fill_table(table, sample.label, scores, row, tops[t], dither, job.kind)
        product *= tile.sums[t % LANES]
        terms += dither - tops[t] if job.kind == LOG_PROBS else dither
    return math.log(product) + terms if is_new else 0.0


@helper
def _forward(job: Job, sample: Sample, strip: Strip, first: int, keep: bool, is_new: bool) -> float:
    """Advance alpha over the segment that starts at frame `first`, and return the rows' loss terms.

    alpha is the history's first column. It is updated in place, or with `keep`, each frame writes
    the next column.
    """
    end, terms = min(first + sample.segment, sample.frames), 0.0
    old, step = sample.history, sample.column_cells if keep else 0
    for start in range(first, end, NORMALIZE_EVERY):
        stop, slot = min(start + NORMALIZE_EVERY, end), start - first if keep else 0
        terms += _read_rows(job, sample, start, stop, slot, is_new)
        for t in range(start, stop):
            vectors, new = _vectors(strip, t), old + step
            if t and t == (vectors[1] - 1) * LANES:  # paths enter a new vector
                clear(old, 2 * vectors[1] - 2, 2 * vectors[1])
            table = sample.tables + (slot + t - start) * sample.table_cells
            forward_frame((old, new), sample.label, vectors, table)
            old = new
        vectors = _vectors(strip, stop - 1)
        normalize(old, 2 * vectors[0], 2 * vectors[1])
    return terms


@helper
def _backward(job: Job, sample: Sample, strip: Strip, first: int) -> Strip:
    """Complete the gradient of the segment in the history, and return the strip before it."""
    label, beta, weight = sample.label, sample.beta, job.weights[sample.number]
    of_probs = is_double(beta) and job.kind == PROBS
    end = min(first + sample.segment, sample.frames)
    last = sample.history + (end - first) * sample.column_cells
    total = total_probability(last, beta, _vectors(strip, end - 1))
    for t in range(end - 1, first - 1, -1):
        alpha = sample.history + (t - first + 1) * sample.column_cells
        table = sample.tables + (t - first) * sample.table_cells
        cells, (low, stop) = gradient_row(job, sample.number, t), _vectors(strip, t)
        if t % (NORMALIZE_EVERY // 2) == 0:
            normalize(beta, 2 * low, 2 * stop)
            # A state with hardly any paths can still have a large derivative for probs.
            while not of_probs and stop - low > 1 and not is_occupied(alpha, beta, stop - 1, total):
                stop -= 1
            while not of_probs and stop - low > 1 and not is_occupied(alpha, beta, low, total):
                clear(beta, 2 * low, 2 * low + 2)
                low += 1
                strip = Strip(low * LANES, t + 1, stop)
            strip = Strip(strip.low, strip.end, stop)
        vectors = _vectors(strip, t)
        if of_probs:
            subtract_derivatives(cells, weight, (alpha, beta), label, vectors, total, table)
        else:
            subtract_occupancy(cells, weight, (alpha, beta), label, vectors, total)
        backward_frame(beta, label, vectors, table)
    return strip


@helper
def _compute(job: Job, sample: Sample) -> float:
    length, segment, kind = sample.label.length, sample.segment, job.kind
    wants_gradient, last_segment = job.wants_gradient, (sample.frames - 1) // segment
    strip = Strip(length - 1, sample.frames, length // LANES + 1)
    for lane in range(LANES):
        sample.tile.in_scores[lane] = lane * job.scores.frame_stride
        sample.tile.in_gradient[lane] = lane * job.gradient_strides[1]
        sample.tile.weights[lane] = job.weights[sample.number] if wants_gradient else 0.0
    clear(sample.history, 0, 2)
    set_to_one(sample.history, 0, 0)
    clear(sample.beta, 0, 2 * strip.stop)
    set_to_one(sample.beta, 2 * (length // LANES), length % LANES)
    if length:
        set_to_one(sample.beta, 2 * ((length - 1) // LANES) + 1, (length - 1) % LANES)

    # One loop goes up through the segments and down again, so that each part compiles once.
    row_terms = loss = 0.0
    for turn in range(2 * last_segment + 1 if wants_gradient else last_segment + 1):
        n, is_new = last_segment - abs(turn - last_segment), turn <= last_segment
        keep = wants_gradient and turn >= last_segment
        checkpoint = sample.checkpoints + n * sample.column_cells
        before = _vectors(strip, max(n * segment - 1, 0))
        if not is_new:
            _copy(checkpoint, sample.history, before)
        elif wants_gradient and not keep:
            _copy(sample.history, checkpoint, before)
        row_terms += _forward(job, sample, strip, n * segment, keep, is_new)
        if turn == last_segment:
            alpha = sample.history + keep * (sample.frames - n * segment) * sample.column_cells
            total = total_probability(alpha, sample.beta, _vectors(strip, sample.frames - 1))
            loss = loss_of(row_terms, total[0], total[1], kind)
        if math.isnan(row_terms + loss):
            return math.nan
        if keep:
            strip = _backward(job, sample, strip, n * segment)
    return loss


@helper
def _prepare_label(given: Buffer, blank: int, label: Label, slot_of: Buffer) -> tuple[int, int]:
    """Fill the label's buffers, and return its number of distinct classes and minimum frames."""
    pairs = (label.length // LANES + 1) * LANES
    for i in range(pairs):
        label.ids[i] = given[i] if i < label.length else blank
        slot_of[label.ids[i]] = -1
    slot_of[blank], label.classes[0], distinct, needed = 0, blank, 1, label.length
    for i in range(pairs):
        id = label.ids[i]
        if slot_of[id] < 0:
            slot_of[id], label.classes[distinct] = distinct, id
            distinct += 1
        repeated = 0 < i < label.length and id == label.ids[i - 1]
        label.slots[i], label.repeats[i] = 2 * slot_of[id], -1 if repeated else 0
        needed += repeated
    for slot in range(distinct, -(-distinct // BUNDLE) * BUNDLE):
        label.classes[slot] = blank
    return distinct, needed


def long_sample_loss(
    scratch: np.ndarray, samples: np.ndarray, history_bytes: int, arguments: tuple[Any, ...]
) -> int:
    """Compute the job's `samples` if `scratch` is large enough, and return the bytes needed."""
    job, memory = job_of(arguments), recast(buffer_of(scratch), np.uint8)
    wants_gradient, most_used = job.wants_gradient, 0
    for only_measures in True, False:
        for n in samples:
            frames, length = job.frames[n], job.offsets[n + 1] - job.offsets[n]
            pairs = (length // LANES + 1) * LANES
            column_cells = 2 * CELLS * pairs // LANES
            table_cells = 2 * -(-min(length + 1, job.scores.classes) // BUNDLE) * BUNDLE
            # Only the sample itself decides its segments, so its batch cannot change its result.
            segment = history_bytes // (scratch.itemsize * (column_cells + table_cells))
            segment = min(max(segment, int(math.sqrt(frames))), frames, LONGEST_SEGMENT)
            segment = max(-(-segment // NORMALIZE_EVERY), 1) * NORMALIZE_EVERY
            kept, earlier = (segment, frames // segment) if wants_gradient else (0, 0)

            ids, used = allocate(memory, 0, np.int32, pairs)
            repeats, used = allocate(memory, used, np.int32, pairs)
            slots, used = allocate(memory, used, np.int32, pairs)
            classes, used = allocate(memory, used, np.int32, table_cells // 2)
            slot_of, used = allocate(memory, used, np.int32, job.scores.classes)
            checkpoints, used = allocate(memory, used, scratch, earlier * column_cells)
            history, used = allocate(memory, used, scratch, (kept + 1) * column_cells)
            tables, used = allocate(memory, used, scratch, max(kept, NORMALIZE_EVERY) * table_cells)
            beta, used = allocate(memory, used, scratch, column_cells)
            tops, used = allocate(memory, used, job.gradient, frames + LANES)
            tile, used = allocate_tile(job, memory, used)
            most_used = max(most_used, used)
            if only_measures:
                continue

            label = Label(ids, repeats, slots, classes, length, 0)
            distinct, needed = _prepare_label(
                job.labels + job.offsets[n], job.blank, label, slot_of
            )
            is_sparse = not is_double(beta) and 0 < length < frames // FAST_FRAMES_PER_PAIR
            if is_sparse or frames < max(needed, 1):
                continue
            label = Label(ids, repeats, slots, classes, length, distinct)
            sizes = n, frames, label, segment, column_cells, table_cells
            job.losses[n] = _compute(
                job, Sample(*sizes, checkpoints, history, tables, beta, tops, tile)
            )
            if wants_gradient:
                clear_padding(job, n)
        if most_used > scratch.nbytes:
            break
    return most_used
