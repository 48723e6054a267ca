"""A dataset together with what a trained model makes of it, as a source."""

import math
import shlex
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.errors import InputError
from ctcaudit.models import FrameRule
from ctcaudit.models.runners.huggingface import Recognizer
from ctcaudit.options.commands import ScoreOptions
from ctcaudit.options.groups import DatasetOptions
from ctcaudit.results.findings import Finding, flags_of
from ctcaudit.sources.block import Scores
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset
from ctcaudit.sources.misfit import LabelFit, ending_of
from ctcaudit.sources.recognition.journal import Journal, ScoredSample
from ctcaudit.sources.recognition.logits_folder import LogitsFolder
from ctcaudit.sources.recognition.running import LONGEST_CLIP_SECONDS, ModelRun, audible_rows
from ctcaudit.support.progress import Progress
from ctcaudit.trainers import make_rule
from ctcaudit.wording import counted


class Recognition:
    """The blocks of a dataset, with the frames that the model really gave, and their scores."""

    def __init__(self, options: ScoreOptions) -> None:
        if not 0 < options.batch_seconds < math.inf:
            raise InputError(
                f"--batch-seconds is {options.batch_seconds:g}", "Give a number above 0."
            )
        self._options = options
        self._dataset, self._rule = _open_for_model(options)
        self.files = self._dataset.files
        self.settings = {k: v for k, v in self._dataset.settings.items() if k != "frames"}
        self.notes = self._dataset.reading_notes  # the rule's caveats concern training
        self.summary: dict[str, Any] = {}

    def blocks(self, progress: Progress) -> Iterator[ManifestBlock]:
        """Runs the model, or recalls its results from the journal."""
        options, dataset, rule = self._options, self._dataset, self._rule
        assert rule.files
        model = Recognizer(rule.files, rule.sample_rate, options.device, options.threads)
        self.settings |= {"model": rule.name, "device": model.device}
        total = sum(int(each.frames[audible_rows(each)].sum()) for each in dataset.blocks(progress))
        journal = Journal(dataset.parts[0].settings.cache, model.fingerprint, progress.notice)
        backend = cpu_backend(options.threads, progress.notice)  # the model takes far longer
        samples = scored = 0
        with closing(dataset.blocks()) as blocks:
            folder = options.save_logits
            saved = LogitsFolder(Path(folder), dataset.files) if folder else None
            run = ModelRun(
                model, rule, backend, journal, saved, options.batch_seconds, progress, total
            )
            for block in blocks:
                results = run.results(block, samples)
                samples += len(block)
                scored += sum(isinstance(result, ScoredSample) for result in results.values())
                yield _with_results(block, results)
        self.summary = {**dataset.summary, "scored": scored}
        if run.recalled:
            progress.notice(f"{run.recalled:,} of {scored:,} results came from {journal.path}")
        if scored < samples:
            unscored = counted(samples - scored, "sample")
            self.notes.append(f"not scored: {unscored}, for which an error says why")
        if saved:
            saved.finish()
            blank = dataset.parts[0].settings.labeler.blank
            words = ["ctcaudit", "loss", str(saved.folder), str(saved.labels), "--rank"]
            command = shlex.join(words + ["--blank", str(blank)] * bool(blank))
            self.notes.append(f"to use the saved logits: {command}")


def _open_for_model(options: ScoreOptions) -> tuple[Dataset, FrameRule]:
    """The model must have weights and a vocabulary, and the manifests audio."""
    rule = make_rule(options.model)
    if rule is None or rule.files is None or rule.name != rule.files.name:
        raise InputError(
            f"--model {options.model} gives only a number of frames, and score runs a real model",
            "Name a Hugging Face CTC model, such as facebook/wav2vec2-base-960h, or its folder. "
            "For any other model, save its logits and use 'ctcaudit loss --rank'.",
        )
    reading = options.as_group(DatasetOptions, model=options.model, media="header")
    dataset = open_dataset(options.dataset, reading)
    for manifest, settings, _ in dataset.parts:
        if settings.kind != "audio":
            raise InputError(
                f"{manifest.name} names no audio", "Name its column with --column audio=NAME."
            )
        if not settings.labeler.has_ids:
            raise InputError(f"{rule.name} holds no tokenizer", "Give --vocab or --tokenizer.")
        if settings.labeler.blank is None:
            raise InputError(f"{rule.name} does not say which id is the blank", "Give --blank.")
    return dataset, dataset.parts[0].settings.rule or rule


def _with_results(
    block: ManifestBlock, results: dict[int, ScoredSample | Finding]
) -> ManifestBlock:
    frames, losses = block.frames.copy(), np.full(len(block), np.nan)
    valid = np.zeros(len(block), bool)
    fits: list[LabelFit | None] = [None] * len(block)
    faults = [(row, _not_scored(block, row)) for row in _sound_rows(block) if row not in results]
    for row, result in results.items():
        if isinstance(result, Finding):
            faults.append((row, result))
            continue
        frames[row], losses[row] = result.frames, result.fit.loss
        valid[row] = max(block.labels.blank_at[row], block.labels.out_of_range_at[row]) < 0
        if math.isnan(result.fit.loss):
            faults.append((row, _nan_output(block, row)))
        elif valid[row]:
            fits[row] = result.fit
    scores = Scores(
        losses=losses,
        valid=valid,
        kind="logits",
        dtype=np.dtype(np.float32),
        capacity=frames,
        fits=fits,
        ending=ending_of(block.labeler),
    )
    return replace(block, frames=frames, scores=scores, faults=[*block.faults, *flags_of(faults)])


def _sound_rows(block: ManifestBlock) -> list[int]:
    """The rows whose input the checks will find nothing wrong with."""
    files = block.inputs.files
    faulty = files.faulty if files else np.zeros(len(block), bool)
    return np.flatnonzero(block.judged & ~block.too_short & ~faulty).tolist()


def _nan_output(block: ManifestBlock, row: int) -> Finding:
    return Finding(
        "nan-scores",
        "the model's output is not finite",
        "'ctcaudit check --media full' shows whether the audio holds NaN or infinite samples.",
        media=block.media(row),
    )


def _not_scored(block: ManifestBlock, row: int) -> Finding:
    """For a sample that `check` passes, which would otherwise seem to fit its transcript."""
    files, seconds = block.inputs.files, block.seconds
    if seconds is not None and block.stored_media(row) is not None:
        message = f"lasts {seconds[row]:.3f} s, and score takes up to {LONGEST_CLIP_SECONDS} s"
    else:
        problem = files.of(row).problem if files else None
        message = f"the audio {problem}" if problem else "names no audio file"
    return Finding("not-scored", message)
