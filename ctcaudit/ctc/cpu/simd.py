"""Vectors of eight lanes for numba code. LLVM maps them to AVX2, SSE or NEON.

A label fills only a few vectors, and a loop that short gains nothing from the auto-vectoriser.
The operators + - * & | << >> < > work lane by lane; a scalar on the right is broadcast.
Arrays are one-dimensional, and their elements must be adjacent in memory.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
BUNDLE = 4 * LANES  # the lanes of a longer vector, whose four parts hide each other's latency
_I32, _F32, _F64 = ir.IntType(32), ir.FloatType(), ir.DoubleType()
_LANE_TYPES = {
    types.float32: _F32,
    types.float64: _F64,
    types.int32: _I32,
    types.boolean: ir.IntType(1),
}


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        lane = _LANE_TYPES[dtype]
        self.llvm = ir.VectorType(lane, lanes)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


FLOATS, INTS, MASK = Vector(types.float32), Vector(types.int32), Vector(types.boolean)


def _indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    lane = context.cast(builder, value, given, vector.dtype)
    single = builder.insert_element(vector.llvm(ir.Undefined), lane, _I32(0))
    return builder.shuffle_vector(single, single, _indices([0] * vector.lanes))


def _lanewise(result: Any, given: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code. Scalar arguments take the type of the first argument."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, given[0]) for pair in pairs))

    return result(*given), generate


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _less(builder: Any, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if left.type.element in (_F32, _F64) else builder.icmp_signed
    return compare("<", left, right)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_less(builder, left, right), right, left)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, "f" + name if left.type.element in (_F32, _F64) else name)(
            left, right
        )

    return emit


def _define(operations: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(result or left, (left, right), emit)

    def choose(left: Any, right: Any) -> Any:
        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call if isinstance(left, Vector) else None

    for operation in operations:
        overload(operation, strict=False, jit_options={"forceinline": True})(choose)


_define((operator.add, operator.iadd), _arithmetic("add"))
_define((operator.sub,), _arithmetic("sub"))
_define((operator.mul,), _arithmetic("mul"))
_define((operator.and_,), _arithmetic("and_"))
_define((operator.or_,), _arithmetic("or_"))
_define((operator.lshift,), _arithmetic("shl"))
_define((operator.rshift,), _arithmetic("ashr"))
_define((operator.lt,), _less, MASK)
_define((operator.gt,), lambda builder, left, right: _less(builder, right, left), MASK)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """A NaN on the left stays."""
    return _lanewise(left, (left, right), _larger)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        other = _broadcast(context, builder, values[2], otherwise, chosen)
        return builder.select(values[0], values[1], other)

    return chosen(mask, chosen, otherwise), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, term: Any) -> Any:
    """Fused where the CPU can."""
    name = f"llvm.fmuladd.v{left.lanes}f32"
    return _lanewise(left, (left, right, term), lambda b, *x: _call(b, name, left.llvm, *x))


@intrinsic
def fused_multiply_add(_: Any, left: Any, right: Any, term: Any) -> Any:
    """Rounded once on every CPU."""
    name = f"llvm.fma.v{left.lanes}f32"
    return _lanewise(left, (left, right, term), lambda b, *x: _call(b, name, left.llvm, *x))


@intrinsic
def floats(_: Any, value: Any) -> Any:
    return FLOATS(value), lambda context, b, _, x: _broadcast(context, b, x[0], value, FLOATS)


@intrinsic
def ints(_: Any, value: Any) -> Any:
    return INTS(value), lambda context, b, _, x: _broadcast(context, b, x[0], value, INTS)


@intrinsic
def to_bits(_: Any, vector: Any) -> Any:
    result = Vector(types.int32, vector.lanes)
    return _lanewise(result, (vector,), lambda builder, value: builder.bitcast(value, result.llvm))


@intrinsic
def from_bits(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.lanes)
    return _lanewise(result, (vector,), lambda builder, value: builder.bitcast(value, result.llvm))


@intrinsic
def window(_: Any, low: Any, high: Any, start: Any) -> Any:
    """Eight adjacent lanes, from a constant `start`, of the sixteen in `low` and then `high`."""
    if not isinstance(start, types.IntegerLiteral):
        return None
    chosen = _indices(range(start.literal_value, start.literal_value + LANES))
    return Vector(low.dtype)(low, high, start), lambda _, b, __, x: b.shuffle_vector(
        x[0], x[1], chosen
    )


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        packed = builder.bitcast(value, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return _lanewise(types.boolean, (mask,), emit)


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        low = builder.shuffle_vector(value, value, _indices(range(half)))
        high = builder.shuffle_vector(value, value, _indices(range(half, 2 * half)))
        value = combine(low, high)
    return builder.extract_element(value, _I32(0))


@intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return _fold(builder, value, lambda low, high: _larger(builder, low, high))

    return _lanewise(vector.dtype, (vector,), emit)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Added in float64."""

    def emit(builder: Any, value: Any) -> Any:
        return _fold(builder, builder.fpext(value, ir.VectorType(_F64, LANES)), builder.fadd)

    return _lanewise(types.float64, (vector,), emit)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, span: int) -> Any:
    """Where `span` elements start. NUMBA_BOUNDSCHECK=1 checks them like any other index."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        size = builder.extract_value(fields.shape, 0)
        last = builder.add(index, index.type(span - 1))
        for end in (index, last):
            cgutils.do_boundscheck(context, builder, end, size)
    return builder.gep(fields.data, [index], inbounds=True)


def _loader(lanes: int) -> Any:
    @intrinsic
    def load_lanes(_: Any, array: Any, index: Any) -> Any:
        vector = Vector(array.dtype, lanes)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = _address(context, builder, array, values[0], values[1], lanes)
            return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=4)

        return vector(array, types.intp), generate

    return load_lanes


load, load_bundle = _loader(LANES), _loader(BUNDLE)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], vector.lanes)
        builder.store(values[2], builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return types.void(array, types.intp, Vector(array.dtype, vector.lanes)), generate


@intrinsic
def gather(_: Any, row: Any, ids: Any, index: Any) -> Any:
    """row[ids[index]], row[ids[index + 1]] and so on."""
    vector = Vector(row.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, result = values[2].type, vector.llvm(ir.Undefined)
        for lane in range(LANES):
            position = builder.add(values[2], wide(lane))
            chosen = builder.load(_address(context, builder, ids, values[1], position, 1))
            cell = _address(context, builder, row, values[0], builder.zext(chosen, wide), 1)
            result = builder.insert_element(result, builder.load(cell), _I32(lane))
        return result

    return vector(row, ids, types.intp), generate


@intrinsic
def lanes_below(_: Any, count: Any) -> Any:
    """True in the first `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[0], count, INTS)
        return _less(builder, _indices(range(LANES)), limit)

    return MASK(count), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for a cache line that will be read soon. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        for_reading, keep_close, is_data = _I32(0), _I32(3), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, is_data)

    return types.void(array, types.intp), generate
