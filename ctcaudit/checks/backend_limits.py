"""Flag samples that cuDNN or warp-ctc would refuse, or for which torch would not use cuDNN."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.arrays.score_files import type_name
from ctcaudit.sources.block import Block

_LONGEST_LABEL = {"cudnn": 255, "warp-ctc": 639}
_FALLBACK = "torch then runs the whole batch on its own kernel, without saying so."


@dataclass
class BackendLimitCheck(Check[Block]):
    """Report `backend-limit` for one library. Findings about the whole batch point at `file`."""

    library: Literal["cudnn", "warp-ctc"]
    file: str
    _broken: dict[str, str] = field(default_factory=dict, init=False)  # messages, by subject

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the samples whose label or length is past a limit."""
        assert block.scores is not None
        library, lengths, frames = self.library, block.labels.lengths, block.frames
        longest, padded = _LONGEST_LABEL[library], int(np.max(block.scores.capacity))
        self._note_batch_limits(block, type_name(block.scores.dtype), padded)
        beyond = lengths > longest
        if library == "cudnn":
            beyond |= (frames >= 0) & ((lengths > frames) | (frames < padded))

        def describe(n: int) -> Finding:
            if lengths[n] > longest:
                message = f"has {lengths[n]:,} labels, and {library} takes at most {longest}"
            elif lengths[n] > frames[n]:
                message = f"has more labels ({lengths[n]:,}) than frames, which cudnn refuses"
            else:
                message = (
                    f"has {frames[n]:,} of the batch's {padded:,} frames, and with lengths on the "
                    "CPU torch uses cudnn only if all are full"
                )
            split = "Its GPU kernel fails on it. Split the sample."
            return Finding("backend-limit", message, _FALLBACK if library == "cudnn" else split)

        rows = np.flatnonzero(beyond)
        yield FlaggedRows("backend-limit", rows, describe, lengths[rows])

    def finish(self, samples: SampleStore) -> Iterator[Finding]:
        """Yield a finding for each limit that the batch breaks as a whole."""
        smaller = "Give it float32 batches of under 2**31 scores."
        hint = _FALLBACK if self.library == "cudnn" else smaller
        for subject, message in self._broken.items():
            yield Finding("backend-limit", message, hint, file=self.file, subject=subject)

    def _note_batch_limits(self, block: Block, score_type: str, padded: int) -> None:
        library, blank = self.library, block.labeler.blank
        cells = len(block) * padded * (block.labeler.classes or 0)
        if score_type != "float32":
            message = f"the scores are {score_type}, and {library} is used for float32 only"
            self._broken[f"type {library}"] = message
        if library == "cudnn" and blank != 0:
            self._broken["blank"] = f"the blank is {blank}, and cudnn needs it to be 0"
        if library == "warp-ctc" and cells >= 2**31:
            self._broken["size"] = f"the batch has {cells:,} scores, past warp-ctc's 32-bit offsets"
