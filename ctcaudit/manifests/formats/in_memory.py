"""Open a table, or any iterable of dicts, as a manifest for the Python API."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, ManifestOptions, Shard
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.arrow_tables import LENGTH, MASK, PREPARED_ROLES, SOURCE_TIMES, SUM
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, Row, first_values, row_shards
from ctcaudit.manifests.parsing.roles import ROLE_NAMES, may_have_role, plain_name

NAME = "<table>"
_BYTES = "embedded bytes"
_MEDIA_NAMES = {name: kind for kind in ("audio", "image") for name in ROLE_NAMES[kind]}
_TABLE_MARKS = ("__arrow_c_stream__", "num_rows", "iloc")


def open_table(data: Any, options: ManifestOptions | None = None) -> Manifest:
    """Open a table of Arrow, pandas, polars or `datasets`, a dict of lists, or dicts as rows."""
    options = options or ManifestOptions()
    if _is_iterable_of_rows(data):
        converter, size, shards = _read_rows(data, options)
    else:
        table = _as_arrow(data, options)
        converter, size = arrow_tables.bind_table(NAME, table, options), table.num_rows
        shards = partial(arrow_tables.table_shards, table, converter, size)
    return Manifest(
        name=NAME,
        format="table",
        shards=shards,
        columns=converter.columns,
        size=size,
        folder=Path(),
        roles=converter.roles,
        notes=converter.notes,
    )


def _as_arrow(data: Any, options: ManifestOptions) -> pa.Table:
    try:
        if hasattr(data, "with_format") and hasattr(data, "num_rows"):
            if isinstance(data, dict):
                raise InputError(
                    "the dataset has several splits", 'Pass one of them, as in dataset["train"].'
                )
            return data.with_format("arrow")[:]  # in the order that select() and shuffle() left
        if hasattr(data, "iloc"):  # other columns may hold objects that Arrow cannot convert
            columns = {str(name): pa.nulls(len(data)) for name in data.columns}
            for name in data.columns:
                if may_have_role(str(name), options) or name in (*PREPARED_ROLES, MASK):
                    columns[str(name)] = pa.array(data[name], from_pandas=True)
            return pa.table(columns)
        return pa.table(data)
    except InputError:
        raise
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"a {type(data).__name__} cannot be read as a table: {error}",
            "Pass a path, an Arrow table, a pandas or polars frame, a Hugging Face dataset or "
            "an iterable of dicts. A table needs values of one type in each column.",
        ) from error


def _is_iterable_of_rows(data: Any) -> bool:
    """Return whether `data` yields rows one by one, as opposed to being a table."""
    if isinstance(data, Mapping | bytes) or any(hasattr(data, mark) for mark in _TABLE_MARKS):
        return False
    return isinstance(data, Iterable) or (hasattr(data, "__getitem__") and hasattr(data, "__len__"))


def _read_rows(
    data: Any, options: ManifestOptions
) -> tuple[Converter, int, Callable[[], Iterator[Shard]]]:
    """Read all rows, and return their converter, their count and a function that yields shards.

    `data` is iterated only once. Arrays are replaced by their sizes, to save memory.
    """
    items = data if isinstance(data, Iterable) else map(data.__getitem__, range(len(data)))
    rows: list[Row] = []
    for item in items:
        if isinstance(item, Mapping):
            rows.append(Row(None, _small_values(item, options), size=1))
        elif rows:
            rows.append(Row(None, {}, f"is a {type(item).__name__}, not a dict", size=1))
        else:
            raise InputError(
                f"the first row of this {type(data).__name__} is a {type(item).__name__}",
                'Give each row as a dict, such as {"audio": "a.wav", "text": "hello"}.',
            )
    if not rows:
        raise InputError(f"{NAME} has no samples", "A generator can be read only once.")
    seen = first_values(rows[:FIRST_ROWS])
    # Arrays and embedded files are whole clips, so a row that holds one is not cut again.
    whole = _BYTES in seen or ("num_samples" in seen and "audio" not in seen)
    converter = Converter.bind(NAME, seen, options, SOURCE_TIMES if whole else None)
    if _BYTES in seen:
        converter = converter.with_embedded(_BYTES)
    lists = [column.removesuffix(LENGTH).removesuffix(SUM) for column in seen if "." in column]
    converter = arrow_tables.with_prepared_inputs(converter, lists, options)
    return converter, len(rows), partial(row_shards, rows, converter)


def _small_values(item: Mapping[Any, Any], options: ManifestOptions) -> dict[str, Any]:
    values: dict[str, Any] = {}
    chosen = {plain_name(column): role for role, column in options.roles.items()}
    for key, value in item.items():
        column, name = str(key), plain_name(str(key))
        kind = chosen.get(name) or _MEDIA_NAMES.get(name)
        if column in PREPARED_ROLES and np.ndim(value):
            values[column + LENGTH] = np.shape(value)[-2 if column == "input_features" else -1]
        elif column == MASK and np.ndim(value):
            values[column + SUM] = int(np.count_nonzero(np.asarray(value)))
        elif kind in ("audio", "image") and not isinstance(value, str | os.PathLike | None):
            values |= _media(column, kind, value, options.load_media)
        elif may_have_role(column, options):
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            value = value.tolist() if hasattr(value, "tolist") else value
            values[column] = list(value) if isinstance(value, tuple) else value
        else:
            values[column] = None  # so that a message can list it
    return values


def _media(column: str, kind: str, value: Any, with_bytes: bool) -> dict[str, Any]:
    """Return the columns for a media value: the bytes of a file, or the size of decoded media."""
    if isinstance(value, bytes):
        value = {"bytes": value}
    if hasattr(value, "get_all_samples"):  # the lazy decoder of `datasets`
        value = {"array": value["array"], "sampling_rate": value["sampling_rate"]}
    if isinstance(value, Mapping) and "array" not in value:
        content = value.get("bytes") if with_bytes else None
        return {column: value.get("path")} | ({_BYTES: content} if content is not None else {})
    if hasattr(value, "width") and hasattr(value, "height"):  # Pillow's image
        return {"width": value.width, "height": value.height}
    fields = value if isinstance(value, Mapping) else {"array": value}
    shape = np.shape(fields["array"])
    if kind == "image" and len(shape) == 2:
        return {"width": shape[1], "height": shape[0]}
    if kind == "audio" and len(shape) in (1, 2):  # of two axes, the shorter is the channels
        rate = {"sampling_rate": fields["sampling_rate"]} if "sampling_rate" in fields else {}
        return {"num_samples": max(shape) if min(shape) else 0, **rate}
    raise InputError(
        f"{column} holds a {type(value).__name__} of shape {shape}, whose size is unclear",
        "Give a path, the bytes of a file, a Pillow image, or the size in columns of its own.",
    )
