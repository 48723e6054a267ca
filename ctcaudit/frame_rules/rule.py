"""A frame rule: the unit of a model's input, and the stages that turn its size into frames."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.stages import FEATURE_KINDS, Sizes, bounded, format_stages, merged
from ctcaudit.util.hub import ModelFiles

Unit = Literal["samples", "features", "pixels"]

DEFAULT_SAMPLE_RATE = 16000
_LARGEST_INPUT = 2**30  # 18 hours at 16 kHz
_LARGEST_FLAT_INPUT = 2**16


class Step(Protocol):
    """One step of a frame rule: a stage, or an object that acts as one. `str()` describes it."""

    @property
    def kind(self) -> str:
        """The name of the stage's kind, such as `conv`."""

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        """Return the lengths after this step. A step that scales images also needs `heights`."""


@dataclass(frozen=True)
class FrameRule:
    """A rule that gives the number of frames that a model emits for each input size.

    `units` lists the units that the first stage accepts, the preferred one first. A preset has one.
    A bare list of stages accepts several, and `for_unit` selects the dataset's.
    """

    name: str
    units: tuple[Unit, ...]
    stages: tuple[Step, ...]
    sample_rate: int = DEFAULT_SAMPLE_RATE
    exif: bool = False  # whether the loader turns an image as its EXIF tag says
    min_height: int = 1
    blank: int | Literal["last"] | None = None
    classes: int | None = None  # the size of the output layer, blank included
    files: ModelFiles | None = None  # where the model's tokenizer may be found
    caveats: tuple[str, ...] = ()  # one that could make a pass wrong is a `LeftOut`
    inferred: bool = False  # the stages were read from a file, so the header spells them out
    summary: str = ""

    @property
    def unit(self) -> Unit:
        """The unit that the rule prefers."""
        return self.units[0]

    @property
    def needs_height(self) -> bool:
        """Whether the frames depend on an image's height as well as its width."""
        return any(stage.kind in ("resize", "image-function") for stage in self.stages)

    @property
    def _runs_function(self) -> bool:
        return any(stage.kind.endswith("function") for stage in self.stages)

    @cached_property
    def _merged_stages(self) -> list[Step]:
        """Stages that give the same frames in fewer passes over the sizes."""
        stages = list(self.stages[:1])
        for stage in self.stages[1:]:
            both = merged(stages[-1], stage)
            stages[-1:] = [both] if both else [stages[-1], stage]
        return stages

    @property
    def constant(self) -> int | None:
        """The frame count of every sample, or None if it depends on the input's size."""
        if any(stage.kind == "fixed" for stage in self.stages):
            return self.frames_of(_LARGEST_INPUT, self.min_height)
        return None

    @property
    def frames_per_second(self) -> float | None:
        """The frame rate on long clips, or None if the rule has no steady rate over audio."""
        if self.unit != "samples" or self.constant is not None or self._runs_function:
            return None
        span = 1280 * self.sample_rate  # a multiple of the usual strides, so that ends cancel
        return (self.frames_of(2 * span) - self.frames_of(span)) / 1280

    def for_unit(self, unit: Unit) -> "FrameRule | None":
        """Return this rule for inputs measured in `unit`, or None if it cannot take them.

        For feature frames, the rule's front end is skipped.
        """
        if unit in self.units:
            return replace(self, units=(unit,))
        kinds = [stage.kind for stage in self.stages]
        if unit == "features" and kinds and kinds[0] in FEATURE_KINDS:
            return replace(self, units=(unit,), stages=self.stages[1:])
        return None

    def frames(self, sizes: np.ndarray, heights: np.ndarray | None = None) -> np.ndarray:
        """Return the output frames, int64 of shape (N,), for sizes in `unit`.

        An empty input gives 0, and a size for which the user's function raises gives -1.
        """
        sizes = bounded(sizes)
        usable = sizes > 0
        if heights is not None:
            heights = np.asarray(heights, np.int64)
            usable &= heights >= self.min_height
        sizes = sizes * usable
        failed = np.zeros(sizes.shape, bool)
        for stage in self._merged_stages:
            sizes = stage.apply(sizes, heights)
            if stage.kind.endswith("function"):
                failed |= sizes < 0
        return np.where(failed, -1, sizes * usable)

    def frames_of(self, size: int, height: int | None = None) -> int:
        """Return the output frames for one input."""
        if size <= 0 or (height is not None and height < self.min_height):
            return 0
        for stage in self._merged_stages:
            size = int(stage.apply(size, height))
        return size

    def trace(self, size: int, height: int | None = None) -> list[tuple[str, int]]:
        """Return each stage's description with the size after that stage."""
        steps = []
        for stage in self.stages:
            size = int(stage.apply(size, height))
            steps.append((str(stage), size))
        return steps

    def smallest_input(self, frames: int, height: int | None = None) -> int | None:
        """Return the smallest size that gives at least `frames`, or None if no size does."""

        def probe(size: int) -> int:
            try:
                return self.frames_of(size, height)
            except InputError:  # a function that runs the model fails on sizes that are too small
                return 0

        # A function may allocate its input, so stop searching once its result stops growing.
        flat = _LARGEST_FLAT_INPUT if self._runs_function else _LARGEST_INPUT
        enough = 1
        while (reached := probe(enough)) < frames:
            if enough >= _LARGEST_INPUT or (enough >= flat and reached == probe(enough // 4)):
                return None
            enough *= 2
        sizes = range(enough // 2 + 1, enough + 1)
        return sizes[bisect_left(sizes, frames, key=probe)]

    def describe(self) -> str:
        """Describe the rule in one line, for a report's header."""
        if self.constant is not None:
            return f"{self.name} ({self.constant:,} for every sample)"
        source = {
            "samples": f"samples at {self.sample_rate} Hz",
            "features": "feature frames",
            "pixels": f"pixels of width, EXIF rotation {'applied' if self.exif else 'ignored'}",
        }[self.unit]
        stages = f"{format_stages(self.stages)}, " if self.inferred else ""
        return f"{self.name} ({stages}from {source})"


def custom_rule(name: str, stages: tuple[Step, ...], rate: int = DEFAULT_SAMPLE_RATE) -> FrameRule:
    """Return a rule made of the user's stages or function. The first step may fix its unit."""
    units: tuple[Unit, ...] = ("samples", "features", "pixels")
    if stages[0].kind in FEATURE_KINDS:
        units = ("samples",)
    elif stages[0].kind in ("resize", "image-function"):
        units = ("pixels",)
    return FrameRule(name, units, stages, rate)


@dataclass(frozen=True)
class _TimeStep:
    """A step like `div` whose divisor may be a fractional number of samples."""

    samples: Fraction
    kind = "time"

    def __str__(self) -> str:
        return f"div:s={float(self.samples):g}"

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        return sizes * self.samples.denominator // self.samples.numerator


def time_rule(frame_ms: float, rate: int) -> FrameRule:
    """Return the rule for --frame-ms, which gives one frame for every `frame_ms` milliseconds."""
    samples = max(Fraction(frame_ms * rate / 1000).limit_denominator(10_000), Fraction(1, 10_000))
    caveat = "real models differ by a frame or two, which --model counts exactly"
    name = f"--frame-ms {frame_ms:g}, approximate"
    return FrameRule(name, ("samples",), (_TimeStep(samples),), rate, caveats=(caveat,))
