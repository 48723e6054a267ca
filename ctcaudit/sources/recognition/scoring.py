"""Runs the model on one batch, and fits each label to its output."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import Backend
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.devices import Notice, cpu_backend, parse_device, trusted_card
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import DeviceError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.label_quality import Fitter, LabelFit, separator_of
from ctcaudit.inference.runners.runner import Output, Runner
from ctcaudit.labels import Labeler
from ctcaudit.report.findings import Finding
from ctcaudit.sources.recognition.journal import Journal, ScoredSample, digest
from ctcaudit.sources.recognition.logits_folder import holds_logits, save_logits
from ctcaudit.sources.recognition.samples import (
    Sample,
    frame_scale,
    load_inputs,
    require_classes,
    run_model,
)


@dataclass
class Scorer:
    """The `Work` of `score`. With a `logits_folder`, a sample's name is that of its file there."""

    rule: FrameRule | None
    journal: Journal | None
    logits_folder: Path | None
    threads: int | None
    _fitter: Fitter | None = None

    def __call__(
        self, runner: Runner, labeler: Labeler, samples: list[Sample], notice: Notice
    ) -> list[ScoredSample | Finding]:
        """Only the samples that the journal lacks go through the model."""
        results: list[Any] = load_inputs(samples, runner.sample_rate, self.rule)
        inputs = {n: each for n, each in enumerate(results) if not isinstance(each, Finding)}
        keys = {n: _key(inputs[n], samples[n].label, labeler) for n in inputs if self.journal}
        for n, key in keys.items():
            if (known := self.journal and self.journal.get(key)) and self._is_saved(
                samples[n], known
            ):
                results[n] = known
                del inputs[n]
        for n, output in zip(inputs, run_model(runner, list(inputs.values())), strict=True):
            results[n] = output
        inputs = {n: given for n, given in inputs.items() if isinstance(results[n], Output)}
        if not inputs:
            return results
        outputs, labels = [results[n] for n in inputs], [samples[n].label for n in inputs]
        for output, label in zip(outputs, labels, strict=True):
            require_classes(runner, labeler, label, output)
        fits = _fit(self._fitter_for(runner, labeler, notice), outputs, labels)
        for (n, given), (logits, step), fit in zip(inputs.items(), outputs, fits, strict=True):
            if self.logits_folder:
                save_logits(self.logits_folder, samples[n].name, logits)
            scale = frame_scale(samples[n], given, step, runner.sample_rate)
            results[n] = ScoredSample(len(logits), fit, scale, digest(logits))
        if self.journal:
            self.journal.put({keys[n]: results[n] for n in inputs})
        return results

    def _is_saved(self, sample: Sample, known: ScoredSample) -> bool:
        folder = self.logits_folder
        return folder is None or holds_logits(folder, sample.name, known.logits)

    def _fitter_for(self, runner: Runner, labeler: Labeler, notice: Notice) -> Fitter:
        if self._fitter is None or self._fitter.labeler is not labeler:
            cpu = cpu_backend(self.threads, notice)
            backend = _card_of(runner, notice) or cpu
            self._fitter = Fitter(labeler, separator_of(labeler), backend, cpu)
        return self._fitter


def _card_of(runner: Runner, notice: Notice) -> Backend | None:
    """The card that the model runs on, if our kernels work there too. They need CuPy."""
    if (index := parse_device(runner.device)) is not None:
        with suppress(DeviceError):
            return trusted_card(index, notice)
    return None


def _fit(fitter: Fitter, outputs: list[Output], labels: list[np.ndarray]) -> list[LabelFit]:
    frames, classes = np.array([len(each.logits) for each in outputs]), outputs[0].logits.shape[1]
    scores = np.zeros((len(outputs), frames.max(), classes), np.float32)
    for rows, (logits, _) in zip(scores, outputs, strict=True):
        rows[: len(logits)] = logits if (logits < np.inf).all() else math.nan
    lengths = np.array([len(label) for label in labels])
    targets = Targets(np.concatenate(labels).astype(np.int64), offsets_of(lengths))
    assert fitter.labeler.blank is not None
    validated = ValidatedBatch(targets, frames, frames, classes, fitter.labeler.blank)
    batch = validated.batch(scores, "logits")
    return fitter.fit(batch, fitter.backend.compute(batch).losses)


def _key(given: Any, label: np.ndarray, labeler: Labeler) -> bytes:
    """All that a result depends on, besides the model."""
    special = [-1 if id is None else id for id in (labeler.blank, separator_of(labeler))]
    return digest(np.asarray(given), np.array([*special, *label.tolist()], "<i8"))
