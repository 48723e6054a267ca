"""The tokenizers that need no file: characters, bytes and words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.ctc.counting import offsets_of
from ctcaudit.labels.pieces import Pieces
from ctcaudit.util.columns import bounds_of, bytes_of, is_ascii, numbers_of


class Chars:
    """Code points. Spaces count."""

    name = "chars"

    def split(self, texts: pa.Array) -> Pieces:
        """One piece for each code point, whose number is its code."""
        data, offsets = bytes_of(texts)
        if is_ascii(data):
            return Pieces(data, offsets, chr)
        points = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), "<i4")
        lengths = pc.utf8_length(texts).cast(pa.int64())
        return Pieces(points, offsets_of(numbers_of(lengths, np.int64)), chr)

    def join(self, pieces: list[str]) -> str:
        """The characters, with nothing between them."""
        return "".join(pieces)


class Bytes:
    """UTF-8 bytes. Those past ASCII are spelled as SentencePiece spells them: `<0xC3>`."""

    name = "bytes"

    def split(self, texts: pa.Array) -> Pieces:
        """One piece for each byte, whose value is its code."""
        return Pieces(*bytes_of(texts), byte_name)

    def join(self, pieces: list[str]) -> str:
        """The bytes as text, with U+FFFD where they are not UTF-8."""
        parts = [_BYTES.get(piece) or piece.encode() for piece in pieces]
        return b"".join(parts).decode("utf-8", "replace")


class Words:
    """Whatever lies between runs of white space."""

    name = "words"

    def split(self, texts: pa.Array) -> Pieces:
        """The pieces that `str.split` would give."""
        lists = pc.utf8_split_whitespace(texts)
        encoded = pc.dictionary_encode(lists.values)
        words = encoded.dictionary.to_pylist()
        pieces = Pieces(numbers_of(encoded.indices, np.int32), bounds_of(lists), words.__getitem__)
        # Unlike str.split, Arrow gives an empty word for white space at either end.
        return pieces.without(pieces.codes == words.index("")) if "" in words else pieces

    def join(self, pieces: list[str]) -> str:
        """The words, with a space between each two."""
        return " ".join(pieces)


class Ids(Words):
    """Integers, which `id_lists.py` reads."""

    name = "ids"


def byte_name(byte: int) -> str:
    """A byte as a token: its ASCII character, or a name such as `<0xC3>`."""
    return chr(byte) if byte < 0x80 else f"<0x{byte:02X}>"


_BYTES = {byte_name(byte): bytes([byte]) for byte in range(256)}
