"""The tokenizers that need no file: characters, bytes, words, and ids."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.ctc.counting import offsets_of, rows_of
from ctcaudit.labels.pieces import Pieces
from ctcaudit.util.columns import bounds_of, bytes_of, is_ascii, numbers_of
from ctcaudit.util.wording import quoted

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")


class Chars:
    """Split text into code points, spaces included."""

    name = "chars"

    def split(self, texts: pa.Array) -> Pieces:
        """Return one piece for each character, with its code point as the code."""
        data, offsets = bytes_of(texts)
        if is_ascii(data):
            return Pieces(data, offsets, chr)
        points = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), "<i4")
        lengths = pc.utf8_length(texts).cast(pa.int64())
        return Pieces(points, offsets_of(numbers_of(lengths, np.int64)), chr)

    def join(self, pieces: list[str]) -> str:
        """Concatenate the characters."""
        return "".join(pieces)


class Bytes:
    """Split text into UTF-8 bytes. Those past ASCII are named as in SentencePiece: `<0xC3>`."""

    name = "bytes"

    def split(self, texts: pa.Array) -> Pieces:
        """Return one piece for each byte, with its value as the code."""
        return Pieces(*bytes_of(texts), byte_name)

    def join(self, pieces: list[str]) -> str:
        """Decode the bytes, with U+FFFD where they are not UTF-8."""
        parts = [_BYTES.get(piece) or piece.encode() for piece in pieces]
        return b"".join(parts).decode("utf-8", "replace")


class Words:
    """Split text at runs of white space."""

    name = "words"

    def split(self, texts: pa.Array) -> Pieces:
        """Return the pieces that `str.split` would give."""
        lists = pc.utf8_split_whitespace(texts)
        encoded = pc.dictionary_encode(lists.values)
        words = encoded.dictionary.to_pylist()
        pieces = Pieces(numbers_of(encoded.indices, np.int32), bounds_of(lists), words.__getitem__)
        # Unlike str.split, Arrow gives an empty word for white space at either end.
        return pieces.without(pieces.codes == words.index("")) if "" in words else pieces

    def join(self, pieces: list[str]) -> str:
        """Join the words with spaces."""
        return " ".join(pieces)


class Ids(Words):
    """Marks labels that are integers already. `read_ids` parses them."""

    name = "ids"


def read_ids(column: pa.Array) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Parse a column of texts such as `1 2 3`, or of lists of integers without nulls.

    Return the concatenated ids, the rows' offsets, and the fault of each unreadable row.
    """
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _from_text(column)
    lengths = pc.list_value_length(column).cast(pa.int64())
    offsets = offsets_of(
        numbers_of(lengths.fill_null(0) if lengths.null_count else lengths, np.int64)
    )
    return numbers_of(column.flatten().cast(pa.int64()), np.int64), offsets, {}


def _from_text(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    data = bytes_of(texts)[0].tobytes()
    if b"[" in data:
        texts = pc.replace_substring_regex(texts, r"(?s)^\s*\[(.*)\]\s*$", r"\1")
    if b"," in data:
        texts = pc.replace_substring(texts, ",", " ")
    pieces = Words().split(texts)
    words = map(pieces.name, range(int(pieces.codes.max(initial=-1)) + 1))
    matches = [_WHOLE_NUMBER.fullmatch(word) for word in words]
    values = np.array([int(match[1]) if match else 1 for match in matches], np.int64)
    bad = np.flatnonzero(np.array([match is None for match in matches], bool)[pieces.codes])
    rows, first = np.unique(rows_of(bad, pieces.offsets), return_index=True)
    problems = {
        row: f"has {quoted(pieces.name(code))} among its ids, which must be whole numbers"
        for row, code in zip(rows.tolist(), pieces.codes[bad[first]].tolist(), strict=True)
    }
    return values[pieces.codes], pieces.offsets, problems


def byte_name(byte: int) -> str:
    """Return a byte's token: its ASCII character, or a name such as `<0xC3>`."""
    return chr(byte) if byte < 0x80 else f"<0x{byte:02X}>"


_BYTES = {byte_name(byte): bytes([byte]) for byte in range(256)}
