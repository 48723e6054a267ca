"""Hash whole columns of texts, and the inputs of a manifest's rows, to find repeats."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.media.stored import ByteRange, is_remote
from ctcaudit.sources.manifest.paths import absolute_paths
from ctcaudit.sources.manifest.rows import stated
from ctcaudit.toolkits.inputs import MEDIA_FAULTS, Inputs, MediaFiles
from ctcaudit.util.columns import numbers_of, one_array

_LONGEST_PADDED = 256  # bytes. Longer keys are hashed one by one
_CACHED_BYTES = 1 << 18  # hashed at once. A whole block takes three times as long
_MULTIPLIER = 0x9E3779B97F4A7C15
_WEIGHTS = np.frombuffer(hashlib.shake_128().digest(_LONGEST_PADDED), np.uint64) | 1  # arbitrary

# With the path and the stretch of time, these columns say what a row's input is.
_NUMBER_COLUMNS = ("channel", "loaded_duration", "crop_x", "crop_y", "crop_width", "crop_height")
_TEXT_COLUMNS = ("transforms", "baseline", "polygon")


def hash_keys(keys: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each string, 0 for a null or empty one.

    An array of uint64 is returned as it is. Arrow exposes no hash function, and Python's would take
    longer than the rest of `check`.
    """
    if pa.types.is_uint64(keys.type):
        return numbers_of(keys, np.uint64)
    keys = keys.fill_null("") if keys.null_count else keys
    lengths = pc.binary_length(keys)
    longest = pc.max(lengths).as_py()
    if not longest:
        return np.zeros(len(keys), np.uint64)
    if longest > _LONGEST_PADDED:
        is_long = np.asarray(lengths) > _LONGEST_PADDED
        hashes = hash_keys(pc.if_else(is_long, "", keys))
        long_keys = keys.filter(is_long).to_pylist()
        hashes[is_long] = np.fromiter(map(hash, long_keys), np.int64).view(np.uint64)
        return hashes
    width = -(-longest // 8)
    padded = pc.ascii_rpad(keys, 8 * width, "\0").buffers()[2]
    words = np.frombuffer(padded, np.uint64, len(keys) * width).reshape(-1, width)
    hashes, step = np.empty(len(keys), np.uint64), _CACHED_BYTES // (8 * width)
    for start in range(0, len(keys), step):
        # Padding adds nothing to the weighted sum, so the block's width does not matter.
        part = slice(start, start + step)
        np.vecdot(_scramble(words[part]), _WEIGHTS[:width], out=hashes[part])
    return hashes


def _scramble(values: np.ndarray) -> np.ndarray:
    """Map 64-bit words one to one, so that similar ones differ in their low bits. 0 stays 0."""
    words = values.view(np.uint64) * _MULTIPLIER
    words ^= words >> 32
    return words


def hash_inputs(rows: pa.Table, inputs: Inputs, kind: str, folder: str | None) -> np.ndarray | None:
    """Return a hash of each sample's file and the part of it that is used, or 0 if not known.

    The paths in the column `kind` start from `folder`. Without either, the result is None.
    """
    if (files := inputs.files) is not None:
        hashes = hash_keys(pa.array(list(_identities(files)), pa.string()))[files.index]
    elif folder and kind in rows.column_names:
        base = os.path.realpath(folder)
        hashes = hash_keys(absolute_paths(one_array(rows[kind]), base))
    else:
        return None
    is_unknown = (hashes == 0) | stated(rows, "mixed_with") | stated(rows, "unbounded")
    is_unknown |= stated(rows, "crop_width") & ~stated(rows, "crop_x") & ~stated(rows, "baseline")
    if clips := inputs.clips:
        # A whole file is the same input, whatever duration is stated for it. If it was measured,
        # it also equals a segment that covers all of it.
        is_timed = ~np.isnan(clips.start) | (files.column("samples") >= 0 if files else False)
        if is_timed.any():
            for times in clips.start, clips.seconds(DEFAULT_SAMPLE_RATE):
                _mix(hashes, is_timed, np.rint(1000 * np.fmax(times[is_timed], 0)).astype(np.int64))
    columns = rows.column_names
    for number, name in enumerate((*_NUMBER_COLUMNS, *_TEXT_COLUMNS), 1):
        # A column that is absent must give the same hash as one that is null.
        if name in columns and (has := stated(rows, name)).any():
            values = one_array(rows[name]).filter(has)
            own = hash_keys(values) if name in _TEXT_COLUMNS else np.asarray(values, np.float64)
            _mix(hashes, has, own.view(np.uint64) + np.uint64(number))
    hashes[is_unknown] = 0
    return hashes


def _mix(hashes: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Fold a 64-bit value into each of the hashes that the mask `rows` selects."""
    hashes[rows] = _scramble(_scramble(hashes[rows]) ^ _scramble(values))


def _identities(files: MediaFiles) -> Iterator[str | None]:
    """Yield what identifies each file: its content if it was decoded, or else its real place."""
    real_folder = cache(os.path.realpath)
    for source, found in zip(files.sources, files.found, strict=True):
        if found.digest or source is None or found.code in MEDIA_FAULTS:
            yield found.digest or None
            continue
        path = source.path if isinstance(source, ByteRange) else source
        if not is_remote(path):
            folder, name = os.path.split(path)
            path = os.path.join(real_folder(folder), name)
            path = (os.path.realpath(path) if os.path.islink(path) else path).replace(os.sep, "/")
        member = f":{source.offset}:{source.size}" if isinstance(source, ByteRange) else ""
        yield (path + member).encode(errors="backslashreplace").decode()
