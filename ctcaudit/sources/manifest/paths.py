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
    folder, rest = _split_common_folder(paths)
    data, _ = bytes_of(rest)
    has_detour = np.any((data[1:] == ord("/")) & (data[:-1] | 1 == ord("/")))  # "./" or "//"
    if has_detour or _may_be_absolute(rest):
        return pa.array([path and _absolute(base, path) for path in paths.to_pylist()], pa.string())
    start = os.path.join(_absolute(base, folder), "").replace(os.sep, "/")
    return pc.binary_replace_slice(rest, 0, 0, start)


def maybe_present(paths: pa.Array, locators: Sequence[Locator]) -> list[str]:
    """Return the paths that listing their common folder does not show to be absent."""
    folder, rest = _split_common_folder(paths)
    forms = [form for locator in locators for form in locator.forms]
    names = {
        name.removesuffix(suffix)
        for prefix, suffix in forms
        for name in _listing(os.path.join(prefix, os.path.expanduser(folder)))
    }
    if not names:
        return []
    data = bytes_of(rest)[0].tobytes()
    if b":" in data:  # archive.zip:OFFSET:SIZE
        rest = pc.replace_substring(rest, ":", "/")
    if b"/" in data or b":" in data:
        rest = pc.list_element(pc.split_pattern(rest, "/", max_splits=1), 0)
    known = pa.array(list(map(os.fsencode, names | {"", ".", "..", "~"})), pa.binary())
    return paths.filter(pc.is_in(rest.cast(pa.binary()), known)).to_pylist()


def _split_common_folder(paths: pa.Array) -> tuple[str, pa.Array]:
    """Return the folder that all paths start with, with its final slash, and the rest of each."""
    if os.sep != "/":
        paths = pc.replace_substring(paths, os.sep, "/")
    first, last = (each or "" for each in pc.min_max(paths).as_py().values())
    folder = first[: first.rfind("/") + 1]
    while not last.startswith(folder):
        folder = folder[: folder.rfind("/", 0, -1) + 1]
    return folder, pc.binary_replace_slice(paths, 0, len(folder.encode()), "") if folder else paths


def _may_be_absolute(paths: pa.Array) -> bool:
    data, offsets = bytes_of(paths)
    starts = data[offsets[:-1][np.diff(offsets) > 0]]
    return os.sep != "/" or bool(np.any((starts == ord("/")) | (starts == ord("~"))))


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
