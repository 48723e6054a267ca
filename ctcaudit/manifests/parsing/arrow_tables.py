"""Convert data that already has Arrow types: Parquet, Arrow files, and tables in memory."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import ManifestOptions, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import SHARD_BYTES
from ctcaudit.manifests.parsing.number_columns import NUMBER_ROLES
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS, valid_text, with_raw
from ctcaudit.manifests.parsing.roles import may_have_role, media_kind, plain_name
from ctcaudit.util.text import choose_encoding

BATCH_ROWS = 65_536
_DECODED = ".array"
# Beside an embedded clip, these columns give its place in the source recording, and are unused.
SOURCE_TIMES: dict[str, list[str]] = {"offset": [], "start": [], "end": []}
PREPARED_ROLES = {"input_values": "samples", "input_features": "features"}
MASK = "attention_mask"
LENGTH, SUM = ".length", ".sum"  # suffixes of the columns that `select` derives from lists

_INPUT_ROLES = {"audio", "samples", "features", "frames", "duration", "duration_ms", "rate"}
_MEDIA_NAMES = {"audio": "audio", "wav": "audio", "image": "image", "img": "image"}
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def table_shards(table: pa.Table, converter: Converter, size: int) -> Iterator[Shard]:
    """Split a table in memory into shards whose sizes add up to `size`."""
    step = BATCH_ROWS
    if "media" in converter.roles:
        step = min(step, 2 * SHARD_BYTES * table.num_rows // max(table.nbytes, 1) + 1)
    for start in range(0, table.num_rows, step):
        part = select(table.slice(start, step), list(converter.inputs))
        # A pickled slice would carry the whole table along.
        columns = [pa.concat_arrays(column.chunks) for column in part.columns]
        share = size * part.num_rows // table.num_rows
        yield Shard(partial(_read, pa.table(columns, part.column_names), converter), share)


def _read(table: pa.Table, converter: Converter) -> pa.Table:
    cells, bad_cells = {}, {}
    for name, role in converter.inputs.items():
        cells[name] = values = _plain(table[name].combine_chunks())
        if role != "media" and _is_text(values.type):
            cells[name], bad_cells[name] = valid_text(name, values, converter.encoding)
    converted = converter.convert(cells, pa.nulls(table.num_rows, pa.int64()), {}, bad_cells)
    return with_raw(converted, lambda _: None)


def columns_to_inspect(schema: pa.Schema, options: ManifestOptions) -> list[str]:
    """Return the columns whose first values may decide a role, leaving out embedded media."""
    names = []
    for field in schema:
        if _is_embedded(field.type):
            names += [f"{field.name}.path"] if "path" in field.type.names else []
        elif may_have_role(field.name, options) and not _is_bytes(field.type, field.name):
            names.append(field.name)
    return names


def bind_table(name: str, table: pa.Table, options: ManifestOptions) -> Converter:
    """Return the converter for a table, inferring the roles from its first rows."""
    unique = len(set(table.column_names)) == table.num_columns
    wanted = columns_to_inspect(table.schema, options) if unique else []
    return bind_columns(name, table.schema, select(table.slice(0, FIRST_ROWS), wanted), options)


def bind_columns(
    name: str, schema: pa.Schema, first_rows: pa.Table, options: ManifestOptions
) -> Converter:
    """Return the converter for a schema. `first_rows` holds the flattened `columns_to_inspect`."""
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{name} has two columns of one name", "Rename one of them.")
    seen: dict[str, list[object]] = {column: [] for column in schema.names}
    for column in first_rows.column_names:
        values = _python(_plain(first_rows[column].combine_chunks()))
        seen[column if column in seen else column.removesuffix(".path")] = values
    preferred: dict[str, list[str]] = {}
    for field in schema:
        if _is_embedded(field.type) or _is_bytes(field.type, field.name):
            kinds = filter(None, map(media_kind, seen[field.name]))
            if kind := _MEDIA_NAMES.get(plain_name(field.name)) or next(kinds, None):
                preferred.setdefault(kind, [plain_name(field.name)])
    whole_clips = [f.name for f in schema if plain_name(f.name) in preferred.get("audio", ())]
    decoded = [field.name for field in schema if _is_decoded(field.type)]
    if decoded or (whole_clips and options.load_media and _has_bytes(schema, whole_clips[0])):
        preferred |= SOURCE_TIMES
    converter = Converter.bind(name, seen, options, preferred)
    if options.encoding:
        converter = replace(converter, encoding=choose_encoding(b"", name, options.encoding))
    for column, role in converter.inputs.items():
        _check_type(name, column, role, schema.field(column).type)
    lists = [
        each.name for each in schema if _is_list(getattr(each.type, "storage_type", each.type))
    ]
    converter = with_prepared_inputs(converter, lists, options)
    return _with_embedded_media(_with_decoded_audio(converter, schema), schema, options)


def reads_media(converter: Converter) -> bool:
    """Return whether the converter reads media or sample arrays, so that rows may be large."""
    arrays = (_DECODED, LENGTH, SUM)
    return "media" in converter.roles or any(name.endswith(arrays) for name in converter.inputs)


def stored_columns(converter: Converter) -> list[str]:
    """Return the columns to load from a file, so that `select` can derive the converter's."""
    return [name.removesuffix(LENGTH).removesuffix(SUM) for name in converter.inputs]


