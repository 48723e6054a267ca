"""Shared ways to open a format: one sample on each line, or one small file for each item."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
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
    split_id,
)
from ctcaudit.manifests.parsing.roles import PreferredColumns
from ctcaudit.manifests.writing.editors import edit_line
from ctcaudit.manifests.writing.file_copies import FileCopies, Rewriter
from ctcaudit.manifests.writing.selection import Selection
from ctcaudit.manifests.writing.storage import IdList, Storage, TextFile

# Takes a file, and its path from the dataset's folder.
FileParser = Callable[[Path, Path], Iterable[Row]]
_FILES_PER_SHARD = 200
_ROWS_SEEN = 200
_ID = re.compile(r"\d|\.[a-zA-Z]{3,4}$")  # or a file's name
_NOT_AN_ID = re.compile(r"^-?\d+[.:][\d.:,]*$|\d:\d\d:\d\d|^[\[{(]|=|[:)]$")


def open_files(
    probe: Probe,
    files: Mapping[Path, FileParser],
    notes: tuple[str, ...] = (),
    preferred: PreferredColumns | None = None,
    extras: tuple[str, ...] = (),
    rewrite: Rewriter | None = None,
    plain: Storage | None = None,
    companions: tuple[Path, ...] = (),
    **details: Any,
) -> Manifest:
    """Open many files as one manifest. `files` maps each to a picklable function that parses it.

    With `rewrite`, corrected copies can be written: see `FileCopies`, also for `companions`.
    `plain` is the storage of a list that named the files.
    """
    if not files:
        raise InputError(f"{probe.name} has no {probe.format} files", "Check --manifest-format.")
    folder = probe.path if probe.is_folder else probe.binary.folder
    if probe.siblings or plain:
        folder = Path(os.path.commonpath([os.path.abspath(path.parent) for path in files]))
    items = list(files.items())
    rows = list(islice((row for row in _rows(items, folder) if not row.problem), _ROWS_SEEN))
    rows = rows or list(islice(_rows(items, folder), 1))
    converter = bind_rows(probe, rows, preferred).with_extras(*extras)

    def shards() -> Iterator[Shard]:
        for start in range(0, len(items), _FILES_PER_SHARD):
            some = items[start : start + _FILES_PER_SHARD]
            yield Shard(partial(_read, some, folder, converter), len(some))

    if rewrite:
        details.setdefault("encoding", probe.options.encoding or "utf-8")
        suffixes = details.get("media_suffixes", ())
        details["storage"] = FileCopies(
            shards, folder, rewrite, plain or IdList(), suffixes, companions, probe.is_folder
        )
    named = [probe.binary.path] if plain else []
    details |= {"folder": folder, "files": (*named, *files), "size": len(files)}
    return probe.manifest(converter, shards, notes, **details)


def _read(files: list[tuple[Path, FileParser]], folder: Path, converter: Converter) -> pa.Table:
    return rows_to_table(_rows(files, folder), converter)


def _rows(files: list[tuple[Path, FileParser]], folder: Path) -> Iterator[Row]:
    """Yield the rows of each file. A file that cannot be read yields one bad row."""
    for path, parse in files:
        try:
            if not path.is_file():
                raise BadRow("is not a regular file" if os.path.lexists(path) else "does not exist")
            rows = list(parse(path, Path(os.path.relpath(path, folder))))
        except BadRow as error:
            rows = [Row(None, {}, error.problem)]
        except InputError as error:
            rows = [Row(None, {}, with_hint(f"cannot be read: {error.message}", error.hint))]
        except OSError as error:
            rows = [Row(None, {}, f"cannot be read: {error}")]
        file = str(path)
        yield from (Row(row.line, row.values, row.problem, file, row.raw) for row in rows)


def rewrite_lines(
    encoding: str | None,
    parse: LineParser,
    path: Path,
    rows: Selection,
    lines: np.ndarray,
    output: BinaryIO,
) -> None:
    """Write the selected lines of a text file to `output`, with their corrections."""
    edit = partial(edit_line, parse, ["text"], str)
    rows.copy_lines(InputFile.open_text(path, encoding), lines, output, edit)


def open_lines(
    probe: Probe,
    parse: LineParser,
    notes: tuple[str, ...] = (),
    preferred: PreferredColumns | None = None,
    skip: int = 0,
    escape: Callable[[str], str] = str,
    extras: tuple[str, ...] = (),
    **details: Any,
) -> Manifest:
    """Open a file with one sample on each line, after `skip` header lines.

    `parse` converts a line to its values, and must be picklable. `escape` spells a corrected
    transcript as the format does.
    """
    rows = list(parse_lines(((n, line) for n, line in probe.lines if n > skip), parse))
    converter = bind_rows(probe, rows, preferred).with_extras(*extras)
    if any('""' in str(row.values.get(converter.roles.get("text", ""))) for row in rows):
        notes += ("doubled quotes count twice, as this format has no quoting",)
    file = probe.text
    shards = partial(chunk_shards, file, partial(read_lines, parse, converter), skip)
    storage = TextFile(file, partial(edit_line, parse, converter.label_columns, escape))
    return probe.manifest(converter, shards, notes, file, storage=storage, **details)


def chunk_shards(
    file: InputFile, read: Callable[[Chunk], pa.Table], skip: int = 0
) -> Iterator[Shard]:
    """Yield a shard for each chunk after the first `skip` lines. `read` must be picklable."""
    return (Shard(partial(read, chunk), chunk.size) for chunk in file.chunks(skip))


def bind_rows(
    probe: Probe,
    rows: list[Row],
    preferred: PreferredColumns | None = None,
    needed: Collection[str] = (),
) -> Converter:
    """Build a converter from a file's first rows. Raise `InputError` if none can be read."""
    if not rows:
        raise InputError(f"{probe.name} has no samples", "Check that it is the manifest you meant.")
    if all(row.problem for row in rows):
        first = rows[0]
        place = f"{first.file or probe.name}{f':{first.line}' if first.line else ''}"
        raise InputError(
            f"{place}: no row can be read as {probe.format}; the first {first.problem}",
            hint_of(first.problem) or "Repair the file, or name its format with --manifest-format.",
        )
    return Converter.bind(probe.name, first_values(rows), probe.options, preferred, needed=needed)


def has_ids(lines: list[str]) -> bool:
    """Return whether the first words of these lines can be ids.

    Most must be distinct and have a digit, which keeps out prose and lexicons. Times, decimal
    numbers and the punctuation of logs and lists make a word no id.
    """
    keys = [split_id(line)[0] for line in lines]
    ids = [key for key in keys if _ID.search(key) and not _NOT_AN_ID.search(key)]
    return 2 * len(set(keys)) >= min(len(keys), 100) and 2 * len(ids) > len(keys)
