"""Vectors for numba code. LLVM maps them to the registers that the processor has.

A label fills only a few vectors, and a loop that short gains nothing from the auto-vectoriser.
The operators + - * / & | << >> < > != work lane by lane. In them, and in the functions here, a
scalar after the first argument is broadcast to that argument's type.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
BUNDLE = 4 * LANES  # a bundle is four vectors in one, which hide each other's latency
Lanes = np.ndarray  # stands for a vector in annotations, as its operators mean the same

_I32 = ir.IntType(32)
_SAME_WIDTH = {
    types.float32: types.int32,
    types.float64: types.int64,
    types.int32: types.float32,
    types.int64: types.float64,
}


class Vector(types.Type):
    """The numba type of `lanes` numbers, or of a mask if `dtype` is boolean."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        lane = floats.get(dtype) or ir.IntType(getattr(dtype, "bitwidth", 1))
        self.llvm = ir.VectorType(lane, lanes)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def pick_lanes(builder: Any, low: Any, high: Any, chosen: Iterable[int]) -> Any:
    """Emit the `chosen` lanes of `low` followed by `high`."""
    chosen = list(chosen)
    return builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(_I32, len(chosen)), chosen))


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    lane = context.cast(builder, value, given, vector.dtype)
    single = builder.insert_element(vector.llvm(ir.Undefined), lane, _I32(0))
    return pick_lanes(builder, single, single, [0] * vector.lanes)


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, pairs = signature.args[0], zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, first) for pair in pairs))

    return generate


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _less(builder: Any, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)("<", left, right)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_less(builder, left, right), right, left)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_less(builder, right, left), right, left)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, "f" + name if _is_float(a) else name)(a, b)


def _define(operation: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def result(left: Any, right: Any) -> Vector | None:
        if not isinstance(left, Vector):
            return None
        return Vector(types.boolean, left.lanes) if gives_mask else left

    type_callable(operation)(lambda context: result)
    for right in Vector, types.Number:
        lower_builtin(operation, Vector, right)(_generator(emit))


_define(operator.add, _instruction("add"))
_define(operator.sub, _instruction("sub"))
_define(operator.mul, _instruction("mul"))
_define(operator.truediv, _instruction("div"))
_define(operator.and_, _instruction("and_"))
_define(operator.or_, _instruction("or_"))
_define(operator.lshift, _instruction("shl"))
_define(operator.rshift, _instruction("lshr"))  # it fills with zeros
_define(operator.lt, _less, gives_mask=True)
_define(operator.gt, lambda builder, a, b: _less(builder, b, a), gives_mask=True)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), gives_mask=True)


@intrinsic
def is_double(_: Any, value: Any) -> Any:
    """Return whether a vector or buffer has 64-bit elements, as a compile-time constant."""
    return types.boolean(value), lambda *_: ir.IntType(1)(value.dtype.bitwidth == 64)