def select(table: pa.Table, columns: list[str]) -> pa.Table:
    """Return a flat table of the named columns, some of which are derived.

    `audio.path` is a field of the struct `audio`, `audio.name` is all nulls, and `audio.array` is
    the length of each array. For a column of lists, `.length` is each list's length, and `.sum` its
    number of nonzero values.
    """
    picked = {}
    for column in columns:
        parent, _, child = column.rpartition(".")
        if column in table.column_names:
            picked[column] = table[column]
        elif child == "name":
            picked[column] = pa.nulls(table.num_rows, pa.string())
        elif column.endswith((LENGTH, SUM)):
            measure = _sums if column.endswith(SUM) else pc.list_value_length
            chunks = (_one_sample_each(parent, chunk) for chunk in table[parent].chunks)
            picked[column] = pa.chunked_array(
                [measure(c).cast(pa.int64()) for c in chunks], pa.int64()
            )
        elif column.endswith(_DECODED):
            picked[column] = pc.list_value_length(pc.struct_field(table[parent], child))
        else:
            picked[column] = pc.struct_field(table[parent], child)
    return pa.table(picked)


def _one_sample_each(name: str, lists: pa.Array) -> pa.Array:
    """Remove the batch axis of size 1 that feature extractors add and scripts often store."""
    lists = lists.storage if isinstance(lists, pa.ExtensionArray) else lists
    depth, kind = 0, lists.type
    while _is_list(kind):
        depth, kind = depth + 1, kind.value_type
    if depth <= (2 if name == "input_features" else 1):
        return lists
    return pc.list_element(pc.list_slice(lists, 0, 1, return_fixed_size_list=True), 0)


def _sums(lists: pa.Array) -> pa.Array:
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    ones = np.flatnonzero(np.asarray(lists.flatten().fill_null(0)))
    sums = np.diff(np.searchsorted(ones, ends), prepend=0)
    return pa.array(sums, mask=np.asarray(lists.is_null()))


def _has_bytes(schema: pa.Schema, column: str) -> bool:
    kind = schema.field(column).type
    return not pa.types.is_struct(kind) or "bytes" in kind.names


