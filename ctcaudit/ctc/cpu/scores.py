"""Load a batch's scores into vectors, widening 16-bit scores on the way."""

import platform
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ctcaudit.ctc.batch import BFLOAT16
from ctcaudit.ctc.cpu.buffers import (
    CACHE_LINE,
    Buffer,
    buffer_of,
    gather_bundle,
    gather_square,
    load,
    load_bundle,
    prefetch,
    recast,
)
from ctcaudit.ctc.cpu.jit import cpu_features, helper
from ctcaudit.ctc.cpu.simd import (
    Lanes,
    Vector,
    converted,
    from_bits,
    is_double,
    to_bits,
    where,
)

_AS_COMPUTED, _FLOAT16, _BFLOAT16 = range(3)
STORAGES = {
    np.dtype(np.float32): _AS_COMPUTED,
    np.dtype(np.float64): _AS_COMPUTED,
    np.dtype(np.float16): _FLOAT16,
    BFLOAT16: _BFLOAT16,
}


class Scores(NamedTuple):
    """(N, T, V) scores. Element (n, t, v) is at n * sample_stride + t * frame_stride + v."""

    floats: Buffer  # typed as the floats that loads return, even if stored in 16 bits
    storage: int
    itemsize: int
    sample_stride: int
    frame_stride: int
    classes: int  # LANES or more


@helper
def scores_of(raw: np.ndarray, storage: int, model: np.ndarray) -> Scores:
    """Build `Scores` from `raw`, a byte view of them. Loads return the floats of `model`."""
    size = model.itemsize if storage == _AS_COMPUTED else 2
    sample_stride, frame_stride = raw.strides[0] // size, raw.strides[1] // size
    floats = recast(buffer_of(raw), model)
    return Scores(floats, storage, size, sample_stride, frame_stride, raw.shape[2] // size)


@helper
def is_full_width(scores: Scores) -> bool:
    """Return whether the scores are stored as float32 or float64, and need no widening."""
    return is_double(scores.floats) or scores.storage == _AS_COMPUTED


@helper
def as_full_width(scores: Scores) -> Scores:
    """Return full-width scores with that fact as a constant, so that loads compile to no branch."""
    floats, _, _, sample_stride, frame_stride, classes = scores
    size = 8 if is_double(floats) else 4
    storage: Any = np.int64(_AS_COMPUTED)  # numba would give a plain constant a type of its own
    return Scores(floats, storage, size, sample_stride, frame_stride, classes)


@helper
def prefetch_scores(scores: Scores, index: int, count: int) -> None:
    """Prefetch `count` scores from `index` on."""
    start = recast(scores.floats, np.uint8) + index * scores.itemsize
    for line in range(0, count * (8 if is_double(scores.floats) else 4), CACHE_LINE):
        prefetch(start, line)


def _processor_converts_float16() -> bool:
    """Return whether the processor has an instruction that widens float16.

    Without one, LLVM would call a library function that the process may not have.
    """
    return platform.machine().lower() in ("arm64", "aarch64") or "+f16c" in cpu_features()


_CONVERTS_FLOAT16 = _processor_converts_float16()


@intrinsic
def _zero_extended(_: Any, halves: Any) -> Any:
    result = Vector(numba.int32, halves.lanes)
    return result(halves), lambda _, builder, __, values: builder.zext(values[0], result.llvm)


@intrinsic
def _converted_by_processor(_: Any, halves: Any) -> Any:
    result, given = Vector(numba.float32, halves.lanes), ir.VectorType(ir.HalfType(), halves.lanes)
    return result(halves), lambda _, b, __, x: b.fpext(b.bitcast(x[0], given), result.llvm)


@helper
def _widened(halves: Lanes, storage: int) -> Lanes:
    bits = _zero_extended(halves)
    if storage == _BFLOAT16:
        return from_bits(bits << 16)
    if _CONVERTS_FLOAT16:
        return _converted_by_processor(halves)
    size = to_bits(from_bits((bits & 0x7FFF) << 13) * 2.0**112)  # 112 is the gap between the biases
    size = where((bits & 0x7FFF) < 0x7C00, size, size | 0x7F800000)  # inf and NaN
    return from_bits(size | (bits & 0x8000) << 16)


def _reader(read: Any) -> Any:
    @helper
    def read_scores(scores: Scores, start: int, position: Any) -> Lanes:
        if is_full_width(scores):
            return read(scores.floats + start, position)
        halves = read(recast(scores.floats, np.uint16) + start, position)
        return converted(_widened(halves, scores.storage), scores.floats)

    return read_scores


# Each takes the scores, the index of a row, and the second argument of the function that it wraps.
load_scores, load_score_bundle = _reader(load), _reader(load_bundle)
gather_score_bundle, gather_score_square = _reader(gather_bundle), _reader(gather_square)
