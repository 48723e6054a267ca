"""The block of samples that every source yields and every check reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.inference.control_losses import ControlLosses
from ctcaudit.inference.label_quality import FrameScale, LabelFit, fit_columns
from ctcaudit.labels import Labeler, Labels
from ctcaudit.report.findings import FlaggedRows, Media
from ctcaudit.report.samples import SampleBlock
from ctcaudit.util.columns import nullable
from ctcaudit.util.progress import Progress

Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Places:
    """Where some samples came from. `files` is for those that are not all in `file`."""

    file: str | None = None
    names: Column | None = None
    lines: Column | None = None
    files: Column | None = None

    def of(self, row: int) -> tuple[str | None, int | None]:
        """One sample's file and line."""
        file = self.file if self.files is None else self.files[row].as_py()
        return file, None if self.lines is None else self.lines[row].as_py()

    def columns(self) -> dict[str, Column]:
        """Those of id, line and file that are known."""
        given = {"id": self.names, "line": self.lines, "file": self.files}
        return {name: column for name, column in given.items() if column is not None}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """What a model's output says of N samples.

    losses:   as computed, so inf and NaN are among them.
    valid:    whether the loss is that of the sample's own label and length.
    capacity: the frames that the scores hold: one number, or one per sample.
    rows:     a sample's (T, V) scores on the host, where they can still be had.
    zeroed:   whether infinite losses count as 0.
    """

    losses: np.ndarray
    valid: np.ndarray
    kind: ScoreKind
    dtype: np.dtype
    capacity: np.ndarray | int
    rows: Callable[[int], np.ndarray] | None = None
    survey: RowSurvey | None = None
    fits: Sequence[LabelFit | None] | None = None
    separator: int | None = None  # of words, for `fits`; a label may leave it out at either end
    scales: Sequence[FrameScale | None] | None = None  # where each sample's frames lie in its input
    reversed: bool = False  # whether `fits` are those of the reversed labels
    rivals: Sequence[ControlLosses] = ()  # of a few samples
    zeroed: bool = False

    @property
    def status(self) -> np.ndarray:
        """invalid, nan, inf or ok."""
        faults = [~self.valid, np.isnan(self.losses), np.isinf(self.losses)]
        return np.select(faults, ["invalid", "nan", "inf"], "ok")

    @property
    def shown_losses(self) -> np.ndarray:
        """The losses that count, and NaN for the others."""
        infinite = 0.0 if self.zeroed else np.nan
        return np.where(self.valid, np.where(np.isinf(self.losses), infinite, self.losses), np.nan)


@dataclass(frozen=True, kw_only=True)
class Block:
    """N consecutive samples.

    unreadable: the samples whose label could not be read. Theirs in `labels` means nothing.
    frames:     the model's output frames; -1 where unknown.
    faults:     what kept the source from reading some samples.
    """

    places: Places
    labeler: Labeler
    labels: Labels
    unreadable: np.ndarray
    frames: np.ndarray
    faults: Sequence[FlaggedRows] = ()
    scores: Scores | None = None
    given: ValidatedBatch | None = None  # the arguments of a loss, if the block is those
    is_whole_batch: bool = False  # so that a pattern in all of its ids or lengths means something

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def min_frames(self) -> np.ndarray:
        """The frames that each label needs."""
        return self.labels.lengths + self.labels.repeats

    @cached_property
    def judged(self) -> np.ndarray:
        """Whether both the label and the frames are known."""
        return (self.frames >= 0) & ~self.unreadable

    @cached_property
    def too_short(self) -> np.ndarray:
        """The inputs that the model cannot run on at all. It did run on those that have scores."""
        return np.zeros(len(self), bool)

    @cached_property
    def guessed(self) -> np.ndarray:
        """The samples whose frames are only an estimate, so that failing them is no error."""
        return np.zeros(len(self), bool)

    @cached_property
    def feasible(self) -> np.ndarray:
        """False also where a sample is not `judged`."""
        return (self.frames >= self.min_frames) & ~self.unreadable & ~self.too_short

    @property
    def all_read(self) -> tuple[Labels, Places]:
        """The labels that were read, those of rows that the trainer drops included."""
        return self.labels, self.places

    def text(self, row: int) -> str | None:
        """A sample's transcript as it was written, if it has one."""
        return None

    def media(self, row: int) -> Media | None:
        """What a report may show or play of a sample."""
        return None

    def keys(self) -> list[Column]:
        """For `SampleBlock.keys`. Baselines hold their hashes, so they must never change."""
        names = [""] * len(self) if self.places.names is None else self.places.names.to_pylist()
        keys = [f"{name} {self.labels.row_ids(n).tolist()}" for n, name in enumerate(names)]
        return [pa.array(keys, pa.string())]

    def samples(self, with_keys: bool = False) -> SampleBlock:
        """What a report keeps of the block."""
        columns = self.places.columns() | {
            "label_length": nullable(self.labels.lengths.astype(np.int32), ~self.unreadable),
            "repeats": nullable(self.labels.repeats.astype(np.int32), ~self.unreadable),
            "frames": nullable(self.frames, self.frames >= 0),
            "feasible": nullable(self.feasible, self.judged),
        }
        if scores := self.scores:
            columns["loss"] = nullable(scores.shown_losses, ~np.isnan(scores.shown_losses))
            columns["status"] = pa.array(scores.status, pa.string())
            if scores.fits is not None:
                columns |= fit_columns(scores.fits, self.labels, self.labeler, scores.separator)
        return SampleBlock(pa.table(columns), self.places.file, self.keys() if with_keys else ())


Yielded = TypeVar("Yielded", bound=Block, covariant=True)


class Source(Protocol[Yielded]):
    """Samples to audit. The last three are read after the last block, and go into the report."""

    def blocks(self, progress: Progress) -> Iterator[Yielded]:
        """All samples in order, in one pass."""

    @property
    def files(self) -> Sequence[Path]:
        """What it reads, apart from media. No output may replace one of these."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """What was given or inferred."""

    @property
    def notes(self) -> Sequence[str]:
        """Caveats that are not faults."""

    @property
    def summary(self) -> Mapping[str, Any]:
        """Its own entries for the summary."""
