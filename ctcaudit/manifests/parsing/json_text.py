"""JSON in plain Python: one object on a line, or the entries of a document of any size."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing.input_file import InputFile, row_too_long
from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.util.limits import MAX_JSON_DEPTH, MAX_ROW_BYTES

_DECODER = json.JSONDecoder()
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SPACE = re.compile(r"[ \t\r\n]*")
_TOO_LONG = "has a number with thousands of digits"
_TOO_DEEP = f"is nested more than {MAX_JSON_DEPTH} levels deep"


class JsonEntry(NamedTuple):
    """An item of a top-level array, or a member of a top-level object."""

    line: int
    key: str | None
    value: Any
    text: str  # as written, from just after the comma or bracket before it
    size: int  # its share of the file


def parse_json(text: str) -> Any:
    """Parse one value, or raise `BadRow`."""
    if _too_deep(text):
        raise BadRow(_TOO_DEEP)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise BadRow(f"is not valid JSON: {error.msg} (column {error.colno})") from error
    except ValueError as error:
        raise BadRow(_TOO_LONG) from error


def parse_object(line: str) -> dict[str, Any]:
    """Parse one object, or raise `BadRow`."""
    value = parse_json(line)
    if not isinstance(value, dict):
        raise BadRow("is not a JSON object")
    return value


class JsonWalker:
    """Walks a top-level array or object, holding only a few megabytes of it.

    With `within`, it walks that member of a top-level object instead.
    """

    def __init__(self, file: InputFile, within: str | None = None) -> None:
        self._within = within
        self.opening = self.closing = ""  # as written, with the white space around
        self._name = file.name
        self._pieces = file.utf8_pieces()
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text = ""
        self._at = 0
        self._line = 1  # of `_at`
        self._read = self._reported = 0

    def entries(self) -> Iterator[JsonEntry]:
        """Each entry in turn. Broken JSON raises `InputError`, as no later entry can be found."""
        before = self._up_to_member(self._within) if self._within else ""
        self.opening = before + self._take(self._after_space() + 1)
        if not self.opening.endswith(("[", "{")):
            raise self._broken("Expecting '[' or '{'", 0)
        keyed = self.opening.endswith("{")
        closer = "}" if keyed else "]"
        mark = closer if self._next_mark() == closer else ","
        while mark == ",":
            yield self._entry(keyed)
            mark = self._next_mark()
            if mark == ",":
                self._take(self._after_space() + 1)
            elif mark != closer:
                raise self._broken(f"Expecting ',' or '{closer}'", self._after_space())
        self.closing = self._take(self._after_space() + 1)
        if self._within:
            while self._next_mark() == ",":
                self.closing += self._expect(",") + self._entry(keyed=True).text
            self.closing += self._expect("}")
        if self._next_mark():
            raise self._broken("Extra data", self._after_space())
        self.closing += self._text[self._at :]

    def _up_to_member(self, name: str) -> str:
        """All that comes before the value of a member."""
        passed, key = self._expect("{"), json.dumps(name)
        while not self._comes_next(key):
            passed += self._entry(keyed=True).text
            if self._next_mark() == "}":
                raise self._broken(f"it has no {name}", self._after_space())
            passed += self._expect(",")
        return passed + self._expect(key) + self._expect(":")

    def _comes_next(self, token: str) -> bool:
        lead = self._after_space()
        while len(self._text) < self._at + lead + len(token) and self._read_more():
            pass
        return self._text.startswith(token, self._at + lead)

    def _expect(self, token: str) -> str:
        if not self._comes_next(token):
            raise self._broken(f"Expecting '{token}'", self._after_space())
        return self._take(self._after_space() + len(token))

    def _entry(self, keyed: bool) -> JsonEntry:
        lead = self._after_space()
        while True:
            try:
                key, value, end = self._decode(self._at + lead, keyed)
                if end < len(self._text) or not self._read_more():  # a number may go on
                    break
            except json.JSONDecodeError as error:
                place = error.pos - self._at
                cut = len(self._text) - error.pos < 16 or error.msg.startswith("Unterminated")
                if not (cut and self._read_more()):
                    raise self._broken(error.msg, place) from error
            except (RecursionError, ValueError) as error:
                cause = _TOO_LONG if isinstance(error, ValueError) else _TOO_DEEP
                raise self._broken(f"an entry {cause}", lead) from error
        if _too_deep(self._text[self._at : end]):
            raise self._broken(f"an entry {_TOO_DEEP}", lead)
        line = self._line_at(lead)
        text = self._take(end - self._at)
        if len(text) > MAX_ROW_BYTES // 4 and len(text.encode("utf-8", "replace")) > MAX_ROW_BYTES:
            raise row_too_long(self._name, line)
        size, self._reported = self._read - self._reported, self._read
        return JsonEntry(line, key, value, text, size)

    def _decode(self, start: int, keyed: bool) -> tuple[str | None, Any, int]:
        key = None
        if keyed:
            key, start = _DECODER.raw_decode(self._text, start)
            start = _space_end(self._text, start)
            if not isinstance(key, str) or self._text[start : start + 1] != ":":
                raise json.JSONDecodeError("Expecting a name and ':'", self._text, start)
            start = _space_end(self._text, start + 1)
        return key, *_DECODER.raw_decode(self._text, start)

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_ROW_BYTES:
            raise row_too_long(self._name, self._line)
        piece = next(self._pieces, None)
        if piece is not None:
            self._text, self._at = self._text[self._at :] + self._decoder.decode(piece[0]), 0
            self._read = piece[1]
        return piece is not None

    def _after_space(self) -> int:
        """How far ahead the next token is."""
        while (end := _space_end(self._text, self._at)) == len(self._text) and self._read_more():
            pass
        return end - self._at

    def _next_mark(self) -> str:
        distance = self._after_space()
        return self._text[self._at + distance : self._at + distance + 1]

    def _take(self, count: int) -> str:
        text = self._text[self._at : self._at + count]
        self._line, self._at = self._line_at(count), self._at + len(text)
        return text

    def _line_at(self, distance: int) -> int:
        text = self._text[self._at : self._at + distance]
        return self._line + text.count("\n") + text.count("\r") - text.count("\r\n")

    def _broken(self, cause: str, distance: int) -> InputError:
        return InputError(
            f"{self._name}:{self._line_at(distance)}: the JSON cannot be read: {cause}",
            "Repair the file there. If it ends there, it was cut short.",
        )


def _space_end(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _too_deep(text: str) -> bool:
    if len(text) <= MAX_JSON_DEPTH or text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return False
    codes = np.frombuffer(_STRING.sub("", text).encode("ascii", "ignore"), np.uint8)
    steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH)
