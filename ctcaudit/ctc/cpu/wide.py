"""Vectors of probabilities with a wide range: a float mantissa times 2 ** an integer exponent.

Sums and products need neither exp nor log, and a state far below the others never underflows.
Mantissas are not normalised after each operation. A frame multiplies one by 0.7 to 6, so over
NORMALIZE_EVERY frames it stays between 2**-8 and 2**43. Everything here works in float32 with
int32, and in float64 with int64.
"""

from ctcaudit.ctc.cpu.buffers import Buffer, load, store
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.simd import (
    LANES,
    Lanes,
    filled,
    from_bits,
    is_double,
    maximum,
    to_bits,
    where,
    window,
)

Wide = tuple[Lanes, Lanes]

NORMALIZE_EVERY = 16
CELLS = 2 * LANES  # a stored vector is its mantissas, and then the bits of its exponents
ZERO_EXPONENT = -(2**29)  # stands for probability 0, and leaves room for a product of two

_LAST_LANE = LANES - 1
_LARGEST_SHIFT = 100  # keeps a shifted mantissa a normal float32, and too small to count
_LARGEST_DOUBLE_SHIFT = 400


@helper
def mantissa_bits(model: Lanes) -> int:
    """Return the number of mantissa bits in floats as wide as `model`'s lanes."""
    return 52 if is_double(model) else 23


@helper
def bias(model: Lanes) -> int:
    """Return the exponent bias of floats as wide as `model`'s lanes."""
    return 1023 if is_double(model) else 127


@helper
def power_of_two(model: Buffer, exponent: int) -> Wide:
    """Return 2**exponent as vectors of mantissas and exponents, in the float type of `model`."""
    ones = filled(model, 1)
    return ones, filled(to_bits(ones), exponent)


@helper
def load_wide(cells: Buffer, k: int) -> Wide:
    """Load wide vector k."""
    return load(cells, k * CELLS), to_bits(load(cells, k * CELLS + LANES))


@helper
def store_wide(cells: Buffer, k: int, value: Wide) -> None:
    """Store wide vector k."""
    store(cells, k * CELLS, value[0])
    store(cells, k * CELLS + LANES, from_bits(value[1]))


@helper
def set_to_one(cells: Buffer, k: int, lane: int) -> None:
    """Set one lane of stored wide vector k to probability 1."""
    cells[k * CELLS + lane], cells[k * CELLS + LANES + lane] = 1, 0


@helper
def rescaled(value: Wide, exponent: Lanes) -> Lanes:
    """Return value / 2**exponent as a plain float. A tiny result is only kept negligible."""
    least = -_LARGEST_DOUBLE_SHIFT if is_double(exponent) else -_LARGEST_SHIFT
    shift = maximum(value[1] - exponent, least)
    return from_bits(to_bits(value[0]) + (shift << mantissa_bits(shift)))


@helper
def plus(left: Wide, right: Wide) -> Wide:
    """Add two wide vectors."""
    exponent = maximum(left[1], right[1])
    return rescaled(left, exponent) + rescaled(right, exponent), exponent


@helper
def times(left: Wide, right: Wide) -> Wide:
    """Multiply two wide vectors."""
    return left[0] * right[0], left[1] + right[1]


@helper
def choose(mask: Lanes, chosen: Wide, otherwise: Wide) -> Wide:
    """Return the wide vector `chosen` where `mask` is true, and `otherwise` elsewhere."""
    return where(mask, chosen[0], otherwise[0]), where(mask, chosen[1], otherwise[1])


@helper
def left_neighbours(before: Wide, value: Wide) -> Wide:
    """Shift `value` up by one lane, filling its first with the last lane of `before`."""
    return window(before[0], value[0], _LAST_LANE), window(before[1], value[1], _LAST_LANE)


@helper
def right_neighbours(value: Wide, after: Wide) -> Wide:
    """Shift `value` down by one lane, filling its last with the first lane of `after`."""
    return window(value[0], after[0], 1), window(value[1], after[1], 1)


@helper
def normalized(value: Wide) -> Wide:
    """Return the same numbers with their mantissas in [1, 2)."""
    bits = to_bits(value[0])
    excess = (bits >> mantissa_bits(bits)) - bias(bits)
    mantissa = from_bits(bits - (excess << mantissa_bits(bits)))
    return mantissa, maximum(value[1] + excess, ZERO_EXPONENT)


@helper
def normalize(cells: Buffer, first: int, stop: int) -> None:
    """Normalise the stored vectors from `first` to `stop`."""
    for k in range(first, stop):
        store_wide(cells, k, normalized(load_wide(cells, k)))


@helper
def clear(cells: Buffer, first: int, stop: int) -> None:
    """Set the stored vectors from `first` to `stop` to probability 0."""
    for k in range(first, stop):
        store_wide(cells, k, power_of_two(cells, ZERO_EXPONENT))
