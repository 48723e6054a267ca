"""Convert between Arrow columns and NumPy arrays, without copies where possible."""

import numpy as np
import pyarrow as pa


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Return a chunked column as one array. A single chunk is not copied."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_of(array: pa.Array, dtype: type[np.generic]) -> np.ndarray:
    """Return a NumPy view of a numeric Arrow array that has no nulls."""
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def bounds_of(array: pa.Array) -> np.ndarray:
    """Return the (N + 1,) offsets of N strings or lists in their array's data."""
    if not len(array):
        return np.zeros(1, np.int64)
    large = pa.types.is_large_string(array.type) or pa.types.is_large_list(array.type)
    count = array.offset + len(array) + 1
    bounds = np.frombuffer(array.buffers()[1], np.int64 if large else np.int32, count)
    return bounds[array.offset :].astype(np.int64)


def bytes_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return a view of the UTF-8 bytes of N strings, and their (N + 1,) offsets in it."""
    bounds = bounds_of(texts)
    if bounds[0] == bounds[-1]:
        return np.zeros(0, np.uint8), bounds - bounds[0]
    data = np.frombuffer(texts.buffers()[2], np.uint8)[bounds[0] : bounds[-1]]
    return data, bounds - bounds[0]


def is_ascii(data: np.ndarray) -> bool:
    """Return whether all bytes are ASCII, so that each is one character."""
    return bool(data.max(initial=0) < 0x80)


def nullable(values: np.ndarray, known: np.ndarray) -> pa.Array:
    """Return `values` as an Arrow array with nulls where `known` is false.

    This is several times faster than `pa.array` with a mask.
    """
    validity = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
