"""How large an input must be to give some number of frames, in the user's own units."""

import math
from functools import lru_cache
from typing import Any

from ctcaudit.frame_rules import FrameRule
from ctcaudit.sources.block import Block
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.wording import counted


def at_speed(block: Block) -> str:
    """` at speed 1.1`, or nothing if the frames are those of the input as it is."""
    speed = block.speed if isinstance(block, ManifestBlock) else 1
    return "" if speed == 1 else f" at speed {float(speed):g}"


def needed_input(block: Block, row: int, frames: int) -> str:
    """A sentence for a hint."""
    if not isinstance(block, ManifestBlock) or block.rule is None:
        lacking = counted(frames - int(block.frames[row]), "frame")
        return f"The input is {lacking} short{at_speed(block)}."
    if block.rule.constant is not None:
        return f"{block.rule.name} gives {counted(block.rule.constant, 'frame')} at any size."
    given = block.input_size(row)
    assert given is not None
    rule, size, height = given
    if height is not None and height < rule.min_height:
        least_height = counted(rule.min_height, "pixel")
        return f"{rule.name} needs a height of {least_height}; this image has {height}."
    stages: Any = rule.stages
    least = _smallest_input(stages, frames, height if rule.needs_height else None)
    if least is None:
        return f"{rule.name} never gives {counted(frames, 'frame')}, at any size."
    sizes = _compare(rule, math.ceil(least * block.speed), size, height)
    is_upright = rule.needs_height and height is not None and height > 2 * size
    vertical = " If it is a vertical line, rotate it." if is_upright else ""
    return f"{rule.name} gives {counted(frames, 'frame')}{at_speed(block)} from {sizes}.{vertical}"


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
