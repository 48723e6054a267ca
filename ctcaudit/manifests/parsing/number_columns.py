"""Parse columns of numbers and times as people write them. A bad value spoils only its row."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.util.limits import MAX_COUNT, MAX_SECONDS

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([, '’\xa0\u202f]\d{3})+(\.0+)?", re.ASCII)
_THOUSAND_OR_FRACTION = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_COMMA_FRACTION = re.compile(r"\d+,\d+", re.ASCII)
_AMBIGUOUS = "may have a decimal or a thousands separator"
_FINEST_DECIMALS = 6  # a microsecond is far less than a sample
_USUAL_RATES = np.array([8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000])


@dataclass(frozen=True)
class NumberRange:
    """The values that a column may have."""

    whole: bool
    least: int
    most: int


COUNT = NumberRange(True, 0, MAX_COUNT)
RATE = NumberRange(True, 1, 10**7)
TOKEN_ID = NumberRange(True, -MAX_COUNT, MAX_COUNT)
COORDINATE = NumberRange(False, -MAX_COUNT, MAX_COUNT)
SECONDS = NumberRange(False, 0, MAX_SECONDS)
NUMBER_ROLES = {
    **dict.fromkeys(("duration", "duration_ms", "offset", "start", "end"), SECONDS),
    **dict.fromkeys(("frames", "samples", "features", "width", "height", "channel"), COUNT),
    **dict.fromkeys(("start_samples", "stop_samples", "crop_width", "crop_height"), COUNT),
    **dict.fromkeys(("crop_x", "crop_y"), COORDINATE),
    "rate": RATE,
}


def to_numbers(
    values: pa.Array, kind: NumberRange, decimal_comma: bool = False
) -> tuple[pa.Array, dict[int, str]]:
    """Convert a column to int64 or float64. Also returns, by row, what is wrong with a value.

    Empty and bad values become nulls.
    """
    target = pa.int64() if kind.whole else pa.float64()
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string())  # 1.1, not 1.100000023841858
    if (numbers := _cast_all(values, target, kind, decimal_comma)) is not None:
        return numbers, {}
    distinct = values.cast(pa.string()).dictionary_encode()
    parsed = [_parse(text, kind, decimal_comma) for text in distinct.dictionary.to_pylist()]
    numbers = pa.array([None if isinstance(value, str) else value for value in parsed], target)
    faults = pa.array([value if isinstance(value, str) else None for value in parsed], pa.string())
    faults = faults.take(distinct.indices)
    rows = true_rows(faults.is_valid())
    return numbers.take(distinct.indices), dict(
        zip(rows, faults.drop_null().to_pylist(), strict=True)
    )


def true_rows(mask: pa.Array) -> list[int]:
    """Return the indices at which a boolean column is true."""
    return pc.indices_nonzero(mask).to_pylist() if len(mask) else []  # pyarrow 20 crashes on none


def shows_decimal_comma(text: str) -> bool:
    """Return whether a number must have a decimal comma: `1,5` does, but `1,500` may not."""
    text = text.strip()
    return bool(_COMMA_FRACTION.fullmatch(text)) and not _THOUSAND_OR_FRACTION.fullmatch(text)


def written_decimals(values: list[object]) -> int:
    """Return the largest number of decimal places among the values.

    This is taken as the precision of the column: beside 1.40275, the value 2.0 is not a rounded
    one.
    """
    fractions = (re.fullmatch(r"\s*\d*[.,](\d+)\s*", str(value)) for value in values)
    return max((len(match[1]) for match in fractions if match), default=0)


def _rounding_steps(values: pa.Array, decimals: int) -> np.ndarray:
    """Return the unit of each value's last decimal place, assuming at least `decimals` places."""
    numbers = np.nan_to_num(values.to_numpy(zero_copy_only=False))
    steps = np.zeros(len(numbers))
    open_rows = np.ones(len(numbers), bool)
    for places in range(decimals, _FINEST_DECIMALS + 1):
        fits = open_rows & (np.round(numbers, places) == numbers)
        steps[fits] = 1 / 10**places
        open_rows &= ~fits
        if not open_rows.any():
            break
    return steps


