"""Load the audio or image of each sample, and run a model on them."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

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


class ModelFailure(Finding):
    """The finding for a sample on which the model raised. If all do, the command stops instead."""


class Sample(NamedTuple):
    """One sample's input and label, in a form that can be pickled for a worker.

    segment: its start and end in the recording, in seconds.
    crop:    its left, top, right and bottom in the page.
    name:    the name of its file of logits, if one is saved.
    channel: None for the mix of all.
    text:    its transcript as it was written.
    """

    kind: MediaKind
    stored: StoredMedia
    segment: tuple[float, float] | None
    crop: tuple[int, int, int, int] | None
    label: np.ndarray
    name: str = ""
    channel: int | None = None
    text: str | None = None


class SampleOutput(NamedTuple):
    """A model's (T, V) float32 logits for one sample, and where their frames lie in its input."""

    logits: np.ndarray
    scale: FrameScale


def load_inputs(
    samples: Sequence[Sample], sample_rate: int, rule: FrameRule | None
) -> list[Any | Finding]:
    """Load each sample as a mono waveform or a Pillow image, or give a finding if that fails."""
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


def run_model(
    runner: Runner, labeler: Labeler, samples: Sequence[Sample], inputs: Sequence[Any | Finding]
) -> list[SampleOutput | Finding]:
    """Run the model on the results of `load_inputs`. A finding stands for a missing output."""
    outputs = iter(_run(runner, [each for each in inputs if not isinstance(each, Finding)]))
    results: list[SampleOutput | Finding] = []
    given: Any
    for sample, given in zip(samples, inputs, strict=True):
        output = given if isinstance(given, Finding) else next(outputs)
        if isinstance(output, Finding):
            results.append(output)
            continue
        _require_classes(runner, labeler, sample.label, output)
        is_image = sample.kind == "image"
        size = given.width if is_image else len(given) / runner.sample_rate
        results.append(SampleOutput(output.logits, FrameScale(output.step, size, is_image)))
    return results


def _run(runner: Runner, inputs: Sequence[Any]) -> list[Output | Finding]:
    try:
        return list(recognize(runner, inputs))
    except FailedOnInput as error:
        if len(inputs) > 1:
            return [_run(runner, [each])[0] for each in inputs]
        return [ModelFailure("not-scored", error.message, error.hint or "")]


def _require_classes(runner: Runner, labeler: Labeler, label: np.ndarray, output: Output) -> None:
    """Raise InputError if the model and the labels differ in their number of classes."""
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
