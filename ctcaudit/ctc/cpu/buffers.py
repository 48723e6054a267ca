"""Raw pointers for numba code, and the loads and stores between them and vectors.

A Buffer is a pointer. It has `buffer[i]`, and `buffer + i` is the same memory from element i on.
numba's arrays would count references at every view and test every index for being negative, which
costs as much as a short frame's arithmetic. A Buffer does not keep its array alive, so it must come
from an argument of the kernel. NUMBA_BOUNDSCHECK=1 checks every access against that array, or
against the part of it that `allocate` gave out.
"""

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ctcaudit.ctc.cpu.simd import BUNDLE, LANES, Vector, call_llvm, join, parts_of, pick_lanes

CACHE_LINE = 64
Buffer = np.ndarray  # stands for a buffer in annotations

_I32 = ir.IntType(32)


def aligned_bytes(size: int) -> np.ndarray:
    """Allocate bytes that start on a cache line, so that no aligned vector straddles two."""
    block = np.empty(size + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:size]


class _BufferType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.itemsize = dtype, dtype.bitwidth // 8
        super().__init__(f"Buffer({dtype})")


@register_model(_BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, buffer: _BufferType) -> None:
        # The two addresses are used only for bounds checks.
        fields = [("data", types.voidptr), ("first", types.intp), ("stop", types.intp)]
        super().__init__(manager, buffer, fields)


def _pack(builder: Any, data: Any, first: Any, stop: Any) -> Any:
    return cgutils.pack_struct(builder, [builder.bitcast(data, cgutils.voidptr_t), first, stop])


def _pointer(builder: Any, kind: Any, buffer: Any, index: Any) -> Any:
    element = Vector(kind.dtype).llvm.element
    data = builder.bitcast(builder.extract_value(buffer, 0), element.as_pointer())
    return builder.gep(data, [index])


def _address(context: Any, builder: Any, kind: Any, buffer: Any, index: Any, lanes: int) -> Any:
    """Emit a pointer to the vector of `lanes` elements at `index`."""
    pointer = _pointer(builder, kind, buffer, index)
    if context.enable_boundscheck:
        first, stop = builder.extract_value(buffer, 1), builder.extract_value(buffer, 2)
        start = builder.sub(builder.ptrtoint(pointer, first.type), first)
        room = builder.sub(builder.sub(stop, first), first.type(lanes * kind.itemsize - 1))
        cgutils.do_boundscheck(context, builder, start, room)
    return builder.bitcast(pointer, Vector(kind.dtype, lanes).llvm.as_pointer())


def _load(context: Any, builder: Any, kind: Any, buffer: Any, index: Any, lanes: int) -> Any:
    return builder.load(_address(context, builder, kind, buffer, index, lanes), align=kind.itemsize)


def _element(context: Any, builder: Any, kind: Any, buffer: Any, index: Any) -> Any:
    return builder.extract_element(_load(context, builder, kind, buffer, index, 1), _I32(0))


@type_callable(operator.getitem)
def _type_of_item(context: Any) -> Any:
    return lambda buffer, i: buffer.dtype(buffer, types.intp) if _is_buffer(buffer) else None


@type_callable(operator.setitem)
def _type_of_assignment(context: Any) -> Any:
    return lambda b, i, value: types.void(b, types.intp, b.dtype) if _is_buffer(b) else None


@type_callable(operator.add)
def _type_of_sum(context: Any) -> Any:
    return lambda buffer, i: buffer(buffer, types.intp) if _is_buffer(buffer) else None


def _is_buffer(kind: Any) -> bool:
    return isinstance(kind, _BufferType)


@lower_builtin(operator.getitem, _BufferType, types.intp)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _element(context, builder, signature.args[0], *values)


@lower_builtin(operator.setitem, _BufferType, types.intp, types.Number)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> None:
    address = _address(context, builder, signature.args[0], values[0], values[1], 1)
    builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()))


@lower_builtin(operator.add, _BufferType, types.intp)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = builder.bitcast(_pointer(builder, signature.args[0], *values), cgutils.voidptr_t)
    return builder.insert_value(values[0], data, 0)


@intrinsic
def buffer_of(_: Any, array: Any) -> Any:
    """Return a buffer that starts at an array's first element. The caller applies the strides."""
    kind = _BufferType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        first = builder.ptrtoint(fields.data, cgutils.intp_t)
        stop, zero = builder.add(first, first.type(kind.itemsize)), first.type(0)
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (fields.shape, fields.strides))
        for size, stride in zip(shape, strides, strict=True):
            reach = builder.mul(builder.sub(size, size.type(1)), stride)
            descends = builder.icmp_signed("<", stride, zero)
            first = builder.add(first, builder.select(descends, reach, zero))
            stop = builder.add(stop, builder.select(descends, zero, reach))
        return _pack(builder, fields.data, first, stop)

    return kind(array), generate


@intrinsic
def recast(_: Any, buffer: Any, model: Any) -> Any:
    """View a buffer with the element type of `model`: a NumPy scalar type, buffer or array."""
    return _BufferType(model.dtype)(buffer, model), lambda _, __, ___, values: values[0]


