"""The many ways to say which stretch of a recording is meant, reduced to those of `SCHEMA`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.parsing import number_columns
from ctcaudit.manifests.parsing.number_columns import true_rows

_USUAL_RATES = np.array([8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000])


def settle_seconds(columns: dict[str, pa.Array], decimals: int, problems: dict[int, str]) -> None:
    """Reduce the ways to write times to `offset`, `duration` and `duration_step`."""
    if "duration_ms" in columns:
        steps = number_columns.rounding_steps(columns["duration_ms"], decimals) / 1000
        columns["duration"] = pc.divide(columns["duration_ms"], 1000.0)
    elif "duration" in columns:
        steps = number_columns.rounding_steps(columns["duration"], decimals)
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


def settle_sample_range(columns: dict[str, pa.Array], problems: dict[int, str]) -> None:
    """Reduce a first and a last sample to `offset_samples` and `segment_samples`."""
    if "start_samples" in columns and "stop_samples" in columns:
        span = pc.subtract(columns["stop_samples"], columns["start_samples"])
        span = _drop_negative(span, problems)
        columns["offset_samples"] = columns["start_samples"]
        if "duration" in columns and "rate" not in columns:
            columns["rate"] = _implied_rate(span, columns["duration"])
        columns["segment_samples"] = pc.if_else(pc.equal(span, 0), None, span)  # 0: to the end


def _implied_rate(samples: pa.Array, duration: pa.Array) -> pa.Array:
    """The usual sample rate, if there is one, at which these samples last this long."""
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
