"""Check where the frame counts come from: a frames column, a rule, or a --model function."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Note, Occurrences
from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.function import FunctionError
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.settings import emits_too_fast
from ctcaudit.toolkits.inputs import sped_up
from ctcaudit.util.wording import counted

SUSPECT_FRAMES_PER_SECOND = 90


class FrameCountCheck(Check[ManifestBlock]):
    """Warn of frame counts too high to be a model's output, which would make every label fit."""

    def __init__(self) -> None:
        self._rules: list[FrameRule] = []
        self._too_many, self._disagreeing = Occurrences(), Occurrences()
        self._compared = 0

    def block(self, block: ManifestBlock) -> None:
        """Compare the frames column with the rule or, without a rule, with the durations."""
        rule, stated, files = block.rule, block.inputs.frames, block.inputs.files
        if rule is not None and rule not in self._rules:
            self._rules.append(rule)
        if stated is not None and rule is not None:
            frames = block.frames if block.speed == 1 else block.inputs.frames_under(rule)
            compared = block.judged & (stated >= 0)
            self._compared += int(np.count_nonzero(compared))
            self._disagreeing.add_where(block.places, compared & (stated != frames))
        elif stated is not None and block.seconds is not None:
            suspect = (stated > SUSPECT_FRAMES_PER_SECOND * block.seconds + 1e-6) & block.judged
            suspect &= (stated > 2) & (block.seconds > 0)  # padding gives any clip a frame or two
            if files is not None:
                suspect &= ~files.having("truncated-media")
            self._too_many.add_where(block.places, suspect)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield frames-suspect, and a note if a rule overrides the frames column."""
        if seen := self._too_many:
            yield seen.finding(
                "frames-suspect",
                f"the frames column gives over {SUSPECT_FRAMES_PER_SECOND} frames per second for "
                f"{counted(seen.times, 'sample')}: it may count input frames, not the model's "
                "output",
                subject="column",
            )
        by_size = (rule for rule in self._rules if rule.constant is None)
        if rule := next(filter(emits_too_fast, by_size), None):
            yield Finding(
                "frames-suspect",
                f"{rule.name} gives {rule.frames_of(rule.sample_rate):,} frames for a second of "
                "audio, so nearly any label fits",
                "If the stages take feature frames, start them with the feature window, as in "
                "window:k=400,s=160.",
                subject=f"rule {rule.name}",
            )
        if self._compared:
            seen = self._disagreeing
            yield Note(
                f"{self._rules[0].name} decides the frames. The frames column disagrees with it on "
                f"{seen.times:,} of {counted(self._compared, 'sample')}{seen.where}"
            )


class FunctionCheck(Check[ManifestBlock]):
    """Flag the samples for whose size the --model function raises."""

    def block(self, block: ManifestBlock) -> Iterator[FlaggedRows]:
        """Flag the samples. Describing one calls the function again, to get its exception."""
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
    return Finding("step-failed", f"has no frames, as {cause}")
