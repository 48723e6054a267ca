"""Replace the transcript in one record of a manifest, leaving the rest as it was written."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from ctcaudit.manifests.parsing.csv_chunks import Dialect, is_empty_row
from ctcaudit.manifests.parsing.csv_header import shows_quoting
from ctcaudit.manifests.parsing.json_text import json_items
from ctcaudit.manifests.parsing.python_rows import BadRow, LineParser


class Correction(NamedTuple):
    """The new transcript of one row."""

    row: int  # its index in the manifest
    text: str
    part: int = 0  # its index in its record, if a record makes several rows


class Unwritable(Exception):
    """Raised for a transcript that a record cannot hold, with a clause that says why."""


# Takes a record as it is written, and returns it with the correction made.
Editor = Callable[[str, Correction], str]
JsonPath = Sequence[str | int]

LINE_BREAK = re.compile("[\r\n\v\f]")


def require_one_line(text: str) -> None:
    """Raise `Unwritable` if a transcript has a line break."""
    if LINE_BREAK.search(text):
        raise Unwritable("it has a line break, and this format has one transcript on each line")


def edit_line(
    parse: LineParser,
    columns: Sequence[str],
    escape: Callable[[str], str],
    record: str,
    correction: Correction,
) -> str:
    """Correct a line of any format, given its parser and the columns that hold the transcript.

    The old text is replaced at each place where it occurs, until `parse` reads the new text and
    all the other old values. `escape` spells a text as the format does.
    """
    require_one_line(correction.text)
    line = re.split("[\r\n]", record, maxsplit=1)[0]
    rest = record[len(line) :]
    for column in columns:
        try:
            values = parse(line) or {}
        except BadRow as error:
            raise Unwritable(f"its line {error}") from error
        for edited in _replacements(line, values.get(column) or "", correction.text, escape):
            with suppress(BadRow):
                if parse(edited) == {**values, column: correction.text}:
                    line = edited
                    break
        else:
            raise Unwritable(
                "it would be read back differently, as when it has the format's separator, or a "
                "space at either end"
            )
    return line + rest


def _replacements(line: str, old: str, new: str, escape: Callable[[str], str]) -> Iterator[str]:
    for spell in escape, str:
        before, after = spell(old), spell(new)
        for start in reversed(range(len(line) + 1)):
            if line.startswith(before, start):
                yield line[:start] + after + line[start + len(before) :]
    if not old:  # an empty transcript may lack the space before it too
        yield f"{line} {escape(new)}"


def edit_csv(
    dialect: Dialect,
    indices: Sequence[int],
    infers_quoting: bool,
    record: str,
    correction: Correction,
) -> str:
    """Correct the cells at `indices` of a delimited record, quoting them only if needed.

    `infers_quoting` means that the next read will decide from the rows whether quotes are text.
    """
    text, cells = correction.text, _cells(dialect, record)
    if len(cells) <= max(indices):
        raise Unwritable("its row cannot be read")
    special = re.search(f"[{re.escape(dialect.delimiter)}\r\n]", text)
    if special and not dialect.quoted:
        raise Unwritable(f"it has {special[0]!r}, and this file has no quoting")
    must_quote = special or '"' in text or (dialect.spaced and text.startswith(" "))
    position = 0
    for index, cell in enumerate(cells):
        while dialect.spaced and record.startswith(" ", position):
            position += 1
        quoted = dialect.quoted and record.startswith('"', position)
        length = len(_quote(cell) if quoted else cell)
        if index in indices:
            cells[index] = text
            spelled = _quote(text) if quoted or (dialect.quoted and must_quote) else text
            record = record[:position] + spelled + record[position + length :]
            length = len(spelled)
        position += length + 1
    if is_empty_row(cells) or _cells(dialect, record) != cells:
        raise Unwritable("it would be read back differently, or as an empty row")
    sample = f"{record}\nanother row".encode(errors="replace")
    if infers_quoting and not dialect.quoted and shows_quoting(sample, dialect, len(cells)):
        raise Unwritable(
            "its quotes would be read back as CSV quoting. Say how the trainer reads quotes, with "
            "--manifest-format tsv (as text) or csv"
        )
    return record


def _cells(dialect: Dialect, record: str) -> list[str]:
    records = dialect.records(record.encode("utf-8", "surrogateescape"), 1)
    return next((each.cells or [] for each in records), [])


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def edit_json(paths: Sequence[JsonPath], record: str, correction: Correction) -> str:
    """Correct a JSON record in which each of `paths` leads to the transcript."""
    for path in paths:
        record = set_json(record, path, correction.text)
    return record


def set_json(record: str, path: JsonPath, text: str) -> str:
    """Return a JSON value with `text` at `path`. The last key is added if it is missing."""
    try:
        old, start, end = None, 0, len(record)
        for depth, step in enumerate(path, 1):
            items = list(json_items(record, start))
            found = [item for n, item in enumerate(items) if step in (n, item.key)]
            if not found and depth == len(path) and items and items[-1].key is not None:
                end = items[-1].end
                record = f"{record[:end]}, {json.dumps(step)}: null{record[end:]}"
                return set_json(record, path, text)
            old, start, end = found[-1].value, found[-1].value_start, found[-1].end
    except (json.JSONDecodeError, IndexError) as error:
        raise Unwritable("its row cannot be read") from error
    value = _token_ids(text) if isinstance(old, list) else text
    # Escapes keep an ASCII file ASCII, and most files were written that way.
    return record[:start] + json.dumps(value, ensure_ascii=record.isascii()) + record[end:]


def edit_arrow(values: pa.Array, row: int, field: str | None, correction: Correction) -> pa.Array:
    """Return a column with one row corrected. `field` names the text within a struct."""
    text: Any = correction.text
    if field:
        cell = pa.array([values[row].as_py() | {field: text}], values.type)
    elif pa.types.is_nested(values.type) or pa.types.is_integer(values.type):
        try:
            cell = pa.array([_token_ids(text)] if pa.types.is_nested(values.type) else [int(text)])
            cell = cell.cast(values.type)
        except (ValueError, OverflowError, pa.ArrowException) as error:
            raise Unwritable(f"its column has the type {values.type}") from error
        if pa.types.is_integer(values.type) and str(cell[0]) != text:
            raise Unwritable(f"its column has the type {values.type}")
    else:
        cell = pa.array([text]).cast(values.type)
    return pa.concat_arrays([values[:row], cell, values[row + 1 :]])


def _token_ids(text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").strip("[] ").split()]
    except ValueError as error:
        raise Unwritable("the labels are token ids, and it is not a list of integers") from error
