"""Decoding text files. An encoding is never guessed: text is UTF-8 unless it is marked or named."""

import codecs
import os
import re
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.util.changes import watch
from ctcaudit.util.limits import MAX_WHOLE_FILE_BYTES, size_in_words

ENCODING_HINT = (
    "Save the file as UTF-8, or name its encoding with --encoding. The usual ones are cp1252 "
    "(Western), cp1250 (Central European), cp1251 (Cyrillic), gbk, big5, shift_jis and euc-kr."
)
_SAVE_AS_UTF8 = "Save it as UTF-8."  # for the files that --encoding does not apply to

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}
_LINE_END = re.compile(r"\r\n|\n|\r")
_UNMARKED_UTF16 = re.compile(rb"(?:[\t-~]\0){4}|(?:\0[\t-~]){4}")


def read_text(
    path: Path, encoding: str | None = None, hint: str = _SAVE_AS_UTF8
) -> tuple[str, str]:
    """Read a whole file, and return its text without a byte-order mark, and its encoding.

    `hint` is the remedy that an error gives if the file does not decode.
    """
    watch([path])
    try:
        with open(path, "rb") as file:
            data = bytearray()
            while len(data) <= MAX_WHOLE_FILE_BYTES and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise unreadable(str(path), error) from error
    if len(data) > MAX_WHOLE_FILE_BYTES:
        raise InputError(
            f"{path} is larger than {size_in_words(MAX_WHOLE_FILE_BYTES)}, the limit for this "
            "kind of file",
            "Check that it is the file you meant.",
        )
    return decode_text(bytes(data), str(path), encoding, hint)


def decode_text(
    data: bytes, name: str, encoding: str | None = None, hint: str = _SAVE_AS_UTF8
) -> tuple[str, str]:
    """Decode bytes as `read_text` decodes a file. `name` identifies them in error messages."""
    encoding = choose_encoding(data, name, encoding, hint)
    body = data.removeprefix(byte_order_mark(data, encoding))
    try:
        return body.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(_LINE_END.findall(body[: error.start].decode(encoding, "replace"))) + 1
        raise InputError(
            f"{name}:{line}: byte 0x{body[error.start]:02x} is not valid {encoding}", hint
        ) from error


def split_lines(text: str) -> list[str]:
    """Split at LF, CRLF and CR only. `str.splitlines` also splits at form feeds and the like.

    >>> split_lines("a\\r\\n\\nb\\x0cc\\n")
    ['a', '', 'b\\x0cc']
    """
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def unreadable(name: str, error: OSError) -> InputError:
    """Return the error to raise for a file that could not be opened or read."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{name} does not exist", "Check the path and the working directory.")
    if os.path.isdir(name):  # Windows raises PermissionError for a folder
        return InputError(f"{name} is a folder", "Name a file.")
    return InputError(
        f"cannot read {name}: {error.strerror or error}", "Check the file and its permissions."
    )


def byte_order_mark(data: bytes, encoding: str) -> bytes:
    """Return the byte-order mark of `encoding` if `data` starts with it, and else b""."""
    mark = _MARKS.get(encoding, b"")
    return mark if data.startswith(mark) else b""


def choose_encoding(data: bytes, name: str, encoding: str | None, hint: str = ENCODING_HINT) -> str:
    """Return the codec for a file that starts with `data`: as given, as marked, or UTF-8."""
    marked = next((codec for codec, mark in _MARKS.items() if data.startswith(mark)), None)
    if encoding is not None:
        return _given_encoding(encoding, marked, name)
    if _UNMARKED_UTF16.match(data):  # it would decode as UTF-8, with a NUL beside each letter
        codec = "utf-16-le" if data[0] else "utf-16-be"
        raise InputError(
            f"{name} is not UTF-8: it looks like {codec} with no byte-order mark", hint
        )
    return marked or "utf-8"


def _given_encoding(encoding: str, marked: str | None, name: str) -> str:
    try:
        codec = codecs.lookup(encoding).name
        "a".encode(codec).decode(codec, "replace")  # refuses codecs such as base64 and idna
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {encoding} is not a text encoding",
            "Use a Python codec name, such as utf-8, cp1251, gbk or shift_jis.",
        ) from error
    codec = codec.removesuffix("-sig")
    if marked and not marked.startswith(codec):
        raise InputError(
            f"{name} starts with the byte-order mark of {marked}, but --encoding is {encoding}",
            "Leave out --encoding.",
        )
    return marked or (f"{codec}-le" if codec in ("utf-16", "utf-32") else codec)
