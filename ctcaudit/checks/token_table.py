"""Count every token of a dataset, for the report's table of tokens."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ctcaudit.checks.check import Check, Occurrences, SummaryEntry
from ctcaudit.ctc.counting import rows_of
from ctcaudit.labels.pieces import Pieces
from ctcaudit.report.findings import FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block, Places


class TokenCounter(defaultdict[str, Occurrences]):
    """How often each token occurs in a dataset, and where it first does."""

    def __init__(self) -> None:
        super().__init__(Occurrences)

    def add(self, pieces: Pieces, places: Places) -> None:
        """Count the tokens of the next block. Only new tokens are searched for."""
        new = {}
        for code, times in pieces.counts.items():
            if (token := pieces.name(code)) in self:
                self[token].times += times
            else:
                new[code] = token
        if new:
            positions = np.flatnonzero(np.isin(pieces.codes, list(new)))
            _, first = np.unique(pieces.codes[positions], return_index=True)
            positions = np.sort(positions[first])  # two codes may have one name
            rows = rows_of(positions, pieces.offsets).tolist()
            for code, row in zip(pieces.codes[positions].tolist(), rows, strict=True):
                self[new[code]].add(places, pieces.counts[code], row)


class TokenTable(Check[Block]):
    """List each token as it was written, including those that the vocabulary lacks."""

    def __init__(self) -> None:
        self._tokens = TokenCounter()

    def block(self, block: Block) -> list[FlaggedRows]:
        """Count the tokens of this block."""
        labels, places = block.all_read
        self._tokens.add(labels.pieces, places)
        if block.labeler.unknown == "drop" and not labels.pieces.are_ids:
            for token, count in labels.unknown.items():
                self._tokens[token].add(places, *count)
        return []

    def finish(self, samples: SampleStore) -> Iterator[SummaryEntry]:
        """Yield the table, with the rarest token first."""
        rows = [
            {"token": token, "count": seen.times, "file": seen.file, "line": seen.line}
            for token, seen in sorted(self._tokens.items(), key=lambda e: (e[1].times, e[0]))
        ]
        yield SummaryEntry("tokens", rows)
