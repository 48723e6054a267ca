"""The numba kernel behind `packing.pack`."""

import logging
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from ctcaudit.ctc.cpu.jit import compile_kernel
from ctcaudit.ctc.table_layout import (
    FRAMES,
    INVALID,
    LABEL_STARTS,
    LABELS,
    LENGTHS,
    MEMBERS,
    WEIGHTS,
)


def compile_packing() -> Any:
    """Return the compiled kernel."""
    addresses, sizes = [numba.int64] * 3, [numba.int64] * 5
    signature = *addresses, numba.int64[::1], numba.boolean, *sizes, numba.boolean
    return compile_kernel(_label_packing, signature, logging.getLogger("ctcaudit").debug)


@intrinsic
def _int64_pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.int64)(address), generate


def _label_packing(
    labels_at: int,
    frames_at: int,
    lengths_at: int,
    words: np.ndarray,
    padded: bool,
    width: int,
    count: int,
    capacity: int,
    classes: int,
    blank: int,
    mean: bool,
) -> tuple[int, int, int, bool]:
    """Implement `pack` for numba. It must accept exactly what `validate_batch` accepts."""
    labels = numba.carray(_int64_pointer(labels_at), count * width if padded else width)
    frames = numba.carray(_int64_pointer(frames_at), count)
    lengths = numba.carray(_int64_pointer(lengths_at), count)
    words = numba.carray(_int64_pointer(words.ctypes.data), len(words))  # no reference counts
    table = words[: LABELS * count].reshape(LABELS, count)
    weights, ids = table[WEIGHTS].view(np.float64), words[LABELS * count :].view(np.int32)

    total, most_frames, longest, any_infeasible = 0, 0, 0, False
    for n in range(count):
        length, first = lengths[n], n * width if padded else total
        if not (0 <= frames[n] <= capacity and 0 <= length <= width - (0 if padded else total)):
            return INVALID
        label, copy = labels[first : first + length], ids[total : total + length]
        needed, is_wrong = length, False
        for position in range(length):  # without a branch, so that it is vectorised
            id = label[position]
            is_wrong |= (id < 0) | (id >= classes) | (id == blank)
            copy[position] = id
        if is_wrong:
            return INVALID
        if 2 * length > frames[n]:  # or else the repeats cannot matter
            for position in range(1, length):
                needed += label[position] == label[position - 1]
        kept = length if needed <= frames[n] else -1
        table[LABEL_STARTS, n], table[FRAMES, n], table[LENGTHS, n] = total, frames[n], kept
        table[MEMBERS, n] = n
        weights[n] = 1 / count / max(length, 1) if mean else 1.0
        total += length
        most_frames, longest = max(most_frames, frames[n]), max(longest, kept)
        any_infeasible |= kept < 0
    return (total, most_frames, longest, any_infeasible) if padded or total == width else INVALID
