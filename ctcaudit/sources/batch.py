"""A batch of ids, lengths and scores as a block, whether it was saved or met in training."""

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
) -> Block:
    """`written` has the tokens of labels that were text. `absent` says why some lack scores."""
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
        labels=labeler.adopt(targets.ids, targets.offsets, written),
        unreadable=~validated.label_known,
        frames=np.where(validated.frames_known, validated.frames, -1),
        faults=group_by_code(faults),
        scores=scores,
        given=validated,
        is_whole_batch=True,
    )


def batch_scores(
    validated: ValidatedBatch,
    losses: np.ndarray,
    kind: ScoreKind,
    dtype: np.dtype,
    padded_rows: Callable[[int], np.ndarray],
    **others: Any,
) -> Scores:
    """`padded_rows` gives a sample's scores on the host. `others` are further fields of Scores."""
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
