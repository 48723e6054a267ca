"""The source of `score`: a dataset, with a trained model's results for each sample."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.inference.label_quality import (
    FrameScale,
    LabelFit,
    are_reversed,
    reversed_fits,
    separator_of,
)
from ctcaudit.inference.logits_folder import LogitsFolder
from ctcaudit.inference.score_cache import ScoreCache, ScoredSample
from ctcaudit.inference.scoring import Scorer
from ctcaudit.options.commands import ScoreOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.sources.block import Scores
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.recognition.model_dataset import ModelDataset
from ctcaudit.util.progress import Progress, ignore
from ctcaudit.util.wording import counted, shell_command


class ScoredDataset:
    """A source that yields a dataset's blocks with the model's frame counts, losses and fits."""

    def __init__(self, options: ScoreOptions) -> None:
        self._options = options
        self._opened = ModelDataset(options.dataset, options.model, options)
        self.dataset = self._opened.dataset
        self.files, self.notes = self._opened.files, self._opened.notes
        self.settings = self._opened.settings
        self.summary: dict[str, Any] = {}
        self._reversed: bool | None = None  # decided by the first block that has decodings

    def blocks(self, progress: Progress) -> Iterator[ManifestBlock]:
        """Run the model, or read its results from the cache, and yield each block."""
        options, opened = self._options, self._opened
        settings, cache = opened.dataset.parts[0].settings, None
        if fingerprint := opened.runner.fingerprint:
            notice = ignore if options.scheduler else progress.notice
            cache = ScoreCache(settings.cache, fingerprint, notice)
        saved = LogitsFolder(Path(options.save_logits), self.files) if options.save_logits else None
        folder = saved.folder.absolute() if saved else None
        scorer = Scorer(opened.rule, cache, folder, opened.threads)
        samples = scored = cached = 0
        names: list[str] = []

        def file_names(block: ManifestBlock) -> list[str]:
            assert saved
            ids = block.samples().locate(np.arange(len(block)), samples)["id"].to_pylist()
            names[:] = [saved.name(id, samples + row) for row, id in enumerate(ids)]
            return names

        with closing(opened.results(scorer, progress, file_names if saved else None)) as blocks:
            for block, results in blocks:
                for row, result in results.items():
                    scored, cached = scored + 1, cached + result.from_cache
                    if saved:
                        saved.add_label(names[row], block.labels.row_ids(row))
                samples += len(block)
                yield replace(block, scores=self._scores(block, results))
        self.summary = {**opened.dataset.summary, "scored": scored}
        if cache and cached:
            progress.notice(f"{cached:,} of {scored:,} results came from {cache.path}")
        if scored < samples:
            unscored = counted(samples - scored, "sample")
            self.notes.append(LeftOut(f"{unscored} could not be scored"))
        if saved:
            saved.finish()
            words = ["ctcaudit", "loss", str(saved.folder), str(saved.labels), "--rank"]
            blank = settings.labeler.blank
            command = shell_command(words + ["--blank", str(blank)] * bool(blank))
            self.notes.append(f"to use the saved logits: {command}")

    def _scores(self, block: ManifestBlock, results: dict[int, ScoredSample]) -> Scores:
        losses, valid = np.full(len(block), np.nan), np.zeros(len(block), bool)
        fits: list[LabelFit | None] = [None] * len(block)
        scales: list[FrameScale | None] = [None] * len(block)
        for row, result in results.items():
            losses[row], scales[row] = result.fit.loss, result.scale
            valid[row] = max(block.labels.blank_at[row], block.labels.out_of_range_at[row]) < 0
            if valid[row] and not math.isnan(result.fit.loss):
                fits[row] = result.fit
        if self._reversed is None:
            self._reversed = are_reversed(fits)
        return Scores(
            losses=losses,
            valid=valid,
            kind="logits",
            dtype=np.dtype(np.float32),
            capacity=block.frames,
            fits=reversed_fits(fits) if self._reversed else fits,
            separator=separator_of(block.labeler),
            scales=scales,
            reversed=bool(self._reversed),
        )