@intrinsic
def filled(_: Any, model: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane, of the type of `model`, a vector or buffer."""
    vector = Vector(model.dtype, getattr(model, "lanes", LANES))
    return vector(model, value), lambda c, b, _, x: _broadcast(c, b, x[1], value, vector)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger value in each lane, or the left one if either is NaN."""
    return left(left, right), _generator(_larger)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """Return the smaller value in each lane, or the left one if either is NaN."""
    return left(left, right), _generator(_smaller)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen` in the lanes where `mask` is true, and `otherwise` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        other = _broadcast(context, builder, values[2], otherwise, chosen)
        return builder.select(values[0], values[1], other)

    return chosen(mask, chosen, otherwise), generate


def _product_and_sum(function: str) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any, term: Any) -> Any:
        name = f"llvm.{function}.v{left.lanes}f{left.dtype.bitwidth}"
        return left(left, right, term), _generator(lambda b, *x: call_llvm(b, name, left.llvm, *x))

    return apply


multiply_add = _product_and_sum("fmuladd")  # fused where the processor can
fused_multiply_add = _product_and_sum("fma")  # rounded once on every processor


@intrinsic
def to_bits(_: Any, vector: Any) -> Any:
    """Reinterpret a vector of floats as integers of the same width."""
    result = Vector(_SAME_WIDTH[vector.dtype], vector.lanes)
    return result(vector), _generator(lambda builder, value: builder.bitcast(value, result.llvm))


from_bits = to_bits  # the same cast, the other way


@intrinsic
def converted(_: Any, vector: Any, model: Any) -> Any:
    """Convert a vector of floats to the float type of `model`, a vector or buffer."""
    result = Vector(model.dtype, vector.lanes)
    name = "fpext" if model.dtype.bitwidth > vector.dtype.bitwidth else "fptrunc"
    return result(vector, model), lambda _, b, __, x: getattr(b, name)(x[0], result.llvm)


@intrinsic
def window(_: Any, low: Any, high: Any, start: Any) -> Any:
    """Return LANES adjacent lanes of `low` followed by `high`, from the constant `start`."""
    if not isinstance(start, types.IntegerLiteral):
        return None
    chosen = range(start.literal_value, start.literal_value + LANES)
    return Vector(low.dtype)(low, high, start), lambda _, b, __, x: pick_lanes(
        b, x[0], x[1], chosen
    )


def parts_of(builder: Any, value: Any) -> list[Any]:
    """Emit the split of a long vector into vectors of LANES lanes."""
    starts = range(0, value.type.count, LANES)
    return [pick_lanes(builder, value, value, range(n, n + LANES)) for n in starts]


def join(builder: Any, parts: list[Any]) -> Any:
    """Emit the concatenation of equally long vectors, whose number is a power of two."""
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [pick_lanes(builder, parts[n], parts[n + 1], both) for n in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def bundled(_: Any, vector: Any) -> Any:
    """Return a bundle of four copies of `vector`."""
    signature = Vector(vector.dtype, BUNDLE)(vector)
    return signature, _generator(lambda builder, value: join(builder, [value] * (BUNDLE // LANES)))


@intrinsic
def transposed(_: Any, square: Any) -> Any:
    """Transpose an 8 x 8 matrix that is held, row by row, in a vector of 64 lanes."""
    # Each step is one x86 shuffle a row: it interleaves lanes, then pairs, and then halves.
    singles = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
    pairs = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
    halves = [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]

    def emit(b: Any, value: Any) -> Any:
        rows = parts_of(b, value)
        rows = [pick_lanes(b, rows[n], rows[n + 1], mix) for n in (0, 2, 4, 6) for mix in singles]
        rows = [pick_lanes(b, rows[n], rows[n + 2], mix) for n in (0, 1, 4, 5) for mix in pairs]
        rows = [pick_lanes(b, rows[n], rows[n + 4], mix) for mix in halves for n in range(4)]
        return join(b, rows)

    return square(square), _generator(emit)


@intrinsic
def lanes_below(_: Any, model: Any, count: Any) -> Any:
    """Return a mask as long as the vector `model` that is true in its first `count` lanes."""
    numbers = Vector(types.int32, model.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], count, numbers)
        return _less(builder, ir.Constant(numbers.llvm, list(range(model.lanes))), limit)

    return Vector(types.boolean, model.lanes)(model, count), generate


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    """Return whether the mask is true in any lane."""

    def emit(builder: Any, value: Any) -> Any:
        packed = builder.bitcast(value, ir.IntType(mask.lanes))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return types.boolean(mask), _generator(emit)


def _fold(builder: Any, value: Any, combine: Callable[..., Any], lanes: int = 1) -> Any:
    while (half := value.type.count // 2) >= lanes:
        low = pick_lanes(builder, value, value, range(half))
        value = combine(builder, low, pick_lanes(builder, value, value, range(half, 2 * half)))
    return value if lanes > 1 else builder.extract_element(value, _I32(0))


@intrinsic
def largest_part(_: Any, vector: Any) -> Any:
    """Return the lane-wise maximum of a long vector's parts. A NaN may be ignored."""
    return Vector(vector.dtype)(vector), _generator(lambda b, x: _fold(b, x, _larger, LANES))


@intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    """Return the maximum of a vector's lanes. A NaN may be ignored."""
    return vector.dtype(vector), _generator(lambda builder, value: _fold(builder, value, _larger))


@intrinsic
def sum_parts(_: Any, vector: Any) -> Any:
    """Return the lane-wise sum of a long vector's parts, added in float64."""
    doubles, add = Vector(types.float64, vector.lanes).llvm, _instruction("add")
    signature = Vector(types.float64)(vector)
    return signature, _generator(lambda b, x: _fold(b, b.fpext(x, doubles), add, LANES))


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes, added in float64."""
    doubles, add = Vector(types.float64, vector.lanes).llvm, _instruction("add")
    return types.float64(vector), _generator(lambda b, x: _fold(b, b.fpext(x, doubles), add))
