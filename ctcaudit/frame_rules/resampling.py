"""Resampling and speed perturbation, in exact integer arithmetic.

Both round down. Resamplers round up or to the nearest sample, so the real length is this one or
one sample more, and a clip that fits here fits there.
"""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.stages import LARGEST_SIZE, bounded
from ctcaudit.util.wording import quoted

_SPEED_RANGE = (Fraction(1, 100), Fraction(100))


def to_samples(seconds: np.ndarray, rate: int | np.ndarray) -> np.ndarray:
    """Convert finite durations in seconds to the nearest number of samples."""
    return np.rint(np.minimum(seconds, LARGEST_SIZE / rate) * rate).astype(np.int64)


def resample(samples: np.ndarray, rates: int | np.ndarray, new_rate: int) -> np.ndarray:
    """Return the lengths of clips of `samples` at `rates` after conversion to `new_rate`."""
    return _scale(samples, new_rate, rates)


def at_speed(sizes: np.ndarray, speed: Fraction) -> np.ndarray:
    """Return the samples or frames that remain when clips are played `speed` times as fast."""
    return _scale(sizes, speed.denominator, speed.numerator)


def worst_speed(speeds: str | Iterable[str | float]) -> Fraction:
    """Return the largest factor in a list such as `0.9,1.0,1.1`, as an exact fraction.

    >>> worst_speed("0.9,1.0,1.1")
    Fraction(11, 10)
    """
    written = speeds.split(",") if isinstance(speeds, str) else [str(speed) for speed in speeds]
    return max(map(_speed, written or [""]))


def _speed(text: str) -> Fraction:
    try:
        speed = Fraction(float(text)).limit_denominator(1_000_000)
    except (ValueError, OverflowError):
        speed = Fraction(0)
    if not _SPEED_RANGE[0] <= speed <= _SPEED_RANGE[1]:
        raise InputError(
            f"--speed: {quoted(text)} is not a factor between 0.01 and 100",
            "List the trainer's factors, as in --speed 0.9,1.0,1.1.",
        )
    return speed


def _scale(sizes: np.ndarray, numerator: int, denominator: int | np.ndarray) -> np.ndarray:
    whole, rest = np.divmod(bounded(sizes), denominator)  # so that nothing overflows
    return whole * numerator + rest * numerator // denominator
