"""Check that each sample has enough frames for its label, and explain those that do not."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.excerpts import label_excerpt, repeats_excerpt
from ctcaudit.checks.lengths import InputLengthCheck, PaddingCheck
from ctcaudit.ctc.targets import INT64_AS_INT32_HINT, looks_like_int64_as_int32
from ctcaudit.frame_rules import FrameRule
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.sources.block import Block
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits import EstimatedFrames, Risk
from ctcaudit.util.wording import counted


@dataclass
class FitCheck(Check[Block]):
    """Flag labels that need more frames than they have, or have under `margin` frames to spare.

    `causes` are checks that see each block before this one. If one of them finds that the lengths
    themselves are wrong, its explanation becomes the hint.
    """

    margin: int = 0
    causes: Sequence[InputLengthCheck | PaddingCheck] = ()

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the labels that do not fit or barely fit, ranked by the frames that they lack."""
        failing = np.flatnonzero(block.judged & ~block.feasible & ~block.frames_estimated)
        short = failing[~block.too_short[failing]]
        lacking = block.min_frames[short] - block.frames[short]
        misread = block.loss_arguments is not None and looks_like_int64_as_int32(block.frames)
        blame = "" if misread else " ".join(each.blame for each in self.causes if each.blame)
        describe = partial(_too_few_frames, block, misread, blame)
        yield FlaggedRows("too-few-frames", short, describe, lacking)
        yield FlaggedRows(
            "input-too-short", failing[block.too_short[failing]], partial(_no_frames, block)
        )
        if self.margin:
            spare = block.frames - block.min_frames
            tight = np.flatnonzero(block.feasible & (spare < self.margin))
            yield FlaggedRows(
                "tight-fit", tight, partial(_tight_fit, block, self.margin), -spare[tight]
            )


def _too_few_frames(block: Block, lengths_misread: bool, blame: str, row: int) -> Finding:
    length, repeats, needed, frames = _counts(block, row).values()
    parts = f"{counted(length, 'label')} + {counted(repeats, 'repeat')}"
    if lengths_misread:
        advice = f"Look at the input lengths. {INT64_AS_INT32_HINT}"
    elif block.labels.blank_at[row] >= 0 or block.labels.out_of_range_at[row] >= 0:
        advice = "Correct this label's ids first: they count towards this."
    elif length <= frames:
        advice = "Equal neighbours need a blank between them: pad it, subsample less, or drop it."
    else:
        advice = "Check its transcript, or drop it."
    message = f"needs {counted(needed, 'frame')} ({parts}), has {frames:,}{_at_speed(block)}"
    hint = blame or f"{_needed_input(block, row, needed)} {advice}"
    return _with_rounding(_finding("too-few-frames", message, hint, block, row), block, row)


def _no_frames(block: Block, row: int) -> Finding:
    hint = f"{_needed_input(block, row, 1)} Drop it, or pad it." if _has_rule(block) else ""
    finding = _finding("input-too-short", f"has 0 frames{_at_speed(block)}", hint, block, row)
    return _with_rounding(replace(finding, excerpt=label_excerpt(block, row)), block, row)


def _tight_fit(block: Block, margin: int, row: int) -> Finding:
    needed, frames = int(block.min_frames[row]), int(block.frames[row])
    message = (
        f"needs {counted(needed, 'frame')} and has {frames:,}{_at_speed(block)}: "
        f"{frames - needed:,} to spare, under the margin of {margin:,}"
    )
    advice = "Keep it out of augmentation that shortens it."
    hint = f"{_needed_input(block, row, needed + margin)} {advice}" if _has_rule(block) else ""
    return _finding("tight-fit", message, hint, block, row)


def _finding(code: str, message: str, hint: str, block: Block, row: int) -> Finding:
    """Return a finding with the sample's counts, and its label with the repeats marked."""
    counts, excerpt = _counts(block, row), repeats_excerpt(block, row)
    return Finding(code, message, hint, details=counts, excerpt=excerpt)


def _has_rule(block: Block) -> bool:
    return isinstance(block, ManifestBlock) and block.rule is not None


