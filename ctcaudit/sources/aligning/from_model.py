"""Run a trained model on a dataset, and align each label to its output."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ctcaudit.ctc.counting import min_frames
from ctcaudit.ctc.devices import Notice
from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.agreement import Reading, read_greedily
from ctcaudit.inference.alignment import Aligner
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.inference.samples import Sample, load_inputs, run_model
from ctcaudit.labels import Labeler
from ctcaudit.manifests.parsing.roles import AUDIO_SUFFIXES
from ctcaudit.options.commands import AlignOptions
from ctcaudit.options.groups import ModelRunOptions
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.sources.aligning.words import Placed, WordWriter
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.settings import Part
from ctcaudit.sources.recognition.model_dataset import ModelDataset
from ctcaudit.util.progress import Progress
from ctcaudit.util.text import ENCODING_HINT, read_text

_NO_PATH = Finding("zero-probability", "the model gives every path of its label probability 0")


class _Outcome(NamedTuple):
    """The result for one sample. `placed` is None if its label or its scores are faulty."""

    frames: int
    reading: Reading | None
    placed: Placed | None = None
    has_no_path: bool = False


def _align(
    rule: FrameRule | None, runner: Runner, labeler: Labeler, samples: list[Sample], notice: Notice
) -> list[_Outcome | Finding]:
    """Load a batch of samples, run the model on them, and align each label to its output."""
    inputs = load_inputs(samples, runner.sample_rate, rule)
    results: list[Any] = run_model(runner, labeler, samples, inputs)
    aligner, blank = Aligner(labeler), labeler.blank
    assert blank is not None
    for n, (sample, output) in enumerate(zip(samples, results, strict=True)):
        if isinstance(output, Finding):
            continue
        (logits, scale), label = output, sample.label
        (frames, classes), reading = logits.shape, read_greedily(logits, blank)
        is_valid = ((label >= 0) & (label < classes) & (label != blank)).all()
        if (frames and reading is None) or not is_valid or frames < min_frames(label):
            results[n] = _Outcome(frames, reading)
            continue
        path = aligner.path(logits, "logits", label, sample.text, sample.kind == "audio", notice)
        reading = aligner.without_gaps(reading, path)
        results[n] = _Outcome(frames, reading, path and Placed(path, scale), path is None)
    return results


class AlignedDataset:
    """A source that yields a dataset's blocks, with the frame counts of the model's output."""

    def __init__(self, options: AlignOptions, words: WordWriter) -> None:
        assert options.model is not None
        running = options.as_group(ModelRunOptions, input=options.input)
        given, files = _given_dataset(options)
        self._opened = ModelDataset(given, options.model, running)
        parts = self._opened.dataset.parts
        parts[:] = [_adapted(part, options.files[1] if files else None) for part in parts]
        self._aligner, self._words = partial(_align, self._opened.rule), words
        self.files, self.notes = [*files, *self._opened.files], self._opened.notes
        self.settings = self._opened.settings
        self.summary: dict[str, Any] = {}
        self.has_images = any(part.settings.kind == "image" for part in parts)

    def blocks(self, progress: Progress) -> Iterator[ManifestBlock]:
        """Align each block, write its words, and yield it."""
        if self._words.write_segment:
            self._require_own_files(progress)
        with closing(self._opened.results(self._aligner, progress)) as blocks:
            for block, results in blocks:
                placed = [results[n].placed if n in results else None for n in range(len(block))]
                faults = [(row, _NO_PATH) for row, each in results.items() if each.has_no_path]
                faults += self._words.add(block, range(len(block)), placed)
                yield replace(block, faults=[*block.faults, *group_by_code(faults)])
        self.summary = dict(self._opened.dataset.summary)

    def _require_own_files(self, progress: Progress) -> None:
        """Raise InputError, before the model runs, if a segment could not name its audio."""
        with closing(self._opened.dataset.blocks(progress)) as blocks:
            for block in blocks:
                if not all(
                    isinstance(block.stored_media(n), str | None) for n in range(len(block))
                ):
                    raise InputError(
                        f"{block.places.file}: --write-segments must name each recording's file, "
                        "but this audio is stored inside the dataset or an archive",
                        "Extract the audio files first.",
                    )


def _given_dataset(options: AlignOptions) -> tuple[list[Any], list[Path]]:
    """Return the manifests, or else one row for an audio file and a text file, and those files."""
    if len(options.files) != 2 or not options.files[0].lower().endswith(AUDIO_SUFFIXES):
        return list(options.files), []
    audio, transcript = map(Path, options.files)
    text, _ = read_text(transcript, options.encoding, ENCODING_HINT)
    return [{"audio": str(audio), "text": text}], [transcript, audio]


def _adapted(part: Part, name: str | None) -> Part:
    """Make a line break in a recording's transcript count as a space, and give the part a name."""
    settings, labeler = part.settings, part.settings.labeler
    if settings.kind == "audio":
        labeler = replace(labeler, steps=("strip", "collapse-spaces", *labeler.steps))
    return part._replace(settings=replace(settings, labeler=labeler, file=name or settings.file))
