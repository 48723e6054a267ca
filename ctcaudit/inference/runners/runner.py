"""The interface of a trained model, and windowed inference for long recordings."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.errors import InputError

LONGEST_PASS_SECONDS = 300  # a model's memory grows by gigabytes a minute
WINDOW_SECONDS = 30
CONTEXT_SECONDS = 3  # at each inner end of a window, whose frames are dropped


class Output(NamedTuple):
    """A model's output for one input.

    logits: (T, V) float32. Probabilities are converted to their logarithms.
    step:   the seconds, or the pixels of the image as it was given, from one frame to the next.
    """

    logits: np.ndarray
    step: float


class FailedOnInput(InputError):
    """A model could not be run on one input, though it may run on others."""


class Runner(Protocol):
    """A trained model. It can be pickled until it is first run."""

    @property
    def name(self) -> str:
        """The value of --model."""

    @property
    def takes(self) -> str | None:
        """The kind of input: `audio`, `image`, or None if it is not known."""

    @property
    def sample_rate(self) -> int:
        """The sample rate that the model expects, in Hz."""

    @property
    def device(self) -> str:
        """The device that the model runs on: `cpu` or `cuda:N`."""

    @property
    def fingerprint(self) -> str | None:
        """A hash that changes whenever the outputs might, or None if there is no such hash."""

    def run(self, inputs: Sequence[Any]) -> list[Output]:
        """Return the output for each mono float32 waveform or Pillow image, as if run alone."""


def recognize(runner: Runner, inputs: Sequence[Any]) -> list[Output]:
    """Return `runner.run(inputs)`, but split very long recordings into overlapping windows."""
    longest = LONGEST_PASS_SECONDS * runner.sample_rate
    long = [isinstance(each, np.ndarray) and len(each) > longest for each in inputs]
    short = [each for each, is_long in zip(inputs, long, strict=True) if not is_long]
    outputs = iter(runner.run(short) if short else ())
    return [
        _in_windows(runner, each) if is_long else next(outputs)
        for each, is_long in zip(inputs, long, strict=True)
    ]


def _in_windows(runner: Runner, wave: np.ndarray) -> Output:
    """Run a recording in windows that start on frame boundaries, and join their frames."""
    rate = runner.sample_rate
    parts: list[np.ndarray] = []
    window = WINDOW_SECONDS * rate
    start = dropped = stride = 0
    while True:
        [(logits, step)] = runner.run([wave[start : start + window]])
        stride = stride or max(round(step * rate), 1)
        if start + window >= len(wave):
            return Output(np.concatenate([*parts, logits[dropped:]]), stride / rate)
        context = CONTEXT_SECONDS * rate // stride
        advance = max(len(logits) - 2 * context, 1)
        parts.append(logits[dropped : advance + context])
        start, dropped = start + advance * stride, context


def as_output(scores: np.ndarray, kind: ScoreKind, name: str, size: float) -> Output:
    """Convert the scores of model `name` for one input, whose `size` is in seconds or pixels.

    The model states no stride, so its frames are taken to divide the input evenly.
    """
    if scores.ndim == 3 and 1 in scores.shape[:2]:
        scores = scores.reshape(scores.shape[0] * scores.shape[1], scores.shape[2])
    if scores.ndim != 2 or scores.dtype.kind != "f" or scores.shape[1] < 2:
        raise InputError(
            f"{name} gave {scores.dtype} values of shape {scores.shape}",
            "It must give the scores of one input, as floats in frames by classes.",
        )
    scores = scores.astype(np.float32)
    if kind == "probs":
        if (scores < 0).any():
            raise InputError(
                f"{name} gave negative scores, which are not probabilities", "Give --input logits."
            )
        scores = np.log(np.maximum(scores, np.finfo(np.float32).tiny))  # a 0 has only underflowed
    elif len(scores) and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2):
        raise InputError(f"{name} gave rows that add up to 1, not {kind}", "Give --input probs.")
    return Output(scores, size / max(len(scores), 1))


def hash_files(paths: Iterable[Path], settings: str = "") -> str:
    """Return a hash of some settings and of the files' contents, but not of their names."""
    digest = hashlib.sha256(settings.encode())
    for path in paths:
        try:
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the error's type if it has no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
