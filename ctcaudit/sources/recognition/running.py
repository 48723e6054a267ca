"""Runs the model over the clips of a block, in batches by length, and computes their losses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctcaudit.ctc.batch import Backend
from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import Screening
from ctcaudit.errors import InputError, import_extra
from ctcaudit.labels import Labeler
from ctcaudit.media.audio import load_audio
from ctcaudit.models import FrameRule
from ctcaudit.models.runners.huggingface import Recognizer
from ctcaudit.results.findings import Finding
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.misfit import LabelFit, ending_of, fit_labels
from ctcaudit.sources.recognition.journal import Journal, ScoredSample, digest
from ctcaudit.sources.recognition.logits_folder import LogitsFolder
from ctcaudit.support.progress import Progress

LONGEST_CLIP_SECONDS = 300  # a model's memory grows by gigabytes a minute


def audible_rows(block: ManifestBlock) -> np.ndarray:
    """The rows that the model is run on, longest first, so that a lack of memory shows early."""
    if block.seconds is None:
        return np.zeros(0, np.int64)
    fitting = block.judged & (block.frames > 0) & (block.seconds <= LONGEST_CLIP_SECONDS)
    present = [
        row for row in np.flatnonzero(fitting).tolist() if block.stored_media(row) is not None
    ]
    rows = np.array(present, np.int64)
    return rows[np.argsort(-block.seconds[rows], kind="stable")]


@dataclass
class ModelRun:
    """One pass of a model over a dataset. `total_frames` is for the progress bar."""

    model: Recognizer
    rule: FrameRule
    backend: Backend
    journal: Journal
    saved: LogitsFolder | None
    batch_seconds: float
    progress: Progress
    total_frames: int
    done_frames: int = 0
    recalled: int = 0

    def results(self, block: ManifestBlock, first_index: int) -> dict[int, ScoredSample | Finding]:
        """By row: the result, or why the audio could not be had."""
        names = self._file_names(block, first_index)
        results: dict[int, ScoredSample | Finding] = {}
        for rows in self._batches(block):
            self.progress.update("scoring", self.done_frames, self.total_frames)
            clips, keys = {}, {}
            for row in rows:
                clip = self._load(block, row)
                if isinstance(clip, Finding):
                    results[row] = clip
                    continue
                keys[row] = _key(clip, block, row)
                known = self.journal.get(keys[row])
                if known and (self.saved is None or self.saved.holds(names[row], known.logits)):
                    results[row] = known
                    self.recalled += 1
                else:
                    clips[row] = clip
            if clips:
                entries = self._score(block, clips, names)
                self.journal.put({keys[row]: entry for row, entry in entries.items()})
                results |= entries
            self.done_frames += int(block.frames[rows].sum())
        if self.saved:
            for row in sorted(row for row in results if isinstance(results[row], ScoredSample)):
                self.saved.add_label(names[row], block.labels.row_ids(row))
        return results

    def _file_names(self, block: ManifestBlock, first_index: int) -> list[str]:
        if self.saved is None:
            return []
        ids = block.samples().locate(np.arange(len(block)), first_index)["id"].to_pylist()
        return [self.saved.name(id, first_index + row) for row, id in enumerate(ids)]

    def _batches(self, block: ManifestBlock) -> Iterator[list[int]]:
        """The same for every run, whatever is scored already."""
        rows = audible_rows(block).tolist()
        start = 0
        while start < len(rows):
            assert block.seconds is not None
            count = max(int(self.batch_seconds / block.seconds[rows[start]]), 1)
            yield rows[start : start + count]
            start += count

    def _load(self, block: ManifestBlock, row: int) -> np.ndarray | Finding:
        source, model_rate = block.stored_media(row), self.rule.sample_rate
        assert source is not None
        try:
            clip, rate = load_audio(source, block.segment(row))
        except InputError as error:
            return Finding("unreadable-media", error.message)
        if rate != model_rate:
            soxr = import_extra("soxr", "score", "resampling")
            clip = soxr.resample(clip, rate, model_rate)[: len(clip) * model_rate // rate]
        if not self.rule.frames_of(len(clip)):
            return Finding("truncated-media", "the audio decodes to less than one frame")
        return clip

    def _score(
        self, block: ManifestBlock, clips: dict[int, np.ndarray], names: list[str]
    ) -> dict[int, ScoredSample]:
        waves = list(clips.values())
        outputs = [  # some front ends add a frame that the model's own loss leaves out
            logits[: self.rule.frames_of(len(wave))]
            for logits, wave in zip(self.model.logits(waves), waves, strict=True)
        ]
        labels = [block.labels.row_ids(row) for row in clips]
        fits = self._fit(outputs, labels, block.labeler)
        entries = {}
        for row, logits, fit in zip(clips, outputs, fits, strict=True):
            if self.saved:
                self.saved.save(names[row], logits)
            entries[row] = ScoredSample(len(logits), fit, digest(logits))
        return entries

    def _fit(
        self, outputs: list[np.ndarray], labels: list[np.ndarray], labeler: Labeler
    ) -> list[LabelFit]:
        frames, classes = np.array([len(logits) for logits in outputs]), outputs[0].shape[1]
        scores = np.zeros((len(outputs), frames.max(), classes), np.float32)
        for rows, logits in zip(scores, outputs, strict=True):
            rows[: len(logits)] = logits if np.isfinite(logits).all() else math.nan
        lengths = np.array([len(label) for label in labels])
        targets = Targets(np.concatenate(labels).astype(np.int64), offsets_of(lengths))
        assert labeler.blank is not None
        screening = Screening(targets, frames, frames, classes, labeler.blank)
        return fit_labels(screening.batch(scores, "logits"), self.backend, ending_of(labeler))


def _key(clip: np.ndarray, block: ManifestBlock, row: int) -> bytes:
    """All that a result depends on, besides the model."""
    special = [-1 if id is None else id for id in (block.labeler.blank, ending_of(block.labeler))]
    return digest(clip, np.array([*special, *block.labels.row_ids(row).tolist()], "<i8"))
