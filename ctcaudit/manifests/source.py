"""One file of a manifest as a stream: unpacked, turned into UTF-8, and cut into blocks of lines."""

import atexit
import codecs
import gzip
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.files.text import ENCODING_HINT, byte_order_mark, detect_encoding, unreadable
from ctcaudit.support import limits

BLOCK_BYTES = 2 * limits.MIB
HEAD_BYTES = 8 * limits.MIB  # how much of a file decides its encoding and its quoting
LF, CR = b"\n\r"


@dataclass(frozen=True)
class Block:
    """Whole records, as UTF-8."""

    data: bytes
    first_line: int
    line_count: int
    size: int  # bytes of the file on disk


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    path: Path
    size: int
    gzipped: bool
    piped: bool  # `path` is a temporary copy
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def open(cls, name: str) -> "Source":
        """A pipe is copied to a file first, because a manifest is read more than once."""
        try:
            piped = name == "-" or not stat.S_ISREG(os.stat(name).st_mode)
            path = _spool(name) if piped else Path(name)
            with open(path, "rb") as file:
                gzipped = file.read(2) == b"\x1f\x8b"
            return cls(name, path, path.stat().st_size, gzipped, piped)
        except OSError as error:
            raise unreadable(name, error) from error

    @classmethod
    def open_text(cls, path: Path, encoding: str | None) -> "Source":
        source = cls.open(str(path))
        return source.as_text(source.head(), encoding)

    @property
    def folder(self) -> Path:
        return Path() if self.piped else self.path.parent

    def as_text(self, head: bytes, encoding: str | None) -> "Source":
        encoding = detect_encoding(head, self.name, encoding)
        return replace(self, encoding=encoding, mark=byte_order_mark(head, encoding))

    def head(self) -> bytes:
        return next(self.raw_chunks(HEAD_BYTES), (b"", 0))[0]

    def raw_chunks(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Unpacked bytes, each piece with the position reached in the file."""
        try:
            with open(self.path, "rb") as file:
                stream = gzip.GzipFile(fileobj=file) if self.gzipped else file
                while chunk := stream.read(size):
                    self.check_unpacked(stream.tell(), file.tell())
                    yield chunk, file.tell()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.name} is a damaged or cut gzip file: {error}", "Copy or download it again."
            ) from error
        except OSError as error:
            raise unreadable(self.name, error) from error

    def check_unpacked(self, unpacked: int, packed: int) -> None:
        limit = max(limits.MIN_UNPACKED_BYTES, limits.MAX_UNPACKED_RATIO * packed)
        if self.gzipped and unpacked > limit:
            raise InputError(
                f"{self.name} unpacks to more than {limits.MAX_UNPACKED_RATIO} times its size",
                "If that is right, unpack it first.",
            )

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        """Like `raw_chunks`, as UTF-8. What cannot be decoded comes out as invalid UTF-8."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self.error_handler)
        mark = self.mark
        try:
            for chunk, position in self.raw_chunks(BLOCK_BYTES):
                chunk, mark = chunk.removeprefix(mark), b""
                if self.encoding != "utf-8":
                    chunk = decoder.decode(chunk).encode("utf-8", "surrogatepass")
                yield chunk, position
            if rest := decoder.decode(b"", True):
                yield rest.encode("utf-8", "surrogatepass"), self.size
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is cut short, or is not {self.encoding}", ENCODING_HINT
            ) from error

    def encode(self, data: bytes) -> bytes:
        """Undo `chunks`, for whole lines."""
        if self.encoding == "utf-8":
            return data
        return data.decode("utf-8", "surrogatepass").encode(self.encoding, self.error_handler)

    @property
    def error_handler(self) -> str:
        wide = self.encoding.startswith(("utf-16", "utf-32"))
        return "surrogatepass" if wide else "surrogateescape"

    def blocks(self, skip: int = 0, record_end: Callable[[bytes], int] = len) -> Iterator[Block]:
        """Cut the text into blocks, leaving out the first `skip` lines.

        `record_end` is given whole lines, and says where the last whole record among them ends.
        """
        line, done = 1, 0
        pending = b""
        for lines, position in self._whole_lines():
            if line <= skip:
                head = lines.splitlines(keepends=True)[: skip - line + 1]
                lines, line = lines[sum(map(len, head)) :], line + len(head)
            pending += lines
            end = record_end(pending)
            if not end and len(pending) > limits.MAX_ROW_BYTES:
                end = len(pending.splitlines(keepends=True)[0])  # a quote that never closes
            if end:
                data, pending = pending[:end], pending[end:]
                block = Block(data, line, count_lines(data), position - done)
                line, done = line + block.line_count, position
                yield block
        if pending:
            yield Block(pending, line, count_lines(pending), self.size - done)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, without their ends. Bad bytes become lone surrogates."""
        for block in self.blocks():
            yield from enumerate(decode_lines(block.data), block.first_line)

    def _whole_lines(self) -> Iterator[tuple[bytes, int]]:
        rest, passed = b"", 0
        for chunk, position in self.chunks():
            # A CR at the very end may be half of a CRLF.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                lines, rest = b"".join((rest, memoryview(chunk)[:end])), chunk[end:]
                passed += len(lines)
                yield lines, position
            else:
                rest += chunk
            if len(rest) > limits.MAX_ROW_BYTES:
                raise row_too_long(self.name, self._line_at(passed))
        if rest:
            yield rest, self.size

    def _line_at(self, offset: int) -> int:
        """Only for a message, so it may read the file again."""
        line, last = 1, b""
        for chunk, _ in self.chunks():
            part = chunk[:offset]
            line += part.count(b"\n") + part.count(b"\r") - (last + part).count(b"\r\n")
            offset, last = offset - len(part), part[-1:]
            if not offset:
                break
        return line


def row_too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}:{line}: a row is longer than {limits.size_in_words(limits.MAX_ROW_BYTES)}",
        "Check that this is a manifest, with a line for each sample.",
    )


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(_line_end_mask(data))) + (data[-1:] not in b"\r\n")


def line_spans(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where each line starts, and where it stops before its LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(_line_end_mask(data))
    starts = np.concatenate(([0], ends + 1))
    stops = ends - ((codes[ends] == LF) & (codes[np.maximum(ends - 1, 0)] == CR))
    if starts[-1] == len(data):
        return starts[:-1], stops
    return starts, np.append(stops, len(data))


def decode_lines(data: bytes) -> list[str]:
    return [line.decode("utf-8", "surrogateescape") for line in data.splitlines()]


def _line_end_mask(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    mask = codes == LF
    if b"\r" in data:
        lone = codes == CR
        lone[:-1] &= ~mask[1:]
        mask |= lone
    return mask


def _spool(name: str) -> Path:
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped to standard input", "Pipe a manifest, or name one.")
        return _copy_to_temporary(sys.stdin.buffer)
    if stat.S_ISCHR(os.stat(name).st_mode):
        raise InputError(f"{name} is a device", "Name a file, or pipe the manifest to -.")
    with open(name, "rb") as pipe:
        return _copy_to_temporary(pipe)


def _copy_to_temporary(stream: BinaryIO) -> Path:
    with tempfile.NamedTemporaryFile(prefix="ctcaudit-", delete=False) as copy:
        path = Path(copy.name)
        atexit.register(path.unlink, missing_ok=True)
        shutil.copyfileobj(stream, copy)
    return path
