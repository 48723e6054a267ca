"""Find the samples whose key, such as an id, equals that of an earlier sample.

Only a 64-bit hash of each key stays in memory, and sorting the hashes clears most datasets.
Only the keys whose hashes collide are then compared.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.util.columns import bounds_of, bytes_of, numbers_of

_LONGEST_PADDED = 256  # bytes. Longer keys are hashed one by one
_MULTIPLIER = 0x9E3779B97F4A7C15
_WEIGHTS = np.frombuffer(hashlib.shake_128().digest(_LONGEST_PADDED), np.uint64) | 1  # arbitrary


class RepeatFinder:
    """Collect the hashes of keys block by block. Null and empty keys never count as repeats."""

    def __init__(self) -> None:
        self._hashes = bytearray()  # grows in place, where joining arrays would need a copy

    def add(self, keys: pa.Array) -> None:
        """Record one block of keys: strings, or uint64 hashes of which 0 means none."""
        self._hashes += hash_keys(keys).data

    def find(self, blocks: Iterable[tuple[int, pa.Array]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the repeats, ascending, and of the first sample with each key.

        `blocks` yields the same keys again, each block after the index of its first sample. It is
        read only if two hashes are equal.
        """
        hashes, self._hashes = np.frombuffer(self._hashes, np.uint64), bytearray()
        hashes.sort()
        hashes = hashes[np.searchsorted(hashes, np.uint64(1)) :]
        shared = hashes[1:][hashes[1:] == hashes[:-1]]
        del hashes
        if not len(shared):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        positions, candidates = [], []
        for start, keys in blocks:
            hashes = hash_keys(keys)
            order = hashes.argsort()  # searching for sorted values is several times faster
            nearest = shared.take(shared.searchsorted(hashes[order]), mode="clip")
            rows = np.sort(order[nearest == hashes[order]])
            positions.append(start + rows)
            candidates.append(keys.take(rows))
        indices = np.concatenate(positions)
        codes = numbers_of(pa.concat_arrays(candidates).dictionary_encode().indices, np.int32)
        # Codes are handed out in order, so a key is new where the largest code so far goes up.
        is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        return indices[~is_first], indices[is_first][codes[~is_first]]


def hash_keys(keys: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each string, 0 for a null or empty one. Hashes pass through.

    Arrow exposes no hash function, and Python's would take longer than the rest of `check`.
    """
    if pa.types.is_uint64(keys.type):
        return numbers_of(keys, np.uint64)
    keys = keys.fill_null("") if keys.null_count else keys
    lengths = np.diff(bounds_of(keys))
    if (is_long := lengths > _LONGEST_PADDED).any():
        hashes = hash_keys(pc.if_else(is_long, "", keys))
        long_keys = keys.filter(is_long).to_pylist()
        hashes[is_long] = np.fromiter(map(hash, long_keys), np.int64).view(np.uint64)
        return hashes
    width = -(-int(lengths.max(initial=0)) // 8)
    padded, _ = bytes_of(pc.ascii_rpad(keys, 8 * width, "\0"))
    # Padding adds nothing to the weighted sum, so the block's width does not matter.
    return np.vecdot(scramble(padded).reshape(len(keys), width), _WEIGHTS[:width])


def scramble(values: np.ndarray) -> np.ndarray:
    """Map 64-bit words one to one, so that similar ones differ in their low bits. 0 stays 0."""
    words = values.view(np.uint64) * _MULTIPLIER
    words ^= words >> 32
    return words
