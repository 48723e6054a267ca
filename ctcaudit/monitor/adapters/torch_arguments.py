"""Validate the arguments of a torch-style CTC loss, and describe them as a `LossCall`."""

import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F

from ctcaudit.ctc.batch import BFLOAT16, Array, Batch, ScoreKind
from ctcaudit.ctc.conversion import as_lengths, as_scores, as_targets
from ctcaudit.ctc.layouts import SWAPPED_HINT, axes_hint, lengths_look_swapped
from ctcaudit.ctc.validation import ValidatedBatch, validate_batch
from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.monitor.batch_errors import ArgumentError
from ctcaudit.monitor.loss_call import LossCall, Rows
from ctcaudit.monitor.monitor import check_on_infinite, id_strings
from ctcaudit.util.wording import counted

if torch.__version__ < "2.4.0.dev":  # a TorchVersion, which compares by number
    raise CtcAuditError(
        f"ctcaudit needs torch 2.4 or later, and this is torch {torch.__version__}",
        "Upgrade torch. `ctcaudit check` and `ctcaudit loss` work without it.",
    )

from torch.utils.module_tracker import ModuleTracker

Ids = Sequence[Any] | torch.Tensor | None
Lengths = torch.Tensor | Sequence[int]
Reduction = Literal["none", "mean", "sum"]

SCORE_TYPES: dict[torch.dtype, np.dtype] = {
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: BFLOAT16,
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}

# A call made while `autograd.is_bw` repeats an earlier one, as in activation checkpointing.
autograd = ModuleTracker()


class LossArguments:
    """The arguments of `ctcaudit.torch.ctc_loss` other than the scores."""

    def __init__(
        self,
        targets: torch.Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
        blank: int,
        reduction: Reduction,
        zero_infinity: bool,
        from_logits: bool = False,
        normalized: bool = True,
        on_infinite: str | None = None,
        ids: Ids = None,
        dump_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if on_infinite is not None:
            check_on_infinite(on_infinite)
        if reduction not in ("mean", "sum", "none"):
            raise ArgumentError(
                f"reduction={reduction!r} is unknown", "Give 'mean', 'sum' or 'none'."
            )
        self.labels: tuple[Any, ...] = targets, input_lengths, target_lengths
        self.blank, self.reduction = operator.index(blank), reduction
        self.zero_infinity = bool(zero_infinity) or on_infinite == "zero"
        self.kind: ScoreKind = "logits" if from_logits else "log-probs"
        self.normalized = bool(normalized)
        self.on_infinite, self.ids, self.dump_dir = on_infinite, ids, dump_dir

    def fetch_labels(self) -> None:
        """Copy any labels and lengths that are on a GPU to the host, with a single wait."""
        if gpus := {each.device for each in self.labels if getattr(each, "is_cuda", False)}:
            self.labels = tuple(
                each.to("cpu", non_blocking=True) if getattr(each, "is_cuda", False) else each
                for each in self.labels
            )
            for gpu in gpus:
                torch.cuda.current_stream(gpu).synchronize()

    def check_ids(self, samples: int) -> None:
        """Raise ArgumentError if `ids` is given and has not one entry per sample."""
        if (ids := self.ids) is not None and (isinstance(ids, str) or len(ids) != samples):
            entries = counted(len(ids), "entry", "entries")
            given = "is one string" if isinstance(ids, str) else f"has {entries}"
            raise ArgumentError(
                f"ids {given}, for {counted(samples, 'sample')}", "Give one id per sample."
            )

    def validate(self, scores: Array) -> ValidatedBatch:
        """Return a copy of the labels and lengths, checked against the shape of (N, T, V) scores.

        Raise ArgumentError, with the likely cause as its hint, if the shapes do not fit together.
        """
        (targets, frames, lengths), blank, shape = self.labels, self.blank, scores.shape
        if rows := plain_rows(shape, self.labels, blank):
            return rows.validated()
        try:
            labels = as_targets(targets, as_lengths(lengths, "target_lengths"))
            validated = validate_batch(scores, labels, as_lengths(frames, "input_lengths"), blank)
        except InputError as error:
            message, hint = error.message, self._mixup_hint(shape) or error.hint
        else:
            if not (labels.faults and (hint := self._mixup_hint(shape))):
                return validated
            message = "length-mismatch: the label lengths are longer than the rows of the labels"
        raise ArgumentError(
            f"{message}; the shapes are log_probs {(shape[1], shape[0], shape[2])}, targets "
            f"{_shape(targets)}, input_lengths {_shape(frames)} and target_lengths "
            f"{_shape(lengths)}",
            hint,
        )

    def loss_call(self, batch: ValidatedBatch, scores: Array | None, **others: Any) -> LossCall:
        """Return the LossCall with these options. `others` are further fields of it."""
        return LossCall(
            batch,
            scores,
            self.kind,
            zero_infinity=self.zero_infinity,
            normalized=self.normalized,
            ids=id_strings(self.ids),
            on_infinite=self.on_infinite,
            dump_dir=self.dump_dir,
            compute_losses=losses_by_torch,
            **others,
        )

    def _mixup_hint(self, shape: tuple[int, ...]) -> str:
        """Return a hint if the scores' axes or the two lengths seem to be swapped."""
        samples, capacity, classes = shape
        with suppress(InputError):
            frames, lengths = (as_lengths(each, "lengths") for each in self.labels[1:])
            if len(lengths) != samples:
                longest = int(frames.max(initial=0))
                return axes_hint((capacity, samples, classes), len(lengths), longest)
            if lengths_look_swapped(frames, lengths, capacity, _shape(self.labels[0])):
                return SWAPPED_HINT
        return ""


class LazyScores:
    """An (N, T, V) view of a tensor's scores, whose values are copied to the host only by `get`.

    source: (T, N, X) or (T, X), detached: the scores, or else the input of `layer`.
    layer:  the weight and the bias that turn the source into scores.
    """

    __slots__ = ("_layer", "dtype", "is_computed", "shape", "source")

    def __init__(
        self, source: torch.Tensor, layer: tuple[torch.Tensor, torch.Tensor | None] | None = None
    ) -> None:
        sizes = source.shape
        self.source, self._layer, self.dtype = source, layer, SCORE_TYPES[source.dtype]
        samples, classes = sizes[1] if len(sizes) == 3 else 1, len(layer[0]) if layer else sizes[-1]
        self.shape, self.is_computed = (samples, sizes[0], classes), layer is not None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | slice | tuple[slice, slice]) -> "LazyScores | np.ndarray":
        """Return a lazy slice of the samples and frames, or the values of one sample."""
        if isinstance(key, slice | tuple):
            return LazyScores(batch_major(self.source)[key].transpose(0, 1), self._layer)
        return LazyScores(batch_major(self.source)[key], self._layer).get()[0]

    def get(self, wait: bool = True) -> np.ndarray:
        """Copy the values to the host. Without `wait`, a GPU fills the array in stream order."""
        rows = batch_major(self.source)
        scores = F.linear(rows, *self._layer) if self._layer else rows
        return as_scores(scores.to("cpu", non_blocking=scores.is_cuda and not wait))


