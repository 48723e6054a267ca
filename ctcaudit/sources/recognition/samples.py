"""The rows of a block as a model's inputs: where each is stored, and loading it."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from ctcaudit.errors import InputError, import_extra
from ctcaudit.frame_rules import FrameRule
from ctcaudit.inference.label_quality import FrameScale
from ctcaudit.inference.runners.runner import FailedOnInput, Output, Runner, recognize
from ctcaudit.labels import Labeler
from ctcaudit.media.audio import load_audio
from ctcaudit.media.images import load_image
from ctcaudit.media.stored import MediaKind, StoredMedia
from ctcaudit.report.findings import Finding
from ctcaudit.sources.manifest.block import ManifestBlock

IMAGES_PER_BATCH = 16


class ModelFailure(Finding):
    """The model failed on a sample. If it fails on all, the fault is the model's."""


class Sample(NamedTuple):
    """One row for a model, in a form that can travel to a worker.

    segment: its start and end in the recording, in seconds.
    crop:    its left, top, right and bottom in the page.
    name:    whatever the caller wants to know it by.
    channel: None for the mix of all.
    """

    kind: MediaKind
    stored: StoredMedia
    segment: tuple[float, float] | None
    crop: tuple[int, int, int, int] | None
    label: np.ndarray
    name: str = ""
    channel: int | None = None

    @classmethod
    def of(cls, block: ManifestBlock, row: int, name: str = "") -> "Sample":
        """`row` must be one that `batches` gives."""
        stored, files = block.stored_media(row), block.inputs.files
        assert stored is not None and files is not None
        label = block.labels.row_ids(row).copy()
        channel = cast("int | None", block.cell("channel", row))
        return cls(files.kind, stored, block.segment(row), block.crop(row), label, name, channel)


def batches(block: ManifestBlock, batch_seconds: float) -> Iterator[list[int]]:
    """The rows that a model can be run on. They are the same batches in every run.

    Clips come longest first, so that a lack of memory shows early.
    """
    able = ~block.unreadable & (block.frames > 0 if block.rule else True)
    rows = [row for row in np.flatnonzero(able).tolist() if unrunnable(block, row) is None]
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


def effort(block: ManifestBlock, rows: list[int]) -> int:
    """The work of running a model on these rows, for a progress bar."""
    seconds = _clip_seconds(block)
    return len(rows) if seconds is None else round(1000 * seconds[rows].sum())


def unrunnable(block: ManifestBlock, row: int) -> str | None:
    """Why a row has no input to give to a model, if it has none."""
    files = block.inputs.files
    if block.stored_media(row) is None:
        kind, problem = (files.kind, files.of(row).problem) if files else ("media", "")
        return f"the {kind} {problem}" if problem else f"names no {kind} file"
    if block.cell("crop_width", row) is not None and block.crop(row) is None:
        return "gives the size of its crop, but not where it lies in the image"
    return None


def load_inputs(
    samples: Sequence[Sample], sample_rate: int, rule: FrameRule | None
) -> list[Any | Finding]:
    """For each sample a mono waveform at `sample_rate`, a Pillow image, or why there is neither."""
    load_page = cache(load_image)  # the lines of a page follow each other
    inputs: list[Any | Finding] = []
    for sample in samples:
        try:
            if sample.kind == "audio":
                inputs.append(_waveform(sample, sample_rate, rule))
            elif sample.crop:
                inputs.append(_cropped(load_page(sample.stored, upright=False), sample.crop))
            else:
                inputs.append(load_image(sample.stored, upright=True))
        except InputError as error:
            inputs.append(Finding("unreadable-media", error.message))
    return inputs


def run_model(runner: Runner, inputs: Sequence[Any]) -> list[Output | Finding]:
    """The output for each input, or why the model gave none."""
    try:
        return list(recognize(runner, inputs))
    except FailedOnInput as error:
        if len(inputs) > 1:
            return [run_model(runner, [each])[0] for each in inputs]
        return [ModelFailure("not-scored", error.message, error.hint or "")]


def frame_scale(sample: Sample, given: Any, step: float, sample_rate: int) -> FrameScale:
    """Where frames that are `step` apart lie in `given`, the sample's loaded input."""
    is_image = sample.kind == "image"
    return FrameScale(step, given.width if is_image else len(given) / sample_rate, is_image)


def require_classes(runner: Runner, labeler: Labeler, label: np.ndarray, output: Output) -> None:
    """Stop if the model's classes are not the labels', since every id might be another's."""
    frames, classes = output.logits.shape
    if labeler.classes not in (None, classes):
        raise InputError(
            f"{runner.name} gives {classes:,} classes, but the vocabulary and the blank make "
            f"{labeler.classes:,}",
            "Its scores may be classes by frames. They must be frames by classes."
            if frames == labeler.classes
            else "The vocabulary must list each of the model's classes in order, the space "
            "included. Check --blank too.",
        )
    highest = max(labeler.blank or 0, int(label.max(initial=0)))
    if labeler.classes is None and highest >= classes:
        raise InputError(
            f"{runner.name} gives {classes:,} classes, but the labels or the blank have the id "
            f"{highest:,}",
            "Check that these are the model's own ids.",
        )


def _waveform(sample: Sample, model_rate: int, rule: FrameRule | None) -> np.ndarray | Finding:
    clip, rate = load_audio(sample.stored, sample.segment, sample.channel)
    if rate != model_rate:
        soxr = import_extra("soxr", "score", "resampling")
        clip = soxr.resample(clip, rate, model_rate)[: len(clip) * model_rate // rate]
    if not (rule.frames_of(len(clip)) if rule else len(clip)):
        return Finding("truncated-media", "the audio decodes to less than one frame")
    return clip


def _cropped(page: Any, box: tuple[int, int, int, int]) -> Any | Finding:
    left, top, right, bottom = box
    right, bottom = min(right, page.width), min(bottom, page.height)
    if left >= right or top >= bottom:
        size = f"{page.width:,} by {page.height:,} pixels"
        return Finding("not-scored", f"its crop is empty, or lies outside the image of {size}")
    return page.crop((left, top, right, bottom))


def _clip_seconds(block: ManifestBlock) -> np.ndarray | None:
    files = block.inputs.files
    if files is None or files.kind != "audio" or block.seconds is None:
        return None
    return np.nan_to_num(block.seconds)
