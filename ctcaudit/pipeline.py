"""The one loop: blocks of samples go through the checks into a tally, which makes the report."""

from collections.abc import Callable, Sequence
from typing import Any

from ctcaudit.checks.check import Check, DerivedFinding, Note, SummaryEntry
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.report import Report
from ctcaudit.report.tally import Selection, Tally
from ctcaudit.sources.block import Block, Source
from ctcaudit.util.progress import Progress, ignore


def check_block(block: Block, checks: Sequence[Check[Any]]) -> list[FlaggedRows]:
    """Run `checks` on one block. Return what they flag, then what the source could not read."""
    return [*(group for check in checks for group in check.block(block) or ()), *block.faults]


def run_checks(
    command: str,
    source: Source[Any],
    checks: Sequence[Check[Any]],
    selection: Selection,
    progress: Progress,
    on_block: Callable[[Any], object] = ignore,
) -> Report:
    """Run `checks` over each block of `source`, and then over the whole. Return the report."""
    tally = Tally(selection)
    for block in source.blocks(progress):
        flagged = check_block(block, checks)
        if len(block):
            tally.add_block(block.samples(selection.needs_keys), flagged)
        on_block(block)
    settings, notes, summary = dict(source.settings), list(source.notes), dict(source.summary)
    for conclusion in (each for check in checks for each in check.finish(tally.samples)):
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
