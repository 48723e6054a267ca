"""Align labels to saved scores."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.inference.agreement import read_greedily
from ctcaudit.inference.alignment import Aligner
from ctcaudit.inference.label_quality import FrameScale
from ctcaudit.options.commands import AlignOptions
from ctcaudit.options.groups import ArrayOptions
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.report.samples import SampleBlock
from ctcaudit.sources.aligning.words import Placed, WordWriter
from ctcaudit.sources.arrays.saved import input_paths, read_batch
from ctcaudit.sources.arrays.source import require_bounded_lattices, saved_parts
from ctcaudit.sources.block import Block
from ctcaudit.util.progress import Progress


class _AlignedBlock(Block):
    """A block whose losses are only 0, inf or NaN. Checks read them, but no report shows them."""

    def samples(self, with_keys: bool = False) -> SampleBlock:
        return Block.samples(replace(self, scores=None), with_keys)


class AlignedScores:
    """A source that aligns saved scores, as one block. It computes no losses, to save time."""

    def __init__(self, options: AlignOptions, words: WordWriter) -> None:
        self._options, self._words = options, words
        self._arrays = options.as_group(ArrayOptions, input=options.input)
        self.files = input_paths(options.files[0], options.files[1], self._arrays)
        self.settings: dict[str, Any] = {}
        self.notes: list[str] = []
        self.summary: dict[str, Any] = {}

    def blocks(self, progress: Progress) -> Iterator[Block]:
        """Align the batch and write its words a part at a time, and then yield its block."""
        from ctcaudit.ctc.cpu.exact import are_valid_scores  # loads numba

        options = self._options
        saved = read_batch(options.files[0], options.files[1], self._arrays, join_lines=True)
        require_bounded_lattices(saved, options.files[0])
        step, validated = options.frame_ms, saved.validated
        scale = FrameScale(step / 1000, math.inf, in_pixels=False) if step else None
        losses = np.zeros(len(validated.frames))
        survey, labelled = RowSurvey(len(losses), saved.kind), saved.block(losses)
        aligner, is_faulty = Aligner(labelled.labeler), validated.invalid | validated.infeasible
        readings = []
        findings: list[tuple[int, Finding]] = []
        for start, batch in saved_parts(saved):
            survey.add(batch, start)
            rows, placed = range(start, start + len(batch)), []
            for n, row in enumerate(rows):
                progress.update("aligning", row, len(losses))
                scores, path = batch.scores[n, : batch.frames[n]], None
                if not is_faulty[row]:
                    label, text = batch.label(n), labelled.text(row)
                    path = aligner.path(scores, batch.kind, label, text, True, progress.notice)
                if path is None:
                    losses[row] = np.inf if are_valid_scores(scores, batch.kind) else np.nan
                reading = read_greedily(scores, batch.blank, batch.kind == "probs")
                readings.append(aligner.without_gaps(reading, path))
                placed.append(path and Placed(path, scale))
            findings += self._words.add(labelled, rows, placed)
        self.settings = saved.settings | {"rows_look_like": survey.appearance}
        self.notes += saved.notes
        if scale is None:
            self.notes.append("the words are placed in frames; --frame-ms adds their seconds")
        block = saved.block(losses, readings, survey=survey)
        given = {field.name: getattr(block, field.name) for field in fields(block)}
        yield replace(_AlignedBlock(**given), faults=[*block.faults, *group_by_code(findings)])
