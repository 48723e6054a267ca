"""Work on a whole column of media paths without opening the files, or looping over the rows."""

import os
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.media.locate import Locator
from ctcaudit.media.stored import is_remote
from ctcaudit.util.columns import bytes_of


def absolute_paths(paths: pa.Array, base: str) -> pa.Array:
    """Return the paths in a normal form from `base`, so that two spellings of one become equal."""
    folder, rest = "", paths
    if not _are_plain(rest):
        folder = _common_folder(paths)
        rest = _after(folder, paths)
        if not _are_plain(rest):
            return pa.array(
                [each and _absolute(base, each) for each in paths.to_pylist()], pa.string()
            )
    start = os.path.join(_absolute(base, folder), "").replace(os.sep, "/")
    return pc.binary_replace_slice(rest, 0, 0, start)


def maybe_present(paths: pa.Array, locators: Sequence[Locator]) -> list[str]:
    """Return the paths that may exist, judging by one listing of their common folder."""
    slashed = paths if os.sep == "/" else pc.replace_substring(paths, os.sep, "/")
    folder = _common_folder(slashed)
    forms = [form for locator in locators for form in locator.forms]
    names = {
        name.removesuffix(suffix)
        for prefix, suffix in forms
        for name in _listing(os.path.join(prefix, os.path.expanduser(folder)))
    }
    if not names:
        return []
    rest = _after(folder, slashed)
    data = bytes_of(rest)[0].tobytes()
    if b":" in data:  # archive.zip:OFFSET:SIZE
        rest = pc.replace_substring(rest, ":", "/")
    if b"/" in data or b":" in data:
        rest = pc.list_element(pc.split_pattern(rest, "/", max_splits=1), 0)
    known = pa.array(list(map(os.fsencode, names | {"", ".", "..", "~"})), pa.binary())
    return paths.filter(pc.is_in(rest.cast(pa.binary()), known)).to_pylist()


def _common_folder(paths: pa.Array) -> str:
    """Return the folder that all paths start with, with its final slash."""
    first = next((path.as_py() for path in paths if path.is_valid), "")
    folder = first[: first.rfind("/") + 1]
    while folder and not pc.all(pc.starts_with(paths, folder)).as_py():
        folder = folder[: folder.rfind("/", 0, -1) + 1]
    return folder


def _after(folder: str, paths: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(paths, 0, len(folder.encode()), "")


def _are_plain(paths: pa.Array) -> bool:
    """Return whether all paths are relative and in normal form, with no `./` or `//`."""
    data, offsets = bytes_of(paths)
    if not len(data):
        return True
    starts = data.take(offsets[:-1], mode="clip")
    if os.sep != "/" or np.any((starts == ord("/")) | (starts == ord("~"))):
        return False
    return not np.any((data[1:] == ord("/")) & (data[:-1] | 1 == ord("/")))  # "." is "/" less 1


def _absolute(base: str, path: str) -> str:
    if not is_remote(path) and "\0" not in path:
        path = os.path.normpath(os.path.join(base, os.path.expanduser(path))).replace(os.sep, "/")
    return path.encode(errors="backslashreplace").decode()  # a folder's name need not be UTF-8


def _listing(folder: str) -> list[str]:
    try:
        return _listing_at(folder, os.stat(folder).st_mtime_ns)
    except (OSError, ValueError):
        return []


@lru_cache(maxsize=4)
def _listing_at(folder: str, modified: int) -> list[str]:
    return os.listdir(folder)
