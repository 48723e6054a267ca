"""Frames that are probably not the model's output frames, which would make every label fit."""

from collections.abc import Iterator

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Note, Occurrences
from ctcaudit.frame_rules import FrameRule
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.settings import emits_too_fast
from ctcaudit.util.wording import counted

SUSPECT_FRAMES_PER_SECOND = 90


class FrameCountCheck(Check[ManifestBlock]):
    """Holds a frames column against the audio or against the rule, and the rule against time."""

    def __init__(self) -> None:
        self._rules: list[FrameRule] = []
        self._too_many, self._disagreeing = Occurrences(), Occurrences()
        self._compared = 0

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Only counts."""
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
        return []

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """frames-suspect, and a note where a rule overrules the column."""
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
