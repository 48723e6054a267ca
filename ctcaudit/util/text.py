"""How bytes become text: by the encoding that the user names, a byte-order mark, or chardet."""

import codecs
import re
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.util.changes import watch
from ctcaudit.util.limits import MAX_WHOLE_FILE_BYTES, size_in_words

ENCODING_HINT = "Save it as UTF-8, or name its encoding, as in --encoding cp1251."

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}
_LINE_END = re.compile(r"\r\n|\n|\r")
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_EVIDENCE_BYTES = 4096


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """Read a small file whole. Returns its text, less a byte-order mark, and the encoding used."""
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
    return decode_text(bytes(data), str(path), encoding)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """`read_text` for bytes at hand. `name` is for messages."""
    hint = ENCODING_HINT if encoding else "Save it as UTF-8."  # --encoding is not for every file
    encoding = detect_encoding(data, name, encoding)
    body = data.removeprefix(byte_order_mark(data, encoding))
    try:
        return body.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(_LINE_END.findall(body[: error.start].decode(encoding, "replace"))) + 1
        raise InputError(
            f"{name}:{line}: byte 0x{body[error.start]:02x} is not valid {encoding}", hint
        ) from error


def split_lines(text: str) -> list[str]:
    """Split at LF, CRLF and CR only: `str.splitlines` also splits at characters of a transcript.

    >>> split_lines("a\\r\\n\\nb\\x0cc\\n")
    ['a', '', 'b\\x0cc']
    """
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def unreadable(name: str, error: OSError) -> InputError:
    """The message for a file that the system would not open or read."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{name} does not exist", "Check the path and the working directory.")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{name} is a folder", "Name a file.")
    return InputError(
        f"cannot read {name}: {error.strerror or error}", "Check the file and its permissions."
    )


def byte_order_mark(data: bytes, encoding: str) -> bytes:
    """The mark of `encoding` if `data` starts with it, else no bytes."""
    mark = _MARKS.get(encoding, b"")
    return mark if data.startswith(mark) else b""


def is_legacy(encoding: str) -> bool:
    """Whether an encoding is one that only a guess or the user can name."""
    return not encoding.startswith("utf-")


def encoding_notes(
    name: object, encoding: str, given: str | None = None, has_flag: bool = False
) -> tuple[str, ...]:
    """The report's note if a file's encoding is a guess. `has_flag` says that --encoding applies.

    >>> encoding_notes("dict.txt", "cp1254")
    ('the encoding of dict.txt is a guess (cp1254): to settle it, save it as UTF-8',)
    """
    if given or not is_legacy(encoding):
        return ()
    remedy = "pass --encoding" if has_flag else "save it as UTF-8"
    return (f"the encoding of {name} is a guess ({encoding}): to settle it, {remedy}",)


def detect_encoding(data: bytes, name: str, encoding: str | None = None) -> str:
    """Name the encoding of a file from its first bytes, or check the one that the user gave."""
    marked = next((codec for codec, mark in _MARKS.items() if data.startswith(mark)), None)
    if encoding is not None:
        return _given_encoding(encoding, marked, name)
    if marked or (data.isascii() and 0 not in data[:2]):  # zeros: UTF-16 without its mark
        return marked or "utf-8"
    import chardet

    first = match.start() if (match := _NOT_ASCII.search(data)) else 0
    start = max(data.rfind(b"\n", 0, first), first - 32, 0) // 4 * 4  # whole UTF-32 units
    guess = chardet.detect(
        data[start : start + _EVIDENCE_BYTES],
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
    )
    return codecs.lookup(guess["encoding"] or "utf-8").name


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
