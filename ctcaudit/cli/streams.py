"""Write to stdout and stderr, and handle closed pipes, full disks and narrow encodings."""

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


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is a terminal. It is None if it was closed when Python started."""
    return stream is not None and stream.isatty()


def palette(stream: TextIO | None) -> Palette:
    """Return the colours and the line width to use on `stream`."""
    terminal = is_terminal(stream)
    forced = os.environ.get("FORCE_COLOR", "0") not in ("", "0")
    wanted = forced or (terminal and os.getenv("TERM") != "dumb")
    paint = COLOURED if wanted and not os.getenv("NO_COLOR") else PLAIN
    return replace(paint, columns=shutil.get_terminal_size().columns) if terminal else paint


def write_stdout(write: Callable[[BinaryIO], object]) -> None:
    """Call `write` with stdout's binary stream. A closed pipe is not an error."""
    if sys.stdout is None:
        return
    stream = sys.stdout.buffer
    if isinstance(stream, io.RawIOBase):  # under python -u, where a write may silently stop short
        stream = open(stream.fileno(), "wb", closefd=False)  # noqa: SIM115
    try:
        write(stream)
        stream.flush()
    except BrokenPipeError:
        _discard(sys.stdout)
    except OSError as error:
        _discard(sys.stdout)
        raise CtcAuditError(f"cannot write to stdout: {error.strerror or error}") from error


def show(text: str | Iterable[str]) -> None:
    """Write text, or its pieces, to stdout. Characters that the encoding lacks are escaped."""
    pieces = [text] if isinstance(text, str) else text
    encoded = (each.encode(sys.stdout.encoding, "backslashreplace") for each in pieces)
    write_stdout(lambda out: out.writelines(encoded))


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
