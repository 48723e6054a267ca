"""One frame of the forward and backward recursions, on vectors of state pairs.

Pair i is blank state i and the label state after it; pair L has only the last blank. A column holds
one frame's pairs: the blanks of its vector k are wide vector 2k, and their labels are 2k + 1. alpha
includes its frame's emission and beta does not, so a state's occupancy is alpha * beta / total.

`step_forward` and `step_backward` serve both vector kernels. The rest serves `long_samples`, where
a vector holds LANES adjacent pairs of one sample. Lanes past the label's end carry the blank's id
and never reach the final state. A frame's emissions are computed once for each class that the
label uses, and each pair looks its own up in that table.
"""

import math
from typing import NamedTuple

from ctcaudit.ctc.cpu.buffers import Buffer, gather_pairs, load, store_pairs, subtract_at
from ctcaudit.ctc.cpu.exact import PROBS
from ctcaudit.ctc.cpu.exponentials import wide_exp, wide_probs
from ctcaudit.ctc.cpu.jit import helper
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
    choose,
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
    slots: Buffer  # the index of each pair's label in a table of emissions
    classes: Buffer  # the distinct ids, with the blank first
    length: int
    distinct: int


@helper
def negligible_share(model: Buffer) -> float:
    """Return the occupancy below which a state is left out of the gradient."""
    return 1e-22 if is_double(model) else 1e-12


@helper
def step_forward(
    alpha: tuple[Buffer, Buffer],
    k: int,
    labels_before: Wide,
    repeated: Lanes,
    emissions: tuple[Wide, Wide],
) -> None:
    """Advance vector k by one frame, reading `alpha[0]` and writing `alpha[1]`.

    `labels_before` is alpha of the label state to the left of each pair, and `repeated` is true
    where the pair's label equals that one. `emissions` are the blanks' and the labels'.
    """
    old, new = alpha
    blanks, labels = load_wide(old, 2 * k), load_wide(old, 2 * k + 1)
    into_blanks = plus(blanks, labels_before)
    into_labels = plus(labels, choose(repeated, blanks, into_blanks))
    store_wide(new, 2 * k, times(into_blanks, emissions[0]))
    store_wide(new, 2 * k + 1, times(into_labels, emissions[1]))


@helper
def step_backward(
    beta: Buffer, k: int, repeated: Lanes, emissions: tuple[Wide, Wide]
) -> tuple[Wide, Wide]:
    """Move the blank states of vector k of `beta` back by one frame.

    Return the two terms of the label states' new beta: one for staying in the state, and one for
    entering these pairs, which the caller adds to the label state to the left of each pair.
    """
    blanks = times(load_wide(beta, 2 * k), emissions[0])
    staying = times(load_wide(beta, 2 * k + 1), emissions[1])
    from_blanks = plus(blanks, staying)
    store_wide(beta, 2 * k, from_blanks)
    return staying, choose(repeated, blanks, from_blanks)


@helper
def fill_table(
    table: Buffer, label: Label, scores: Scores, row: int, top: float, dither: float, kind: int
) -> None:
    """Write one frame's emission for each distinct class: its mantissa, then its exponent."""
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
def forward_frame(
    alpha: tuple[Buffer, Buffer], label: Label, vectors: Vectors, table: Buffer
) -> None:
    """Advance alpha by one frame, from `alpha[0]` to `alpha[1]`, which may be the same."""
    on_blank, before = _blank_emission(table), power_of_two(table, ZERO_EXPONENT)
    for k in range(vectors[0], vectors[1]):
        labels, repeated = load_wide(alpha[0], 2 * k + 1), load(label.repeats, k * LANES) < 0
        emissions = on_blank, _label_emissions(table, label, k)
        step_forward(alpha, k, left_neighbours(before, labels), repeated, emissions)
        before = labels


@helper
def backward_frame(beta: Buffer, label: Label, vectors: Vectors, table: Buffer) -> None:
    """Move beta back by one frame, in place."""
    on_blank, after = _blank_emission(table), power_of_two(table, ZERO_EXPONENT)
    for k in range(vectors[1] - 1, vectors[0] - 1, -1):
        emissions = on_blank, _label_emissions(table, label, k)
        staying, onward = step_backward(beta, k, load(label.repeats, k * LANES) < 0, emissions)
        store_wide(beta, 2 * k + 1, plus(staying, right_neighbours(onward, after)))
        after = onward


@helper
def total_probability(alpha: Buffer, beta: Buffer, vectors: Vectors) -> Total:
    """Return the probability of all paths: the sum of alpha * beta over one frame."""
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
    """Return whether any state of vector k has more than a negligible occupancy."""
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
    """Subtract each state's weighted occupancy from one frame's gradient, `cells`.

    This completes the gradient for logits and log-probs. `columns` are the frame's alpha and beta.
    """
    alpha, beta = columns
    on_labels = filled(alpha, 0)
    for k in range(vectors[0], vectors[1]):
        shares = _occupancy(alpha, beta, 2 * k + 1, total)
        if any_lane(shares > negligible_share(alpha)):
            on_labels = on_labels + shares
            subtract_at(cells, label.ids + k * LANES, converted(shares * weight, cells))
    cells[label.classes[0]] -= weight * (1 - sum_lanes(on_labels))


@helper
def _derivatives(alpha: Wide, beta: Wide, emission: Wide, total: Total) -> Lanes:
    """Return occupancy / emission. It can be any float, and need not be 0 where the emission is."""
    paths = times(alpha, beta)
    quotient = paths[0] / (emission[0] * total[0]), paths[1] - emission[1] - total[1]
    mantissa, exponent = normalized(quotient)
    derivatives = from_bits(to_bits(mantissa) + (exponent << mantissa_bits(exponent)))
    derivatives = where(exponent < bias(exponent) + 1, derivatives, math.inf)
    return where(exponent > -bias(exponent) // 2, derivatives, 0)


@helper
def subtract_derivatives(
    cells: Buffer,
    weight: float,
    columns: tuple[Buffer, Buffer],
    label: Label,
    vectors: Vectors,
    total: Total,
    table: Buffer,
) -> None:
    """Do as `subtract_occupancy` for probs, where each occupancy is divided by its emission."""
    alpha, beta = columns
    on_blank, on_blanks = _blank_emission(table), filled(alpha, 0)
    for k in range(vectors[0], vectors[1]):
        blanks, labels = 2 * k, 2 * k + 1
        derivatives = _derivatives(
            load_wide(alpha, blanks), load_wide(beta, blanks), on_blank, total
        )
        on_blanks = on_blanks + derivatives
        emission = _label_emissions(table, label, k)
        derivatives = _derivatives(
            load_wide(alpha, labels), load_wide(beta, labels), emission, total
        )
        if any_lane(derivatives > negligible_share(alpha)):
            subtract_at(cells, label.ids + k * LANES, converted(derivatives * weight, cells))
    cells[label.classes[0]] -= weight * sum_lanes(on_blanks)
