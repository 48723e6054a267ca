"""The base class of all checks, what a check can return, and a counter for whole datasets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block, Places
from ctcaudit.util.wording import counted

BlockType = TypeVar("BlockType", bound=Block, contravariant=True)


class Note(NamedTuple):
    """A remark for the report's header, such as something that was inferred."""

    text: str


class SummaryEntry(NamedTuple):
    """An entry of the report's summary. If `shown` is given, the header displays that text too."""

    name: str
    value: Any
    shown: str | None = None


class DerivedFinding(NamedTuple):
    """A finding that is derived from others, so that silencing those also silences it.

    `of` receives the findings about the whole dataset that have been counted so far.
    """

    of: Callable[[Sequence[Finding]], Finding | None]


Conclusion = FlaggedRows | Finding | DerivedFinding | Note | SummaryEntry


class Check(Generic[BlockType]):
    """A check receives the blocks of one audit in order, on one thread, so it may keep state."""

    def block(self, block: BlockType) -> Iterable[FlaggedRows] | None:
        """Inspect one block, and return its faulty samples, if any. Rows count from its start."""
        return None

    def finish(self, samples: SampleStore) -> Iterable[Conclusion]:
        """Return the results that need the whole dataset. Rows are now indices of samples."""
        return ()


@dataclass
class Occurrences:
    """Count how often something occurs in a dataset, and remember where it first does."""

    times: int = 0
    file: str | None = None
    line: int | None = None

    def __bool__(self) -> bool:
        return self.times > 0

    def add(self, places: Places, times: int, first_row: int) -> None:
        """Count `times` more occurrences, the first of which is in row `first_row` of `places`."""
        if not self.times:
            self.file, self.line = places.of(first_row)
        self.times += times

    def add_where(self, places: Places, found: np.ndarray) -> None:
        """Count one occurrence for each row of `places` where the mask `found` is true."""
        if times := int(np.count_nonzero(found)):
            self.add(places, times, int(found.argmax()))

    @property
    def where(self) -> str:
        """Return ` (first at train.csv:3)`, or an empty string if no line is known."""
        first = "first at " if self.times > 1 else ""
        return "" if self.line is None else f" ({first}{self.file}:{self.line})"

    @property
    def samples(self) -> str:
        """Return a phrase such as `2 samples (first at train.csv:3)`."""
        return counted(self.times, "sample") + self.where

    def finding(
        self, code: str, message: str, hint: str = "", *, subject: str, **details: Any
    ) -> Finding:
        """Return a finding about the whole dataset, located at the first occurrence."""
        return Finding(
            code,
            message,
            hint,
            file=self.file,
            line=self.line,
            details={**details, "count": self.times},
            rank=self.times,
            subject=subject,
        )
