"""torch's tensors as arrays for the kernels and the guard, and the kernels' arrays as tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ctcaudit.ctc.batch import BFLOAT16, Array
from ctcaudit.ctc.conversion import as_lengths, as_scores, as_targets
from ctcaudit.ctc.validation import ValidatedBatch, as_integers, validate_batch
from ctcaudit.errors import InputError

Lengths = torch.Tensor | Sequence[int]

SCORE_TYPES: dict[torch.dtype, np.dtype] = {
    torch.float16: np.dtype(np.float16),
    torch.bfloat16: BFLOAT16,
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class ArgumentError(InputError, RuntimeError):
    """An InputError that code written for torch's own loss can catch."""


def check_scores(scores: torch.Tensor) -> None:
    """Refuse a tensor that cannot be (T, N, V) or (T, V) scores."""
    if scores.dtype not in SCORE_TYPES:
        raise ArgumentError(
            f"the scores have type {str(scores.dtype).removeprefix('torch.')}",
            "Give float16, bfloat16, float32 or float64.",
        )
    if scores.ndim not in (2, 3):
        raise ArgumentError(
            f"the scores have shape {tuple(scores.shape)}", "Give (T, N, V) or (T, V)."
        )


def are_readable(values: Iterable[Any]) -> bool:
    """Whether each tensor among these is simply in memory: no subclass, meta tensor or wrapper."""
    try:
        for each in values:
            if type(each) in _PLAIN_TYPES:
                if not each.data_ptr() or each.is_neg():
                    return False
            elif isinstance(each, torch.Tensor):
                return False
    except RuntimeError:  # the wrappers of torch.func have no address
        return False
    return True


def integer_array(value: Any) -> np.ndarray | None:
    """`as_integers`, which this gives sooner for the usual labels and lengths."""
    if type(value) is torch.Tensor and value.dtype is torch.int64 and value.is_cpu and value.ndim:
        return value.numpy()
    return as_integers(value)


def loss_type(scores: torch.Tensor) -> torch.dtype:
    """The type in which the loss of `scores` is computed and returned."""
    return torch.float64 if scores.dtype == torch.float64 else torch.float32


def batch_major_scores(scores: torch.Tensor) -> np.ndarray:
    """(T, N, V) or (T, V) scores as an (N, T, V) array, which shares a CPU tensor's memory."""
    if scores.is_cpu and scores.dtype != torch.bfloat16:
        array = (scores.detach() if torch.is_grad_enabled() else scores).numpy()
    else:
        array = as_scores(scores.cpu())
    return array[None] if array.ndim == 2 else array.transpose(1, 0, 2)


def as_tensor(cells: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    """The inverse of `batch_major_scores`."""
    tensor = torch.from_numpy(cells[0] if like.ndim == 2 else cells.transpose(1, 0, 2))
    return tensor if like.is_cpu else tensor.to(like.device)


class LazyScores:
    """(N, T, V) scores that come to the host only where they are looked at, as a CuPy array does.

    source: (T, N, X) or (T, X), with no history: the scores, or else the input of `layer`.
    layer:  the weight and the bias that make scores of the source.
    """

    __slots__ = ("_layer", "dtype", "shape", "source")

    def __init__(
        self, source: torch.Tensor, layer: tuple[torch.Tensor, torch.Tensor | None] | None = None
    ) -> None:
        sizes = source.shape
        self.source, self._layer, self.dtype = source, layer, SCORE_TYPES[source.dtype]
        samples, classes = sizes[1] if len(sizes) == 3 else 1, len(layer[0]) if layer else sizes[-1]
        self.shape = samples, sizes[0], classes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, samples: int | slice) -> "LazyScores | np.ndarray":
        """A run of samples, still lazy, or the values of one."""
        part = batch_major(self.source)[samples]
        if part.ndim == 2:
            return self._values(part)
        return LazyScores(part.transpose(0, 1), self._layer)

    def get(self) -> np.ndarray:
        """All the values, on the host."""
        return self._values(batch_major(self.source))

    @property
    def is_computed(self) -> bool:
        """Whether a layer must make the scores, as they exist nowhere."""
        return self._layer is not None

    def corner(self, samples: int, frames: int, wait: bool) -> np.ndarray:
        """The first frames of the first samples.

        Unless we `wait`, values from a card are there only once its stream has got this far.
        """
        return self._values(batch_major(self.source)[:samples, :frames], wait)

    def _values(self, rows: torch.Tensor, wait: bool = True) -> np.ndarray:
        scores = F.linear(rows, *self._layer) if self._layer else rows
        return as_scores(scores.to("cpu", non_blocking=scores.is_cuda and not wait))


def batch_major(tensor: torch.Tensor) -> torch.Tensor:
    """(T, N, X) or (T, X) as an (N, T, X) view with no history."""
    return tensor.detach()[None] if tensor.ndim == 2 else tensor.detach().transpose(0, 1)


def fetched_together(*values: Any) -> tuple[Any, ...]:
    """The values, with those that are on a card copied to the host in a single wait."""
    cards = {each.device for each in values if isinstance(each, torch.Tensor) and each.is_cuda}
    copies = tuple(
        each.to("cpu", non_blocking=each.is_cuda) if isinstance(each, torch.Tensor) else each
        for each in values
    )
    for card in cards:
        torch.cuda.current_stream(card).synchronize()
    return copies


def screen_tensors(
    scores: Array, targets: Any, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> ValidatedBatch:
    """What the labels and lengths, in any form that torch takes, say of (N, T, V) `scores`."""
    labels = as_targets(targets, as_lengths(target_lengths, "target_lengths"))
    return validate_batch(scores, labels, as_lengths(input_lengths, "input_lengths"), int(blank))
