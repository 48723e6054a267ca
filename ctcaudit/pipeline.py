"""The one loop: blocks of samples go through the checks into a tally, which makes the report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctcaudit.checks.check import Check, DerivedFinding, Note, SummaryEntry
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.report import Report
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.sources.block import Block


def check_block(block: Block, checks: Sequence[Check[Any]]) -> list[FlaggedRows]:
    """Run `checks` on one block. Return what they flag, then what the source could not read."""
    return [*(group for check in checks for group in check.block(block)), *block.faults]


class Pipeline:
    """Check blocks in the order in which they are added, and count the findings in `tally`."""

    def __init__(self, checks: Sequence[Check[Any]], selection: Selection) -> None:
        self.tally = Tally(selection)
        self._checks, self._with_keys = checks, selection.needs_keys

    def add(self, block: Block) -> None:
        """Check the next block. A sample keeps only its first finding of each code."""
        flagged = check_block(block, self._checks)
        if len(block):
            self.tally.add_block(block.samples(self._with_keys), flagged)

    def report(
        self,
        command: str,
        settings: Mapping[str, Any],
        notes: Iterable[str] = (),
        summary: Mapping[str, Any] | None = None,
    ) -> Report:
        """Collect what each check concludes about the whole dataset, and return the report."""
        tally = self.tally
        settings, notes, summary = dict(settings), list(notes), dict(summary or {})
        for check in self._checks:
            for conclusion in check.finish(tally.samples):
                match conclusion:
                    case FlaggedRows():
                        tally.add_flags(conclusion)
                    case Finding():
                        tally.add_finding(conclusion)
                    case DerivedFinding(of):
                        if finding := of(tally.dataset_findings):
                            tally.add_finding(finding)
                    case Note(text):
                        notes.append(text)
                    case SummaryEntry(name, value, shown):
                        summary[name] = value
                        settings |= {name: shown} if shown else {}
        return tally.report(command, settings, notes, **summary)
