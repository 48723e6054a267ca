"""--write-clean and --write-rejected: the rows without errors, and the others."""

from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.audits.check.merging import Merge
from ctcaudit.audits.check.options import CheckOptions
from ctcaudit.audits.check.settings import Dataset
from ctcaudit.errors import InputError
from ctcaudit.results.codes import ERROR_BITS
from ctcaudit.results.samples import SampleStore
from ctcaudit.support.columns import numbers_of, one_array
from ctcaudit.wording import counted


def targets(options: CheckOptions) -> tuple[Path | None, Path | None]:
    clean, rejected = options.write_clean, options.write_rejected
    return (None if clean is None else Path(clean)), (None if rejected is None else Path(rejected))


def check_targets(dataset: Dataset, options: CheckOptions) -> None:
    """Refuse before the work, not after it."""
    from ctcaudit.manifests import check_split_targets

    if len(dataset.parts) > 1:
        raise InputError(
            f"--write-clean and --write-rejected split one manifest, not {len(dataset.parts):,}",
            "Run the command once for each.",
        )
    check_split_targets(dataset.parts[0][0], *targets(options), inputs=dataset.files)


def split(
    dataset: Dataset, options: CheckOptions, merge: Merge
) -> tuple[list[str], dict[str, Any]]:
    """Write the files. Returns the notes, and the summary's entry."""
    from ctcaudit.manifests import split_manifest

    clean, rejected = targets(options)
    failing = merge.tally.samples.having(ERROR_BITS)
    keep = np.ones(merge.rows, bool)
    for rows in merge.skipped_rows:
        keep[rows] = False
    keep[keep.copy()] = ~failing
    notes = split_manifest(dataset.parts[0][0], keep, clean, rejected, dataset.files)

    kept_seconds, lost_seconds = _seconds(merge.tally.samples, failing)
    kept, lost = int(keep.sum()), int(failing.sum())
    sides = (("clean", clean), ("rejected", rejected))
    sentence = "; ".join(f"the {side} rows are in {path}" for side, path in sides if path)
    if skipped := merge.rows - len(failing):
        sentence += f"; the rejected include {counted(skipped, 'skipped row')}"
    summary = {
        "clean": kept,
        "rejected": lost + skipped,
        "clean_hours": None if kept_seconds is None else round(kept_seconds / 3600, 6),
        "rejected_hours": None if lost_seconds is None else round(lost_seconds / 3600, 6),
    }
    return [sentence, *notes], summary


def _seconds(samples: SampleStore, failing: np.ndarray) -> tuple[float | None, float | None]:
    """The known audio of the kept and the failing samples; None for a dataset without any."""
    kept = lost = 0
    for start, block in samples.blocks():
        if "_seconds" in block.table.column_names:
            seconds = numbers_of(one_array(block.table["_seconds"]).fill_null(0.0), np.float64)
            # In whole microseconds, so that the sum does not depend on where blocks begin.
            micros = np.rint(seconds.clip(max=1e7) * 1e6).astype(np.int64)
            fails = failing[start : start + len(block)]
            kept, lost = kept + int(micros[~fails].sum()), lost + int(micros[fails].sum())
    return (kept / 1e6, lost / 1e6) if kept or lost else (None, None)