@intrinsic
def allocate(_: Any, scratch: Any, used: Any, model: Any, count: Any) -> Any:
    """Take `count` elements of `model`'s type from `scratch`, after its first `used` bytes.

    Return the buffer and the new number of used bytes. The caller must compare that number with the
    size of `scratch` before it touches the buffer.
    """
    kind = _BufferType(model.dtype)
    result = types.Tuple([kind, types.intp])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = _pointer(builder, scratch, values[0], values[1])
        first = builder.ptrtoint(data, cgutils.intp_t)
        size = builder.mul(values[3], first.type(kind.itemsize))
        end = builder.add(builder.add(values[1], size), first.type(CACHE_LINE - 1))
        buffer = _pack(builder, data, first, builder.add(first, size))
        aligned = builder.and_(end, first.type(-CACHE_LINE))
        return context.make_tuple(builder, result, [buffer, aligned])

    return result(scratch, types.intp, model, types.intp), generate


def _loader(lanes: int) -> Any:
    @intrinsic
    def load_lanes(_: Any, buffer: Any, index: Any) -> Any:
        signature = Vector(buffer.dtype, lanes)(buffer, types.intp)
        return signature, lambda context, b, _, x: _load(context, b, buffer, x[0], x[1], lanes)

    return load_lanes


load, load_bundle, load_square = _loader(LANES), _loader(BUNDLE), _loader(LANES * LANES)


@intrinsic
def store(_: Any, buffer: Any, index: Any, vector: Any) -> Any:
    """Write a vector at `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, buffer, values[0], values[1], vector.lanes)
        builder.store(values[2], address, align=buffer.itemsize)

    return types.void(buffer, types.intp, Vector(buffer.dtype, vector.lanes)), generate


def _gather(
    context: Any, builder: Any, signature: Any, values: Any, order: Iterable[int], lanes: int
) -> Any:
    """Emit loads of `lanes` elements from offsets[n], for each n in `order`, as one vector."""
    (source, offsets), parts = signature.args, []
    for n in order:
        offset = _element(context, builder, offsets, values[1], cgutils.intp_t(n))
        parts.append(_load(context, builder, source, values[0], offset, lanes))
    return join(builder, parts)


def _gatherer(count: int, lanes: int) -> Any:
    @intrinsic
    def gather_lanes(_: Any, source: Any, offsets: Any) -> Any:
        signature = Vector(source.dtype, count * lanes)(source, offsets)
        return signature, partial(_gather, order=range(count), lanes=lanes)

    return gather_lanes


# gather(source, offsets) is source[offsets[0]], source[offsets[1]] and so on.
gather, gather_bundle = _gatherer(LANES, 1), _gatherer(BUNDLE, 1)
gather_square = _gatherer(LANES, LANES)  # loads a whole vector from each offset


@intrinsic
def scatter_square(_: Any, target: Any, offsets: Any, square: Any) -> Any:
    """Store row n of `square` at offsets[n]. If offsets repeat, the first such row is kept."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for n, row in reversed(list(enumerate(parts_of(builder, values[2])))):
            offset = _element(context, builder, offsets, values[1], cgutils.intp_t(n))
            address = _address(context, builder, target, values[0], offset, LANES)
            builder.store(row, address, align=target.itemsize)

    return types.void(target, offsets, square), generate


@intrinsic
def gather_pairs(_: Any, source: Any, offsets: Any) -> Any:
    """Return gather(source, offsets) and gather(source + 1, offsets), using half the loads."""
    result = types.UniTuple(Vector(source.dtype), 2)
    # In this order, no value has to cross between the 16-byte halves of a register.
    order = sorted(range(LANES), key=lambda lane: lane // (8 // source.itemsize) % 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = _gather(context, builder, signature, values, order, 2)
        places = [[2 * order.index(lane) + n for lane in range(LANES)] for n in range(2)]
        halves = [pick_lanes(builder, both, both, chosen) for chosen in places]
        return context.make_tuple(builder, result, halves)

    return result(source, offsets), generate


@intrinsic
def store_pairs(_: Any, buffer: Any, index: Any, firsts: Any, seconds: Any) -> Any:
    """Write two vectors with their lanes alternating, as `gather_pairs` reads them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        order = [n // 2 + n % 2 * firsts.lanes for n in range(2 * firsts.lanes)]
        both = pick_lanes(builder, values[2], values[3], order)
        address = _address(context, builder, buffer, values[0], values[1], len(order))
        builder.store(both, address, align=buffer.itemsize)

    return types.void(buffer, types.intp, firsts, seconds), generate


@intrinsic
def subtract_at(_: Any, target: Any, offsets: Any, vector: Any) -> Any:
    """Do target[offsets[n]] -= vector[n] for each lane in turn, so offsets may repeat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane in range(LANES):
            offset = _element(context, builder, offsets, values[1], cgutils.intp_t(lane))
            address = _address(context, builder, target, values[0], offset, 1)
            amount = pick_lanes(builder, values[2], values[2], [lane])
            builder.store(builder.fsub(builder.load(address), amount), address)

    return types.void(target, offsets, Vector(target.dtype)), generate


@intrinsic
def prefetch(_: Any, buffer: Any, index: Any) -> Any:
    """Prefetch the cache line at `index` for reading. An invalid address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_pointer(builder, buffer, *values), cgutils.voidptr_t)
        options = _I32(0), _I32(3), _I32(1)  # for reading, to keep close, and data
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, *options)

    return types.void(buffer, types.intp), generate
