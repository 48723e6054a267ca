"""Open one array of a .npy, .npz or .safetensors file, without unpickling anything."""

import io
import json
import math
import os
import shutil
import tempfile
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open

from ctcaudit.errors import InputError
from ctcaudit.sources.arrays.stored import StoredArray
from ctcaudit.util.changes import watch
from ctcaudit.util.limits import MAX_UNPACKED_RATIO, MIN_UNPACKED_BYTES
from ctcaudit.util.outputs import temporary_space
from ctcaudit.util.text import unreadable
from ctcaudit.util.wording import quote_word, quoted

# Two opaque bytes: how NumPy saves a bfloat16, for which it has no type.
STORED_BFLOAT16 = np.dtype("V2")

_ZIP_MAGIC = b"PK"
_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".pkl", ".pickle")
_SAFETENSORS_TYPES = {
    "BF16": STORED_BFLOAT16,
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{
        f"{k}{bits}": np.dtype(f"<{k.lower()}{bits // 8}") for k in "IU" for bits in (8, 16, 32, 64)
    },
}
_SAVE_AGAIN = "Save or copy the file again."
_SAVE_AS_NPY = "Save a plain array: np.save('scores.npy', tensor.detach().float().cpu().numpy())."


@dataclass(frozen=True)
class ArrayFile:
    """A file named on the command line. FILE:NAME selects one array of several."""

    path: Path
    member: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ArrayFile":
        """Parse FILE or FILE:NAME."""
        file, _, member = text.rpartition(":")
        if file.lower().endswith((".npz", ".safetensors")) and not os.path.exists(text):
            return cls(Path(file), member)
        return cls(Path(text))

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def holds_arrays(self) -> bool:
        """Return whether the file holds arrays rather than text.

        A pipe counts as text, because reading its first bytes would consume them.
        """
        if self.path.suffix.lower() in _SUFFIXES:
            return True
        try:
            if not self.path.is_file():
                return False
            with open(self.path, "rb") as file:
                return file.read(6).startswith((npy.MAGIC_PREFIX, b"PK\x03\x04"))
        except OSError as error:
            raise unreadable(str(self.path), error) from error


def open_array(source: ArrayFile, usual_names: Sequence[str] = ()) -> StoredArray:
    """Open an array: the one that `source` names, the only one, or a usual name."""
    path = source.path
    watch([path])
    try:
        if not path.is_file() and path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a regular file", "Save the array to a file first.")
        with open(path, "rb") as file:
            start = file.read(16)
            if start.startswith(npy.MAGIC_PREFIX):
                return _open_npy(file, path, str(source))
            if start.startswith(_ZIP_MAGIC):
                return _open_npz(file, source, usual_names)
            if _is_safetensors(start):
                return _open_safetensors(file, source, usual_names)
    except OSError as error:
        raise unreadable(str(path), error) from error
    if not start:
        raise InputError(f"{path} is empty", _SAVE_AGAIN)
    if start.startswith(b"\x80") and start[1:2] in b"\2\3\4\5":
        raise _pickled(str(path))
    if start.startswith(b"version https://"):
        raise InputError(f"{path} is a Git LFS pointer, not the data", "Run git lfs pull.")
    raise InputError(f"{path} is not a .npy, .npz or .safetensors file", _SAVE_AS_NPY)


def companion(source: ArrayFile, usual_names: Sequence[str]) -> ArrayFile | None:
    """Find an array with one of `usual_names` in the same .npz or .safetensors file."""
    names: list[str] = []
    # A damaged file is reported when its own array is opened.
    with suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile, SafetensorError):
        if source.path.is_file() and source.holds_arrays():
            with open(source.path, "rb") as file:
                start = file.read(16)
                if start.startswith(_ZIP_MAGIC):
                    names = list(_npz_members(zipfile.ZipFile(file)))
                elif _is_safetensors(start):
                    names = safe_open(source.path, "numpy").keys()
    found = [name for usual in usual_names for name in names if name.lower() == usual]
    return ArrayFile(source.path, found[0]) if found else None


def _is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"


def _npz_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}


def _pickled(name: str, hint: str = _SAVE_AS_NPY) -> InputError:
    return InputError(f"{name} holds pickled objects, and loading those can run code", hint)


