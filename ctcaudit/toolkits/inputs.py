"""The measured sizes of a block's inputs, and their frame counts under a rule."""

from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.frame_rules import FrameRule, at_speed, resample, to_samples
from ctcaudit.media.locate import Locator
from ctcaudit.media.stored import UNKNOWN, ByteRange, Measurement, MediaKind

NORMAL_SPEED = Fraction(1)
MEDIA_FAULTS = ("missing-media", "unreadable-media", "truncated-media")


class InputSize(NamedTuple):
    """One sample's size before any change of speed, and the rule that takes it."""

    rule: FrameRule
    size: int
    height: int | None


@dataclass(frozen=True)
class MediaFiles:
    """The media files of a block, with one entry for each distinct file.

    sources: where each entry is stored; None if it is embedded in its row.
    found:   each entry's measurement. The last two entries stand for rows that have no file.
    index:   each row's entry.
    """

    kind: MediaKind
    locator: Locator
    sources: list[str | ByteRange | None]
    found: list[Measurement]
    index: np.ndarray
    _columns: dict[str, np.ndarray] = field(default_factory=dict)

    def column(self, name: str) -> np.ndarray:
        """Return one numeric field of `Measurement` for each row."""
        if name not in self._columns:
            values = map(attrgetter(name), self.found)
            self._columns[name] = np.fromiter(values, np.int64, len(self.found))[self.index]
        return self._columns[name]

    def having(self, code: str) -> np.ndarray:
        """Return a mask of the rows whose file has the fault `code`."""
        mask = np.zeros(len(self.found), bool)
        mask[[number for number in self._with_code if self.found[number].code == code]] = True
        return mask[self.index]

    @cached_property
    def faulty(self) -> np.ndarray:
        """A mask of the rows whose file is missing, unreadable or truncated."""
        return np.logical_or.reduce([self.having(code) for code in MEDIA_FAULTS])

    def of(self, row: int) -> Measurement:
        """Return the measurement of one row's file."""
        return self.found[int(self.index[row])]

    @cached_property
    def _with_code(self) -> list[int]:
        return [number for number, found in enumerate(self.found) if found.code]


@dataclass(frozen=True)
class Clips:
    """The length of each row's audio clip or segment. Unknown values are -1, or NaN for floats.

    samples:   at `rate`. If the rate is unknown, it is assumed to be the model's.
    stated:    the duration in seconds, for rows that have no count of samples.
    rounding:  the largest error of a length that comes from a rounded duration, in seconds.
    whole:     the manifest's duration for a whole file, in seconds; NaN for a segment.
    start:     the segment's start, in seconds; NaN for a whole file.
    overrun:   the seconds by which the segment passes the end of its file.
    resampled: the exact length that a trainer's loader produces at the model's rate.
    capped:    whether that loader reads at most the stated duration, so rounding only shortens.
    """

    samples: np.ndarray
    rate: np.ndarray
    stated: np.ndarray
    rounding: np.ndarray
    whole: np.ndarray
    start: np.ndarray
    overrun: np.ndarray
    resampled: np.ndarray | None = None
    capped: bool = False

    def samples_at(self, model_rate: int) -> np.ndarray:
        """Return each clip's number of samples after resampling to the model's rate."""
        if self.resampled is not None:
            return self.resampled
        sizes = self.samples.copy()
        other = np.flatnonzero((sizes > 0) & (self.rate > 0) & (self.rate != model_rate))
        sizes[other] = resample(sizes[other], self.rate[other], model_rate)
        timed = (sizes < 0) & ~np.isnan(self.stated)
        sizes[timed] = to_samples(self.stated[timed], model_rate)
        return sizes

    def seconds(self, model_rate: int) -> np.ndarray:
        """Return each clip's duration in seconds."""
        rate = np.where(self.rate > 0, self.rate, model_rate)
        counted = (self.samples >= 0) & ((self.rate > 0) | np.isnan(self.stated))
        return np.where(counted, self.samples / rate, self.stated)


@dataclass(frozen=True)
class Pictures:
    """The size of each row's image or crop, -1 if unknown. `rotated`: EXIF swaps the two sides."""

    width: np.ndarray
    height: np.ndarray
    rotated: np.ndarray

    def as_loaded(self, exif: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the widths and heights, with EXIF rotation applied if `exif` is true."""
        turn = self.rotated & exif
        return np.where(turn, self.height, self.width), np.where(turn, self.width, self.height)


@dataclass(frozen=True)
class Inputs:
    """The sizes of a block's inputs. A field is None if the block has no input of that kind."""

    count: int
    clips: Clips | None = None
    pictures: Pictures | None = None
    features: np.ndarray | None = None
    frames: np.ndarray | None = None  # the manifest's own column
    files: MediaFiles | None = None

    def take(self, kept: np.ndarray) -> "Inputs":
        """Return the rows where the mask `kept` is true."""
        files = self.files and replace(self.files, index=self.files.index[kept], _columns={})
        return replace(
            _rows_of(self, kept),
            count=int(kept.sum()),
            clips=self.clips and _rows_of(self.clips, kept),
            pictures=self.pictures and _rows_of(self.pictures, kept),
            files=files,
        )

    def sizes(self, rule: FrameRule) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the sizes in the unit of `rule` (-1 if unknown), and the heights of images."""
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
        """Return the output frames, -1 where unknown. Without a rule, use the manifest's column."""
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
    """Return the sizes at another playback speed. Unknown sizes stay unknown."""
    return sizes if speed == 1 else np.where(sizes < 0, UNKNOWN, at_speed(sizes, speed))


def _rows_of(columns: Any, kept: np.ndarray) -> Any:
    """Return a copy of a dataclass with the mask `kept` applied to each of its arrays."""
    values = {each.name: getattr(columns, each.name) for each in fields(columns)}
    arrays = {name: value[kept] for name, value in values.items() if isinstance(value, np.ndarray)}
    return replace(columns, **arrays)
