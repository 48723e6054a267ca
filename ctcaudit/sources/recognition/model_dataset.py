"""Run a trained model over a dataset in batches, in this process or on a cluster."""

import math
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np

from ctcaudit.ctc.devices import Notice, parse_device
from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.runners.onnx_file import OnnxRunner
from ctcaudit.inference.runners.opening import open_runner, runner_notes
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.inference.samples import ModelFailure, Sample
from ctcaudit.labels import Labeler
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.media.stored import ByteRange
from ctcaudit.options.groups import DatasetOptions, ModelRunOptions
from ctcaudit.report.findings import Finding, group_by_code
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset
from ctcaudit.util.progress import Progress, ignore

IMAGES_PER_BATCH = 16

Result = TypeVar("Result")  # it has the fields `frames` and `reading`
# Processes one batch, and returns a result or a finding for each sample. It must be picklable.
Work = Callable[[Runner, Labeler, list[Sample], Notice], Sequence[Result | Finding]]

_one_at_a_time = Lock()  # a worker may have several threads, and its model is shared


class ModelDataset:
    """A dataset and the model to run over it.

    `rule` predicts the frame counts of a Hugging Face model. It is None for other models.
    """

    def __init__(self, given: Any, model: str, options: ModelRunOptions) -> None:
        if not 0 < options.batch_seconds < math.inf:
            raise InputError(
                f"--batch-seconds is {options.batch_seconds:g}", "Give a number above 0."
            )
        parse_device(options.device)
        if options.scheduler == "local" and options.threads is None:  # a process for each core
            options = replace(options, threads=1)
        self._options, self.threads = options, options.threads
        self.runner, self.rule = open_runner(model, options)
        self.dataset = _open_for(self.runner, self.rule, given, options)
        self.files = self.dataset.files + [Path(model)] * os.path.isfile(model)
        # The frame rule's caveats are left out, because they concern training.
        self.notes = self.dataset.reading_notes + runner_notes(self.runner, options)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings for a report's header. On a cluster, each worker chooses its device."""
        device = self._options.device if self._options.scheduler else self.runner.device
        shown = {name: value for name, value in self.dataset.settings.items() if name != "frames"}
        return shown | {"model": self.runner.name, "device": device}

    def results(
        self,
        work: Work[Result],
        progress: Progress,
        names: Callable[[ManifestBlock], Sequence[str]] | None = None,
    ) -> Generator[tuple[ManifestBlock, dict[int, Result]], None, None]:
        """Yield each block with the results of `work` by row. `names` gives each `Sample.name`.

        The block has the model's frame counts and readings, and a fault for each row that failed.
        """
        seconds, done = self._options.batch_seconds, 0
        failure, has_run = None, False
        total = sum(
            _progress_units(block, rows)
            for block in self.dataset.blocks(progress)
            for rows in _batches(block, seconds)
        )
        with ExitStack() as stack:
            run = self._executor(stack, work, progress)
            for block in stack.enter_context(closing(self.dataset.blocks())):
                own_names = names(block) if names else [""] * len(block)
                groups = list(_batches(block, seconds))
                tasks = ([_sample(block, row, own_names[row]) for row in g] for g in groups)
                results: dict[int, Result | Finding] = dict(_not_run(block))
                progress.update("running the model", done, total)
                for rows, found in zip(groups, run(block.labeler, tasks), strict=True):
                    for row, result in zip(rows, found, strict=True):
                        if not (isinstance(result, Finding) and _is_faulty(block, row)):
                            results[row] = result
                    done += _progress_units(block, rows)
                    progress.update("running the model", done, total)
                results = dict(sorted(results.items()))
                failures = (each for each in results.values() if isinstance(each, ModelFailure))
                failure = failure or next(failures, None)
                outputs = {n: each for n, each in results.items() if not isinstance(each, Finding)}
                has_run |= bool(outputs)
                yield _with_results(block, results), outputs
        if failure and not has_run:
            raise InputError(failure.message, failure.hint)

    def _executor(
        self, stack: ExitStack, work: Work[Any], progress: Progress
    ) -> Callable[[Labeler, Iterator[list[Sample]]], Iterator[Sequence[Any]]]:
        runner, address = self.runner, self._options.scheduler
        if address is None:
            return lambda labeler, tasks: (
                work(runner, labeler, samples, progress.notice) for samples in tasks
            )
        from ctcaudit.sources import cluster

        on_cluster = stack.enter_context(cluster.mapping(address, self._options.workers, progress))
        job = partial(_run_on_worker, work, runner)
        return lambda labeler, tasks: on_cluster(job, ((labeler, samples) for samples in tasks))


def _run_on_worker(work: Work[Any], runner: Runner, task: tuple[Labeler, list[Sample]]) -> Any:
    labeler, samples = task
    stored = samples[0].stored
    path = stored.path if isinstance(stored, ByteRange) else stored
    if isinstance(path, str) and not os.path.lexists(path):
        raise InputError(
            f"a worker cannot see {path}", "The media must be at the same path on all machines."
        )
    with _one_at_a_time, redirect_stdout(sys.stderr):  # a local worker shares our stdout
        return work(runner, labeler, samples, ignore)


