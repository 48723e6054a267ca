"""Report what --decisions changed, and the decisions that could not be applied."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctcaudit.checks.check import Check, Conclusion, SummaryEntry
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.sources.manifest.decisions import Decisions


@dataclass
class DecisionCheck(Check[Block]):
    """Give a warning for each stale decision, and count the others."""

    decisions: Decisions

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield the warnings, and the counts for the summary and the header."""
        decisions, counts = self.decisions, self.decisions.counts
        yield from decisions.stale
        shown = f"{decisions.path}: " + ", ".join(f"{n:,} {action}" for action, n in counts.items())
        if idle := len(decisions.given) - sum(counts.values()) - len(decisions.stale):
            shown += f"; {idle:,} applied before, or about rows that are not here"
        yield SummaryEntry("decisions", counts, shown)
