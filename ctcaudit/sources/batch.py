"""A batch of ids, lengths and scores as a block, whether it was saved or met in training."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.validation import Screening
from ctcaudit.labels import Labeler, Labels
from ctcaudit.labels.plain import Ids
from ctcaudit.results.findings import Finding, flags_of
from ctcaudit.sources.block import Block, Places, Scores
from ctcaudit.wording import counted


def batch_block(
    screening: Screening,
    places: Places,
    scores: Scores | None = None,
    labeler: Labeler | None = None,
    written: Labels | None = None,
    absent: Mapping[int, Finding] | None = None,
) -> Block:
    """`written` has the tokens of labels that were text. `absent` says why some lack scores."""
    targets = screening.targets
    labeler = replace(labeler or Labeler(Ids()), blank=screening.blank, classes=screening.classes)
    impossible = set(np.flatnonzero(~screening.frames_known).tolist()) - set(screening.absent)
    faults = [
        *targets.faults.items(),
        *(absent or {}).items(),
        *((n, _impossible_length(screening, n)) for n in impossible),
    ]
    return Block(
        places=places,
        labeler=labeler,
        labels=labeler.adopt(targets.ids, targets.offsets, written),
        unreadable=~screening.label_known,
        frames=np.where(screening.frames_known, screening.frames, -1),
        faults=flags_of(faults),
        scores=scores,
        given=screening,
        is_whole_batch=True,
    )


def batch_scores(
    screening: Screening,
    losses: np.ndarray,
    kind: ScoreKind,
    dtype: np.dtype,
    padded_rows: Callable[[int], np.ndarray],
    **others: Any,
) -> Scores:
    """`padded_rows` gives a sample's scores on the host. `others` are further fields of Scores."""
    return Scores(
        losses=losses,
        valid=~screening.invalid,
        kind=kind,
        dtype=dtype,
        capacity=screening.capacity,
        rows=lambda n: padded_rows(n)[: screening.safe_frames[n]],
        **others,
    )


def _impossible_length(screening: Screening, sample: int) -> Finding:
    capacity = np.broadcast_to(screening.capacity, screening.frames.shape)[sample]
    return Finding(
        "length-mismatch",
        f"its input length is {screening.frames[sample]:,}, but the scores have "
        f"{counted(capacity, 'frame')}",
        "Input lengths count the model's output frames, after all its subsampling.",
    )
