"""A frame rule: the unit of a model's input, and the stages that turn its size into frames."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules.stages import FEATURE_KINDS, Sizes, bounded, format_stages
from ctcaudit.util.hub import ModelFiles

Unit = Literal["samples", "features", "pixels"]

DEFAULT_SAMPLE_RATE = 16000
_LARGEST_INPUT = 2**30  # 18 hours at 16 kHz
_LARGEST_FLAT_INPUT = 2**16


class Step(Protocol):
    """A stage, or something that stands in for stages. `str()` describes it."""

    @property
    def kind(self) -> str:
        """The name of the stage's kind, such as `conv`."""

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        """The lengths that come out. `heights` are those of images, for a step that scales."""


@dataclass(frozen=True)
class FrameRule:
    """How many frames a model emits.

    `units` lists what the first stage can be given, best first. A preset has one; a bare list
    of stages fits several, and the dataset decides through `for_unit`.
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
    caveats: tuple[str, ...] = ()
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

    @property
    def constant(self) -> int | None:
        """The frames of every sample, if the input's size does not matter."""
        if any(stage.kind == "fixed" for stage in self.stages):
            return self.frames_of(_LARGEST_INPUT, self.min_height)
        return None

    @property
    def frames_per_second(self) -> float | None:
        """The rate on long clips, for stages that take samples."""
        if self.unit != "samples" or self.constant is not None or self._runs_function:
            return None
        span = 1280 * self.sample_rate  # a multiple of the usual strides, so that ends cancel
        return (self.frames_of(2 * span) - self.frames_of(span)) / 1280

    def for_unit(self, unit: Unit) -> "FrameRule | None":
        """This rule for inputs measured in `unit`, or None if it cannot take them.

        Given feature frames, a rule with a front end starts after it.
        """
        if unit in self.units:
            return replace(self, units=(unit,))
        kinds = [stage.kind for stage in self.stages]
        if unit == "features" and kinds and kinds[0] in FEATURE_KINDS:
            return replace(self, units=(unit,), stages=self.stages[1:])
        return None

    def frames(self, sizes: np.ndarray, heights: np.ndarray | None = None) -> np.ndarray:
        """Output frames, int64 of shape (N,), for sizes in `unit`. An empty input gives 0.

        A size that the user's function raises for gives -1.
        """
        sizes = bounded(sizes)
        usable = sizes > 0
        if heights is not None:
            heights = np.asarray(heights, np.int64)
            usable &= heights >= self.min_height
        sizes = sizes * usable
        failed = np.zeros(sizes.shape, bool)
        for stage in self.stages:
            sizes = stage.apply(sizes, heights)
            if stage.kind.endswith("function"):
                failed |= sizes < 0
        return np.where(failed, -1, sizes * usable)

    def frames_of(self, size: int, height: int | None = None) -> int:
        """`frames` for one input."""
        if size <= 0 or (height is not None and height < self.min_height):
            return 0
        return self.trace(size, height)[-1][1] if self.stages else size

    def trace(self, size: int, height: int | None = None) -> list[tuple[str, int]]:
        """Each stage, with the size that leaves it."""
        steps = []
        for stage in self.stages:
            size = int(stage.apply(size, height))
            steps.append((str(stage), size))
        return steps

    def smallest_input(self, frames: int, height: int | None = None) -> int | None:
        """The least size that gives at least `frames`, or None if no size does."""

        def probe(size: int) -> int:
            try:
                return self.frames_of(size, height)
            except InputError:  # a function that runs the model fails on sizes that are too small
                return 0

        # A function may allocate its input, so give it up as soon as it has stopped growing.
        patience = _LARGEST_FLAT_INPUT if self._runs_function else _LARGEST_INPUT
        enough = 1
        while (reached := probe(enough)) < frames:
            if enough >= _LARGEST_INPUT or (enough >= patience and reached == probe(enough // 4)):
                return None
            enough *= 2
        sizes = range(enough // 2 + 1, enough + 1)
        return sizes[bisect_left(sizes, frames, key=probe)]

    def describe(self) -> str:
        """One line for a report's header."""
        if self.constant is not None:
            return f"{self.name} ({self.constant:,} for every sample)"
        source = {
            "samples": f"samples at {self.sample_rate} Hz",
            "features": "feature frames",
            "pixels": f"pixels of width, EXIF rotation {'applied' if self.exif else 'ignored'}",
        }[self.unit]
        stages = f"{format_stages(self.stages)}, " if self.inferred else ""
        return f"{self.name} ({stages}from {source})"
