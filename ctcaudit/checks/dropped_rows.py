"""Report the rows that the trainer leaves out without telling its user."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Occurrences
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Places
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits import Dropped
from ctcaudit.util.wording import quoted

ROWS_NAMED = 3


@dataclass
class _Filter:
    toolkit: str
    drop: Dropped
    rows: Occurrences = field(default_factory=Occurrences)
    first: list[str] = field(default_factory=list)


class DroppedCheck(Check[ManifestBlock]):
    """Give a warning for each of the trainer's filters, and an error for rows it cannot load."""

    def __init__(self) -> None:
        self._filters: dict[str, _Filter] = {}
        self._rows_read = 0

    def block(self, block: ManifestBlock) -> None:
        """Count the dropped rows, and remember where the first few are."""
        _, places = block.read
        for drop in block.drops:
            seen = self._filters.setdefault(drop.setting, _Filter(block.toolkit, drop))
            seen.rows.add_where(places, drop.rows)
            for row in np.flatnonzero(drop.rows)[: ROWS_NAMED - len(seen.first)].tolist():
                seen.first.append(_row_name(places, row, self._rows_read))
        self._rows_read += len(block.dropped)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield one finding for each reason."""
        for setting, seen in self._filters.items():
            rows = ", ".join(seen.first) + (", ..." if seen.rows.times > ROWS_NAMED else "")
            verb = "cannot load" if seen.drop.is_error else "drops"
            yield seen.rows.finding(
                "bad-row" if seen.drop.is_error else "dropped-by-trainer",
                f"{seen.toolkit or 'the trainer'} {verb} the rows that {seen.drop.reason} "
                f"({setting}): {seen.rows.times:,} of {self._rows_read:,}, at {rows}",
                seen.drop.hint,
                subject=setting,
                setting=setting,
            )


def _row_name(places: Places, row: int, rows_before: int) -> str:
    file, line = places.of(row)
    if line is not None:
        return f"{file}:{line}"
    name = None if places.names is None else places.names[row].as_py()
    return quoted(name) if name else f"row {rows_before + row}"
