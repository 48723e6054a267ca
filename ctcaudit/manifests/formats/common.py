"""Shared ways to open a format: one sample on each line, or one small file for each item."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter, hint_of, with_hint
from ctcaudit.manifests.parsing.input_file import Chunk, InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    BadRow,
    LineParser,
    Row,
    first_values,
    parse_lines,
    read_lines,
    rows_to_table,
)
from ctcaudit.manifests.parsing.roles import PreferredColumns
from ctcaudit.manifests.writing.editors import edit_line
from ctcaudit.manifests.writing.storage import TextFile

# Takes a file, and its path from the dataset's folder.
FileParser = Callable[[Path, Path], Iterable[Row]]
_FILES_PER_SHARD = 200
_ROWS_SEEN = 200


def open_files(
    probe: Probe,
    format: str,
    paths: list[Path],
    parse: FileParser,
    notes: tuple[str, ...] = (),
    preferred: PreferredColumns | None = None,
    encoding: str | None = None,
    extras: tuple[str, ...] = (),
) -> Manifest:
    """Open all `paths` as one manifest, parsing each with the picklable function `parse`.

    The manifest gets the columns `extras` if one of its first rows has a value for `extras[0]`.
    """
    if not paths:
        raise InputError(f"{probe.name} has no {format} files", "Check --manifest-format.")
    folder = probe.path if probe.is_folder else probe.binary.folder
    if probe.siblings:
        folder = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
    rows = list(islice(_rows(paths, folder, parse), _ROWS_SEEN))
    require_readable_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, first_values(rows), probe.options, preferred)
    if extras and any(row.values.get(extras[0]) for row in rows):
        converter = converter.with_extras(*extras)
    shards = partial(_shards, paths, folder, parse, converter)
    return probe.manifest(
        format,
        converter,
        shards,
        notes,
        folder=folder,
        files=tuple(paths),
        size=len(paths),
        encoding=encoding,
    )


def _shards(
    paths: list[Path], folder: Path, parse: FileParser, converter: Converter
) -> Iterator[Shard]:
    for start in range(0, len(paths), _FILES_PER_SHARD):
        some = paths[start : start + _FILES_PER_SHARD]
        yield Shard(partial(_read, some, folder, parse, converter), len(some))


def _read(paths: list[Path], folder: Path, parse: FileParser, converter: Converter) -> pa.Table:
    return rows_to_table(list(_rows(paths, folder, parse)), converter)


def _rows(paths: Iterable[Path], folder: Path, parse: FileParser) -> Iterator[Row]:
    """Yield the rows of each file. A file that cannot be read yields one bad row."""
    for path in paths:
        try:
            if not path.is_file():
                raise BadRow("is not a regular file")
            rows = list(parse(path, Path(os.path.relpath(path, folder))))
        except BadRow as error:
            rows = [Row(None, {}, error.problem)]
        except InputError as error:
            rows = [Row(None, {}, with_hint(f"cannot be read: {error.message}", error.hint))]
        except OSError as error:
            rows = [Row(None, {}, f"cannot be read: {error}")]
        yield from (row._replace(file=str(path)) for row in rows)


def open_lines(
    probe: Probe,
    format: str,
    parse: LineParser,
    notes: tuple[str, ...] = (),
    preferred: PreferredColumns | None = None,
    skip: int = 0,
    escape: Callable[[str], str] = str,
    **details: Any,
) -> Manifest:
    """Open a file with one sample on each line, after `skip` header lines.

    `parse` converts a line to its values, and must be picklable. `escape` spells a corrected
    transcript as the format does.
    """
    rows = list(parse_lines(((n, line) for n, line in probe.lines if n > skip), parse))
    require_readable_row(probe.name, format, rows)
    converter = Converter.bind(probe.name, first_values(rows), probe.options, preferred)
    if any('""' in str(row.values.get(converter.roles.get("text", ""))) for row in rows):
        notes += ("doubled quotes count twice, as this format has no quoting",)
    file = probe.text
    shards = partial(chunk_shards, file, partial(read_lines, parse, converter), skip)
    storage = TextFile(file, partial(edit_line, parse, converter.label_columns, escape))
    return probe.manifest(format, converter, shards, notes, file, storage=storage, **details)


def chunk_shards(
    file: InputFile, read: Callable[[Chunk], pa.Table], skip: int = 0
) -> Iterator[Shard]:
    """Yield a shard for each chunk after the first `skip` lines. `read` must be picklable."""
    return (Shard(partial(read, chunk), chunk.size) for chunk in file.chunks(skip))


def require_readable_row(name: str, format: str, rows: list[Row]) -> None:
    """Raise `InputError` if all the first rows are bad, since the whole file is then at fault."""
    if not rows:
        raise InputError(f"{name} has no samples", "Check that it is the manifest you meant.")
    if all(row.problem for row in rows):
        first = rows[0]
        place = f"{first.file or name}{f':{first.line}' if first.line else ''}"
        raise InputError(
            f"{place}: no row can be read as {format}; the first {first.problem}",
            hint_of(first.problem) or "Repair the file, or name its format with --manifest-format.",
        )
