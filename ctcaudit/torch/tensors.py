"""Convert between torch's tensors and the arrays that the kernels use."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.conversion import as_scores

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def are_readable(values: Iterable[Any]) -> bool:
    """Return whether all tensors among `values` are plain memory: no subclass, meta or wrapper."""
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


def loss_type(scores: torch.Tensor) -> torch.dtype:
    """Return the type in which the loss of `scores` is computed and returned."""
    return torch.float64 if scores.dtype == torch.float64 else torch.float32


def loss_shape(scores: torch.Tensor, reduction: str) -> tuple[int, ...]:
    """Return (N,) if each sample of a batch gets its own loss, and otherwise ()."""
    return tuple(scores.shape[1:-1]) if reduction == "none" else ()


def batch_major_scores(scores: torch.Tensor) -> np.ndarray:
    """Return (T, N, V) or (T, V) scores as an (N, T, V) array, without a copy on the CPU."""
    if scores.is_cpu and scores.dtype != torch.bfloat16:
        array = (scores.detach() if torch.is_grad_enabled() else scores).numpy()
    else:
        array = as_scores(scores.cpu())
    return array[None] if array.ndim == 2 else array.transpose(1, 0, 2)


def as_tensor(cells: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    """Return an (N, T, V) array as a tensor with the axes and the device of `like`."""
    tensor = torch.from_numpy(cells[0] if like.ndim == 2 else cells.transpose(1, 0, 2))
    return tensor if like.is_cpu else tensor.to(like.device)
