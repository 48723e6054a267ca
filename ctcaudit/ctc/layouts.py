"""The axis orders in which frameworks store scores, and hints for the usual mistakes in them."""

from typing import Literal

import numpy as np

from ctcaudit.ctc.batch import Array
from ctcaudit.errors import InputError
from ctcaudit.util.wording import counted

Layout = Literal["TNV", "NTV", "NVT", "TV", "flat"]
_AXES = {"TNV": (1, 0, 2), "NTV": (0, 1, 2), "NVT": (0, 2, 1)}

SWAPPED_HINT = (
    "The input lengths and the label lengths seem to be swapped. torch takes log_probs, targets, "
    "input_lengths and target_lengths, in that order."
)
_TRANSPOSE_HINT = (
    "The scores seem to be batch first, and the loss takes (T, N, V). Pass "
    "log_probs.transpose(0, 1); a reshape or a view would mix the samples."
)


class LengthMismatch(InputError):
    """Raised when the scores, labels and lengths do not describe the same samples."""


def choose_layout(
    shape: tuple[int, ...], samples: int, given: str | None, option: str = "--layout"
) -> Layout:
    """Check the `given` layout, or infer the one whose batch axis has `samples` entries."""
    if len(shape) not in (2, 3):
        raise InputError(
            f"the scores have shape {shape}, but need 2 or 3 axes",
            "Give frames by classes for one sample, with a third axis for a batch.",
        )
    fitting = [name for name in ("TNV", "NTV", "NVT", "TV", "flat") if _fits(name, shape, samples)]
    mismatch = f"the scores have shape {shape}, but there {_are(samples)}"
    gathered = "" if fitting else _data_parallel_hint(shape, samples)
    if given is not None:
        if given not in (*_AXES, "TV", "flat"):
            raise InputError(f"{option} {given} is unknown", "Give TNV, NTV, NVT, TV or flat.")
        if (given in _AXES) != (len(shape) == 3):
            raise InputError(
                f"{option} {given} does not fit scores of shape {shape}",
                "TNV, NTV and NVT have three axes; TV and flat have two.",
            )
        if given not in fitting:
            other = f", or use {option} {fitting[0]}" if fitting else ""
            hint = gathered or f"Give one label per sample{other}."
            raise LengthMismatch(f"{mismatch} (layout {given})", hint)
        return given  # type: ignore[return-value]

    inferred = [name for name in fitting if name not in ("NVT", "flat")]
    if len(inferred) > 1 and samples != 1:
        raise InputError(
            f"the scores have shape {shape}, so either of the first two axes could be the batch",
            f"Give {option} TNV (time first, as in torch) or NTV (batch first).",
        )
    if not inferred:
        flat = f" If the rows are T*N frames, time first, give {option} flat." if fitting else ""
        raise LengthMismatch(mismatch, gathered or f"Give one label per sample.{flat}")
    return inferred[0]  # type: ignore[return-value]


def batch_major(scores: Array, layout: Layout, samples: int) -> Array:
    """Return an (N, T, V) view of scores that are stored in `layout`."""
    if layout in _AXES:
        return scores.transpose(_AXES[layout])
    return scores.reshape(len(scores) // samples, samples, scores.shape[1]).transpose(1, 0, 2)


def in_layout(cells: Array, layout: Layout) -> Array:
    """Convert an (N, T, V) array to `layout`. This is the inverse of `batch_major`."""
    if layout in _AXES:
        return cells.transpose(_AXES[layout])
    samples, frames, classes = cells.shape
    return cells.transpose(1, 0, 2).reshape(frames * samples, classes)


def axes_hint(shape: tuple[int, ...], samples: int, longest: int = 0) -> str:
    """Return a hint at why scores of `shape` are not (T, `samples`, V), or "" if there is none.

    `longest` is the greatest input length, where it is known.

    >>> axes_hint((8, 60, 30), 8) == _TRANSPOSE_HINT
    True
    >>> "DataParallel" in axes_hint((120, 4, 30), 8)
    True
    """
    if len(shape) != 3 or samples == shape[1] or not all(shape):
        return ""
    if samples == shape[0] and shape[2] >= longest > shape[1]:
        return "The scores seem to be (N, V, T). Pass log_probs.permute(2, 0, 1)."
    if samples == shape[0]:
        return _TRANSPOSE_HINT
    return _data_parallel_hint(shape, samples)


def _data_parallel_hint(shape: tuple[int, ...], samples: int) -> str:
    """Return a hint about DataParallel if `shape` is (k * T, `samples` / k, V), and "" if not."""
    if len(shape) != 3 or shape[1] < 1:
        return ""
    replicas, rest = divmod(samples, shape[1])
    if not rest and replicas > 1 and shape[0] % replicas == 0:
        return (
            f"The scores look like {replicas} parts of a batch that were joined along time, as "
            "DataParallel joins outputs that are time first. Return (N, T, V) from the model, "
            "and transpose it outside. Otherwise, give one label per sample."
        )
    return ""


def lengths_look_swapped(
    frames: np.ndarray, label_lengths: np.ndarray, capacity: int, label_shape: tuple[int, ...]
) -> bool:
    """Return whether the input and label lengths are impossible as given, but fit if swapped.

    >>> lengths_look_swapped(np.array([2, 3]), np.array([9, 8]), capacity=9, label_shape=(2, 3))
    True
    """
    if not len(frames) or frames.shape != label_lengths.shape or not label_shape:
        return False

    def fit_the_labels(lengths: np.ndarray) -> bool:
        if len(label_shape) == 1:
            return bool(lengths.sum() == label_shape[0])
        return bool(lengths.max() <= label_shape[-1])

    in_range = frames.min() >= 0 and label_lengths.max() <= capacity
    is_longer = in_range and bool((label_lengths > frames).mean() > 0.5)
    return is_longer and fit_the_labels(frames) and not fit_the_labels(label_lengths)


def _fits(layout: str, shape: tuple[int, ...], samples: int) -> bool:
    if layout in _AXES:
        return len(shape) == 3 and shape[_AXES[layout][0]] == samples
    if len(shape) != 2 or not samples:
        return False
    return samples == 1 if layout == "TV" else shape[0] % samples == 0


def _are(samples: int) -> str:
    return f"{'is' if samples == 1 else 'are'} {counted(samples, 'label')}"
