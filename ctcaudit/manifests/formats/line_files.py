"""Opening a format that has a sample on each line, given the function that parses one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    DeferredShard,
    LineParser,
    Row,
    first_values,
    parse_lines,
    read_lines,
)
from ctcaudit.manifests.parsing.roles import PreferredColumns
from ctcaudit.manifests.writing.storage import TextFile


def open_lines(
    probe: Probe,
    format: str,
    parse: LineParser,
    notes: tuple[str, ...] = (),
    preferred: PreferredColumns | None = None,
    skip: int = 0,
    **details: Any,
) -> Manifest:
    """`parse` must be picklable. `skip` counts the lines of a header."""
    rows = list(parse_lines(((n, line) for n, line in probe.lines if n > skip), parse))
    require_a_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, first_values(rows), probe.options, preferred)
    if any('""' in str(row.values.get(converter.roles.get("text", ""))) for row in rows):
        notes += ("doubled quotes count twice, as this format has no quoting",)
    file = probe.text
    shards = partial(line_shards, file, parse, converter, skip)
    return probe.manifest(
        format, converter, shards, notes, [file], storage=TextFile(file), **details
    )


def line_shards(
    file: InputFile, parse: LineParser, converter: Converter, skip: int = 0
) -> Iterator[Shard]:
    """The lines after the first `skip`."""
    return (
        DeferredShard(partial(read_lines, chunk, parse, converter), chunk.size)
        for chunk in file.chunks(skip)
    )


def require_a_row(name: str, format: str, rows: list[Row]) -> None:
    """If none of the first rows can be read, the fault is the file's and not a row's."""
    if not rows:
        raise InputError(f"{name} has no samples", "Check that it is the manifest you meant.")
    if all(row.problem for row in rows):
        first = rows[0]
        place = f"{first.file or name}{f':{first.line}' if first.line else ''}"
        raise InputError(
            f"{place}: no row can be read as {format}; the first {first.problem}",
            "Repair the file, or name its format with --manifest-format.",
        )
