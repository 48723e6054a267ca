"""Build a block from the arguments of a CTC loss, saved in files or observed in training."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.labels import Labeler, Labels
from ctcaudit.labels.plain import Ids
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.sources.block import Block, Places, Scores
from ctcaudit.util.wording import counted


def batch_block(
    validated: ValidatedBatch,
    places: Places,
    scores: Scores | None = None,
    labeler: Labeler | None = None,
    written: Labels | None = None,
    absent: Mapping[int, Finding] | None = None,
    **others: Any,
) -> Block:
    """Return the batch as a block.

    `written` has the tokens of labels that were read as text. `absent` maps each sample without
    scores to the finding that explains why. `others` are more fields of `Block`.
    """
    targets = validated.targets
    labeler = replace(labeler or Labeler(Ids()), blank=validated.blank, classes=validated.classes)
    impossible = set(np.flatnonzero(~validated.frames_known).tolist()) - set(validated.absent)
    faults = [
        *targets.faults.items(),
        *(absent or {}).items(),
        *((n, _impossible_length(validated, n)) for n in impossible),
    ]
    return Block(
        places=places,
        labeler=labeler,
        labels=labeler.from_ids(targets.ids, targets.offsets, written),
        unreadable=~validated.label_known,
        frames=np.where(validated.frames_known, validated.frames, -1),
        faults=group_by_code(faults),
        scores=scores,
        loss_arguments=validated,
        **others,
    )


def batch_scores(
    validated: ValidatedBatch,
    losses: np.ndarray,
    kind: ScoreKind,
    dtype: np.dtype,
    padded_rows: Callable[[int], np.ndarray],
    **others: Any,
) -> Scores:
    """Return the `Scores` of a batch. `padded_rows(n)` fetches sample n's scores to the host."""
    return Scores(
        losses=losses,
        valid=~validated.invalid,
        kind=kind,
        dtype=dtype,
        capacity=validated.capacity,
        rows=lambda n: padded_rows(n)[: validated.safe_frames[n]],
        **others,
    )


def _impossible_length(validated: ValidatedBatch, sample: int) -> Finding:
    capacity = np.broadcast_to(validated.capacity, validated.frames.shape)[sample]
    return Finding(
        "length-mismatch",
        f"its input length is {validated.frames[sample]:,}, but the scores have "
        f"{counted(capacity, 'frame')}",
        "Input lengths count the model's output frames, after all its subsampling.",
    )
