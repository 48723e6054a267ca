"""Samples that cuDNN or warp-ctc would refuse, or that torch would keep from cuDNN."""

from typing import Literal

import numpy as np

from ctcaudit.checks.batches import Screening
from ctcaudit.results.findings import Finding, Flags

Library = Literal["cudnn", "warp-ctc"]

_LONGEST_LABEL = {"cudnn": 255, "warp-ctc": 639}
_FALLBACK = "torch then runs the whole batch on its own kernel, without saying so."


def sample_limits(library: Library, screening: Screening) -> Flags:
    lengths, frames = screening.targets.lengths, screening.frames
    longest, padded = _LONGEST_LABEL[library], int(np.max(screening.capacity))
    beyond = lengths > longest
    if library == "cudnn":
        beyond |= screening.frames_known & ((lengths > frames) | (frames < padded))

    def describe(n: int) -> Finding:
        if lengths[n] > longest:
            message = f"has {lengths[n]:,} labels, and {library} takes at most {longest}"
        elif lengths[n] > frames[n]:
            message = f"has more labels ({lengths[n]:,}) than frames, which cudnn refuses"
        else:
            message = (
                f"has {frames[n]:,} of the batch's {padded:,} frames, and with lengths on the CPU "
                "torch uses cudnn only if all are full"
            )
        hint = _FALLBACK if library == "cudnn" else "Its GPU kernel fails on it. Split the sample."
        return Finding("backend-limit", message, hint)

    rows = np.flatnonzero(beyond)
    return Flags("backend-limit", rows, describe, lengths[rows])


def batch_limits(library: Library, screening: Screening, score_type: str) -> list[Finding]:
    cells = len(screening.frames) * int(np.max(screening.capacity)) * screening.classes
    broken = []
    if score_type != "float32":
        broken.append(f"the scores are {score_type}, and {library} is used for float32 only")
    if library == "cudnn" and screening.blank != 0:
        broken.append(f"the blank is {screening.blank}, and cudnn needs it to be 0")
    if library == "warp-ctc" and cells >= 2**31:
        broken.append(f"the batch has {cells:,} scores, past warp-ctc's 32-bit offsets")
    hint = _FALLBACK if library == "cudnn" else "Give it float32 batches of under 2**31 scores."
    return [Finding("backend-limit", message, hint) for message in broken]
