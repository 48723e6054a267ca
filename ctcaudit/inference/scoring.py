"""Run the model on one batch, and measure how well each label fits the output."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from ctcaudit.ctc.batch import Backend
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.devices import Notice, cpu_backend, parse_device, verified_gpu
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import DeviceError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.agreement import read_greedily
from ctcaudit.inference.label_quality import Fitter, LabelFit, separator_of, word_breaks
from ctcaudit.inference.logits_folder import holds_logits, save_logits
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.inference.samples import Sample, SampleOutput, load_inputs, run_model
from ctcaudit.inference.score_cache import ScoreCache, ScoredSample, digest
from ctcaudit.labels import Labeler
from ctcaudit.report.findings import Finding


@dataclass
class Scorer:
    """Scores one batch per call, and saves each sample's logits if there is a `logits_folder`."""

    rule: FrameRule | None
    cache: ScoreCache | None
    logits_folder: Path | None
    threads: int | None

    def __call__(
        self, runner: Runner, labeler: Labeler, samples: list[Sample], notice: Notice
    ) -> list[ScoredSample | Finding]:
        """Return each sample's result. Only those not in the cache go through the model."""
        results: list[Any] = load_inputs(samples, runner.sample_rate, self.rule)
        assert labeler.blank is not None
        classes = _class_roles(labeler)
        keys = {
            n: digest(np.asarray(given), samples[n].label.astype("<i8"), classes)
            if self.cache
            else b""
            for n, given in enumerate(results)
            if not isinstance(given, Finding)
        }
        new = []
        for n, key in keys.items():
            if cached := self._cached(key, samples[n]):
                results[n] = cached
            else:
                new.append(n)
        outputs = run_model(runner, labeler, [samples[n] for n in new], [results[n] for n in new])
        for n, output in zip(new, outputs, strict=True):
            results[n] = output
        if not (ran := [n for n in new if isinstance(results[n], SampleOutput)]):
            return results
        cpu = cpu_backend(self.threads, notice)
        fitter = Fitter(labeler, separator_of(labeler), _model_gpu(runner, notice) or cpu, cpu)
        fits = _fit(fitter, [results[n].logits for n in ran], [samples[n].label for n in ran])
        for n, fit in zip(ran, fits, strict=True):
            logits, scale = results[n]
            if self.logits_folder:
                save_logits(self.logits_folder, samples[n].name, logits)
            reading = read_greedily(logits, labeler.blank)
            results[n] = ScoredSample(len(logits), fit, reading, scale, digest(logits))
        if self.cache:
            self.cache.put({keys[n]: results[n] for n in ran})
        return results

    def _cached(self, key: bytes, sample: Sample) -> ScoredSample | None:
        """Return the cached result, unless the sample's logits still have to be saved."""
        known, folder = self.cache and self.cache.get(key), self.logits_folder
        if known and (folder is None or holds_logits(folder, sample.name, known.logits_digest)):
            return known
        return None


def _model_gpu(runner: Runner, notice: Notice) -> Backend | None:
    """Return the back end for the model's GPU, if it has one and our kernels work there."""
    if (index := parse_device(runner.device)) is not None:
        with suppress(DeviceError):
            return verified_gpu(index, notice)
    return None


def _fit(fitter: Fitter, outputs: list[np.ndarray], labels: list[np.ndarray]) -> list[LabelFit]:
    frames, classes = np.array([len(each) for each in outputs]), outputs[0].shape[1]
    scores = np.zeros((len(outputs), frames.max(), classes), np.float32)
    for rows, logits in zip(scores, outputs, strict=True):
        rows[: len(logits)] = logits if (logits < np.inf).all() else math.nan
    lengths = np.array([len(label) for label in labels])
    targets = Targets(np.concatenate(labels).astype(np.int64), offsets_of(lengths))
    assert fitter.labeler.blank is not None
    validated = ValidatedBatch(targets, frames, frames, classes, fitter.labeler.blank)
    batch = validated.batch(scores, "logits")
    return fitter.fit(batch, fitter.backend.compute(batch).losses)


def _class_roles(labeler: Labeler) -> np.ndarray:
    """Return a hash of the number of classes, the blank and the word breaks, for cache keys."""
    breaks = word_breaks(labeler, separator_of(labeler))
    alone = sorted(cast("frozenset[int]", breaks.alone))
    roles = labeler.classes, labeler.blank, separator_of(labeler), sorted(breaks.openers), alone
    return np.frombuffer(digest(np.array(repr(roles))), np.uint8)
