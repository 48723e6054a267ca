"""A block of manifest rows once they are measured. The checks read only this."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from operator import attrgetter

import numpy as np
import pyarrow as pa

from ctcaudit.labels import Labeler, Labels
from ctcaudit.media.locate import Locator
from ctcaudit.media.stored import UNKNOWN, ByteRange, Measurement, MediaKind, StoredMedia
from ctcaudit.models import FrameRule, at_speed, resample, to_samples
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.results.findings import Media

NORMAL_SPEED = Fraction(1)
LARGEST_KEPT_BYTES = 1 << 20  # of embedded media, which a listed finding holds in memory


@dataclass(frozen=True)
class Files:
    """The media of a block. Rows that share a file share an entry, and the last two are for none.

    sources: where each entry is; None if it is embedded in its row.
    index:   each row's entry.
    """

    kind: MediaKind
    locator: Locator
    sources: list[str | ByteRange | None]
    found: list[Measurement]
    index: np.ndarray
    _columns: dict[str, np.ndarray] = field(default_factory=dict)

    def column(self, name: str) -> np.ndarray:
        """One numeric field of `Measurement`, for each row."""
        if name not in self._columns:
            values = map(attrgetter(name), self.found)
            self._columns[name] = np.fromiter(values, np.int64, len(self.found))[self.index]
        return self._columns[name]

    def having(self, code: str) -> np.ndarray:
        """Whether each row's file has this fault."""
        mask = np.zeros(len(self.found), bool)
        mask[[number for number in self._faulty if self.found[number].code == code]] = True
        return mask[self.index]

    def of(self, row: int) -> Measurement:
        return self.found[int(self.index[row])]

    @cached_property
    def _faulty(self) -> list[int]:
        return [number for number, found in enumerate(self.found) if found.code]


@dataclass(frozen=True)
class Clips:
    """Each row's audio, or its segment of it. Integers are -1 and floats NaN where unknown.

    samples:  at `rate`. Where only this is known, it is taken to be at the model's rate.
    stated:   seconds, for the rows with no count of samples.
    rounding: the most by which a length taken from a rounded duration may be off, in seconds.
    start:    of the segment, in seconds; NaN for a whole file.
    overrun:  the seconds by which the segment passes the end of its file.
    """

    samples: np.ndarray
    rate: np.ndarray
    stated: np.ndarray
    rounding: np.ndarray
    start: np.ndarray
    overrun: np.ndarray

    def samples_at(self, model_rate: int) -> np.ndarray:
        sizes = self.samples.copy()
        other = np.flatnonzero((sizes > 0) & (self.rate > 0) & (self.rate != model_rate))
        sizes[other] = resample(sizes[other], self.rate[other], model_rate)
        timed = (sizes < 0) & ~np.isnan(self.stated)
        sizes[timed] = to_samples(self.stated[timed], model_rate)
        return sizes

    def seconds(self, model_rate: int) -> np.ndarray:
        rate = np.where(self.rate > 0, self.rate, model_rate)
        counted = (self.samples >= 0) & ((self.rate > 0) | np.isnan(self.stated))
        return np.where(counted, self.samples / rate, self.stated)


@dataclass(frozen=True)
class Pictures:
    """Each row's image or crop, -1 where unknown. `rotated`: EXIF asks to swap the two."""

    width: np.ndarray
    height: np.ndarray
    rotated: np.ndarray

    def as_loaded(self, exif: bool) -> tuple[np.ndarray, np.ndarray]:
        turn = self.rotated & exif
        return np.where(turn, self.height, self.width), np.where(turn, self.width, self.height)


