"""Align labels to saved scores."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import AligningBackend, Batch
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.inference.label_quality import FrameScale, separator_of
from ctcaudit.options.commands import AlignOptions
from ctcaudit.options.groups import ArrayOptions
from ctcaudit.sources.aligning.words import Placed, WordWriter, align_label
from ctcaudit.sources.arrays.saved import SavedBatch, input_paths, read_batch
from ctcaudit.sources.arrays.source import backends_for, require_bounded_lattices, saved_parts
from ctcaudit.sources.block import Block
from ctcaudit.util.progress import Progress


class AlignedScores:
    """A source with one block. Its losses let the checks explain why a sample has no path."""

    def __init__(self, options: AlignOptions, words: WordWriter) -> None:
        self._options, self._words = options, words
        self._arrays = options.as_group(ArrayOptions, input=options.input)
        self.files = input_paths(options.files[0], options.files[1], self._arrays)
        self.settings: dict[str, Any] = {}
        self.notes: list[str] = []
        self.summary: dict[str, Any] = {}

    def blocks(self, progress: Progress) -> Iterator[Block]:
        """Align the batch and write its words a part at a time, and then yield its block."""
        options = self._options
        saved = read_batch(options.files[0], options.files[1], self._arrays)
        require_bounded_lattices(saved, options.files[0])
        backend, aligner = backends_for(saved, options.device, options.threads, progress.notice)
        losses = np.zeros(len(saved.validated.frames))
        survey, labelled = RowSurvey(len(losses), saved.kind), saved.block(losses)
        for start, batch in saved_parts(saved):
            progress.update("aligning", start, len(losses))
            rows = range(start, start + len(batch))
            losses[rows] = backend.compute(batch).losses
            survey.add(batch, start)
            has_path = np.isfinite(losses[rows]) & ~saved.validated.invalid[rows]
            placed = [
                self._place(saved, batch, n, aligner) if has_path[n] else None
                for n in range(len(batch))
            ]
            self._words.add(labelled, rows, placed)
        self.settings = saved.settings | {"rows_look_like": survey.appearance}
        self.notes += saved.notes
        if options.frame_ms is None:
            self.notes.append("the words are placed in frames; --frame-ms adds their seconds")
        yield saved.block(np.where(survey.unnormalized, losses, losses.clip(0)), survey=survey)

    def _place(
        self, saved: SavedBatch, batch: Batch, n: int, backend: AligningBackend
    ) -> Placed | None:
        scores, separator = batch.scores[n, : batch.frames[n]], separator_of(saved.labeler)
        found = align_label(scores, batch.kind, batch.label(n), batch.blank, separator, backend)
        step = self._options.frame_ms
        scale = FrameScale(step / 1000, math.inf, in_pixels=False) if step else None
        return Placed(found, scale) if found else None
