"""Validate the labels and lengths of a loss call, and explain shapes that do not fit."""

from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.conversion import as_lengths
from ctcaudit.ctc.mixups import SWAPPED_HINT, axes_hint, look_swapped
from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import ValidatedBatch, ordinary_batch
from ctcaudit.errors import InputError
from ctcaudit.torch.naming.matching import LossRows
from ctcaudit.torch.tensors import ArgumentError, screen_tensors

_ONE_CELL = bytes(4)


def faultless_rows(shape: tuple[int, ...], labels: tuple[Any, ...], blank: int) -> LossRows | None:
    """The labels and frames, if none is empty, impossible or too long for its frames.

    Between two steps the caches are cold, and a few Python lists cost a fraction of what the calls
    of NumPy in `screened` do. None stands for anything else, which that function then explains.
    """
    samples, capacity, classes = shape
    ids, frames, lengths = map(_listed, labels)
    if not (ids and frames and lengths and len(frames) == len(lengths) == samples):
        return None
    if set(map(type, frames + lengths)) != {int} or min(lengths) < 1 or max(frames) > capacity:
        return None
    if type(ids[0]) is list and len(ids) == samples and max(lengths) <= len(ids[0]):
        ids = list(chain.from_iterable(map(islice, ids, lengths)))
    if type(ids[0]) is not int or sum(lengths) != len(ids) or not 0 <= blank < classes:
        return None
    used = set(ids)
    if blank in used or min(used) < 0 or max(used) >= classes:
        return None
    rows = list(map(tuple, map(islice, repeat(iter(ids)), lengths)))
    found = LossRows(rows, frames, classes)
    return found if found.all_fit else None


def _listed(value: Any) -> list[Any] | None:
    if isinstance(value, torch.Tensor):
        return value.tolist() if value.ndim else None
    return list(value) if isinstance(value, list | tuple) else None


def screened(shape: tuple[int, ...], labels: tuple[Any, ...], blank: int) -> ValidatedBatch:
    """`shape` is the scores' (N, T, V), and `labels` the loss's next three arguments.

    The result shares no memory with them. Raises ArgumentError if they do not belong together.
    """
    outline = np.ndarray(shape, np.float32, _ONE_CELL, strides=(0, 0, 0))
    targets, frames, lengths = labels
    batch = ordinary_batch(outline, targets, frames, lengths, blank, "log-probs")
    if batch is not None and batch.label_lengths.all():
        packed = Targets(batch.labels, batch.offsets)
        return ValidatedBatch(packed, batch.frames.copy(), shape[1], shape[2], blank)
    try:
        validated = screen_tensors(outline, targets, frames, lengths, blank)
    except InputError as error:
        hint = _mixup(shape, labels) or error.hint
        raise ArgumentError(f"{error.message}; {_shapes(shape, labels)}", hint) from None
    if validated.targets.faults and (hint := _mixup(shape, labels)):
        message = "the label lengths are longer than the rows of the labels"
        raise ArgumentError(f"length-mismatch: {message}; {_shapes(shape, labels)}", hint)
    return validated


def _shapes(shape: tuple[int, ...], labels: tuple[Any, ...]) -> str:
    samples, frames, classes = shape
    targets, input_lengths, target_lengths = map(_shape, labels)
    return (
        f"the shapes are log_probs {(frames, samples, classes)}, targets {targets}, "
        f"input_lengths {input_lengths} and target_lengths {target_lengths}"
    )


def _shape(value: Any) -> tuple[int, ...]:
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return (len(value),) if hasattr(value, "__len__") else ()


def _mixup(shape: tuple[int, ...], labels: tuple[Any, ...]) -> str:
    samples, capacity, classes = shape
    with suppress(InputError):
        frames, lengths = (as_lengths(each, "lengths") for each in labels[1:])
        if len(lengths) != samples:
            longest = int(frames.max(initial=0))
            return axes_hint((capacity, samples, classes), len(lengths), longest)
        if look_swapped(frames, lengths, capacity, _shape(labels[0])):
            return SWAPPED_HINT
    return ""
