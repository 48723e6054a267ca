"""The orders in which frameworks store scores, each seen as (N, T, V) without a copy."""

from typing import Literal

from ctcaudit.ctc.batch import Array
from ctcaudit.ctc.mixups import gathered_hint
from ctcaudit.errors import InputError
from ctcaudit.util.wording import counted

Layout = Literal["TNV", "NTV", "NVT", "TV", "flat"]
_AXES = {"TNV": (1, 0, 2), "NTV": (0, 1, 2), "NVT": (0, 2, 1)}


class LengthMismatch(InputError):
    """Scores, labels and lengths do not describe the same samples."""


def choose_layout(
    shape: tuple[int, ...], samples: int, given: str | None, option: str = "--layout"
) -> Layout:
    """Check the given layout, or find the one whose batch axis has `samples` entries."""
    if len(shape) not in (2, 3):
        raise InputError(
            f"the scores have shape {shape}, but need 2 or 3 axes",
            "Give frames by classes for one sample, with a third axis for a batch.",
        )
    fitting = [name for name in ("TNV", "NTV", "NVT", "TV", "flat") if _fits(name, shape, samples)]
    mismatch = f"the scores have shape {shape}, but there {_are(samples)}"
    gathered = "" if fitting else gathered_hint(shape, samples)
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
    """A (N, T, V) view."""
    if layout in _AXES:
        return scores.transpose(_AXES[layout])
    return scores.reshape(len(scores) // samples, samples, scores.shape[1]).transpose(1, 0, 2)


def in_layout(cells: Array, layout: Layout) -> Array:
    """The inverse of `batch_major`."""
    if layout in _AXES:
        return cells.transpose(_AXES[layout])
    samples, frames, classes = cells.shape
    return cells.transpose(1, 0, 2).reshape(frames * samples, classes)


def _fits(layout: str, shape: tuple[int, ...], samples: int) -> bool:
    if layout in _AXES:
        return len(shape) == 3 and shape[_AXES[layout][0]] == samples
    if len(shape) != 2 or not samples:
        return False
    return samples == 1 if layout == "TV" else shape[0] % samples == 0


def _are(samples: int) -> str:
    return f"{'is' if samples == 1 else 'are'} {counted(samples, 'label')}"
