"""What the trainer drops in silence, what it raises for, and what cannot be known of the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Occurrences
from ctcaudit.checks.excerpts import repeats_excerpt
from ctcaudit.checks.needed_input import at_speed
from ctcaudit.frame_rules.function import FunctionError
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Places
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits import Dropped, EstimatedFrames, Risk
from ctcaudit.toolkits.inputs import sped_up
from ctcaudit.util.wording import counted, quoted

ROWS_NAMED = 3


@dataclass
class _Filter:
    toolkit: str
    drop: Dropped
    rows: Occurrences = field(default_factory=Occurrences)
    first: list[str] = field(default_factory=list)


class DroppedCheck(Check[ManifestBlock]):
    """One warning for each of the trainer's filters that drops anything."""

    def __init__(self) -> None:
        self._filters: dict[str, _Filter] = {}
        self._rows_read = 0

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Only counts, and keeps the first rows."""
        _, places = block.read
        for drop in block.drops:
            seen = self._filters.setdefault(drop.setting, _Filter(block.toolkit, drop))
            seen.rows.add_where(places, drop.rows)
            for row in np.flatnonzero(drop.rows)[: ROWS_NAMED - len(seen.first)].tolist():
                seen.first.append(_row_name(places, row, self._rows_read))
        self._rows_read += len(block.dropped)
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """The warnings."""
        for setting, seen in self._filters.items():
            rows = ", ".join(seen.first) + (", ..." if seen.rows.times > ROWS_NAMED else "")
            yield seen.rows.finding(
                "dropped-by-trainer",
                f"{seen.toolkit or 'the trainer'} drops the rows that {seen.drop.reason} "
                f"({setting}): {seen.rows.times:,} of {self._rows_read:,}, at {rows}",
                seen.drop.hint,
                subject=setting,
                setting=setting,
            )


def _row_name(places: Places, row: int, rows_before: int) -> str:
    file, line = places.of(row)
    if line is not None:
        return f"{file}:{line}"
    name = None if places.names is None else places.names[row].as_py()
    return quoted(name) if name else f"row {rows_before + row}"


class FunctionCheck(Check[ManifestBlock]):
    """The samples whose size makes the --model function raise."""

    def block(self, block: ManifestBlock) -> Iterator[FlaggedRows]:
        """The function is called again for each one that is shown, for its exception."""
        yield FlaggedRows(
            "step-failed", np.flatnonzero(block.function_failed), partial(_raised, block)
        )


def _raised(block: ManifestBlock, row: int) -> Finding:
    given = block.input_size(row)
    assert given is not None
    try:
        given.rule.frames_of(int(sped_up(np.array([given.size]), block.speed)[0]), given.height)
        cause = f"{given.rule.name} raised"
    except FunctionError as error:
        cause = error.message
    return Finding("step-failed", f"has no frames, as {cause}", media=block.media(row))


class RiskCheck(Check[ManifestBlock]):
    """The samples whose verdict hangs on something that cannot be known."""

    def block(self, block: ManifestBlock) -> Iterator[FlaggedRows]:
        """Each sample is reported once, for the first doubt that could change its verdict."""
        if not block.doubts:
            return
        reasons = np.full(len(block), -1)
        for number, doubt in enumerate(block.doubts):
            if isinstance(doubt, EstimatedFrames):
                open_to = doubt.rows & block.guessed & block.judged & ~block.feasible
            else:
                frames, needed = _worst_case(block, doubt)
                open_to = block.feasible & (frames < np.maximum(needed, 1))
            reasons[open_to & (reasons < 0)] = number
        rows = np.flatnonzero(reasons >= 0)
        lacking = block.min_frames[rows] - block.frames[rows]
        yield FlaggedRows("may-not-fit", rows, partial(_may_not_fit, block, reasons), lacking)


def _worst_case(
    block: ManifestBlock, doubt: Risk, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """The fewest frames that each sample may have, and the most that it may need."""
    frames, needed = block.frames[rows], block.min_frames[rows]
    if doubt.frames is not None:
        frames = np.where(doubt.frames[rows] < 0, frames, doubt.frames[rows])
    return frames, needed if doubt.required is None else doubt.required[rows]


def _may_not_fit(block: ManifestBlock, reasons: np.ndarray, row: int) -> Finding:
    doubt = block.doubts[reasons[row]]
    needed, frames = int(block.min_frames[row]), int(block.frames[row])
    if isinstance(doubt, EstimatedFrames):
        rest = f"about {frames:,}{at_speed(block)}: {doubt.because}"
    else:
        fewest, most = (int(each[0]) for each in _worst_case(block, doubt, slice(row, row + 1)))
        changes = [f"need up to {most:,}"] * (most != needed) + [f"have {fewest:,}"] * (
            fewest != frames
        )
        rest = f"{frames:,}{at_speed(block)}, but may {' and '.join(changes)} {doubt.when}"
    return Finding(
        "may-not-fit",
        f"needs {counted(needed, 'frame')} and has {rest}",
        doubt.hint,
        details={
            "label_length": int(block.labels.lengths[row]),
            "repeats": int(block.labels.repeats[row]),
            "min_frames": needed,
            "frames": frames,
        },
        excerpt=repeats_excerpt(block, row),
        media=block.media(row),
    )