def _cast_all(
    values: pa.Array, target: pa.DataType, kind: NumberRange, decimal_comma: bool
) -> pa.Array | None:
    if pa.types.is_string(values.type):
        if kind.whole and _has_letters(values):  # Arrow would read 0x1F as 31
            return None
        if decimal_comma and not kind.whole:
            values = pc.replace_substring(values, ",", ".")
    try:
        numbers = values.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if numbers.null_count == len(numbers):
        return numbers
    if not kind.whole and pc.any(pc.is_nan(numbers)).as_py():
        return None
    least, most = (value.as_py() for value in pc.min_max(numbers).values())
    return numbers if kind.least <= least and most <= kind.most else None


def _has_letters(values: pa.Array) -> bool:
    data = values.buffers()[2]
    return data is not None and np.frombuffer(data, np.uint8).max(initial=0) > ord("9")


def _parse(text: str, kind: NumberRange, decimal_comma: bool) -> float | str | None:
    """Return the cell's number, or a clause that says what is wrong, or None if it is empty."""
    text = text.strip()
    if not text:
        return None
    # Counts have no fractions, so 16,000 is thousands unless the file has decimal commas.
    if _THOUSAND_OR_FRACTION.fullmatch(text) and (
        decimal_comma if kind.whole else "," in text and not decimal_comma
    ):
        return _AMBIGUOUS
    if kind.whole and _GROUPED.fullmatch(text):
        text = re.sub(r"[^\d.]", "", text)
    elif decimal_comma:
        text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text):
        return "is not a number"
    number = float(text)
    if number < kind.least:
        return "is negative" if number < 0 <= kind.least else "is too small"
    if number > kind.most:
        return "is too large"
    if kind.whole:
        return int(number) if number.is_integer() else "is not a whole number"
    return number


def normalize_seconds(
    columns: dict[str, pa.Array], decimals: int, problems: dict[int, str]
) -> None:
    """Derive `offset`, `duration` and `duration_step` from the time columns, in place."""
    if "duration_ms" in columns:
        steps = _rounding_steps(columns["duration_ms"], decimals) / 1000
        columns["duration"] = pc.divide(columns["duration_ms"], 1000.0)
    elif "duration" in columns:
        steps = _rounding_steps(columns["duration"], decimals)
    else:
        steps = None
    if starts := [columns[role] for role in ("offset", "start") if role in columns]:
        columns["offset"] = pc.coalesce(*starts)
    if "end" in columns and starts:
        span = pc.round(pc.subtract(columns["end"], columns["offset"]), 9)
        span = _drop_negative(span, problems)
        columns["duration"] = pc.coalesce(span, columns.get("duration", span))
    if steps is not None:
        if starts:  # a trainer cuts a segment just as it is written
            steps[columns["offset"].is_valid().to_numpy(zero_copy_only=False)] = 0
        columns["duration_step"] = pa.array(steps)


def normalize_sample_range(columns: dict[str, pa.Array], problems: dict[int, str]) -> None:
    """Derive `offset_samples` and `segment_samples` from a start and a stop sample, in place."""
    if "start_samples" in columns and "stop_samples" in columns:
        span = pc.subtract(columns["stop_samples"], columns["start_samples"])
        span = _drop_negative(span, problems)
        columns["offset_samples"] = columns["start_samples"]
        if "duration" in columns and "rate" not in columns:
            columns["rate"] = _implied_rate(span, columns["duration"])
        columns["segment_samples"] = pc.if_else(pc.equal(span, 0), None, span)  # 0: to the end


def _implied_rate(samples: pa.Array, duration: pa.Array) -> pa.Array:
    """Return the common sample rate at which `samples` last `duration`, or null if none does."""
    counts, seconds = samples.to_numpy(False), duration.to_numpy(False)
    errors = np.abs(counts[:, None] / _USUAL_RATES - seconds[:, None])
    errors = np.nan_to_num(errors, nan=np.inf)
    near = (errors.min(axis=1) <= 0.01 + seconds / 100) & (counts > 0)
    return pa.array(_USUAL_RATES[errors.argmin(axis=1)], mask=~near)


def _drop_negative(span: pa.Array, problems: dict[int, str]) -> pa.Array:
    negative = pc.less(span, 0)
    for row in true_rows(negative):
        problems.setdefault(row, "ends before it starts")
    return pc.if_else(negative, None, span)
