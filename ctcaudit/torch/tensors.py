"""torch's arguments as a batch for the kernels, and the kernels' arrays as tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ctcaudit.ctc.batch import Array
from ctcaudit.ctc.conversion import as_lengths, as_scores, as_targets
from ctcaudit.ctc.devices import open_card
from ctcaudit.ctc.validation import Screening, screen
from ctcaudit.errors import InputError

Lengths = torch.Tensor | Sequence[int]

_NUMPY_FLOATS = (torch.float32, torch.float64, torch.float16)


def batch_major_scores(scores: torch.Tensor) -> Array:
    """(T, N, V) or (T, V) scores as an (N, T, V) array in the same memory."""
    if scores.is_cpu and scores.dtype in _NUMPY_FLOATS:
        array = (scores.detach() if torch.is_grad_enabled() else scores).numpy()
    else:
        array = as_scores(scores)
    if array.ndim not in (2, 3):
        raise InputError(f"the scores have shape {array.shape}", "Give (T, N, V) or (T, V).")
    return array[None] if array.ndim == 2 else array.transpose(1, 0, 2)


def as_tensor(cells: Array, like: torch.Tensor) -> torch.Tensor:
    """The inverse of `batch_major_scores`."""
    cells = cells[0] if like.ndim == 2 else cells.transpose(1, 0, 2)
    tensor = torch.from_numpy(cells) if isinstance(cells, np.ndarray) else torch.from_dlpack(cells)
    return tensor if like.is_cpu else tensor.to(like.device)


@contextmanager
def on_torchs_stream(device: torch.device) -> Iterator[None]:
    """CuPy otherwise launches on its own stream, and would race with the model."""
    open_card(device.index)  # its error says what to install
    import cupy

    # Only recent versions of torch have this method on their streams.
    handle = torch.cuda.current_stream(device).cuda_stream
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
        yield


def screen_tensors(
    scores: Array, targets: Any, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> Screening:
    labels = as_targets(targets, as_lengths(target_lengths, "target_lengths"))
    return screen(scores, labels, as_lengths(input_lengths, "input_lengths"), int(blank))
