"""Resolve the media paths in a manifest to files."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path

from ctcaudit.media.measure import Measurer
from ctcaudit.media.stored import LFS_POINTER, ByteRange, Measurement, MediaKind, is_remote

_FEW_PATHS = 1000  # up to this many, asking for each file is cheaper than listing their folders
_MEMBER = re.compile(r"(.+\.(?:zip|tar)):(\d{1,18}):(\d{1,18})")  # its offset and size, in bytes


@dataclass(frozen=True)
class Locator:
    """Resolves the media paths of one manifest.

    base:    the folder that relative paths start from, as it is shown to the user.
    root:    the same folder, absolute and with a final separator.
    forms:   an absolute prefix and a suffix to put around a path; the likeliest first.
    found_file: a file that was found, if any was. A Git LFS pointer does not count.
    """

    base: str
    root: str
    forms: tuple[tuple[str, str], ...]
    found_file: str | None = None

    @property
    def folder(self) -> str:
        """The folder in which relative paths are tried first, as shown in messages."""
        return self.shown(self.forms[0][0]).rstrip(os.sep) or "the working directory"

    def shown(self, source: str | ByteRange) -> str:
        """Return a file's path for messages, starting from `base` as the user wrote it."""
        path = source if isinstance(source, str) else source.path
        if not path.startswith(self.root):
            return path
        return os.path.join("" if self.base == "." else self.base, path.removeprefix(self.root))

    def measure_all(
        self, kind: MediaKind, paths: Sequence[str], measurer: Measurer
    ) -> tuple[list[str | ByteRange], list[Measurement]]:
        """Find and measure each path's file. A missing one is named as it was first looked for."""
        prefix, suffix = self.forms[0]
        sources = [_source(path, prefix, suffix) for path in paths]
        found = measurer.measure_all(kind, sources)
        for form in self.forms[1:]:
            missing = [n for n, each in enumerate(found) if each.code == "missing-media"]
            others = [_source(paths[n], *form) for n in missing]
            again = measurer.without_progress().measure_all(kind, others)
            for number, source, each in zip(missing, others, again, strict=True):
                if each.code != "missing-media":
                    sources[number], found[number] = source, each
        return sources, found


def find_base(
    paths: Sequence[str], bases: Sequence[Path], folders: Sequence[str], suffixes: Sequence[str]
) -> Locator:
    """Return a locator for the first of `bases` under which one of the relative `paths` exists."""
    local = [path for path in paths if not is_remote(path)]
    relative = [path for path in local if not os.path.isabs(_join("", path))]
    for base in bases:
        locator, has_files = _try_base(relative, base, folders, suffixes)
        if has_files:
            return locator
    return _try_base(local, bases[0], folders, suffixes)[0]


def _try_base(
    paths: Sequence[str], base: Path, folders: Sequence[str], suffixes: Sequence[str]
) -> tuple[Locator, bool]:
    """Return the locator for one folder, and whether any file or Git LFS pointer is found there."""
    root = os.path.join(base.absolute(), "")
    prefixes = [os.path.join(root, folder, "") for folder in folders]
    forms = [(prefix, suffix) for prefix in prefixes for suffix in suffixes or [""]]
    exists = os.path.lexists if len(paths) <= _FEW_PATHS else _listing_test()
    used = [form for form in forms if any(map(exists, _files(paths, form)))]
    files = (file for form in used for file in _files(paths, form) if exists(file))
    found = next(filterfalse(_is_lfs_pointer, files), None)
    return Locator(str(base), root, tuple(dict.fromkeys(used + forms)), found), bool(used)


def _files(paths: Sequence[str], form: tuple[str, str]) -> Iterator[str]:
    sources = (_source(path, *form) for path in paths)
    return (source if isinstance(source, str) else source.path for source in sources)


def _listing_test() -> Callable[[str], bool]:
    """Return a test like `os.path.lexists` that lists each folder once, for many absent files."""

    @cache
    def names_in(folder: str) -> set[str]:
        try:
            return set(map(str.lower, os.listdir(folder)))
        except (OSError, ValueError):
            return set()

    def exists(path: str) -> bool:
        folder, name = os.path.split(path)
        return name.lower() in names_in(folder) and os.path.lexists(path)

    return exists


def _is_lfs_pointer(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER


def _source(path: str, prefix: str, suffix: str) -> str | ByteRange:
    if ":" in path or "|" in path:
        if is_remote(path):
            return path
        if member := _MEMBER.fullmatch(path):
            return ByteRange(_join(prefix, member[1]), int(member[2]), int(member[3]))
        return _join(prefix, path) + suffix
    return (_join(prefix, path) if path.startswith(("/", "~", "\\")) else prefix + path) + suffix


def _join(prefix: str, path: str) -> str:
    return os.path.join(prefix, path if "\0" in path else os.path.expanduser(path))
