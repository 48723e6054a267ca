"""--write-clean and --write-rejected: the rows without errors, and the others."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, Figure, Note
from ctcaudit.errors import InputError
from ctcaudit.manifests import check_split_targets, kept_together, split_manifest
from ctcaudit.options.declaring import PathName
from ctcaudit.options.groups import DatasetOptions
from ctcaudit.report.documents import SplitSummary
from ctcaudit.report.findings import FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset
from ctcaudit.util.changes import watching_inputs
from ctcaudit.util.wording import counted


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
        self._dropped_microseconds = 0

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Only keeps which rows are samples, and how long those last."""
        self._dropped.append(block.dropped)
        self._dropped_microseconds += int(_microseconds(block.dropped_seconds).sum())
        microseconds = np.where(block.unreadable, 0, _microseconds(block.seconds))
        self._microseconds.append(pa.table({"length": microseconds}))
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Writes the files."""
        is_sample = ~np.concatenate(self._dropped)
        keep = is_sample.copy()
        keep[is_sample] = ~samples.with_errors()
        keep = kept_together(self._manifest, keep)
        failing = ~keep[is_sample]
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
        """The known audio of the kept and the rejected rows; None for a dataset without any."""
        kept, lost, start = 0, self._dropped_microseconds, 0
        for table in self._microseconds:
            lengths, fails = table["length"].to_numpy(), failing[start : start + len(table)]
            kept, lost = kept + int(lengths[~fails].sum()), lost + int(lengths[fails].sum())
            start += len(table)
        return (round(kept / 3.6e9, 6), round(lost / 3.6e9, 6)) if kept or lost else (None, None)


def _microseconds(seconds: np.ndarray | None) -> np.ndarray:
    known = np.nan_to_num(0.0 if seconds is None else seconds)
    return np.rint(np.minimum(known, 1e7) * 1e6).astype(np.int64)


def is_alike(dataset: Dataset, options: DatasetOptions, path: Path) -> bool:
    """Whether an existing file or folder could be what cleaning this dataset wrote earlier."""
    manifest = dataset.parts[0].manifest
    if path.is_file() and _first_line(path) in (b"", _first_line(Path(manifest.name))):
        return True  # it has no rows, or the same header
    try:
        with watching_inputs():  # apart from the inputs, since this one is about to change
            other = open_dataset(path, options)
            if other.parts[0].manifest.format != manifest.format:
                return False
            if not (options.manifest_format or options.columns):
                return True
            # A layout that is forced on a file makes rows of nearly any text.
            same_suffix = path.suffix == Path(manifest.name).suffix
            return same_suffix and not any(block.unreadable.any() for block in other.blocks())
    except InputError:
        return False


def _first_line(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return file.readline(1 << 16)
