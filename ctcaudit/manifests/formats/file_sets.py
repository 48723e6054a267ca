"""Opening a format that has a small file for each line, page or chapter."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.line_files import require_a_row
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    BadRow,
    DeferredShard,
    Row,
    first_values,
    rows_to_table,
)
from ctcaudit.manifests.parsing.roles import PreferredColumns
from ctcaudit.util.text import encoding_notes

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
    """One manifest of all the `paths`. `parse` must be picklable.

    It has the columns `extras` if one of the first rows has a value in the first of them.
    """
    if not paths:
        raise InputError(f"{probe.name} has no {format} files", "Check --manifest-format.")
    folder = probe.path if probe.is_folder else probe.binary.folder
    if probe.siblings:
        folder = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))
    rows = list(islice(_rows(paths, folder, parse), _ROWS_SEEN))
    require_a_row(probe.name, format, rows)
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


def open_text_files(
    probe: Probe,
    format: str,
    suffix: str,
    parse: Callable[[str | None, Path, Path], Iterable[Row]],
) -> Manifest:
    """`parse` is a `FileParser` that first takes the encoding that the user gave."""
    paths, given = probe.files_ending(suffix), probe.options.encoding
    first_in: dict[str, Path] = {}  # each file has its own encoding
    for path in filter(Path.is_file, paths):
        with suppress(InputError):  # it becomes a bad row
            first_in.setdefault(InputFile.open_text(path, given).encoding, path)
    guesses = (encoding_notes(path, name, given, has_flag=True) for name, path in first_in.items())
    notes, encoding = sum(guesses, ()), ", ".join(sorted(first_in))
    return open_files(probe, format, paths, partial(parse, given), notes, encoding=encoding)


def _shards(
    paths: list[Path], folder: Path, parse: FileParser, converter: Converter
) -> Iterator[Shard]:
    for start in range(0, len(paths), _FILES_PER_SHARD):
        some = paths[start : start + _FILES_PER_SHARD]
        yield DeferredShard(partial(_read, some, folder, parse, converter), len(some))


def _read(paths: list[Path], folder: Path, parse: FileParser, converter: Converter) -> pa.Table:
    return rows_to_table(list(_rows(paths, folder, parse)), converter)


def _rows(paths: Iterable[Path], folder: Path, parse: FileParser) -> Iterator[Row]:
    """A file that cannot be read is one bad row."""
    for path in paths:
        try:
            if not path.is_file():
                raise BadRow("is not a regular file")
            rows = list(parse(path, Path(os.path.relpath(path, folder))))
        except (BadRow, InputError, OSError) as error:
            cause = f"cannot be read: {getattr(error, 'message', error)}"
            rows = [Row(None, {}, str(error) if isinstance(error, BadRow) else cause)]
        yield from (row._replace(file=str(path)) for row in rows)
