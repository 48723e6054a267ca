"""Vectorised exp: to plain floats for the softmax sum, and to wide numbers for the lattice."""

import math

import numpy as np

from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.simd import (
    Lanes,
    filled,
    from_bits,
    fused_multiply_add,
    is_double,
    maximum,
    multiply_add,
    to_bits,
    where,
)
from ctcaudit.ctc.cpu.wide import Wide, bias, mantissa_bits, normalized

# A lower probability counts as 2 to this power, which is far past FAST_LOSS_LIMIT.
_LOWEST_EXPONENT = -(2**22)
_LOWEST_LOG = -2.9e6

_LN2_AS_FLOAT32 = float(np.float32(math.log(2)))
_LN2_LEFT_BY_FLOAT64 = 2.3190468138462996e-17
_TAYLOR_SERIES = tuple(1 / math.factorial(n) for n in range(11, -1, -1))
_LAST_TAYLOR_TERM = 1 / math.factorial(12)


@helper
def plain_floor(model: Lanes) -> float:
    """Return the value at which `plain_exp` clamps its input, to avoid slow subnormals."""
    return -600.0 if is_double(model) else -60.0


@helper
def _rounder(model: Lanes) -> float:
    """Return the constant that, added to a float, leaves the nearest integer in its low bits."""
    return 1.5 * 2.0**52 if is_double(model) else 1.5 * 2.0**23


@helper
def _exp_near_zero(x: Lanes) -> Lanes:
    """Return exp(x) for |x| <= ln(2) / 2: exact at 0, and within 5e-9 (3e-16 in float64)."""
    if is_double(x):
        series = filled(x, _LAST_TAYLOR_TERM)
        for coefficient in _TAYLOR_SERIES:
            series = multiply_add(series, x, coefficient)
        return series
    series = multiply_add(x, 0.001381432, 0.008368852)
    series = multiply_add(series, x, 0.0416684)
    series = multiply_add(series, x, 0.1666652)
    series = multiply_add(series, x, 0.49999994)
    series = multiply_add(series, x, 1)
    return multiply_add(series, x, 1)


@helper
def plain_exp(gap: Lanes) -> Lanes:
    """Return exp(gap) for gap <= 0. NaN propagates."""
    gap, rounder = maximum(gap, plain_floor(gap)), _rounder(gap) + bias(gap)
    rounded = multiply_add(gap, 1 / math.log(2), rounder)
    rest = fused_multiply_add(rounded - rounder, -math.log(2), gap)
    return _exp_near_zero(rest) * from_bits(to_bits(rounded) << mantissa_bits(gap))


@helper
def wide_exp(scores: Lanes, tops: Lanes, dither: float) -> Wide:
    """Return exp(scores - tops + dither) at full precision, however large the difference."""
    gap = scores - tops
    # What that subtraction rounded away (Knuth's two-sum). In float32, at a gap of 200, it is 1e-5.
    virtual = gap - scores
    lost = where(gap > _LOWEST_LOG, (scores - (gap - virtual)) - (tops + virtual), 0) + dither
    gap, rounder = maximum(gap, _LOWEST_LOG), filled(gap, _rounder(gap))
    rounded = multiply_add(gap, 1 / math.log(2), rounder)
    power = rounded - rounder
    ln2_left = _LN2_LEFT_BY_FLOAT64 if is_double(gap) else math.log(2) - _LN2_AS_FLOAT32
    rest = fused_multiply_add(power, -math.log(2), gap) + multiply_add(power, -ln2_left, lost)
    return _exp_near_zero(rest), to_bits(rounded) - to_bits(rounder)


@helper
def wide_probs(probs: Lanes) -> Wide:
    """Convert float64 probabilities between 0 and 2 to wide numbers."""
    lifted = probs * 2.0**64  # no longer subnormal
    mantissa, exponent = normalized((lifted, filled(to_bits(lifted), -64)))
    return where(probs > 0, mantissa, 1), where(probs > 0, exponent, _LOWEST_EXPONENT)
