"""How bytes become text: UTF-8, UTF-16 by its mark, cp1252 if plausible, and never a wild guess."""

import codecs
import re
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.support.limits import MAX_WHOLE_FILE_BYTES, size_in_words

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
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_WIDE_CHARACTER = re.compile("[^\x00-\x7f\udc80-\udcff]")
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_WESTERN_LETTERS = "àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþßœšžÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞŒŠŽ"
_ONE_LETTER_WORDS = ("", *"àáåèéêíóöøúñüäç")
_WESTERN_PUNCTUATION = "\xa0\xad‘’‚“”„–—…«»‹›·´"
_WESTERN_SIGNS = "€£¥¢§©®™°±²³µ¼½¾¿¡ªº×÷•‰"
_EVIDENCE = 2000  # non-ASCII lines that are enough to tell encodings apart


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """Read a small file whole. Returns its text, less a byte-order mark, and the encoding used."""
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
    encoding = detect_encoding(data, name, encoding)
    body = data.removeprefix(byte_order_mark(data, encoding))
    try:
        return body.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(_LINE_END.findall(body[: error.start].decode(encoding, "replace"))) + 1
        raise InputError(
            f"{name}:{line}: byte 0x{body[error.start]:02x} is not valid {encoding}", ENCODING_HINT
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


def detect_encoding(data: bytes, name: str, encoding: str | None = None) -> str:
    """Name the encoding of a file from its first bytes, or check the one that the user gave.

    A UTF-8 file with a few bad bytes is still UTF-8; the caller deals with those lines.
    """
    marked = next((codec for codec, mark in _MARKS.items() if data.startswith(mark)), None)
    if encoding is not None:
        return _given_encoding(encoding, marked, name)
    if marked:
        return marked
    start = data[:4096]
    if start.count(0) > max(len(start) // 8, 1):
        raise InputError(
            f"{name} is binary, or UTF-16 without a byte-order mark",
            "If it is text, pass --encoding utf-16-le or --encoding utf-16-be.",
        )
    if data.isascii() or _is_utf8(data):
        return "utf-8"
    return _encoding_despite_bad_bytes(data, name)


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


def _is_utf8(data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)  # the last character may be cut
    except UnicodeDecodeError:
        return False
    return True


def _encoding_despite_bad_bytes(data: bytes, name: str) -> str:
    lines = data.splitlines()
    numbered = [(number, line) for number, line in enumerate(lines, 1) if not line.isascii()]
    evidence = [(number, line[: 1 << 16]) for number, line in numbered[:_EVIDENCE]]
    texts = [line.decode("utf-8", "surrogateescape") for _, line in evidence]
    bad = [row for row, text in zip(evidence, texts, strict=True) if _BAD_BYTE.search(text)]
    bad_bytes = sum(len(_BAD_BYTE.findall(text)) for text in texts)
    wide_characters = sum(len(_WIDE_CHARACTER.findall(text)) for text in texts)
    if 2 * len(bad) <= len(evidence) or wide_characters > 4 * bad_bytes:
        return "utf-8"
    if sum(_is_western(line) for _, line in evidence) >= 0.95 * len(evidence):
        return "cp1252"
    if len(numbered) <= len(lines) // 100 or (len(bad) == 1 and bad_bytes <= 3 and len(lines) > 2):
        return "utf-8"
    raise InputError(
        f"{name}:{bad[0][0]}: the file is not UTF-8, and does not read as Western text in cp1252",
        ENCODING_HINT,
    )


def _is_western(line: bytes) -> bool:
    """Western words are mostly ASCII; other scripts come out as long runs, or signs in words."""
    for match in _HIGH_RUN.finditer(line):
        run = match[0].decode("cp1252", "replace")
        before = line[max(match.start() - 1, 0) : match.start()]
        after = line[match.end() : match.end() + 1]
        letters = [character for character in run if character in _WESTERN_LETTERS]
        others = set(run) - set(letters) - set(_WESTERN_PUNCTUATION)
        in_word = before.isalpha() or after.isalpha()
        if (
            len(run) > 5
            or len(letters) > 3
            or not (in_word or "".join(letters).lower() in _ONE_LETTER_WORDS)
            or not others <= set(_WESTERN_SIGNS)
            or (others and before.isalpha() and after.isalpha())
            or (before.islower() and run[0].isupper())
        ):
            return False
    return True
