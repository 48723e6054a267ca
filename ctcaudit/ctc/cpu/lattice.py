"""One frame of one sample's lattice, with LANES adjacent pairs in a vector.

Lanes past the label's end carry the blank's id and never finish. A frame's emissions are computed
once for each class that the label uses, and each pair then looks its own up in that table.
"""

import math
from typing import NamedTuple

from ctcaudit.ctc.cpu.buffers import Buffer, gather_pairs, load, store_pairs, subtract_at
from ctcaudit.ctc.cpu.exact import PROBS
from ctcaudit.ctc.cpu.exponentials import wide_exp, wide_probs
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.pairs import negligible_share, step_backward, step_forward
from ctcaudit.ctc.cpu.scores import Scores, gather_score_bundle
from ctcaudit.ctc.cpu.simd import (
    BUNDLE,
    LANES,
    Lanes,
    any_lane,
    converted,
    filled,
    from_bits,
    is_double,
    largest_lane,
    maximum,
    sum_lanes,
    to_bits,
    where,
)
from ctcaudit.ctc.cpu.wide import (
    ZERO_EXPONENT,
    Wide,
    bias,
    left_neighbours,
    load_wide,
    mantissa_bits,
    normalized,
    plus,
    power_of_two,
    rescaled,
    right_neighbours,
    store_wide,
    times,
)

Vectors = tuple[int, int]  # the first vector of pairs to compute, and the one after the last
Total = tuple[float, int]  # the probability of all paths, as a mantissa and an exponent


class Label(NamedTuple):
    """A label, with each buffer padded to whole vectors, and `classes` to whole bundles."""

    ids: Buffer
    repeats: Buffer  # -1 where a label equals the one before it, else 0
    slots: Buffer  # where each pair's label is in a table of emissions
    classes: Buffer  # the distinct ids, with the blank first
    length: int
    distinct: int


@helper
def fill_table(
    table: Buffer, label: Label, scores: Scores, row: int, top: float, dither: float, kind: int
) -> None:
    """The emission of each of the label's classes: its mantissa, then the bits of its exponent."""
    for first in range(0, label.distinct, BUNDLE):
        given = converted(gather_score_bundle(scores, row, label.classes + first), table)
        if is_double(table) and kind == PROBS:
            mantissas, exponents = wide_probs(given)
        else:
            mantissas, exponents = wide_exp(given, filled(given, top), dither)
        store_pairs(table, 2 * first, mantissas, from_bits(exponents))


@helper
def _blank_emission(table: Buffer) -> Wide:
    return filled(table, table[0]), to_bits(filled(table, table[1]))


@helper
def _label_emissions(table: Buffer, label: Label, k: int) -> Wide:
    mantissas, exponents = gather_pairs(table, label.slots + k * LANES)
    return mantissas, to_bits(exponents)


@helper
def advance(alpha: tuple[Buffer, Buffer], label: Label, vectors: Vectors, table: Buffer) -> None:
    """Move alpha over a frame, from its first column to its second. They may be the same."""
    on_blank, before = _blank_emission(table), power_of_two(table, ZERO_EXPONENT)
    for k in range(vectors[0], vectors[1]):
        labels, repeated = load_wide(alpha[0], 2 * k + 1), load(label.repeats, k * LANES) < 0
        emissions = on_blank, _label_emissions(table, label, k)
        step_forward(alpha, k, left_neighbours(before, labels), repeated, emissions)
        before = labels


@helper
def retreat(beta: Buffer, label: Label, vectors: Vectors, table: Buffer) -> None:
    """Move beta back over a frame."""
    on_blank, after = _blank_emission(table), power_of_two(table, ZERO_EXPONENT)
    for k in range(vectors[1] - 1, vectors[0] - 1, -1):
        emissions = on_blank, _label_emissions(table, label, k)
        staying, onward = step_backward(beta, k, load(label.repeats, k * LANES) < 0, emissions)
        store_wide(beta, 2 * k + 1, plus(staying, right_neighbours(onward, after)))
        after = onward


