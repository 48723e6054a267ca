"""A dataset together with a trained model, which is run over it here or on a cluster."""

import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from ctcaudit.ctc.devices import Notice, parse_device
from ctcaudit.errors import InputError, import_extra
from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.inference.runners.function import FunctionRunner
from ctcaudit.inference.runners.huggingface import HuggingFaceRunner
from ctcaudit.inference.runners.onnx_file import OnnxRunner, open_onnx
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.labels import Labeler
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.media.stored import ByteRange
from ctcaudit.options.groups import DatasetOptions, ModelRunOptions
from ctcaudit.report.findings import Finding
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.dataset import Dataset, open_dataset
from ctcaudit.sources.recognition.samples import ModelFailure, Sample, batches, effort, unrunnable
from ctcaudit.toolkits import make_rule
from ctcaudit.toolkits.config import Config, parse_overrides
from ctcaudit.util.hub import is_hub_name
from ctcaudit.util.progress import Progress, ignore
from ctcaudit.util.user_code import import_function, names_function
from ctcaudit.util.wording import quoted

Result = TypeVar("Result")
# What to do with one batch: it gives a result or a finding for each sample. It must be picklable.
Work = Callable[[Runner, Labeler, list[Sample], Notice], Sequence[Result | Finding]]

_one_at_a_time = Lock()  # a worker may have several threads, and its model is shared


class ModelDataset:
    """`rule` gives the frames of a Hugging Face model. Other models have none until they run."""

    def __init__(self, given: Any, model: str, options: ModelRunOptions) -> None:
        if not 0 < options.batch_seconds < math.inf:
            raise InputError(
                f"--batch-seconds is {options.batch_seconds:g}", "Give a number above 0."
            )
        parse_device(options.device)
        if options.scheduler == "local" and options.threads is None:  # a process for each core
            options = replace(options, threads=1)
        self._options, self.threads = options, options.threads
        self.runner, self.rule = _open_runner(model, options)
        self.dataset = _open_for(self.runner, self.rule, given, options)
        self.files = self.dataset.files + [Path(model)] * os.path.isfile(model)
        self.notes = self.dataset.reading_notes  # the rule's caveats concern training
        self.notes += _unused_flags(self.runner, options)
        line = self.runner.line if isinstance(self.runner, OnnxRunner) else None
        if line and line.width and not line.paddle:
            self.notes.append(f"each line is stretched to the model's width, {line.width}")

    @property
    def settings(self) -> dict[str, Any]:
        """For a report's header. Each worker of a cluster settles its own device."""
        device = self._options.device if self._options.scheduler else self.runner.device
        shown = {name: value for name, value in self.dataset.settings.items() if name != "frames"}
        return shown | {"model": self.runner.name, "device": device}

    def results(
        self,
        work: Work[Result],
        progress: Progress,
        names: Callable[[ManifestBlock], Sequence[str]] | None = None,
    ) -> Generator[tuple[ManifestBlock, dict[int, Result | Finding]], None, None]:
        """Each block, with the results by row. `names` gives those of a block's samples.

        A row has no result if the checks of a manifest find its fault.
        """
        seconds, done = self._options.batch_seconds, 0
        failure, has_run = None, False
        total = sum(
            effort(block, rows)
            for block in self.dataset.blocks(progress)
            for rows in batches(block, seconds)
        )
        with ExitStack() as stack:
            run = self._executor(stack, work, progress)
            for block in stack.enter_context(closing(self.dataset.blocks())):
                own_names = names(block) if names else [""] * len(block)
                groups = list(batches(block, seconds))
                tasks = ([Sample.of(block, row, own_names[row]) for row in g] for g in groups)
                results: dict[int, Result | Finding] = dict(_not_run(block))
                progress.update("running the model", done, total)
                for rows, found in zip(groups, run(block.labeler, tasks), strict=True):
                    for row, result in zip(rows, found, strict=True):
                        if not (isinstance(result, Finding) and _is_faulty(block, row)):
                            results[row] = result
                    done += effort(block, rows)
                    progress.update("running the model", done, total)
                for _, result in sorted(results.items()):
                    failure = failure or (result if isinstance(result, ModelFailure) else None)
                    has_run |= not isinstance(result, Finding)
                yield replace(block, is_run=True), results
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
        job = partial(_work_alone, work, runner)
        return lambda labeler, tasks: on_cluster(job, ((labeler, samples) for samples in tasks))


