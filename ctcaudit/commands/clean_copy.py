"""--write-clean and --write-rejected: split a manifest by the findings of its rows."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests import check_split_targets, keep_whole_records, split_manifest
from ctcaudit.options.declaring import PathName
from ctcaudit.report.codes import CODES
from ctcaudit.report.documents import SplitSummary
from ctcaudit.report.report import Report
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.spool import Spool
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset


class CleanCopy:
    """Write the rows without errors to `clean`, corrected, and the others to `rejected`.

    With `is_strict`, a row is also rejected for a warning of its own that is not silenced.
    Pass it to `audit`, which calls `add` with each block and then `write`. Targets that cannot be
    written are refused here, before the work starts.
    """

    def __init__(
        self, dataset: Dataset, clean: PathName | None, rejected: PathName | None, is_strict: bool
    ) -> None:
        if len(dataset.parts) > 1:
            raise InputError(
                "--write-clean and --write-rejected split one manifest, not "
                f"{len(dataset.parts):,}",
                "Run the command once for each.",
            )
        self._manifest, self._inputs = dataset.parts[0].manifest, dataset.files
        self._clean, self._rejected = (Path(path) if path else None for path in (clean, rejected))
        self._decisions, self._is_strict = dataset.decisions, is_strict
        check_split_targets(
            self._manifest, self._clean, self._rejected, self._inputs, bool(self._decisions)
        )
        self._causes: Counter[str] = Counter()
        self._dropped: list[np.ndarray] = []
        self._microseconds = Spool()  # whole numbers, so that sums do not depend on the blocks
        self._dropped_microseconds = 0

    def add(self, block: ManifestBlock) -> None:
        """Record which rows of the block are samples, and how long each lasts."""
        self._dropped.append(block.dropped)
        for drop in block.drops:
            self._causes["bad-row" if drop.is_error else "dropped-by-trainer"] += int(
                drop.rows.sum()
            )
        self._dropped_microseconds += int(_microseconds(block.dropped_seconds).sum())
        microseconds = np.where(block.unreadable, 0, _microseconds(block.seconds))
        self._microseconds.append(pa.table({"length": microseconds}))

    def write(self, report: Report) -> Report:
        """Write the files, and return the report with their names and sizes added."""
        is_sample = ~np.concatenate(self._dropped)
        keep = is_sample.copy()
        self._causes["drop"] = self._decisions.counts["drop"] if self._decisions else 0
        self._causes["unknown-token"] = int((~is_sample).sum()) - self._causes.total()
        keep[is_sample] = ~self._rejected_samples(report.store)
        keep = keep_whole_records(self._manifest, keep)
        self._causes["same-record"] = int((~keep).sum()) - self._causes.total()
        failing = ~keep[is_sample]
        corrections = self._decisions.corrections if self._decisions else None
        notes = split_manifest(
            self._manifest, keep, self._clean, self._rejected, self._inputs, corrections
        )
        sides = (("clean", self._clean), ("rejected", self._rejected))
        sentence = "; ".join(f"the {side} rows are in {path}" for side, path in sides if path)
        clean_hours, rejected_hours = self._hours(failing)
        split = SplitSummary(
            clean=int(keep.sum()),
            rejected=int((~keep).sum()),
            clean_hours=clean_hours,
            rejected_hours=rejected_hours,
            rejected_by_code=dict((+self._causes).most_common()),
        )
        notes = [*report.notes, sentence, *notes]
        return replace(report, notes=notes, summary=report.summary | {"split": split})

    def _rejected_samples(self, samples: SampleStore) -> np.ndarray:
        """Return a mask of the samples to reject, counting each under its first code."""
        errors = [name for name, code in CODES.items() if code.severity == "error"]
        warnings = [name for name in CODES if name not in (*errors, "may-not-fit")]
        rejected = np.zeros(len(samples), bool)
        for code in errors + warnings * self._is_strict:
            # An error in the baseline would still break the training.
            has_code = samples.having(code, counted_only=code in warnings)
            self._causes[code] += int(np.count_nonzero(has_code & ~rejected))
            rejected |= has_code
        return rejected

    def _hours(self, failing: np.ndarray) -> tuple[float | None, float | None]:
        """Return the hours of audio that are kept and rejected, or None if no length is known."""
        kept, lost, start = 0, self._dropped_microseconds, 0
        for table in self._microseconds:
            lengths, fails = table["length"].to_numpy(), failing[start : start + len(table)]
            kept, lost = kept + int(lengths[~fails].sum()), lost + int(lengths[fails].sum())
            start += len(table)
        return (round(kept / 3.6e9, 6), round(lost / 3.6e9, 6)) if kept or lost else (None, None)


def _microseconds(seconds: np.ndarray | None) -> np.ndarray:
    known = np.nan_to_num(0.0 if seconds is None else seconds)
    return np.rint(np.minimum(known, 1e7) * 1e6).astype(np.int64)