def _counts(block: Block, row: int) -> dict[str, int]:
    return {
        "label_length": int(block.labels.lengths[row]),
        "repeats": int(block.labels.repeats[row]),
        "min_frames": int(block.min_frames[row]),
        "frames": int(block.frames[row]),
    }


def _with_rounding(finding: Finding, block: Block, row: int) -> Finding:
    """Extend the message if the rounding of a stated duration could change the verdict."""
    if not isinstance(block, ManifestBlock) or block.inputs.clips is None:
        return finding
    most = int(block.most_frames[row])
    if most < max(block.min_frames[row], 1):
        return finding
    step = f"{2 * block.inputs.clips.rounding[row]:g} s"
    message = f"{finding.message}; its duration is rounded to {step}, so it may have up to {most:,}"
    return replace(finding, message=message, details={**finding.details, "frames_at_most": most})


class RiskCheck(Check[ManifestBlock]):
    """Flag samples that may not fit, depending on something that is known only in training."""

    def block(self, block: ManifestBlock) -> Iterator[FlaggedRows]:
        """Flag each sample once, for the first risk that could change its verdict."""
        if not block.risks:
            return
        reasons = np.full(len(block), -1)
        for number, risk in enumerate(block.risks):
            if isinstance(risk, EstimatedFrames):
                affected = risk.rows & block.frames_estimated & block.judged & ~block.feasible
            else:
                frames, needed = _worst_case(block, risk)
                affected = block.feasible & (frames < np.maximum(needed, 1))
            reasons[affected & (reasons < 0)] = number
        rows = np.flatnonzero(reasons >= 0)
        lacking = block.min_frames[rows] - block.frames[rows]
        yield FlaggedRows("may-not-fit", rows, partial(_may_not_fit, block, reasons), lacking)


def _worst_case(
    block: ManifestBlock, risk: Risk, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest frames that each sample may have, and the most that it may need."""
    frames, needed = block.frames[rows], block.min_frames[rows]
    if risk.frames is not None:
        frames = np.where(risk.frames[rows] < 0, frames, risk.frames[rows])
    return frames, needed if risk.required is None else risk.required[rows]


def _may_not_fit(block: ManifestBlock, reasons: np.ndarray, row: int) -> Finding:
    risk = block.risks[reasons[row]]
    needed, frames = int(block.min_frames[row]), int(block.frames[row])
    if isinstance(risk, EstimatedFrames):
        rest = f"about {frames:,}{_at_speed(block)}: {risk.because}"
    else:
        fewest, most = (int(each[0]) for each in _worst_case(block, risk, slice(row, row + 1)))
        changes = [f"need up to {most:,}"] if most != needed else []
        changes += [f"have {fewest:,}"] if fewest != frames else []
        rest = f"{frames:,}{_at_speed(block)}, but may {' and '.join(changes)} {risk.when}"
    message = f"needs {counted(needed, 'frame')} and has {rest}"
    return _finding("may-not-fit", message, risk.hint, block, row)


def _at_speed(block: Block) -> str:
    """Return ` at speed 1.1`, or an empty string if the speed is not changed."""
    speed = block.speed if isinstance(block, ManifestBlock) else 1
    return "" if speed == 1 else f" at speed {float(speed):g}"


def _needed_input(block: Block, row: int, frames: int) -> str:
    """Return a sentence that states the input size needed for `frames`, in seconds or pixels."""
    if not isinstance(block, ManifestBlock) or block.rule is None:
        lacking = counted(frames - int(block.frames[row]), "frame")
        return f"The input is {lacking} short{_at_speed(block)}."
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
    sizes = _compare_sizes(rule, math.ceil(least * block.speed), size, height)
    is_upright = rule.needs_height and height is not None and height > 2 * size
    vertical = " If it is a vertical line, rotate it." if is_upright else ""
    return f"{rule.name} gives {counted(frames, 'frame')}{_at_speed(block)} from {sizes}.{vertical}"


def _compare_sizes(rule: FrameRule, least: int, size: int, height: int | None) -> str:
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
    """Return the smallest input that gives `frames`. It is cached because the search is slow."""
    return FrameRule("", ("samples",), stages).smallest_input(frames, height)