def _with_decoded_audio(converter: Converter, schema: pa.Schema) -> Converter:
    """Take the length from a decoded audio array instead of its path, as the trainer does."""
    column = converter.roles.get("audio")
    if column is None or not _is_decoded(kind := schema.field(column).type):
        return converter
    array = kind.field("array").type
    if not _is_list(array) or pa.types.is_nested(array.value_type):
        raise InputError(
            f"{converter.name}: {column}.array has the type {array}, not one channel of samples",
            "Store the audio as mono, or state its length and pass --column audio=.",
        )
    roles = {"samples": column + _DECODED}
    if "sampling_rate" in kind.names:
        roles["rate"] = f"{column}.sampling_rate"
    return _with_roles(converter, {"audio", *roles}, roles)


def _with_embedded_media(
    converter: Converter, schema: pa.Schema, options: ManifestOptions
) -> Converter:
    roles = dict(converter.roles)
    for role in [role for role in ("audio", "image") if role in roles]:
        column = roles[role]
        kind = schema.field(column).type
        if not (_is_embedded(kind) or _is_bytes(kind, role)):
            continue
        fields = kind.names if _is_embedded(kind) else ["bytes"]
        roles[role] = f"{column}.path" if "path" in fields else f"{column}.name"
        if "bytes" in fields and options.load_media:
            if "media" in roles:
                raise InputError(
                    f"{converter.name} has both embedded audio and embedded images",
                    "Leave one out, with --column image= or --column audio=.",
                )
            roles["media"] = f"{column}.bytes" if _is_embedded(kind) else column
        converter = replace(converter, embedded=True)
    return replace(converter, roles=roles)


def _check_type(name: str, column: str, role: str, kind: pa.DataType) -> None:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if role == "ids" and _is_list(kind):
        kind = kind.value_type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if _is_text(kind) or pa.types.is_null(kind):
        return
    is_media = _is_embedded(kind) or (role == "audio" and _is_decoded(kind))
    if is_media and role in ("audio", "image"):
        return
    if is_number and (role in NUMBER_ROLES or role in ("id", "ids")):
        return
    if pa.types.is_integer(kind) and role == "text":  # only if the user chose it
        return
    raise InputError(
        f"{name}: column {column} has the type {kind}, so it cannot be the {role}",
        f"Name another with --column {role}=NAME, or leave it out with --column {role}=.",
    )


def _is_embedded(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and bool({"bytes", "path"} & set(kind.names))


def _is_decoded(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and "array" in kind.names and "bytes" not in kind.names


def _is_bytes(kind: pa.DataType, name: str) -> bool:
    return kind in _BINARY_TYPES and plain_name(name) in _MEDIA_NAMES


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), *_BINARY_TYPES)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _plain(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return values.dictionary_decode()
    if values.type in (pa.large_string(), pa.string_view()):
        return values.cast(pa.string())
    return values


def _python(values: pa.Array) -> list[object]:
    if _is_text(values.type):
        cells = values.cast(pa.large_binary()).to_pylist()
        return [None if data is None else data.decode("utf-8", "surrogateescape") for data in cells]
    if pa.types.is_float32(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    return [] if pa.types.is_temporal(values.type) else values.to_pylist()


def with_prepared_inputs(
    converter: Converter, lists: Collection[str], options: ManifestOptions
) -> Converter:
    """Take the input size from a Hugging Face feature extractor's output, if it is stored.

    The model gets these arrays, so they replace all other sizes. `lists` names the list columns.
    """
    column = next((name for name in PREPARED_ROLES if name in lists), None)
    if column is None or any(options.roles.get(role) for role in _INPUT_ROLES):
        return converter
    size = {PREPARED_ROLES[column]: MASK + SUM if MASK in lists else column + LENGTH}
    return _with_roles(converter, {*_INPUT_ROLES, *SOURCE_TIMES}, size)


def _with_roles(converter: Converter, removed: set[str], added: dict[str, str]) -> Converter:
    roles = {role: name for role, name in converter.roles.items() if role not in removed}
    duplicates = tuple(pair for pair in converter.duplicates if pair[0] not in removed)
    return replace(converter, roles=roles | added, duplicates=duplicates)
