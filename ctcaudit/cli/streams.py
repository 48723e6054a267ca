"""stdout and stderr, safe against closed pipes, full disks and narrow encodings."""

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

_stdout_used = False


def begin() -> None:
    """Start a new run, as tests do many times in one process."""
    global _stdout_used
    _stdout_used = False


def stdout_was_used() -> bool:
    """Whether a report has begun, so that a second document would spoil it."""
    return _stdout_used


def is_terminal(stream: TextIO | None) -> bool:
    """A stream is None if it was closed when the process started."""
    return stream is not None and stream.isatty()


def palette(stream: TextIO | None) -> Palette:
    """The colours and the width that suit a stream."""
    terminal = is_terminal(stream)
    forced = os.environ.get("FORCE_COLOR", "0") not in ("", "0")
    wanted = forced or (terminal and os.getenv("TERM") != "dumb")
    paint = COLOURED if wanted and not os.getenv("NO_COLOR") else PLAIN
    return replace(paint, columns=shutil.get_terminal_size().columns) if terminal else paint


def write_stdout(write: Callable[[BinaryIO], object]) -> None:
    """Hand stdout's bytes to a writer. A reader that has gone away is no error."""
    global _stdout_used
    if sys.stdout is None:
        return
    _stdout_used = True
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


def show(text: str) -> None:
    """Print for a person: what stdout's encoding lacks is spelt out."""
    write_stdout(lambda out: out.write(text.encode(sys.stdout.encoding, "backslashreplace")))


def show_lines(lines: Iterable[str]) -> None:
    """As `show`, but each line is written as it is made."""
    encoded = (f"{line}\n".encode(sys.stdout.encoding, "backslashreplace") for line in lines)
    write_stdout(lambda out: out.writelines(encoded))


def tell(text: str) -> None:
    """Print on stderr, if anyone listens."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python flushes again at exit, and a failure there would replace the exit code."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