def batch_major(tensor: torch.Tensor) -> torch.Tensor:
    """Return a detached (N, T, X) view of a (T, N, X) or (T, X) tensor."""
    return tensor.detach()[None] if tensor.ndim == 2 else tensor.detach().transpose(0, 1)


def check_scores(scores: torch.Tensor) -> None:
    """Raise ArgumentError unless the tensor can be (T, N, V) or (T, V) scores."""
    if scores.dtype not in SCORE_TYPES:
        raise ArgumentError(
            f"the scores have type {str(scores.dtype).removeprefix('torch.')}",
            "Give float16, bfloat16, float32 or float64.",
        )
    if scores.ndim not in (2, 3):
        raise ArgumentError(
            f"the scores have shape {tuple(scores.shape)}", "Give (T, N, V) or (T, V)."
        )


def losses_by_torch(batch: Batch) -> np.ndarray:
    """Compute a host batch's losses with torch, so that watching need not compile our kernels."""
    scores = torch.from_numpy(batch.scores).transpose(0, 1)
    if batch.kind == "logits":
        scores = scores.log_softmax(2)
    lengths = batch.frames.tolist(), batch.label_lengths.tolist()
    labels, unreduced = torch.from_numpy(batch.labels.astype(np.int64)), 0
    return torch.ops.aten.ctc_loss(scores, labels, *lengths, batch.blank, unreduced).numpy()


def plain_rows(shape: tuple[int, ...], labels: tuple[Any, ...], blank: int) -> Rows | None:
    """Return the rows of a call on (N, T, V) scores, or None unless its arguments are usual.

    That means a tensor of ids, integer lengths, the right shapes, and no empty label.
    """
    samples, capacity, classes = shape
    ids, frames, lengths = [x.tolist() if isinstance(x, torch.Tensor) else x for x in labels]
    if not (
        isinstance(labels[0], torch.Tensor)
        and {type(ids), type(frames), type(lengths)} <= {list, tuple}
    ):
        return None
    if not len(frames) == len(lengths) == samples or set(map(type, (*frames, *lengths))) != {int}:
        return None
    if not ids or min(lengths) < 1 or not 0 <= blank < classes:
        return None
    if type(ids[0]) is list and len(ids) == samples and max(lengths) <= len(ids[0]):
        rows = list(map(tuple, map(islice, ids, lengths)))
    elif type(ids[0]) is int and sum(lengths) == len(ids):
        rows = list(map(tuple, map(islice, repeat(iter(ids)), lengths)))
    else:
        return None
    return Rows(rows, tuple(frames), capacity, classes, blank) if type(rows[0][0]) is int else None


def _shape(value: Any) -> tuple[int, ...]:
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return (len(value),) if hasattr(value, "__len__") else ()