def _work_alone(work: Work[Any], runner: Runner, task: tuple[Labeler, list[Sample]]) -> Any:
    labeler, samples = task
    stored = samples[0].stored
    path = stored.path if isinstance(stored, ByteRange) else stored
    if isinstance(path, str) and not os.path.lexists(path):
        raise InputError(
            f"a worker cannot see {path}", "The media must be at the same path on all machines."
        )
    with _one_at_a_time:
        return work(runner, labeler, samples, ignore)


def _not_run(block: ManifestBlock) -> Iterator[tuple[int, Finding]]:
    """The rows that would otherwise pass, though nothing is known of how they fit."""
    for row in range(len(block)):
        told = block.unreadable[row] or _is_faulty(block, row)
        told = told or (block.rule is not None and block.frames[row] <= 0)
        if not told and (reason := unrunnable(block, row)):
            yield row, Finding("not-scored", reason)


def _is_faulty(block: ManifestBlock, row: int) -> bool:
    return block.inputs.files is not None and bool(block.inputs.files.faulty[row])


def _open_runner(name: str, options: ModelRunOptions) -> tuple[Runner, FrameRule | None]:
    if name.lower().endswith(".onnx"):
        onnx = open_onnx(
            name,
            device=options.device,
            threads=options.threads,
            kind=options.input,
            sample_rate=options.sample_rate,
            height=options.height,
            pixel_range=_pixel_range(options.pixel_range),
        )
        return onnx, None
    if names_function(name) and not os.path.exists(name):
        import_function(name, "--model")
        rate = options.sample_rate or DEFAULT_SAMPLE_RATE
        device = "cpu" if options.device == "auto" else options.device
        return FunctionRunner(name, rate, options.input or "logits", device), None
    if is_hub_name(name) and not os.path.exists(name):
        import_extra("huggingface_hub", "score", name)  # `hf` alone would not be enough
    rule = make_rule(name, overrides=options.set)
    if rule is None or rule.files is None or rule.name != rule.files.name:
        raise InputError(
            f"--model {name} gives only a number of frames, and this command runs a real model",
            "Name a Hugging Face CTC model, such as facebook/wav2vec2-base-960h, or its folder; an "
            "ONNX file; or a function, as in my_module:my_function.",
        )
    saved = Config(name, rule.files.settings("config.json"))
    for path, value in parse_overrides(options.set).items():
        if (key := path.lstrip("+")) != "target_lang" and saved.get(key) != value:
            raise InputError(
                f"--set {quoted(path)}: {name} was trained and saved with another value",
                "Leave that out. Only target_lang can change once a model has its weights.",
            )
    return HuggingFaceRunner(rule, options.device, options.threads), rule


def _unused_flags(runner: Runner, options: ModelRunOptions) -> list[str]:
    """Notes, not errors, since a config may set these for other commands."""
    names: tuple[str, ...] = () if isinstance(runner, OnnxRunner) else ("height", "pixel_range")
    if isinstance(runner, HuggingFaceRunner):
        names += ("input",) + ("sample_rate",) * (options.sample_rate != runner.sample_rate)
    given = [name.replace("_", "-") for name in names if getattr(options, name) is not None]
    given += ["set"] * bool(options.set and not isinstance(runner, HuggingFaceRunner))
    return [f"--{flag} does not apply to {runner.name}, and is not used" for flag in given]


def _pixel_range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        black, white = map(float, text.split(","))
    except ValueError:
        black = white = math.nan
    if not 0 < abs(white - black) < math.inf:
        raise InputError(
            f"--pixel-range is {text}", "Give the values of black and white, as in 0,1 or 0,255."
        )
    return black, white


def _open_for(
    runner: Runner, rule: FrameRule | None, given: Any, options: ModelRunOptions
) -> Dataset:
    """The labels must have the model's ids, and the manifests the media that it takes."""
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
