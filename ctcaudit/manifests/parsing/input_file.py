"""Stream one file of a manifest: decompress it, recode it as UTF-8, and cut it into chunks."""

import atexit
import codecs
import gzip
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util import limits
from ctcaudit.util.changes import watch
from ctcaudit.util.outputs import temporary_space
from ctcaudit.util.text import ENCODING_HINT, byte_order_mark, choose_encoding, unreadable

CHUNK_BYTES = 4 * limits.MIB
SHARD_BYTES = 8 * limits.MIB  # of rows that come decoded, from Parquet, Arrow or Python
HEAD_BYTES = 8 * limits.MIB  # how much of a file decides its format and its quoting
LF, CR = b"\n\r"
_LINE_END = re.compile(rb"[\r\n]")


@dataclass(frozen=True)
class Chunk:
    """A run of complete records, encoded as UTF-8."""

    data: bytes
    first_line: int
    line_count: int
    size: int  # bytes of the file on disk

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, without its ending. Bad bytes become surrogates."""
        return enumerate(decode_lines(self.data), self.first_line)


@dataclass(frozen=True)
class InputFile:
    """A file that can be read any number of times, gzipped or not."""

    name: str  # for messages
    path: Path
    size: int
    gzipped: bool
    piped: bool  # `path` is a temporary copy
    encoding: str = "utf-8"
    mark: bytes = b""  # its byte-order mark

    @classmethod
    def open(cls, name: str) -> "InputFile":
        """Open a file, or `-`. A pipe is copied to disk, because it is read more than once."""
        watch([name])
        try:
            piped = name == "-" or not stat.S_ISREG(os.stat(name).st_mode)
            path = _spool(name) if piped else Path(name)
            with open(path, "rb") as handle:
                gzipped = handle.read(2) == b"\x1f\x8b"
            return cls(name, path, path.stat().st_size, gzipped, piped)
        except OSError as error:
            raise unreadable(name, error) from error

    @classmethod
    def open_text(cls, path: Path, encoding: str | None) -> "InputFile":
        """Open a text file in the given encoding, or else as its byte-order mark or UTF-8."""
        file = cls.open(str(path))
        return file.as_text(file.head(), encoding)

    @property
    def folder(self) -> Path:
        """The folder in which the file's side files and media are looked for."""
        return Path() if self.piped else self.path.parent

    def as_text(self, head: bytes, encoding: str | None) -> "InputFile":
        """Return a copy with the given encoding, or the one that `head` is marked with."""
        encoding = choose_encoding(head, self.name, encoding)
        return replace(self, encoding=encoding, mark=byte_order_mark(head, encoding))

    def head(self) -> bytes:
        """Return the first `HEAD_BYTES` of the file, decompressed."""
        return next(self.unpacked_pieces(HEAD_BYTES), (b"", 0))[0]

    def unpacked_pieces(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Yield decompressed pieces of `size` bytes, each with the offset reached on disk."""
        try:
            with open(self.path, "rb") as handle:
                stream = gzip.GzipFile(fileobj=handle) if self.gzipped else handle
                while piece := stream.read(size):
                    self.check_unpacked(stream.tell(), handle.tell())
                    yield piece, handle.tell()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.name} is a damaged or cut gzip file: {error}", "Copy or download it again."
            ) from error
        except OSError as error:
            raise unreadable(self.name, error) from error

    def check_unpacked(self, unpacked: int, packed: int) -> None:
        """Raise `InputError` if a gzip file has expanded by more than the allowed ratio."""
        limit = max(limits.MIN_UNPACKED_BYTES, limits.MAX_UNPACKED_RATIO * packed)
        if self.gzipped and unpacked > limit:
            raise InputError(
                f"{self.name} unpacks to more than {limits.MAX_UNPACKED_RATIO} times its size",
                "If that is right, unpack it first.",
            )

    def utf8_pieces(self) -> Iterator[tuple[bytes, int]]:
        """Yield pieces as `unpacked_pieces` does, recoded as UTF-8. Bad bytes stay invalid."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self._error_handler)
        mark = self.mark
        try:
            for piece, position in self.unpacked_pieces(CHUNK_BYTES):
                piece, mark = piece.removeprefix(mark), b""
                if self.encoding != "utf-8":
                    piece = decoder.decode(piece).encode("utf-8", "surrogatepass")
                yield piece, position
            if rest := decoder.decode(b"", True):
                yield rest.encode("utf-8", "surrogatepass"), self.size
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is cut short, or is not {self.encoding}", ENCODING_HINT
            ) from error

    def encode(self, data: bytes) -> bytes:
        """Recode whole lines from UTF-8 to the file's encoding, reversing `utf8_pieces`."""
        if self.encoding == "utf-8":
            return data
        return data.decode("utf-8", "surrogatepass").encode(self.encoding, self._error_handler)

    @property
    def _error_handler(self) -> str:
        wide = self.encoding.startswith(("utf-16", "utf-32"))
        return "surrogatepass" if wide else "surrogateescape"

    def chunks(self, skip: int = 0, record_end: Callable[[bytes], int] = len) -> Iterator[Chunk]:
        """Yield the text in chunks of complete records, leaving out the first `skip` lines.

        `record_end` takes whole lines, and returns the offset where their last complete record
        ends.
        """
        line, done = 1, 0
        pending = b""
        for lines, position in self._whole_lines():
            if lines is None:
                raise row_too_long(self.name, line + count_lines(pending))
            if line <= skip:
                head = lines.splitlines(keepends=True)[: skip - line + 1]
                lines, line = lines[sum(map(len, head)) :], line + len(head)
            pending += lines
            if len(pending) <= limits.MAX_ROW_BYTES + 2:
                end = record_end(pending)
            else:  # a quote that has not closed within the limit spoils only its own line
                near = pending[: limits.MAX_ROW_BYTES + 2]
                near = near[: _last_line_end(near)]
                end = record_end(near) or len(pending.splitlines(keepends=True)[0])
            if end:
                data, pending = pending[:end], pending[end:]
                chunk = Chunk(data, line, count_lines(data), position - done)
                line, done = line + chunk.line_count, position
                yield chunk
        if pending:
            yield Chunk(pending, line, count_lines(pending), self.size - done)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, without its ending. Bad bytes become surrogates."""
        for chunk in self.chunks():
            yield from chunk.lines()

    def _whole_lines(self) -> Iterator[tuple[bytes | None, int]]:
        """Yield runs of whole lines with the offset on disk, or None at an overlong line."""
        rest = b""
        for piece, position in self.utf8_pieces():
            first_end = _LINE_END.search(piece)
            length = len(rest) + (first_end.start() if first_end else len(piece))
            if length > limits.MAX_ROW_BYTES and not rest.endswith(b"\r"):
                yield None, position
            end = _last_line_end(piece)
            if end or (rest.endswith(b"\r") and piece):
                yield b"".join((rest, memoryview(piece)[:end])), position
                rest = b""
            rest += piece[end:]
        if rest:
            yield rest, self.size


def changed_input(name: str) -> InputError:
    """Return the error for a file whose rows changed between two reads."""
    return InputError(f"{name} changed while it was being checked", "Run the command again.")


def row_too_long(name: str, line: int) -> InputError:
    """Return the error for a row that is longer than `MAX_ROW_BYTES`."""
    return InputError(
        f"{name}:{line}: a row is longer than {limits.size_in_words(limits.MAX_ROW_BYTES)}",
        "Check that this is a manifest, with a line for each sample.",
    )


def count_lines(data: bytes) -> int:
    """Count lines that end in LF, CRLF or CR, and a last one with no end."""
    return int(np.count_nonzero(_line_end_mask(data))) + (data[-1:] not in b"\r\n")


def line_spans(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets at which each line starts and stops, excluding its line ending."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(_line_end_mask(data))
    starts = np.concatenate(([0], ends + 1))
    stops = ends - ((codes[ends] == LF) & (codes[np.maximum(ends - 1, 0)] == CR))
    if starts[-1] == len(data):
        return starts[:-1], stops
    return starts, np.append(stops, len(data))


def decode_lines(data: bytes) -> list[str]:
    """Split UTF-8 into lines. Bad bytes become lone surrogates."""
    return [line.decode("utf-8", "surrogateescape") for line in data.splitlines()]


def _last_line_end(data: bytes) -> int:
    """Return the offset after the last whole line. A final CR may be half of a CRLF."""
    after_lf = data.rfind(b"\n") + 1
    return data.rfind(b"\r", after_lf, -1) + 1 or after_lf


def _line_end_mask(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    mask = codes == LF
    if b"\r" in data:
        lone = codes == CR
        lone[:-1] &= ~mask[1:]
        mask |= lone
    return mask


def _spool(name: str) -> Path:
    """Copy a pipe to a temporary file, which is deleted when the process ends."""
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("nothing is piped to standard input", "Pipe a manifest, or name one.")
    if name != "-" and stat.S_ISCHR(os.stat(name).st_mode):
        raise InputError(f"{name} is a device", "Name a file, or pipe the manifest to -.")
    with (
        nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as pipe,
        temporary_space("keep a copy of the piped manifest"),
        tempfile.NamedTemporaryFile(prefix="ctcaudit-", delete=False) as copy,
    ):
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(pipe, copy)
    return Path(copy.name)