@dataclass(frozen=True)
class Inputs:
    """The sizes of a block's inputs, whatever the model. None where the block has no such thing."""

    count: int
    clips: Clips | None = None
    pictures: Pictures | None = None
    features: np.ndarray | None = None
    frames: np.ndarray | None = None  # the manifest's own column
    files: Files | None = None

    def sizes(self, rule: FrameRule) -> tuple[np.ndarray, np.ndarray | None]:
        """What `rule` is given: sizes in its unit, -1 where unknown, and the heights of images."""
        if rule.unit == "samples" and self.clips:
            return self.clips.samples_at(rule.sample_rate), None
        if rule.unit == "features" and self.features is not None:
            return self.features, None
        if rule.unit == "pixels" and self.pictures:
            width, height = self.pictures.as_loaded(rule.exif)
            if rule.needs_height:
                return np.where(height < 0, UNKNOWN, width), height
            return width, np.where(height < 0, rule.min_height, height)
        return np.full(self.count, UNKNOWN), None

    def frames_under(self, rule: FrameRule | None, speed: Fraction = NORMAL_SPEED) -> np.ndarray:
        """Output frames, -1 where unknown. Without a rule they come from the manifest."""
        if rule is None:
            stated = np.full(self.count, UNKNOWN) if self.frames is None else self.frames
            return sped_up(stated, speed)
        if rule.constant is not None:
            return np.full(self.count, rule.constant)
        sizes, heights = self.sizes(rule)
        unknown = sizes < 0
        if unknown.all():
            frames = sizes
        else:
            frames = np.where(unknown, UNKNOWN, rule.frames(sped_up(sizes, speed), heights))
        if rule.unit == "samples" and self.features is not None and unknown.any():
            after_front_end = rule.for_unit("features")
            if after_front_end:
                return np.where(unknown, self.frames_under(after_front_end, speed), frames)
        return frames


def sped_up(sizes: np.ndarray, speed: Fraction) -> np.ndarray:
    return sizes if speed == 1 else np.where(sizes < 0, UNKNOWN, at_speed(sizes, speed))


@dataclass(frozen=True)
class Measured:
    """N samples. Rows that --unknown skip-sample discards are gone, and marked in `skipped`.

    rows:   the manifest's columns.
    bad:    the rows that cannot be read. Their labels and frames mean nothing.
    frames: at the worst speed; -1 where unknown.
    tokens: for the counts of tokens: the labels and rows from before any were discarded.
    """

    file: str
    rows: pa.Table
    bad: np.ndarray
    labeler: Labeler
    labels: Labels
    inputs: Inputs
    rule: FrameRule | None
    speed: Fraction
    frames: np.ndarray
    skipped: np.ndarray
    tokens: tuple[Labels, pa.Table] = field(repr=False)

    def __len__(self) -> int:
        return len(self.bad)

    @cached_property
    def audio_rule(self) -> FrameRule | None:
        """The rule, if the frames depend on a count of audio samples."""
        rule = self.rule
        return rule if rule and rule.unit == "samples" and rule.constant is None else None

    @cached_property
    def min_frames(self) -> np.ndarray:
        return self.labels.lengths + self.labels.repeats

    @cached_property
    def judged(self) -> np.ndarray:
        return (self.frames >= 0) & ~self.bad

    @cached_property
    def feasible(self) -> np.ndarray:
        """False also where a row is not `judged`."""
        return (self.frames >= self.min_frames) & (self.frames > 0) & ~self.bad

    @cached_property
    def seconds(self) -> np.ndarray | None:
        """NaN where unknown; None for a block without audio."""
        rate = self.rule.sample_rate if self.rule else DEFAULT_SAMPLE_RATE
        return self.inputs.clips.seconds(rate) if self.inputs.clips else None

    def cell(self, name: str, row: int) -> object:
        return self.rows[name][row].as_py() if name in self.rows.schema.names else None

    def source(self, row: int) -> StoredMedia | None:
        """A row's media, if it was looked for and has a size."""
        files = self.inputs.files
        if files is None or max(files.of(row).samples, files.of(row).width) < 0:
            return None
        source = files.sources[files.index[row]] or self.cell("media", row)
        assert source is None or isinstance(source, str | bytes | ByteRange)
        return source

    def segment(self, row: int) -> tuple[float, float] | None:
        """The start and end of a row's segment, in seconds."""
        clips, seconds = self.inputs.clips, self.seconds
        if clips is None or seconds is None or np.isnan(clips.start[row] + seconds[row]):
            return None
        return float(clips.start[row]), float(clips.start[row] + seconds[row])

    def media(self, row: int) -> Media | None:
        """What a report may show of a row."""
        source, files = self.source(row), self.inputs.files
        cropped = self.cell("crop_width", row) is not None  # the page would say little of the line
        if files is None or source is None or cropped:
            return None
        if isinstance(source, ByteRange):
            return Media(files.kind, source.path, self.segment(row), span=source[1:])
        if isinstance(source, bytes) and len(source) > LARGEST_KEPT_BYTES:
            return None
        return Media(files.kind, source, self.segment(row))
