"""What a check is, and the counter with which checks sum things up over a dataset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block, Places
from ctcaudit.util.wording import counted

Taken = TypeVar("Taken", bound=Block, contravariant=True)


class Note(NamedTuple):
    """A caveat that is not a fault."""

    text: str


class Figure(NamedTuple):
    """An entry of the report's summary. With `shown`, it stands in the header too."""

    name: str
    value: Any
    shown: str | None = None


class Consequence(NamedTuple):
    """A finding that rests on others, and so depends on which of those are silenced.

    `of` gets the findings about the whole dataset that have counted so far.
    """

    of: Callable[[Sequence[Finding]], Finding | None]


Conclusion = FlaggedRows | Finding | Consequence | Note | Figure


class Check(Generic[Taken]):
    """Gets the blocks of one audit in order, on one thread, so it may keep any state."""

    def block(self, block: Taken) -> Iterable[FlaggedRows]:
        """The faults of these samples. Rows count from the start of the block."""
        return ()

    def finish(self, samples: SampleStore) -> Iterable[Conclusion]:
        """What only all blocks together show. Here the rows of flags are indices of samples."""
        return ()


@dataclass
class Occurrences:
    """How often something occurs in a dataset, and where it first does."""

    times: int = 0
    file: str | None = None
    line: int | None = None

    def __bool__(self) -> bool:
        return self.times > 0

    def add(self, places: Places, times: int, first_row: int) -> None:
        """Count some more, in a later block."""
        if not self.times:
            self.file, self.line = places.of(first_row)
        self.times += times

    def add_where(self, places: Places, found: np.ndarray) -> None:
        """Count the samples of a block for which `found` is true."""
        if times := int(np.count_nonzero(found)):
            self.add(places, times, int(found.argmax()))

    @property
    def where(self) -> str:
        """` (first at train.csv:3)`, or nothing if there is no line to name."""
        first = "first at " if self.times > 1 else ""
        return "" if self.line is None else f" ({first}{self.file}:{self.line})"

    @property
    def samples(self) -> str:
        """`2 samples (first at train.csv:3)`."""
        return counted(self.times, "sample") + self.where

    def finding(
        self, code: str, message: str, hint: str = "", *, subject: str, **details: Any
    ) -> Finding:
        """A finding about the whole dataset, placed at the first occurrence."""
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
