"""Write to stdout and stderr, and handle closed pipes, full disks and narrow encodings."""

import errno
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, TextIO

from ctcaudit.errors import CtcAuditError
from ctcaudit.report.writers.layout import COLOURED, PLAIN, Palette


def prefer_utf8() -> None:
    """Write UTF-8 to pipes and files on Windows, whose default code page lacks most scripts."""
    if sys.platform == "win32" and not os.getenv("PYTHONIOENCODING"):
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is a terminal. It is None if it was closed when Python started."""
    return stream is not None and stream.isatty()


def palette(stream: TextIO | None) -> Palette:
    """Return the colours and the line width to use on `stream`."""
    terminal = is_terminal(stream)
    forced = os.environ.get("FORCE_COLOR", "0") not in ("", "0")
    wanted = forced or (terminal and os.getenv("TERM") != "dumb")
    if wanted and not forced and sys.platform == "win32":
        from rich.console import detect_legacy_windows

        wanted = not detect_legacy_windows()  # an old console would print the colour codes
    paint = COLOURED if wanted and not os.getenv("NO_COLOR") else PLAIN
    return replace(paint, columns=shutil.get_terminal_size().columns) if terminal else paint


def write_bytes(stream: TextIO | None, write: Callable[[BinaryIO], object]) -> None:
    """Call `write` with the binary side of stdout or stderr. A closed pipe is not an error."""
    if stream is None:
        return
    binary = stream.buffer
    if isinstance(binary, io.RawIOBase):  # under python -u, where a write may silently stop short
        binary = open(binary.fileno(), "wb", closefd=False)  # noqa: SIM115
    try:
        write(binary)
        binary.flush()
    except OSError as error:
        _discard(stream)
        if error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL):
            return
        raise CtcAuditError(f"cannot write to stdout: {error.strerror or error}") from error


def show(text: str | Iterable[str]) -> None:
    """Write text, or its pieces, to stdout. Characters that the encoding lacks are escaped."""
    pieces = [text] if isinstance(text, str) else text
    encoded = (each.encode(sys.stdout.encoding, "backslashreplace") for each in pieces)
    write_bytes(sys.stdout, lambda out: out.writelines(encoded))


def write_stderr(text: str | Iterable[str]) -> None:
    """Write text, or its pieces, to stderr, unless it is closed."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.writelines([text] if isinstance(text, str) else text)
        sys.stderr.flush()
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Redirect a failed stream to the null device.

    Python flushes it again at exit, and a failure there would replace the exit code.
    """
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
