"""Rows that have the same id as an earlier one."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.checks.check import Check
from ctcaudit.checks.id_sieve import find_suspects, first_holders, hash_ids
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.columns import one_array
from ctcaudit.util.outputs import temporary_space

_SAMPLES_AT_ONCE = 1 << 17


class DuplicateIdCheck(Check[ManifestBlock]):
    """Only ids count. A media path that stands in for one may well recur."""

    def __init__(self) -> None:
        self._hashes = bytearray()  # grows in place, where joining arrays would need a copy
        self._has_id: list[pa.Array | bool] = []  # for each block, or for each of its samples

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Only keeps a hash of each id."""
        if "id" not in block.rows.column_names:
            self._has_id += [False] if len(block) else []
        elif len(block):
            ids = one_array(block.rows["id"])
            self._hashes += hash_ids(ids).data
            self._has_id.append(ids.is_valid() if ids.null_count else True)
        return []

    def finish(self, samples: SampleStore) -> Iterator[FlaggedRows]:
        """Every holder of an id but the first."""
        pa.default_memory_pool().release_unused()  # what follows is NumPy's, and cannot reuse it
        suspects = find_suspects(np.frombuffer(self._hashes, np.uint64))
        self._hashes = bytearray()
        if suspects is None:
            return
        with temporary_space("compare ids"):
            first = first_holders(self._ids(samples), suspects, len(samples))
        del suspects
        for start in range(0, len(first), _SAMPLES_AT_ONCE):
            holders = first[start : start + _SAMPLES_AT_ONCE]
            repeats = start + np.flatnonzero(holders != np.arange(start, start + len(holders)))
            yield _flags(repeats, first, samples)

    def _ids(self, samples: SampleStore) -> Iterator[tuple[int, pa.Array]]:
        for has_id, (start, block) in zip(self._has_id, samples.blocks(), strict=True):
            if has_id is not False:
                ids = block.table["id"]
                yield start, one_array(ids if has_id is True else pc.if_else(has_id, ids, None))


def _flags(repeats: np.ndarray, first: np.ndarray, samples: SampleStore) -> FlaggedRows:
    @cache
    def places() -> tuple[np.ndarray, pa.ChunkedArray, pa.ChunkedArray]:
        """Looked up only if one of these findings is listed."""
        indices = np.union1d(repeats, first[repeats])
        located = samples.locate(indices)
        return indices, located["file"], located["line"]

    def describe(index: int) -> Finding:
        indices, files, lines = places()
        own, earlier = indices.searchsorted([index, first[index]]).tolist()
        where = f"sample {first[index]}"
        if (line := lines[earlier].as_py()) is not None:
            where = f"line {line}" if files[earlier] == files[own] else f"{files[earlier]}:{line}"
        details = {"first_index": int(first[index])}
        return Finding("duplicate-id", f"has the same id as {where}", details=details)

    return FlaggedRows("duplicate-id", repeats, describe)