def _with_results(block: ManifestBlock, results: dict[int, Any]) -> ManifestBlock:
    """Return the block with the frame count and the reading of each row's result, or its fault."""
    frames, readings, found = block.frames.copy(), [None] * len(block), []
    for row, result in results.items():
        if isinstance(result, Finding):
            found.append((row, result))
            continue
        frames[row], readings[row] = result.frames, result.reading
        if result.frames and result.reading is None:
            found.append((row, _nan_output(block, row)))
    faults = [*block.faults, *group_by_code(found)]
    return replace(block, frames=frames, frames_from_model=True, readings=readings, faults=faults)


def _nan_output(block: ManifestBlock, row: int) -> Finding:
    is_audio = block.inputs.files is not None and block.inputs.files.kind == "audio"
    hint = "'ctcaudit check --media full' shows whether the audio holds NaN or infinite samples."
    hint = hint if is_audio else "Check the model, and the range of the pixels that it is given."
    return Finding("nan-scores", "the model's output is not finite", hint)


def _not_run(block: ManifestBlock) -> Iterator[tuple[int, Finding]]:
    """Yield `not-scored` for rows that cannot be run and that no other check reports."""
    for row in range(len(block)):
        reported = block.unreadable[row] or _is_faulty(block, row)
        reported = reported or (block.rule is not None and block.frames[row] <= 0)
        if not reported and (reason := _why_unrunnable(block, row)):
            yield row, Finding("not-scored", reason)


def _is_faulty(block: ManifestBlock, row: int) -> bool:
    return block.inputs.files is not None and bool(block.inputs.files.faulty[row])


def _sample(block: ManifestBlock, row: int, name: str) -> Sample:
    stored, files = block.stored_media(row), block.inputs.files
    assert stored is not None and files is not None
    label = block.labels.row_ids(row).copy()
    channel = cast("int | None", block.cell("channel", row))
    place = stored, block.segment(row), block.crop(row)
    return Sample(files.kind, *place, label, name, channel, block.text(row))


def _batches(block: ManifestBlock, batch_seconds: float) -> Iterator[list[int]]:
    """Yield the rows that the model can be run on, in batches that are the same in every run.

    Clips come longest first, so that a lack of memory shows early.
    """
    able = ~block.unreadable & (block.frames > 0 if block.rule else True)
    rows = [row for row in np.flatnonzero(able).tolist() if _why_unrunnable(block, row) is None]
    seconds = _clip_seconds(block)
    if seconds is not None:
        rows.sort(key=lambda row: -seconds[row])
    start = 0
    while start < len(rows):
        count = IMAGES_PER_BATCH
        if seconds is not None:
            count = max(int(batch_seconds / max(seconds[rows[start]], 0.01)), 1)
        yield rows[start : start + count]
        start += count


def _progress_units(block: ManifestBlock, rows: list[int]) -> int:
    """Return the milliseconds of audio, or the number of images, in these rows."""
    seconds = _clip_seconds(block)
    return len(rows) if seconds is None else round(1000 * seconds[rows].sum())


def _why_unrunnable(block: ManifestBlock, row: int) -> str | None:
    """Return the reason why a row has no input for a model, or None if it has one."""
    files = block.inputs.files
    if block.stored_media(row) is None:
        kind, problem = (files.kind, files.of(row).problem) if files else ("media", "")
        return f"the {kind} {problem}" if problem else f"names no {kind} file"
    if block.cell("crop_width", row) is not None and block.crop(row) is None:
        return "gives the size of its crop, but not where it lies in the image"
    return None


def _clip_seconds(block: ManifestBlock) -> np.ndarray | None:
    files = block.inputs.files
    if files is None or files.kind != "audio" or block.seconds is None:
        return None
    return np.nan_to_num(block.seconds)


def _open_for(
    runner: Runner, rule: FrameRule | None, given: Any, options: ModelRunOptions
) -> Dataset:
    """Open the dataset with the model's tokenizer, and check that it has the right media."""
    model, overrides = (runner.name, options.set) if rule else (None, ())
    changes: dict[str, Any] = {"model": model, "set": overrides, "media": "header"}
    if isinstance(runner, OnnxRunner) and runner.tokens and options.vocab is None:
        ids = numbered(runner.tokens)
        changes["vocab"] = Vocabulary(runner.name, "its own", ids, len(runner.tokens), blank=0)
    dataset = open_dataset(given, options.as_group(DatasetOptions, **changes))
    for manifest, settings, _ in dataset.parts:
        if settings.kind is None or runner.takes not in (None, settings.kind):
            role = runner.takes or "audio"
            unused = f" and --column {settings.kind}=" if settings.kind else ""
            raise InputError(
                f"{manifest.name} names no {runner.takes or 'audio or image'}",
                f"Name its column with --column {role}=NAME{unused}.",
            )
        if not settings.labeler.has_ids:
            raise InputError(f"{runner.name} holds no tokenizer", "Give --vocab or --tokenizer.")
        if settings.labeler.blank is None:
            raise InputError(f"{runner.name} does not say which id is the blank", "Give --blank.")
    return dataset
