"""Where a file lies in the repository that a CI service has checked out."""

import os
from functools import cache
from pathlib import Path


def repository_path(file: str) -> str:
    """A file as CI services want it: from the root of the working directory's repository."""
    path, root = Path(os.path.abspath(file)), _repository_root(Path.cwd())
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def is_repository_file(file: str) -> bool:
    """Whether `file` is a file, and not a folder or a pipe, under the repository's root."""
    return os.path.isfile(file) and not os.path.isabs(repository_path(file))


@cache
def _repository_root(folder: Path) -> Path:
    roots = (each for each in (folder, *folder.parents) if os.path.exists(each / ".git"))
    return next(roots, folder)
