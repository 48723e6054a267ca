"""Data that has Arrow types already: Parquet, and tables in memory."""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import ManifestOptions, Shard
from ctcaudit.manifests.parsing.converter import NUMBER_ROLES, Converter
from ctcaudit.manifests.parsing.python_rows import DeferredShard, Row, rows_to_table, with_raw
from ctcaudit.manifests.parsing.roles import KNOWN_NAMES, media_kind, plain_name

BATCH_ROWS = 65_536
MEDIA_BATCH_ROWS = 64
_DECODED = ".array"


def table_shard(table: pa.Table, converter: Converter, size: int) -> Shard:
    """The shard of a table that `select` has flattened."""
    return DeferredShard(partial(_read, table, converter), size)


def _read(table: pa.Table, converter: Converter) -> pa.Table:
    cells = {name: _plain(table[name].combine_chunks()) for name in converter.inputs}
    try:
        for values in cells.values():
            values.validate(full=True)
        converted = converter.convert(cells, pa.nulls(table.num_rows, pa.int64()), {})
        return with_raw(converted, lambda _: None)
    except pa.ArrowInvalid:  # strings that are not UTF-8
        columns = [
            values.to_pylist() if converter.inputs[name] == "media" else _python(values)
            for name, values in cells.items()
        ]
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*columns, strict=True))
        return rows_to_table([Row(None, row) for row in rows], converter)


def telling_columns(schema: pa.Schema, options: ManifestOptions) -> list[str]:
    """The columns whose first values may decide a role; never the embedded media itself."""
    known = KNOWN_NAMES | set(map(plain_name, options.roles.values()))
    names = []
    for field in schema:
        name = plain_name(field.name)
        if _is_embedded(field.type):
            names += [f"{field.name}.path"] if "path" in field.type.names else []
        elif (name in known or name.endswith("_file_name")) and not _is_bytes(field.type, name):
            names.append(field.name)
    return names


def bind_columns(
    name: str, schema: pa.Schema, first_rows: pa.Table, options: ManifestOptions
) -> Converter:
    """`first_rows` is flattened, and has the `telling_columns`."""
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{name} has two columns of one name", "Rename one of them.")
    seen: dict[str, list[object]] = {column: [] for column in schema.names}
    for column in first_rows.column_names:
        values = _python(_plain(first_rows[column].combine_chunks()))
        seen[column if column in seen else column.removesuffix(".path")] = values
    preferred: dict[str, list[str]] = {}
    for field in schema:
        if _is_embedded(field.type) or _is_bytes(field.type, plain_name(field.name)):
            by_name = {"audio": "audio", "wav": "audio", "image": "image", "img": "image"}
            kinds = filter(None, map(media_kind, seen[field.name]))
            if kind := by_name.get(plain_name(field.name)) or next(kinds, None):
                preferred.setdefault(kind, [plain_name(field.name)])
    converter = Converter.bind(name, seen, options, preferred)
    for column, role in converter.inputs.items():
        _check_type(name, column, role, schema.field(column).type)
    return _with_embedded_media(_with_decoded_audio(converter, schema), schema, options)


def reads_media(converter: Converter) -> bool:
    """Whether a row may take megabytes."""
    return "media" in converter.roles or converter.roles.get("samples", "").endswith(_DECODED)


def select(table: pa.Table, columns: list[str]) -> pa.Table:
    """Pick columns, where `audio.path` is a field of a struct.

    `audio.name` is made of nulls, and `audio.array` gives the length of each array.
    """
    picked = {}
    for column in columns:
        parent, _, child = column.rpartition(".")
        if column in table.column_names:
            picked[column] = table[column]
        elif child == "name":
            picked[column] = pa.nulls(table.num_rows, pa.string())
        elif column.endswith(_DECODED):
            picked[column] = pc.list_value_length(pc.struct_field(table[parent], child))
        else:
            picked[column] = pc.struct_field(table[parent], child)
    return pa.table(picked)


def _with_decoded_audio(converter: Converter, schema: pa.Schema) -> Converter:
    """The array is what the trainer gets. Its path only says where it came from."""
    roles = dict(converter.roles)
    column = roles.pop("audio", None)
    if column is None or not _is_decoded(kind := schema.field(column).type):
        return converter
    array = kind.field("array").type
    if not _is_list(array) or pa.types.is_nested(array.value_type):
        raise InputError(
            f"{converter.name}: {column}.array has the type {array}, not one channel of samples",
            "Store the audio as mono, or state its length and pass --column audio=.",
        )
    roles["samples"] = column + _DECODED
    if "sampling_rate" in kind.names:
        roles["rate"] = f"{column}.sampling_rate"
    twins = tuple(twin for twin in converter.twins if twin[0] not in ("audio", "samples", "rate"))
    return replace(converter, roles=roles, twins=twins)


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
    if (role in ("audio", "image") and _is_embedded(kind)) or (
        role == "audio" and _is_decoded(kind)
    ):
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
    binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return binary and name in ("audio", "wav", "image", "img")


def _is_text(kind: pa.DataType) -> bool:
    strings = (pa.string(), pa.large_string(), pa.string_view())
    return kind in (*strings, pa.binary(), pa.large_binary(), pa.binary_view())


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
