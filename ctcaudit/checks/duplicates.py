"""Flag rows that have the same id as an earlier row."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.checks.check import Check
from ctcaudit.checks.repeats import RepeatFinder
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.columns import one_array


class DuplicateIdCheck(Check[ManifestBlock]):
    """Flag repeated ids. A media path that names a row without an id may repeat."""

    def __init__(self) -> None:
        self._finder = RepeatFinder()
        self._has_id: list[pa.Array | bool] = []  # for each block, or for each of its samples

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Record the ids of the block."""
        if "id" not in block.rows.column_names:
            self._has_id += [False] if len(block) else []
        elif len(block):
            ids = one_array(block.rows["id"])
            self._finder.add(ids)
            self._has_id.append(ids.is_valid() if ids.null_count else True)
        return []

    def finish(self, samples: SampleStore) -> Iterator[FlaggedRows]:
        """Flag every sample whose id an earlier sample has."""
        repeats, firsts = self._finder.find(self._ids(samples))
        for _, part in samples.by_block(repeats):
            yield _flag("duplicate-id", "has the same id as", repeats[part], firsts[part], samples)

    def _ids(self, samples: SampleStore) -> Iterator[tuple[int, pa.Array]]:
        for has_id, (start, block) in zip(self._has_id, samples.blocks(), strict=True):
            if has_id is not False:
                ids = block.table["id"]
                yield start, one_array(ids if has_id is True else pc.if_else(has_id, ids, None))


def _flag(
    code: str, predicate: str, repeats: np.ndarray, firsts: np.ndarray, samples: SampleStore
) -> FlaggedRows:
    """Flag `repeats`, with a message that ends in the place of the matching entry of `firsts`."""

    @cache
    def places() -> tuple[np.ndarray, pa.ChunkedArray, pa.ChunkedArray]:
        """Look up the files and lines. Only a finding that is listed needs them."""
        indices = np.union1d(repeats, firsts)
        located = samples.locate(indices)
        return indices, located["file"], located["line"]

    def describe(index: int) -> Finding:
        indices, files, lines = places()
        first = int(firsts[repeats.searchsorted(index)])
        own, earlier = indices.searchsorted([index, first]).tolist()
        where = f"sample {first}"
        if (line := lines[earlier].as_py()) is not None:
            where = f"line {line}" if files[earlier] == files[own] else f"{files[earlier]}:{line}"
        return Finding(code, f"{predicate} {where}", details={"first_index": first})

    return FlaggedRows(code, repeats, describe)
