"""What a process that trains tells the record of its run."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctcaudit.report.findings import Finding


class DatasetName(NamedTuple):
    """A dataset's class and length. `ordinal` tells apart those that have both in common.

    `replaces` says that an earlier one was gone when it appeared, so it may be that one again.
    """

    kind: str
    length: int | None
    ordinal: int = 1
    replaces: bool = False


class Names(NamedTuple):
    """What is known of each row of a loss: its index in the dataset, its id, and its text."""

    dataset: DatasetName | None
    indices: Sequence[int | None]
    ids: Sequence[str | None]
    texts: Sequence[str | None]

    @classmethod
    def unknown(cls, samples: int) -> "Names":
        """For rows that came from no known batch."""
        nothing = [None] * samples
        return cls(None, nothing, nothing, nothing)


class Totals(NamedTuple):
    """Counts to add, such as `calls` and `hidden`."""

    counts: Counter[str]


class Sightings(NamedTuple):
    """Samples that reached a loss. `rows` is (n, 4): index, label length, repeats and frames.

    A number that is not known is -1.
    """

    dataset: DatasetName | None
    rows: np.ndarray | Sequence[tuple[int, int, int, int]]
    calls: int = 0


class Fault(NamedTuple):
    """A finding about one sample, whose `index` is that in the dataset, or None."""

    dataset: DatasetName | None
    finding: Finding
    times: int = 1


class Culprit(NamedTuple):
    """A loss that was not finite and went into a gradient. `time` orders those of all ranks."""

    time: float
    call: int
    fault: Fault


class Conclusions(NamedTuple):
    """What one `observer` makes of all its calls so far. It replaces what that one said before."""

    observer: str
    findings: Sequence[Finding]
    notes: Sequence[str]
    culprit: Culprit | None = None


class Remark(NamedTuple):
    """A note for the report. It is given once, however often it is made."""

    text: str


Event = Totals | Sightings | Fault | Conclusions | Remark
