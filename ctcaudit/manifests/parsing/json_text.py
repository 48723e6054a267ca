"""Parse JSON: one object on a line, a chunk of such lines, or the entries of a whole document."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing.input_file import Chunk, InputFile, line_spans, row_too_long
from ctcaudit.manifests.parsing.python_rows import BadRow, Row, parse_lines
from ctcaudit.util.limits import MAX_JSON_DEPTH, MAX_ROW_BYTES

_DECODER = json.JSONDecoder()
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SPACE = re.compile(r"[ \t\r\n]*")
_TOO_LONG = "has a number with thousands of digits"
_TOO_DEEP = f"is nested more than {MAX_JSON_DEPTH} levels deep"


class JsonItem(NamedTuple):
    """An element of an array or a member of an object, with its offsets in the text."""

    key: str | None
    value: Any
    start: int  # just after the comma or bracket before it
    value_start: int
    end: int


def parse_json(text: str) -> Any:
    """Parse one JSON value, or raise `BadRow`."""
    if _too_deep(text):
        raise BadRow(_TOO_DEEP)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise BadRow(f"is not valid JSON: {error.msg} (column {error.colno})") from error
    except ValueError as error:
        raise BadRow(_TOO_LONG) from error


def parse_object(line: str) -> dict[str, Any]:
    """Parse one JSON object, or raise `BadRow`."""
    value = parse_json(line)
    if not isinstance(value, dict):
        raise BadRow("is not a JSON object")
    return value


def parse_with_arrow(chunk: Chunk, types: pa.Schema) -> tuple[pa.Table | None, np.ndarray]:
    """Parse JSON lines into a table, and also return each row's line within the chunk, from 0.

    The table is None unless each line is one object whose values have the given types.
    """
    from pyarrow import json as arrow_json

    starts, stops = line_spans(chunk.data)
    lines = np.flatnonzero(stops > starts)
    codes = np.frombuffer(chunk.data, np.uint8)
    # No object can go on from a line that ends in } to one that starts with {. With as many
    # rows as lines, each line is then one row.
    if (codes[starts[lines]] != ord("{")).any() or (codes[stops[lines] - 1] != ord("}")).any():
        return None, lines
    try:
        table = arrow_json.read_json(
            pa.BufferReader(chunk.data),
            arrow_json.ReadOptions(use_threads=False, block_size=1 << 30),
            arrow_json.ParseOptions(explicit_schema=types, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None, lines
    return table if table.num_rows == len(lines) else None, lines


def json_items(
    text: str, position: int = 0, within: str | None = None
) -> Generator[JsonItem, None, int]:
    """Yield the items of the array or object at `position`, and return the offset of its end.

    With `within`, yield the items of that member of the object instead. Raises `JSONDecodeError`.
    """
    bracket, position = _expect(text, position, "[{")
    closer = "]" if bracket == "[" else "}"
    if text.startswith(closer, _space_end(text, position)):
        return _expect(text, position, closer)[1]
    mark = ","
    while mark == ",":
        start, key = position, None
        if bracket == "{":
            key, position = _DECODER.raw_decode(text, _expect(text, position, '"')[1] - 1)
            _, position = _expect(text, position, ":")
        value_start = _space_end(text, position)
        if within is not None and key == within:
            position = yield from json_items(text, value_start)
        else:
            value, position = _decode_value(text, value_start)
            if within is None:
                yield JsonItem(key, value, start, value_start, position)
        mark, position = _expect(text, position, "," + closer)
    return position


def read_document(file: InputFile) -> str:
    """Return the whole text of a file. Bad bytes become lone surrogates."""
    data = bytearray()
    for piece, _ in file.utf8_pieces():
        data += piece
    return data.decode("utf-8", "surrogateescape")


def json_rows(file: InputFile, layout: str | None) -> Iterator[Row]:
    """Yield each object of a file as a row. `layout` is that of `Probe.json_layout`."""
    if layout != "lines":
        yield from json_entries(file)
        return
    for chunk in file.chunks():
        yield from parse_lines(chunk.lines(), parse_object, chunk.size // chunk.line_count)


def _object_with_id(item: JsonItem) -> Mapping[str, Any]:
    if not isinstance(item.value, dict):
        raise BadRow("is not a JSON object")
    return item.value if item.key is None else item.value | {"id": item.key}


def json_entries(
    file: InputFile,
    parse: Callable[[JsonItem], Mapping[str, Any]] = _object_with_id,
    within: str | None = None,
) -> Iterator[Row]:
    """Yield a row for each entry of a top-level array or object, or of its member `within`.

    By default an entry must be an object, and its key becomes the id. Broken JSON raises
    `InputError`, since no later entry can be found.
    """
    text = read_document(file)

    def items() -> Iterator[JsonItem]:
        end = _space_end(text, (yield from json_items(text, 0, within)))
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)

    line, counted_to = 1, 0
    try:
        for item in items():
            first = _space_end(text, item.start)
            line, counted_to = line + _line_ends(text[counted_to:first]), first
            if item.end - item.start > MAX_ROW_BYTES:
                raise row_too_long(file.name, line)
            size = file.size * item.end // len(text) - file.size * item.start // len(text)
            try:
                yield Row(line, parse(item), raw=text[first : item.end], size=size)
            except BadRow as error:
                yield Row(line, {}, error.problem, raw=text[first : item.end], size=size)
    except json.JSONDecodeError as error:
        line = 1 + _line_ends(text[: error.pos])
        raise InputError(
            f"{file.name}:{line}: the JSON cannot be read: {error.msg}",
            "Repair the file there. If it ends there, it was cut short.",
        ) from error


def _decode_value(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError) as error:
        cause = _TOO_LONG if isinstance(error, ValueError) else _TOO_DEEP
        raise json.JSONDecodeError(f"an entry {cause}", text, start) from error
    if _too_deep(text[start:end]):
        raise json.JSONDecodeError(f"an entry {_TOO_DEEP}", text, start)
    return value, end


def _expect(text: str, position: int, marks: str) -> tuple[str, int]:
    """Return the next character after white space, one of `marks`, and the offset after it."""
    position = _space_end(text, position)
    if not text.startswith(tuple(marks), position):
        raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, marks))}", text, position)
    return text[position], position + 1


def _line_ends(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _space_end(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _too_deep(text: str) -> bool:
    if len(text) <= MAX_JSON_DEPTH or text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return False
    codes = np.frombuffer(_STRING.sub("", text).encode("ascii", "ignore"), np.uint8)
    steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH)
