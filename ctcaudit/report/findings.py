"""A finding, and the array form in which a check flags many samples at once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ctcaudit.report.codes import CODES, Severity


class LeftOut(str):
    """A note on what was deliberately not checked, such as `the audio was not read`.

    It can be given wherever a note can. Reports show it in their last line, not in their header.
    """


@dataclass(frozen=True)
class Excerpt:
    """A label to show under a finding. `marks` are the [start, stop) ranges to highlight."""

    text: str
    marks: tuple[tuple[int, int], ...] = ()
    caption: str = ""
    whole: bool = True  # False if `text` is only a part of the label


@dataclass(frozen=True)
class Media:
    """The location of a sample's audio or image. `source` is a local path or the file's bytes."""

    kind: Literal["audio", "image"]
    source: str | bytes
    segment_seconds: tuple[float, float] | None = None
    crop: tuple[int, int, int, int] | None = None
    span: tuple[int, int] | None = None  # the offset and size in `source`, for an archive's member
    channel: int | None = None  # None for the mix of all


@dataclass(frozen=True)
class Finding:
    """One error or warning. `index` is None for the whole dataset or an unidentified sample.

    `details` holds the numbers behind the message, such as `min_frames`. The fields after it
    serve the report writers and are not part of the public interface.
    """

    code: str
    message: str
    hint: str = ""
    id: str | None = None
    index: int | None = None
    file: str | None = None
    line: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    excerpt: Excerpt | None = field(default=None, repr=False, compare=False)
    media: Media | None = field(default=None, repr=False, compare=False)
    # The whole label as the dataset has it, before any cleaning or correction.
    transcript: str | None = field(default=None, repr=False, compare=False)
    rank: float = field(default=0.0, repr=False, compare=False)
    # Distinguishes a code's findings about the whole dataset. Baselines hash it: never change it.
    subject: str = field(default="", repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.hint:
            object.__setattr__(self, "hint", CODES[self.code].hint)

    @property
    def severity(self) -> Severity:
        """Either `error` or `warning`, as the code determines."""
        return CODES[self.code].severity

    @property
    def dataset_index(self) -> int | None:
        """The sample's index in the user's Dataset, if it was identified in training."""
        return self.details.get("dataset_index")

    @property
    def batch_row(self) -> int | None:
        """The sample's position in its batch, for the findings of an InfiniteLossError."""
        return self.details.get("batch_row")

    @property
    def is_of_a_sample(self) -> bool:
        """Whether the finding concerns one sample. In training, that sample may have no index."""
        return self.index is not None or "dataset" in self.details

    def to_dict(self) -> dict[str, Any]:
        """Return the finding as it appears in the JSON report."""
        return {
            "code": self.code,
            "severity": self.severity,
            "id": self.id,
            "index": self.index,
            "file": self.file,
            "line": self.line,
            "message": self.message,
            "hint": self.hint,
            **self.details,
        }


@dataclass(frozen=True)
class FlaggedRows:
    """The samples of one block that have one code. Findings are built only for those listed.

    rows:     ascending positions in the block.
    describe: builds the finding for a position. The tally adds its place and its media.
    rank:     one value per entry of `rows`; a capped list keeps the highest.
    """

    code: str
    rows: np.ndarray
    describe: Callable[[int], Finding]
    rank: np.ndarray | None = None

    def only(self, chosen: np.ndarray | slice) -> "FlaggedRows":
        """Return the subset that `chosen` selects from `rows`."""
        rank = None if self.rank is None else self.rank[chosen]
        return FlaggedRows(self.code, self.rows[chosen], self.describe, rank)


def group_by_code(found: Iterable[tuple[int, Finding]]) -> list[FlaggedRows]:
    """Group (row, finding) pairs by code. A row keeps only its first finding of each code."""
    by_code: dict[str, dict[int, Finding]] = {}
    for sample, finding in found:
        by_code.setdefault(finding.code, {}).setdefault(sample, finding)
    return [
        FlaggedRows(code, np.array(sorted(own)), own.__getitem__) for code, own in by_code.items()
    ]


def worst_first(finding: Finding) -> tuple[bool, float, int]:
    """Return the sort key within a code: findings about the whole dataset, then by rank."""
    return finding.index is not None, -finding.rank, finding.index or 0
