"""--write-clean and --write-rejected: the rows without errors, and the others."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Figure, Note
from ctcaudit.errors import InputError
from ctcaudit.manifests import check_split_targets, split_manifest
from ctcaudit.options.declaring import PathName
from ctcaudit.results.documents import SplitSummary
from ctcaudit.results.findings import Flags
from ctcaudit.results.samples import SampleStore
from ctcaudit.results.spool import Spool
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset
from ctcaudit.wording import counted


class Cleaning(Check[ManifestBlock]):
    """It finds nothing itself, and must be the last check, so that all errors are known."""

    def __init__(self, dataset: Dataset, clean: PathName | None, rejected: PathName | None) -> None:
        """Refuses before the work, not after it."""
        if len(dataset.parts) > 1:
            raise InputError(
                "--write-clean and --write-rejected split one manifest, not "
                f"{len(dataset.parts):,}",
                "Run the command once for each.",
            )
        self._manifest, self._inputs = dataset.parts[0].manifest, dataset.files
        self._clean, self._rejected = (Path(path) if path else None for path in (clean, rejected))
        check_split_targets(self._manifest, self._clean, self._rejected, self._inputs)
        self._dropped: list[np.ndarray] = []
        self._microseconds = Spool()  # whole numbers, so that sums do not depend on the blocks

    def block(self, block: ManifestBlock) -> list[Flags]:
        """Only keeps which rows are samples, and how long those last."""
        self._dropped.append(block.dropped)
        seconds = 0.0 if block.seconds is None else np.nan_to_num(block.seconds).clip(max=1e7)
        microseconds = np.rint(np.where(block.unreadable, 0, seconds * 1e6)).astype(np.int64)
        self._microseconds.append(pa.table({"length": microseconds}))
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Writes the files."""
        failing, keep = samples.with_errors(), ~np.concatenate(self._dropped)
        keep[keep.copy()] = ~failing
        notes = split_manifest(self._manifest, keep, self._clean, self._rejected, self._inputs)
        sides = (("clean", self._clean), ("rejected", self._rejected))
        sentence = "; ".join(f"the {side} rows are in {path}" for side, path in sides if path)
        if dropped := len(keep) - len(failing):
            sentence += f"; the rejected include {counted(dropped, 'skipped row')}"
        yield from map(Note, [sentence, *notes])
        clean_hours, rejected_hours = self._hours(failing)
        summary = SplitSummary(
            clean=int(keep.sum()),
            rejected=int((~keep).sum()),
            clean_hours=clean_hours,
            rejected_hours=rejected_hours,
        )
        yield Figure("split", summary)

    def _hours(self, failing: np.ndarray) -> tuple[float | None, float | None]:
        """The known audio of the kept and the failing samples; None for a dataset without any."""
        kept = lost = start = 0
        for table in self._microseconds:
            lengths, fails = table["length"].to_numpy(), failing[start : start + len(table)]
            kept, lost = kept + int(lengths[~fails].sum()), lost + int(lengths[fails].sum())
            start += len(table)
        return (round(kept / 3.6e9, 6), round(lost / 3.6e9, 6)) if kept or lost else (None, None)