@lru_cache(maxsize=4096)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parse a .npy header. That is slow, and many files of a folder have the same one."""
    file = io.BytesIO(header)
    old = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)


def _open_npy(file: IO[bytes], kept_as: Path | IO[bytes], name: str) -> StoredArray:
    """Check a .npy file's header and size. `np.load` would ignore trailing bytes."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(npy.MAGIC_LEN)
    length = file.read(2 if start.endswith(b"\1\0") else 4)
    header = start + length + file.read(min(int.from_bytes(length, "little"), 1 << 16))
    try:
        shape, fortran_order, dtype = _parse_header(header)
    except (ValueError, SyntaxError, TypeError, RecursionError, tokenize.TokenError) as error:
        raise InputError(f"{name} has a damaged or truncated .npy header", _SAVE_AGAIN) from error
    if dtype.hasobject:
        hint = "Arrays of unequal length end up like this. Pad them, and give the lengths."
        raise _pickled(name, hint)
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > 2**50:
        raise InputError(f"{name} states the impossible shape {shape}", _SAVE_AGAIN)
    size, needed = end - file.tell(), math.prod(shape) * dtype.itemsize
    if size < needed:
        raise InputError(
            f"{name} is truncated: it has {size:,} of the {needed:,} bytes of its array",
            _SAVE_AGAIN,
        )
    if size > needed:
        raise InputError(
            f"{name} has {size - needed:,} bytes after its array of shape {shape}",
            "If several arrays were saved into it, give each its own file, or use np.savez.",
        )
    return StoredArray(name, kept_as, file.tell(), shape, dtype, "F" if fortran_order else "C")


def _choose(names: list[str], source: ArrayFile, usual_names: Sequence[str]) -> str:
    if source.member is not None:
        candidates = [name for name in names if name == source.member]
    else:
        candidates = names if len(names) == 1 else [n for n in names if n.lower() in usual_names]
    if len(candidates) == 1:
        return candidates[0]
    if not names:
        raise InputError(f"{source.path} holds no array", _SAVE_AS_NPY)
    listing = ", ".join(map(quoted, names[:10])) + (" and more" if names[10:] else "")
    missing = "" if source.member is None else f", but no {quoted(source.member)}"
    usual = [name for name in names if name.lower() in usual_names]
    example = quote_word(f"{source.path}:{(usual or names)[0]}")
    raise InputError(f"{source.path} holds {listing}{missing}", f"Name one, as in {example}")


def _open_npz(file: IO[bytes], source: ArrayFile, usual_names: Sequence[str]) -> StoredArray:
    try:
        archive = zipfile.ZipFile(file)
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise _pickled(str(source.path))
        members = _npz_members(archive)
        key = _choose(list(members), source, usual_names)
        member, name = members[key], f"{source.path}:{key}"
        if member.file_size > max(MIN_UNPACKED_BYTES, MAX_UNPACKED_RATIO * member.compress_size):
            raise InputError(
                f"{name} unpacks to {member.file_size:,} bytes, over {MAX_UNPACKED_RATIO} times "
                "its size",
                "If that is right, save it without compression.",
            )
        # Unpacking to a file checks the CRC and keeps the array out of memory.
        with archive.open(member) as packed, temporary_space(f"unpack {name}"):
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(unpacked, unpacked.raw.close)
            shutil.copyfileobj(packed, unpacked, 1 << 20)
            unpacked.flush()
        return _open_npy(unpacked, unpacked, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(
            f"{source.path} is a damaged or truncated .npz file: {error}", _SAVE_AGAIN
        ) from error


def _open_safetensors(
    file: IO[bytes], source: ArrayFile, usual_names: Sequence[str]
) -> StoredArray:
    """Open one tensor. The library only validates the file, since it would copy the tensor."""
    try:
        names = safe_open(source.path, "numpy").keys()
    except SafetensorError as error:
        raise InputError(
            f"{source.path} is a damaged or truncated safetensors file: {error}", _SAVE_AGAIN
        ) from error
    key = _choose(names, source, usual_names)
    file.seek(0)
    tensor = json.loads(file.read(int.from_bytes(file.read(8), "little")))[key]
    name, kind = f"{source.path}:{key}", tensor["dtype"]
    if kind not in _SAFETENSORS_TYPES:
        raise InputError(f"{name} has type {kind}, which is not supported", "Save it as float32.")
    start = file.tell() + tensor["data_offsets"][0]
    return StoredArray(name, source.path, start, tuple(tensor["shape"]), _SAFETENSORS_TYPES[kind])
