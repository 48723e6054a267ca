"""The former interface of `inference.samples`."""

from collections.abc import Sequence
from typing import Any

from ctcaudit.inference.label_quality import FrameScale
from ctcaudit.inference.runners.runner import FailedOnInput, Output, Runner, recognize
from ctcaudit.inference.samples import ModelFailure, Sample, load_inputs, require_classes
from ctcaudit.report.findings import Finding

__all__ = ["Sample", "frame_scale", "load_inputs", "require_classes", "run_model"]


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
