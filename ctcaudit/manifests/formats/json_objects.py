"""JSON with an object for each sample: on lines, in an array, or keyed by id. WeNet is this."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ctcaudit.manifests.formats.line_files import line_shards, require_a_row
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.json_chunks import JsonShard, json_types
from ctcaudit.manifests.parsing.json_text import JsonWalker, parse_object
from ctcaudit.manifests.parsing.probe import Probe, entry_row
from ctcaudit.manifests.parsing.python_rows import (
    BadRow,
    LineParser,
    Row,
    first_values,
    parse_lines,
    row_shards,
)
from ctcaudit.manifests.parsing.roles import PreferredColumns
from ctcaudit.manifests.writing.storage import JsonDocument, TextFile

Reshape = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # flattens a toolkit's object
_LATE_ROLES = {role: role for role in ("offset", "start", "end", "duration")}


def is_jsonl(probe: Probe) -> bool:
    """An object on each line."""
    return probe.json_layout == "lines"


def is_json(probe: Probe) -> bool:
    """An array of objects, or an object of them."""
    return probe.json_layout is not None


def is_wenet(probe: Probe) -> bool:
    """By its three keys."""
    return probe.json_keys >= {"key", "wav", "txt"}


def open_json(
    probe: Probe,
    format: str,
    preferred: PreferredColumns | None = None,
    reshape: Reshape | None = None,
    late: Mapping[str, str] = _LATE_ROLES,
    notes: tuple[str, ...] = (),
    only_fills_gaps: bool = False,
    needed: Collection[str] = (),
) -> Manifest:
    """`late` maps roles to keys that an audio row may have, though the first rows do not.

    If `reshape` only fills gaps, Arrow can parse the chunks that have none.
    """
    file, layout = probe.text, probe.json_layout or "lines"
    rows = probe.json_rows or list(parse_lines(probe.lines * (layout == "lines"), parse_object))
    rows = [reshaped(row, reshape) for row in rows]
    require_a_row(probe.name, format, rows)
    seen = first_values(rows)
    converter = Converter.bind(probe.name, seen, probe.options, preferred, needed=needed)
    if "audio" in converter.roles:
        taken = converter.roles.keys() | probe.options.roles.keys()
        late = {role: key for role, key in late.items() if role not in taken and key not in seen}
        converter = replace(converter, roles={**converter.roles, **late}, late=frozenset(late))
    parse = partial(_parse_and_reshape, reshape) if reshape else parse_object
    shards: Callable[[], Iterator[Shard]]
    if layout != "lines":
        shards = partial(_document_shards, file, reshape, converter)
    elif reshape and not only_fills_gaps:
        shards = partial(line_shards, file, parse, converter)
    else:
        shards = partial(_chunk_shards, file, json_types(converter, seen), parse, converter)
    storage = TextFile(file) if layout == "lines" else JsonDocument(file)
    return probe.manifest(format, converter, shards, notes, [file], storage=storage)


def json_rows(file: InputFile, layout: str | None) -> Iterator[tuple[Row, int]]:
    """Every object in turn, with its share of the file's size."""
    if layout != "lines":
        yield from ((entry_row(entry), entry.size) for entry in JsonWalker(file).entries())
        return
    for chunk in file.chunks():
        for row in parse_lines(chunk.lines(), parse_object):
            yield row, chunk.size // chunk.line_count


def reshaped(row: Row, reshape: Reshape | None) -> Row:
    """The row with `reshape` applied to its values, or with the problem that this raises."""
    if reshape is None or row.problem:
        return row
    try:
        return row._replace(values=reshape(row.values))
    except BadRow as error:
        return row._replace(values={}, problem=str(error))


def _chunk_shards(
    file: InputFile, types: pa.Schema, parse: LineParser, converter: Converter
) -> Iterator[Shard]:
    return (JsonShard(chunk, converter, types, parse) for chunk in file.chunks())


def _document_shards(
    file: InputFile, reshape: Reshape | None, converter: Converter
) -> Iterator[Shard]:
    rows = ((reshaped(row, reshape), size) for row, size in json_rows(file, "document"))
    return row_shards(rows, converter)


def _parse_and_reshape(reshape: Reshape, line: str) -> Mapping[str, Any]:
    return reshape(parse_object(line))
