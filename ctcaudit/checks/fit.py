"""Whether each label fits its frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.excerpts import label_excerpt, repeats_excerpt
from ctcaudit.checks.lengths import InputLengthCheck, PaddingCheck
from ctcaudit.checks.needed_input import at_speed, needed_input
from ctcaudit.ctc.targets import MISREAD_HINT, looks_misread
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.sources.block import Block
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.wording import counted


@dataclass
class FitCheck(Check[Block]):
    """With `margin`, a label that has fewer frames than that to spare gets a warning.

    `causes` have seen each block before this check. One that blames the lengths gives the hint.
    """

    margin: int = 0
    causes: Sequence[InputLengthCheck | PaddingCheck] = ()

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """The labels that do not fit, ranked by the frames they lack, and those that barely do."""
        failing = np.flatnonzero(block.judged & ~block.feasible & ~block.guessed)
        short = failing[~block.too_short[failing]]
        lacking = block.min_frames[short] - block.frames[short]
        misread = block.is_whole_batch and looks_misread(block.frames)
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
                "tight-fit", tight, partial(_tight, block, self.margin), -spare[tight]
            )


def _too_few_frames(block: Block, lengths_misread: bool, blame: str, row: int) -> Finding:
    counts = _counts(block, row)
    length, repeats, needed, frames = counts.values()
    parts = f"{counted(length, 'label')} + {counted(repeats, 'repeat')}"
    if lengths_misread:
        advice = f"Look at the input lengths. {MISREAD_HINT}"
    elif block.labels.blank_at[row] >= 0 or block.labels.out_of_range_at[row] >= 0:
        advice = "Correct this label's ids first: they count towards this."
    elif length <= frames:
        advice = "Equal neighbours need a blank between them: pad it, subsample less, or drop it."
    else:
        advice = "Check its transcript, or drop it."
    finding = Finding(
        "too-few-frames",
        f"needs {counted(needed, 'frame')} ({parts}), has {frames:,}{at_speed(block)}",
        blame or f"{needed_input(block, row, needed)} {advice}",
        details=counts,
        excerpt=repeats_excerpt(block, row),
        media=block.media(row),
    )
    return _with_rounding(finding, block, row)


def _no_frames(block: Block, row: int) -> Finding:
    finding = Finding(
        "input-too-short",
        f"has 0 frames{at_speed(block)}",
        f"{needed_input(block, row, 1)} Drop it, or pad it." if _has_rule(block) else "",
        details=_counts(block, row),
        excerpt=label_excerpt(block, row),
        media=block.media(row),
    )
    return _with_rounding(finding, block, row)


def _tight(block: Block, margin: int, row: int) -> Finding:
    needed, frames = int(block.min_frames[row]), int(block.frames[row])
    advice = "Keep it out of augmentation that shortens it."
    return Finding(
        "tight-fit",
        f"needs {counted(needed, 'frame')} and has {frames:,}{at_speed(block)}: "
        f"{frames - needed:,} to spare, under the margin of {margin:,}",
        f"{needed_input(block, row, needed + margin)} {advice}" if _has_rule(block) else "",
        details=_counts(block, row),
        excerpt=repeats_excerpt(block, row),
        media=block.media(row),
    )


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
    """Say so if the verdict could flip within the rounding of a stated duration."""
    if not isinstance(block, ManifestBlock) or block.inputs.clips is None:
        return finding
    most = int(block.frame_range[1][row])
    if most < max(block.min_frames[row], 1):
        return finding
    step = f"{2 * block.inputs.clips.rounding[row]:g} s"
    message = f"{finding.message}; its duration is rounded to {step}, so it may have up to {most:,}"
    return replace(finding, message=message, details={**finding.details, "frames_at_most": most})
