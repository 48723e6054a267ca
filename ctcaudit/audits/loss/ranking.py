"""`loss --rank`: the ranking of `score`, for the saved logits of any model."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ctcaudit.audits.loss.reading import SavedBatch
from ctcaudit.audits.ranking import Ranking
from ctcaudit.ctc.batch import Backend, Batch
from ctcaudit.sources.recognition.misfit import Hearing, ending_of, hear
from ctcaudit.support.progress import Progress


def ranked_table(
    table: pa.Table,
    saved: SavedBatch,
    parts: Iterable[tuple[int, Batch]],
    ranking: Ranking,
    backend: Backend,
    progress: Progress,
) -> tuple[pa.Table, list[str]]:
    """The samples with their misfits, and notes on what was inferred."""
    screening, labeler = saved.screening, saved.labeler
    hearings: list[Hearing | None] = []
    ending = None
    for start, batch in parts:
        progress.update("ranking", start, len(screening.frames))
        if start == 0:
            ending = ending_of(labeler, batch)
        for n, hearing in enumerate(hear(batch, backend, ending), start):
            hearings.append(None if screening.invalid[n] or np.isnan(hearing.loss) else hearing)
    notes = []
    if labeler.vocabulary is None and ending is not None:
        notes.append(f"id {ending} ends nearly every decoding, so a label may leave it out")
    return ranking.add(table, hearings, screening.targets.label, labeler, ending), notes