@helper
def total_probability(alpha: Buffer, beta: Buffer, vectors: Vectors) -> Total:
    """The sum of alpha * beta over one frame."""
    _, exponents = power_of_two(alpha, ZERO_EXPONENT)
    for k in range(2 * vectors[0], 2 * vectors[1]):
        product = normalized(times(load_wide(alpha, k), load_wide(beta, k)))
        exponents = maximum(exponents, product[1])
    exponent, mantissa = largest_lane(exponents), 0.0
    for k in range(2 * vectors[0], 2 * vectors[1]):
        product = normalized(times(load_wide(alpha, k), load_wide(beta, k)))
        mantissa += sum_lanes(rescaled(product, filled(exponents, exponent)))
    return mantissa, exponent


@helper
def _occupancy(alpha: Buffer, beta: Buffer, wide_vector: int, total: Total) -> Lanes:
    paths = times(load_wide(alpha, wide_vector), load_wide(beta, wide_vector))
    return rescaled(paths, filled(paths[1], total[1])) * (1 / total[0])


@helper
def is_occupied(alpha: Buffer, beta: Buffer, k: int, total: Total) -> bool:
    """Whether paths that count pass through vector k."""
    shares = _occupancy(alpha, beta, 2 * k, total) + _occupancy(alpha, beta, 2 * k + 1, total)
    return any_lane(shares > negligible_share(alpha))


@helper
def subtract_occupancy(
    cells: Buffer,
    weight: float,
    columns: tuple[Buffer, Buffer],
    label: Label,
    vectors: Vectors,
    total: Total,
) -> None:
    """Finish a frame's gradient for logits or log-probs. `columns` are its alpha and its beta."""
    alpha, beta = columns
    on_labels = filled(alpha, 0)
    for k in range(vectors[0], vectors[1]):
        shares = _occupancy(alpha, beta, 2 * k + 1, total)
        if any_lane(shares > negligible_share(alpha)):
            on_labels = on_labels + shares
            subtract_at(cells, label.ids + k * LANES, converted(shares * weight, cells))
    cells[label.classes[0]] -= weight * (1 - sum_lanes(on_labels))


@helper
def _slopes(alpha: Wide, beta: Wide, emission: Wide, total: Total) -> Lanes:
    """Occupancy over emission. It can be any float, and is not 0 just because the emission is."""
    paths = times(alpha, beta)
    quotient = paths[0] / (emission[0] * total[0]), paths[1] - emission[1] - total[1]
    mantissa, exponent = normalized(quotient)
    slopes = from_bits(to_bits(mantissa) + (exponent << mantissa_bits(exponent)))
    slopes = where(exponent < bias(exponent) + 1, slopes, math.inf)
    return where(exponent > -bias(exponent) // 2, slopes, 0)


@helper
def subtract_slopes(
    cells: Buffer,
    weight: float,
    columns: tuple[Buffer, Buffer],
    label: Label,
    vectors: Vectors,
    total: Total,
    table: Buffer,
) -> None:
    """Finish a frame's gradient for probs. `columns` are its alpha and its beta."""
    alpha, beta = columns
    on_blank, on_blanks = _blank_emission(table), filled(alpha, 0)
    for k in range(vectors[0], vectors[1]):
        blanks, labels = 2 * k, 2 * k + 1
        slopes = _slopes(load_wide(alpha, blanks), load_wide(beta, blanks), on_blank, total)
        on_blanks = on_blanks + slopes
        emission = _label_emissions(table, label, k)
        slopes = _slopes(load_wide(alpha, labels), load_wide(beta, labels), emission, total)
        if any_lane(slopes > negligible_share(alpha)):
            subtract_at(cells, label.ids + k * LANES, converted(slopes * weight, cells))
    cells[label.classes[0]] -= weight * sum_lanes(on_blanks)
