"""Find the samples whose key, such as an id, equals that of an earlier sample.

Only a 64-bit hash of each key stays in memory, and sorting the hashes clears most datasets.
Only the keys whose hashes collide are then compared.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ctcaudit.sources.manifest.hashes import hash_keys
from ctcaudit.util.columns import numbers_of


def find_repeats(
    hashes: np.ndarray, blocks: Iterable[tuple[int, pa.Array]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the repeats, ascending, and of the first sample with each one's key.

    `hashes` are the `hash_keys` of all keys, and are sorted in place. `blocks` yields the index of
    each block's first sample with its keys, and is read only if two hashes are equal. Null and
    empty keys never count as repeats.
    """
    hashes.sort()
    hashes = hashes[np.searchsorted(hashes, np.uint64(1)) :]
    shared = hashes[1:][hashes[1:] == hashes[:-1]]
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
