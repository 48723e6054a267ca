"""Whether each label fits its frames, and how much input it would take."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ctcaudit.checks.excerpts import label_excerpt, repeats_excerpt
from ctcaudit.checks.measured import Measured, sped_up
from ctcaudit.models import FrameRule, to_samples
from ctcaudit.results.findings import Finding, Flags, too_few_frames
from ctcaudit.wording import counted

_FIX = "Check its transcript, or drop it."


class Fit:
    """The checks that compare frames with labels, for one block."""

    def __init__(self, block: Measured) -> None:
        self._block = block

    def flags(self, margin: int = 0) -> Iterator[Flags]:
        block = self._block
        failing = np.flatnonzero(block.judged & ~block.feasible)
        empty = block.frames[failing] == 0
        short = failing[~empty]
        lacking = block.min_frames[short] - block.frames[short]
        yield Flags("too-few-frames", short, self._too_few_frames, lacking)
        yield Flags("input-too-short", failing[empty], self._input_too_short)
        if margin:
            spare = block.frames - block.min_frames
            tight = np.flatnonzero(block.feasible & (spare < margin))
            yield Flags("tight-fit", tight, lambda row: self._tight(row, margin), -spare[tight])

    def might_not_fit(self) -> np.ndarray:
        """The feasible rows that would not be at the low end of their duration's rounding."""
        block = self._block
        if self._rounding is None:
            return np.zeros(0, np.int64)
        fewest = self._frames_with_rounding(-1)
        shaky = (fewest < block.min_frames) | (fewest == 0)
        return np.flatnonzero(block.feasible & (self._rounding > 0) & shaky)

    def too_long_for_duration(self) -> np.ndarray:
        """The rows that fit their audio, but not the part of it that their duration states."""
        block, clips = self._block, self._block.inputs.clips
        rule = block.audio_rule
        if rule is None or clips is None or block.inputs.files is None:
            return np.zeros(0, np.int64)
        rows = np.flatnonzero(block.feasible & ~np.isnan(clips.stated) & np.isnan(clips.start))
        rows = rows[block.inputs.files.column("samples")[rows] >= 0]
        if not len(rows):
            return rows
        frames = rule.frames(sped_up(to_samples(clips.stated[rows], rule.sample_rate), block.speed))
        return rows[frames < block.min_frames[rows]]

    @cached_property
    def _sizes(self) -> tuple[np.ndarray, np.ndarray | None]:
        assert self._block.rule is not None
        return self._block.inputs.sizes(self._block.rule)

    @cached_property
    def _rounding(self) -> np.ndarray | None:
        clips = self._block.inputs.clips
        if self._block.audio_rule is None or clips is None:
            return None
        return clips.rounding if clips.rounding.any() else None

    @cached_property
    def _most_frames(self) -> np.ndarray:
        return self._frames_with_rounding(1)

    def _frames_with_rounding(self, sign: int) -> np.ndarray:
        rule = self._block.rule
        assert rule is not None and self._rounding is not None
        sizes = self._sizes[0] + sign * to_samples(self._rounding, rule.sample_rate)
        return rule.frames(sped_up(np.maximum(sizes, 0), self._block.speed))

    def _too_few_frames(self, row: int) -> Finding:
        block, labels = self._block, self._block.labels
        finding = too_few_frames(
            int(labels.lengths[row]),
            int(labels.repeats[row]),
            int(block.frames[row]),
            hint=self._remedy(row, int(block.min_frames[row]), _FIX),
            excerpt=repeats_excerpt(block.labeler, labels, row),
            media=block.media(row),
        )
        return self._qualified(finding, row)

    def _input_too_short(self, row: int) -> Finding:
        block = self._block
        finding = Finding(
            "input-too-short",
            "has 0 frames",
            self._remedy(row, 1, "Drop it, or pad it.") if block.rule else "",
            details=self._counts(row),
            excerpt=label_excerpt(block.labeler, block.labels, row),
            media=block.media(row),
        )
        return self._qualified(finding, row)

    def _tight(self, row: int, margin: int) -> Finding:
        block = self._block
        needed, frames = int(block.min_frames[row]), int(block.frames[row])
        return Finding(
            "tight-fit",
            f"needs {counted(needed, 'frame')} and has {frames:,}{self._at_speed}: "
            f"{frames - needed:,} to spare, under the margin of {margin:,}",
            self._remedy(row, needed + margin, "Keep it out of augmentation that shortens it.")
            if block.rule
            else "",
            details=self._counts(row),
            excerpt=repeats_excerpt(block.labeler, block.labels, row),
            media=block.media(row),
        )

    def _counts(self, row: int) -> dict[str, int]:
        block = self._block
        return {
            "label_length": int(block.labels.lengths[row]),
            "repeats": int(block.labels.repeats[row]),
            "min_frames": int(block.min_frames[row]),
            "frames": int(block.frames[row]),
        }

    @property
    def _at_speed(self) -> str:
        return "" if self._block.speed == 1 else f" at speed {float(self._block.speed):g}"

    def _qualified(self, finding: Finding, row: int) -> Finding:
        """Say what the verdict rests on, where that is not the input itself."""
        message, details = finding.message + self._at_speed, finding.details
        if self._rounding is not None and self._rounding[row]:
            most = int(self._most_frames[row])
            if most >= max(self._block.min_frames[row], 1):
                step = f"{2 * self._rounding[row]:g} s"
                message += f"; its duration is rounded to {step}, so it may have up to {most:,}"
                details = {**details, "frames_at_most": most}
        return replace(finding, message=message, details=details)

    def _remedy(self, row: int, frames: int, action: str) -> str:
        """How large the input must be to give `frames`, in the user's units."""
        block, rule = self._block, self._block.rule
        if rule is None:
            lacking = counted(frames - int(block.frames[row]), "frame")
            return f"The input is {lacking} short{self._at_speed}. {action}"
        if rule.constant is not None:
            return f"{rule.name} gives {counted(rule.constant, 'frame')} at any size. {action}"
        sizes, heights = self._sizes
        size, height = int(sizes[row]), None if heights is None else int(heights[row])
        if size < 0 and block.inputs.features is not None:
            rule, size = rule.for_unit("features") or rule, int(block.inputs.features[row])
        if height is not None and height < rule.min_height:
            least_height = counted(rule.min_height, "pixel")
            return (
                f"{rule.name} needs a height of {least_height}; this image has {height}. {action}"
            )
        stages: Any = rule.stages
        least = _smallest_input(stages, frames, height if rule.needs_height else None)
        if least is None:
            return f"{rule.name} never gives {counted(frames, 'frame')}, at any size. {action}"
        sizes_in_words = _compare(rule, math.ceil(least * block.speed), size, height)
        gives = f"{rule.name} gives {counted(frames, 'frame')}{self._at_speed}"
        return f"{gives} from {sizes_in_words}. {action}"


def _compare(rule: FrameRule, least: int, size: int, height: int | None) -> str:
    if rule.unit == "samples":
        # Rounded apart, so that the two never look equal and the first is really enough.
        enough, actual = -(-least * 1000 // rule.sample_rate), size * 1000 // rule.sample_rate
        return f"{enough / 1000:.3f} s; this clip is {actual / 1000:.3f} s"
    if rule.unit == "features":
        return f"{counted(least, 'feature frame')}; this sample has {size:,}"
    at_height = f" at a height of {height:,}" if rule.needs_height else ""
    return f"a width of {counted(least, 'pixel')}{at_height}; this image is {size:,} wide"


@lru_cache(maxsize=1 << 16)
def _smallest_input(stages: Any, frames: int, height: int | None) -> int | None:
    """The search is slow, and findings ask the same few questions again and again."""
    return FrameRule("", ("samples",), stages).smallest_input(frames, height)
