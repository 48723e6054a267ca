"""Count every token of a dataset, for the report's table of tokens."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ctcaudit.checks.check import Check, Occurrences, SummaryEntry
from ctcaudit.ctc.counting import rows_of
from ctcaudit.labels.pieces import Pieces
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block, Places

_SEARCHED_AT_ONCE = 1 << 16  # tokens. The common ones are all found in the first window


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
        start = 0
        while new:
            window = pieces.codes[start : start + _SEARCHED_AT_ONCE]
            positions = np.flatnonzero(np.isin(window, list(new)))
            _, first = np.unique(window[positions], return_index=True)
            positions = np.sort(positions[first])  # two codes may have one name
            rows = rows_of(start + positions, pieces.offsets).tolist()
            for code, row in zip(window[positions].tolist(), rows, strict=True):
                self[new.pop(code)].add(places, pieces.counts[code], row)
            start += _SEARCHED_AT_ONCE


class TokenTable(Check[Block]):
    """List each token as it was written, including those that the vocabulary lacks."""

    def __init__(self) -> None:
        self.tokens = TokenCounter()

    def block(self, block: Block) -> None:
        """Count the tokens of this block."""
        labels, places = block.all_read
        self.tokens.add(labels.pieces, places)
        if block.labeler.unknown == "drop" and not labels.pieces.are_ids:
            for token, count in labels.unknown.items():
                self.tokens[token].add(places, *count)

    def finish(self, samples: SampleStore) -> Iterator[SummaryEntry]:
        """Yield the table, with the rarest token first."""
        rows = [
            {"token": token, "count": seen.times, "file": seen.file, "line": seen.line}
            for token, seen in sorted(self.tokens.items(), key=lambda e: (e[1].times, e[0]))
        ]
        yield SummaryEntry("tokens", rows)
