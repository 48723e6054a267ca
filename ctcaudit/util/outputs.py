"""Check output paths, and write files atomically."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.util.changes import require_unchanged

_unfinished: set[Path] = set()


def cache_folder() -> Path:
    """Return the default folder for results that are cached between runs."""
    return user_cache_path("ctcaudit", appauthor=False)


def same_file(first: Path, second: Path) -> bool:
    """Return whether two paths lead to the same file, which need not exist yet."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def check_destinations(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other."""
    inputs = list(inputs)
    earlier: list[Path] = []
    for output in outputs:
        if any(same_file(output, path) for path in inputs):
            raise InputError(f"{output} is an input", "Choose another name for the output.")
        if any(same_file(output, path) for path in earlier):
            raise InputError(f"{output} is named for two outputs", "Give each its own name.")
        if output.is_dir():
            raise InputError(f"{output} is a folder", "Name a file for the output.")
        if not output.parent.is_dir():
            raise InputError(
                f"cannot write {output}: there is no folder {output.parent}", "Create it first."
            )
        earlier.append(output)


def restrict_permissions(path: Path, sources: Iterable[Path]) -> None:
    """Close a file or folder to the group and to others, wherever one of `sources` is closed."""
    status, closed = path.stat(), 0
    for source in (each.stat() for each in sources if each.is_file() or each.is_dir()):
        if not source.st_mode & stat.S_IROTH:
            closed |= stat.S_IRWXO
            if not source.st_mode & stat.S_IRGRP or source.st_gid != status.st_gid:
                closed |= stat.S_IRWXG
    if status.st_mode & closed:
        path.chmod(stat.S_IMODE(status.st_mode) & ~closed)


@contextmanager
def atomic_path(
    path: Path, one_of_many: bool = False, sources: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    Before the rename, raise InputError if a watched input has changed. `one_of_many` skips that
    check, for a caller that writes many files and checks with the last one. A copy of some
    `sources` is never more readable than they are.
    """
    try:
        if path.exists() and not path.is_file():  # /dev/null or a pipe must not be replaced
            yield path
            return
        target = Path(os.path.realpath(path))
        scratch = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
        _unfinished.add(scratch)
        try:
            scratch.touch(exist_ok=False)
            restrict_permissions(scratch, sources)
            yield scratch
            with open(scratch, "rb+") as file:
                os.fsync(file.fileno())  # a full disk may show only now
            with suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            restrict_permissions(scratch, sources)
            if not one_of_many:
                require_unchanged()
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
            _unfinished.discard(scratch)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CtcAuditError(
            f"cannot write {path}: {error.strerror or error}",
            "Check the free space and the permissions there. An earlier file is unchanged.",
        ) from error


def remove_unfinished() -> None:
    """Delete the scratch files of `atomic_path`, for a process that must end without unwinding."""
    for scratch in list(_unfinished):
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def temporary_space(purpose: str) -> Iterator[None]:
    """Report an OSError within the block as a problem with the temporary folder."""
    try:
        yield
    except OSError as error:
        raise CtcAuditError(
            f"cannot {purpose} in {tempfile.gettempdir()}: {error.strerror or error}",
            "Set TMPDIR to a folder with more free space.",
        ) from error
