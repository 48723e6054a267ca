"""Converts any framework's arrays to NumPy or CuPy arrays, without a copy where possible."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ctcaudit.ctc import targets as packing
from ctcaudit.ctc.batch import BFLOAT16, Array, on_host
from ctcaudit.ctc.devices import open_gpu
from ctcaudit.ctc.targets import Targets
from ctcaudit.errors import InputError

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def as_array(value: Any, name: str) -> Array:
    """Convert `value` to a CuPy array if it is on a GPU, and to a NumPy array otherwise.

    bfloat16 values are returned as their bits, with the type BFLOAT16. `name` is used in errors.
    """
    if is_torch_tensor(value):
        import torch

        value = value.detach() if value.is_cuda else value.detach().cpu()
        if value.dtype == torch.bfloat16:  # which neither NumPy nor CuPy can import
            return as_array(value.view(torch.int16), name).view(BFLOAT16)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA:
        array = _as_cupy_array(value)
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = np.from_dlpack(value)
    else:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} is not an array: {error}", "Pad it to one shape.") from error
    return array.view(BFLOAT16) if array.dtype.type.__name__ == "bfloat16" else array


def _as_cupy_array(value: Any) -> Array:
    index = int(value.__dlpack_device__()[1])
    gpu = open_gpu(index).gpu  # its error says what to install
    import cupy

    if isinstance(value, cupy.ndarray):
        return value
    # torch exports only from its current GPU, which it tracks apart from CUDA's.
    is_torch = is_torch_tensor(value)
    with sys.modules["torch"].cuda.device(index) if is_torch else nullcontext(), gpu.selected():
        return cupy.from_dlpack(value)


def as_scores(value: Any) -> Array:
    """Convert scores with `as_array`, and raise InputError unless they are floating-point."""
    array = as_array(value, "logits")
    is_float = array.dtype.kind == "f" and array.dtype.itemsize <= 8
    if not is_float and "bfloat16" not in str(getattr(value, "dtype", "")):
        raise InputError(
            f"the scores have type {array.dtype}", "Give float16, bfloat16, float32 or float64."
        )
    return array


def as_lengths(value: Any, name: str) -> np.ndarray:
    """Convert one length per sample to an (N,) int64 NumPy array."""
    array = _numbers(value, name)
    if sum(axis != 1 for axis in array.shape) > 1:
        raise InputError(f"{name} has shape {array.shape}", "Give one number per sample.")
    return packing.whole_numbers(array.reshape(-1), lambda n: f"{name}[{n}]")


def as_targets(labels: Any, lengths: np.ndarray | None) -> Targets:
    """Convert a list of labels, a padded array, or concatenated labels and lengths to Targets."""
    if not (isinstance(labels, Sequence) and len(labels) and _has_axes(labels[0])):
        return packing.from_array(_numbers(labels, "labels"), lengths, None, "labels")
    rows = [_label(label, f"labels[{n}]") for n, label in enumerate(labels)]
    offsets = packing.offsets_of(np.array([len(row) for row in rows]))
    return packing.unpad(Targets(np.concatenate(rows), offsets), lengths, None)


def _label(value: Any, name: str) -> np.ndarray:
    array = _numbers(value, name)
    if array.ndim != 1:
        raise InputError(f"{name} is not a sequence of ids", "Turn text into token ids first.")
    return packing.whole_numbers(array, lambda position: f"{name}[{position}]")


def _numbers(value: Any, name: str) -> np.ndarray:
    if is_torch_tensor(value):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    return on_host(as_array(value, name))


def _has_axes(value: Any) -> bool:
    return bool(value.ndim) if hasattr(value, "ndim") else hasattr(value, "__len__")


def is_torch_tensor(value: Any) -> bool:
    """Return whether `value` is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
