"""Flatten the usual Lhotse cuts a column at a time: one supervision, in one mono file.

The result equals that of `lhotse_cuts`, which reads every chunk that has any other cut.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.manifest import SCHEMA
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import Chunk
from ctcaudit.manifests.parsing.json_text import parse_with_arrow
from ctcaudit.manifests.parsing.lhotse_cuts import (
    DEFAULT_SHIFT,
    NO_EFFECTS,
    SPEED_CHANGES,
    TOLERANCE,
)
from ctcaudit.manifests.parsing.roles import RECORDING
from ctcaudit.util.columns import one_array
from ctcaudit.util.limits import MAX_SECONDS

_TEXT, _NUMBER = pa.string(), pa.float64()
_SPAN = {"start": _NUMBER, "duration": _NUMBER}
_FEATURES = ("duration", "num_frames", "frame_shift", "sampling_rate")
_SOURCE = pa.struct({"type": _TEXT, "source": _TEXT, "channels": pa.list_(pa.int64())})
_TRANSFORM = pa.struct({"name": _TEXT, "kwargs": pa.struct({"factor": _NUMBER})})
_RECORDING = {
    "id": _TEXT,
    "sources": pa.list_(_SOURCE),
    "sampling_rate": pa.int64(),
    "transforms": pa.list_(_TRANSFORM),
}
_CUT = pa.schema(
    {
        "id": _TEXT,
        **_SPAN,
        "supervisions": pa.list_(pa.struct({"text": _TEXT, **_SPAN})),
        "recording": pa.struct(_RECORDING),
        "features": pa.struct(dict.fromkeys(_FEATURES, _NUMBER)),
    }
)


class _Unusual(Exception):
    """Raised if a cut is not of the usual kind."""


def read_usual_cuts(chunk: Chunk, by_supervision: bool, converter: Converter) -> pa.Table | None:
    """Return the rows of a chunk of cuts, or None unless all are of the usual kind and sound."""
    if b'"tracks"' in chunk.data:
        return None
    cuts, lines = parse_with_arrow(chunk, _CUT)
    if cuts is None:
        return None
    try:
        cells = _flatten({name: one_array(cuts[name]) for name in _CUT.names}, by_supervision)
    except _Unusual:
        return None
    table = converter.convert(cells, pa.array(lines + chunk.first_line), {})
    if table["problem"].null_count < len(lines) or "unread" in table.column_names:
        return None
    for name in converter.extras:
        absent = pa.nulls(len(lines), SCHEMA.field(name).type)
        table = table.append_column(name, cells.get(name, absent))
    return table


def _flatten(cuts: dict[str, pa.Array], by_supervision: bool) -> dict[str, pa.Array]:
    supervision, recording = _only(cuts["supervisions"]), cuts["recording"]
    source = _only(pc.struct_field(recording, "sources"))
    text = pc.struct_field(supervision, "text")
    _require(pc.equal(pc.struct_field(source, "type"), "file").true_count == len(text))
    _require(not (text.null_count or pc.struct_field(source, "source").null_count))
    _only(pc.struct_field(source, "channels"))
    start, duration = _numbers(cuts["start"]), _numbers(cuts["duration"])
    first, length = _numbers(supervision, "start"), _numbers(supervision, "duration")
    rate, stored = _numbers(recording, "sampling_rate"), cuts["features"].null_count < len(text)
    cells = {"id": cuts["id"], "text": text, "audio": pc.struct_field(source, "source")}
    cells["sample_rate"] = pa.array(rate)
    shift = np.full(len(text), DEFAULT_SHIFT)
    if stored:
        span, stated, shift, rate = (_numbers(cuts["features"], name) for name in _FEATURES)
    _require(((hop := np.rint(shift * rate)) > 0).all())

    def frames(seconds: np.ndarray) -> np.ndarray:
        return (np.rint(seconds * rate) + hop // 2) // hop

    if by_supervision:
        _require((first + length <= duration + TOLERANCE).all())
        room = frames(duration) - frames(first) if stored else np.inf
        cells["feature_frames"] = pa.array(np.minimum(frames(length), room).clip(0))
        cells["part"], cells["record_duration"] = pa.repeat(0, len(text)), pa.array(duration)
        start, duration = start + first, length
    else:
        counts = (
            np.where(span == duration, stated, frames(duration)) if stored else [None] * len(text)
        )
        cells["feature_frames"] = pa.array(counts, _NUMBER)
        whole = (length >= duration) | (pc.binary_length(text).to_numpy() == 0)
        stretches = pa.StructArray.from_arrays([text, pa.array(length)], ["text", "duration"])
        offsets = np.arange(len(text) + 1, dtype=np.int32)
        cells["stretches"] = pa.ListArray.from_arrays(offsets, stretches, mask=pa.array(whole))
    lists, speed = pc.struct_field(recording, "transforms"), np.ones(len(text))
    transforms, owners = pc.list_flatten(lists), pc.list_parent_indices(lists).to_numpy()
    names = pc.struct_field(transforms, "name")
    _require(pc.is_in(names, pa.array(NO_EFFECTS)).true_count == len(names))
    changes = pc.is_in(names, pa.array(SPEED_CHANGES))
    factors = _numbers(transforms.filter(changes), "kwargs", "factor")
    np.multiply.at(speed, owners[changes.to_numpy(False)], factors)
    is_plain = np.bincount(owners, None, len(text)) == 0
    cells["loaded_duration"] = pa.array(duration, mask=is_plain)
    cells[RECORDING] = pc.if_else(is_plain, pc.struct_field(recording, "id"), None)
    return cells | {"offset": pa.array(start * speed), "duration": pa.array(duration * speed)}


def _require(condition: object) -> None:
    if not condition:
        raise _Unusual


def _only(lists: pa.Array) -> pa.Array:
    """Return the one element of each list."""
    _require(pc.equal(pc.list_value_length(lists), 1).true_count == len(lists))
    return pc.list_flatten(lists)


def _numbers(values: pa.Array, *path: str) -> np.ndarray:
    """Return a column, or a field of it, in which every number is present and in range."""
    numbers = (pc.struct_field(values, path) if path else values).to_numpy(False)
    _require(((numbers >= 0) & (numbers <= MAX_SECONDS)).all())
    return numbers
