"""Run a trained model on a dataset, and align each label to its output."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.ctc.counting import min_frames
from ctcaudit.ctc.devices import Notice, cpu_backend
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.label_quality import separator_of
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.inference.samples import Sample, load_inputs, run_model
from ctcaudit.labels import Labeler
from ctcaudit.options.commands import AlignOptions
from ctcaudit.options.groups import ModelRunOptions
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.sources.aligning.words import Placed, WordWriter, align_label
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.recognition.model_dataset import ModelDataset
from ctcaudit.sources.recognition.source import nan_output
from ctcaudit.util.progress import Progress


class _Outcome(NamedTuple):
    """The result for one sample. With nothing `placed` and no flag set, its label is at fault."""

    frames: int
    placed: Placed | None = None
    is_nan: bool = False
    has_no_path: bool = False


@dataclass(frozen=True)
class _Aligner:
    """The function that workers run on a list of samples: load them, run the model, and align."""

    rule: FrameRule | None
    threads: int | None

    def __call__(
        self, runner: Runner, labeler: Labeler, samples: list[Sample], notice: Notice
    ) -> list[_Outcome | Finding]:
        inputs = load_inputs(samples, runner.sample_rate, self.rule)
        results: list[Any] = run_model(runner, labeler, samples, inputs)
        backend, blank = cpu_backend(self.threads, notice), labeler.blank
        assert blank is not None
        for n, (sample, output) in enumerate(zip(samples, results, strict=True)):
            if isinstance(output, Finding):
                continue
            logits, scale = output
            frames, classes = logits.shape
            label, is_nan = sample.label, not np.isfinite(logits.max(axis=1)).all()
            is_valid = ((label >= 0) & (label < classes) & (label != blank)).all()
            if is_nan or not is_valid or frames < min_frames(label):
                results[n] = _Outcome(frames, is_nan=is_nan)
                continue
            found = align_label(logits, "logits", label, blank, separator_of(labeler), backend)
            placed = Placed(found, scale, sample.segment and sample.segment[0]) if found else None
            results[n] = _Outcome(frames, placed, has_no_path=found is None)
        return results


class AlignedDataset:
    """A source that yields a dataset's blocks, with the frame counts of the model's output."""

    def __init__(self, options: AlignOptions, words: WordWriter) -> None:
        assert options.model is not None
        running = options.as_group(ModelRunOptions, input=options.input)
        self._opened = ModelDataset(list(options.files), options.model, running)
        self._aligner, self._words = _Aligner(self._opened.rule, options.threads), words
        self.files, self.notes = self._opened.files, self._opened.notes
        self.settings = self._opened.settings
        self.summary: dict[str, Any] = {}
        self.has_images = any(part.settings.kind == "image" for part in self._opened.dataset.parts)

    def blocks(self, progress: Progress) -> Iterator[ManifestBlock]:
        """Align each block, write its words, and yield it."""
        with closing(self._opened.results(self._aligner, progress)) as blocks:
            for block, results in blocks:
                frames, faults = block.frames.copy(), []
                placed: list[Placed | None] = [None] * len(block)
                for row, result in sorted(results.items()):
                    if isinstance(result, Finding):
                        faults.append((row, result))
                        continue
                    frames[row], placed[row] = result.frames, result.placed
                    if result.is_nan:
                        faults.append((row, nan_output(block, row)))
                    elif result.has_no_path:
                        message = "the model gives every path of its label probability 0"
                        faults.append((row, Finding("zero-probability", message)))
                self._words.add(block, range(len(block)), placed)
                yield replace(block, frames=frames, faults=[*block.faults, *group_by_code(faults)])
        self.summary = dict(self._opened.dataset.summary)
