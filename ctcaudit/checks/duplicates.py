"""Flag rows that have the same id or the same input as an earlier row."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.checks.check import Check, Conclusion, SummaryEntry
from ctcaudit.checks.repeats import find_repeats
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.hashes import hash_keys
from ctcaudit.util.columns import one_array

_LEAK_HINT = "If the manifests are different splits, remove the sample from one of them."


class DuplicateIdCheck(Check[ManifestBlock]):
    """Flag repeated ids. A media path that names a row without an id may repeat."""

    def __init__(self) -> None:
        self._hashes = bytearray()  # grows in place, where joining arrays would need a copy
        self._has_id: list[pa.Array | bool] = []  # per block: a mask, or one value for all

    def block(self, block: ManifestBlock) -> None:
        """Record the ids of the block."""
        if "id" not in block.rows.column_names:
            self._has_id += [False] if len(block) else []
        elif len(block):
            ids = one_array(block.rows["id"])
            self._hashes += hash_keys(ids).data
            self._has_id.append(ids.is_valid() if ids.null_count else True)

    def finish(self, samples: SampleStore) -> Iterator[FlaggedRows]:
        """Flag every sample whose id an earlier sample has."""
        repeats, firsts = find_repeats(self._take_hashes(), self._ids(samples))
        yield from _flag("duplicate-id", "has the same id as {}", repeats, firsts, samples)

    def _take_hashes(self) -> np.ndarray:
        """Return the hashes without keeping them, so that their memory is freed after use."""
        hashes, self._hashes = self._hashes, bytearray()
        return np.frombuffer(hashes, np.uint64)

    def _ids(self, samples: SampleStore) -> Iterator[tuple[int, pa.Array]]:
        for has_id, (start, block) in zip(self._has_id, samples.blocks(), strict=True):
            if has_id is not False:
                ids = block.table["id"]
                ids = ids if has_id is True else pc.if_else(has_id, ids, None)
                yield start, one_array(ids).cast(pa.large_string())


class DuplicateInputCheck(Check[ManifestBlock]):
    """Flag rows whose input an earlier row has, with another label or in another manifest.

    Inputs and labels are compared by their hashes, since storing them would be slow. Among 10
    million inputs, the chance that any two are wrongly taken for equal is about 3 in a million.
    """

    def __init__(self) -> None:
        self._hashes = Spool()
        self._starts: list[int] = []  # the first sample of each table in `_hashes`
        self._manifests: list[str | None] = []
        self._samples, self._noun = 0, ""

    def block(self, block: ManifestBlock) -> None:
        """Record the hashes of each sample's input and label."""
        if len(block) and (table := block.hashes) is not None:
            self._hashes.append(table)
            self._starts.append(self._samples)
            self._manifests.append(block.places.file)
            self._noun = "audio" if block.is_speech else "image"
        self._samples += len(block)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Flag the later rows, and count those that only repeat a row of their own manifest."""
        if not self._starts:
            return
        inputs = (one_array(table["input"]) for table in self._hashes)
        blocks = zip(self._starts, inputs, strict=True)
        repeats, firsts = find_repeats(self._column("input", np.uint64), blocks)
        if not len(repeats):
            return
        labels = self._column("label", np.uint32)
        _, numbers = np.unique(np.array(self._manifests, str), return_inverse=True)
        own, earlier = (
            numbers[np.searchsorted(self._starts, n, "right") - 1] for n in (repeats, firsts)
        )
        is_leak, differs = own != earlier, labels[repeats] != labels[firsts]
        same = f"has the same {self._noun} as {{}}"
        leak = f"{same}, which is in another manifest"
        for chosen, message, hint in (
            (is_leak & differs, f"{leak} and has another label", _LEAK_HINT),
            (is_leak & ~differs, leak, _LEAK_HINT),
            (differs & ~is_leak, f"{same}, but another label", ""),
        ):
            yield from _flag(
                "duplicate-input", message, repeats[chosen], firsts[chosen], samples, hint
            )
        if count := int(np.count_nonzero(~is_leak & ~differs)):
            yield SummaryEntry("repeated_rows", count, f"{count:,}, with the same input and label")

    def _column(self, name: str, dtype: type[np.generic]) -> np.ndarray:
        """Return the stored hash `name` of every sample, or 0 where there is none."""
        hashes = np.zeros(self._samples, dtype)
        for start, table in zip(self._starts, self._hashes, strict=True):
            hashes[start : start + len(table)] = table[name]
        return hashes


def _flag(
    code: str,
    message: str,
    repeats: np.ndarray,
    firsts: np.ndarray,
    samples: SampleStore,
    hint: str = "",
) -> Iterator[FlaggedRows]:
    """Flag `repeats`, filling in `message` with the place of the matching entry of `firsts`."""

    @lru_cache(maxsize=1)
    def places(start: int, stop: int) -> tuple[np.ndarray, pa.ChunkedArray, pa.ChunkedArray]:
        """Look up the files and lines for one block of repeats. Only listed findings need them."""
        indices = np.union1d(repeats[start:stop], firsts[start:stop])
        located = samples.locate(indices)
        return indices, located["file"], located["line"]

    def describe(part: slice, index: int) -> Finding:
        indices, files, lines = places(part.start, part.stop)
        first = int(firsts[repeats.searchsorted(index)])
        own, earlier = indices.searchsorted([index, first]).tolist()
        where = f"sample {first}"
        if (line := lines[earlier].as_py()) is not None:
            where = f"line {line}" if files[earlier] == files[own] else f"{files[earlier]}:{line}"
        return Finding(code, message.format(where), hint, details={"first_index": first})

    for _, part in samples.by_block(repeats):
        yield FlaggedRows(code, repeats[part], partial(describe, part))
