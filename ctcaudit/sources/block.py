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
from ctcaudit.inference.agreement import Reading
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
    """The file, id and line of N samples. `files` replaces `file` if they span several files."""

    file: str | None = None
    names: Column | None = None
    lines: Column | None = None
    files: Column | None = None

    def of(self, row: int) -> tuple[str | None, int | None]:
        """Return one sample's file and line."""
        file = self.file if self.files is None else self.files[row].as_py()
        return file, None if self.lines is None else self.lines[row].as_py()

    def columns(self) -> dict[str, Column]:
        """Return those of the columns id, line and file that are known."""
        given = {"id": self.names, "line": self.lines, "file": self.files}
        return {name: column for name, column in given.items() if column is not None}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A model's output for N samples, and the losses computed from it.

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
    control_losses: Sequence[ControlLosses] = ()  # of a few samples
    zeroed: bool = False

    @property
    def status(self) -> np.ndarray:
        """Return invalid, nan, inf or ok for each sample."""
        faults = [~self.valid, np.isnan(self.losses), np.isinf(self.losses)]
        return np.select(faults, ["invalid", "nan", "inf"], "ok")

    @property
    def shown_losses(self) -> np.ndarray:
        """Return the losses to report: NaN if invalid or infinite, or 0 if `zeroed` and inf."""
        infinite = 0.0 if self.zeroed else np.nan
        return np.where(self.valid, np.where(np.isinf(self.losses), infinite, self.losses), np.nan)


@dataclass(frozen=True, kw_only=True)
class Block:
    """N consecutive samples.

    unreadable: the samples whose label could not be read. Ignore their `labels`.
    frames:     the model's output frames; -1 where unknown.
    faults:     the findings for samples that the source could not read.
    """

    places: Places
    labeler: Labeler
    labels: Labels
    unreadable: np.ndarray
    frames: np.ndarray
    faults: Sequence[FlaggedRows] = ()
    scores: Scores | None = None
    loss_arguments: ValidatedBatch | None = None  # if the block is a whole call of a loss
    readings: Sequence[Reading | None] | None = None  # a model's greedy decodings
    texts: Sequence[str] | None = None  # the transcripts, in a block that has no manifest

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def min_frames(self) -> np.ndarray:
        """Return the number of frames that each label needs."""
        return self.labels.lengths + self.labels.repeats

    @cached_property
    def judged(self) -> np.ndarray:
        """Return a mask of the samples whose label and frames are both known."""
        return (self.frames >= 0) & ~self.unreadable

    @cached_property
    def too_short(self) -> np.ndarray:
        """Return a mask of the inputs too short for the model. Only a manifest can have any."""
        return np.zeros(len(self), bool)

    @cached_property
    def frames_estimated(self) -> np.ndarray:
        """Return a mask of the samples whose frame count is an estimate, which gives no error."""
        return np.zeros(len(self), bool)

    @cached_property
    def feasible(self) -> np.ndarray:
        """Return a mask of the samples that are judged, and whose label fits their frames."""
        return (self.frames >= self.min_frames) & ~self.unreadable & ~self.too_short

    @property
    def all_read(self) -> tuple[Labels, Places]:
        """Return the labels and places of all rows, including those that the trainer drops."""
        return self.labels, self.places

    def text(self, row: int) -> str | None:
        """Return a sample's transcript as it was written, if it has one."""
        return None if self.texts is None else self.texts[row]

    def media(self, row: int) -> Media | None:
        """Return the audio or image that a report can show for a sample, if there is any."""
        return None

    def keys(self) -> Column:
        """Return the text that identifies each sample in a baseline. It must never change."""
        names = [""] * len(self) if self.places.names is None else self.places.names.to_pylist()
        keys = [f"{name} {self.labels.row_ids(n).tolist()}" for n, name in enumerate(names)]
        return pa.array(keys, pa.string())

    def samples(self, with_keys: bool = False) -> SampleBlock:
        """Return the per-sample columns that a report keeps."""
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
        keys = self.keys() if with_keys else None
        texts = None if self.texts is None else pa.array(self.texts, pa.string())
        return SampleBlock(pa.table(columns), self.places.file, keys, texts, media=self.media)


BlockType = TypeVar("BlockType", bound=Block, covariant=True)


class Source(Protocol[BlockType]):
    """Samples to audit. `settings`, `notes` and `summary` are read after the last block."""

    def blocks(self, progress: Progress) -> Iterator[BlockType]:
        """Yield all samples in order, in one pass."""

    @property
    def files(self) -> Sequence[Path]:
        """Return the files that are read, apart from media. No output may replace one."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Return what was given or inferred, for the report's header."""

    @property
    def notes(self) -> Sequence[str]:
        """Return remarks for the report's header."""

    @property
    def summary(self) -> Mapping[str, Any]:
        """Return the source's own entries for the report's summary."""
