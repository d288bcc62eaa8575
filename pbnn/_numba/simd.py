"""Short float32 vectors for Numba, which LLVM maps to any processor's SIMD registers.

Explicit vectors keep a tile of sums in registers, which the auto-vectoriser does not, and they
compile in a fraction of its time. Arithmetic operators work between vectors and with scalars.
Positions are offsets into a contiguous array's memory, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
WIDE = 4 * LANES  # four registers at once hide the latency of long chains of arithmetic
BLOCK = 96  # rows that go through the network together, few enough to stay in the first cache
# The lanes of the processor's widest register. Any width gives right sums; only the speed differs.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER = 2 * LANES if "+avx512f" in _FEATURES.split(",") else LANES

_FLOAT, _DOUBLE, _INT = ir.FloatType(), ir.DoubleType(), ir.IntType(32)


class Vector(types.Type):
    """Numba's type for a vector of float32 lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to hold a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    kind = ir.VectorType(context.get_data_type(signature.args[0].dtype), lanes)
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _loader(lanes: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _pointer(context, builder, signature, arguments, lanes)
            return builder.load(pointer, align=4, typ=ir.VectorType(_FLOAT, lanes))

        return (Vector(lanes)(array, position), generate) if array.dtype == types.float32 else None

    return load


load, load_pair, load_wide = _loader(LANES), _loader(2 * LANES), _loader(WIDE)
load_register, load_two_registers = _loader(REGISTER), _loader(2 * REGISTER)


@intrinsic
def folded(_: Any, vector: Any) -> Any:
    """The sum of its runs of `LANES` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        runs = (list(range(at, at + LANES)) for at in range(0, vector.lanes, LANES))
        masks = (ir.Constant(ir.VectorType(_INT, LANES), run) for run in runs)
        return reduce(builder.fadd, [builder.shuffle_vector(*arguments * 2, one) for one in masks])

    return Vector(LANES)(vector), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, vector.lanes)
        builder.store(arguments[2], pointer, align=4)
        return context.get_dummy_value()

    return (types.none(array, position, vector), generate) if array.dtype == types.float32 else None


@intrinsic
def load_doubles(_: Any, array: Any, position: Any) -> Any:
    """`load` from a float64 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, LANES)
        doubles = builder.load(pointer, align=8, typ=ir.VectorType(_DOUBLE, LANES))
        return builder.fptrunc(doubles, ir.VectorType(_FLOAT, LANES))

    return (Vector(LANES)(array, position), generate) if array.dtype == types.float64 else None


def _to_doubles(adds: bool) -> Any:
    @intrinsic
    def write(_: Any, array: Any, position: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _pointer(context, builder, signature, arguments, vector.lanes)
            doubles = builder.fpext(arguments[2], ir.VectorType(_DOUBLE, vector.lanes))
            if adds:
                doubles = builder.fadd(builder.load(pointer, align=8, typ=doubles.type), doubles)
            builder.store(doubles, pointer, align=8)
            return context.get_dummy_value()

        is_known = array.dtype == types.float64
        return (types.none(array, position, vector), generate) if is_known else None

    return write


store_doubles, add_doubles = _to_doubles(adds=False), _to_doubles(adds=True)


def _transposer(adds: bool) -> Any:
    @intrinsic
    def write(
        _: Any, source: Any, at: Any, step: Any, target: Any, to: Any, to_step: Any, count: Any
    ) -> Any:
        """Of the square whose lines are `step` apart, the first `count` columns become lines."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def pointer(first: int, line: int, lane: int, lanes: int) -> Any:
                array, start, stride = arguments[first : first + 3]
                data = context.make_array(signature.args[first])(context, builder, array).data
                offset = builder.add(builder.mul(stride, stride.type(line)), stride.type(lane))
                found = builder.gep(data, [builder.add(start, offset)])
                return builder.bitcast(found, ir.VectorType(_FLOAT, lanes).as_pointer())

            def mixed(a: Any, b: Any, lanes: Any) -> Any:
                return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, LANES), lanes))

            # Shuffles are quick only within half a register, so the loads cross the halves.
            for lane in (0, 4):
                half = ir.VectorType(_FLOAT, 4)
                parts = [builder.load(pointer(0, k, lane, 4), align=4, typ=half) for k in range(8)]
                a, b, c, d = (mixed(parts[k], parts[k + 4], list(range(8))) for k in range(4))
                for line in range(4):
                    pairs = [one + line // 2 * 2 for one in (0, 8, 1, 9, 4, 12, 5, 13)]
                    fours = [one + line % 2 * 2 for one in (0, 1, 8, 9, 4, 5, 12, 13)]
                    value = mixed(mixed(a, b, pairs), mixed(c, d, pairs), fours)
                    place, limit = pointer(3, lane + line, 0, LANES), arguments[6]
                    is_wanted = builder.icmp_signed(">", limit, limit.type(lane + line))
                    with builder.if_then(is_wanted, likely=True):
                        if adds:
                            value = builder.fadd(
                                builder.load(place, align=4, typ=value.type), value
                            )
                        builder.store(value, place, align=4)
            return context.get_dummy_value()

        whole = types.intp
        signature = types.none(source, whole, whole, target, whole, whole, whole)
        return (signature, generate) if source.dtype == target.dtype == types.float32 else None

    return write


store_transposed, add_transposed = _transposer(adds=False), _transposer(adds=True)


@intrinsic
def element(_: Any, array: Any, position: Any) -> Any:
    """array[position], without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), generate


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(ir.VectorType(_FLOAT, lanes), ir.Undefined)
    first = builder.insert_element(
        blank, context.cast(builder, value, kind, types.float32), _INT(0)
    )
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, lanes), None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and code of an operation on vectors, with any scalars broadcast."""

    def define(*kinds: Any) -> Any:
        vector = next((kind for kind in kinds if isinstance(kind, Vector)), None)
        if vector is None:
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [
                _broadcast(context, builder, value, kind, vector.lanes)
                for value, kind in zip(arguments, signature.args, strict=True)
            ]
            return emit(builder, *operands)

        return vector(*kinds), generate

    return define


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _lanewise(emit)(a))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit)(a, b))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: _lanewise(emit)(a, b, c))


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    full_name = f"llvm.{name}.v{operands[-1].type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, operands, fastmath=("reassoc",) if "reduce" in name else ())


def _define_operator(operation: Any, instruction: str) -> None:
    define = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))

    @type_callable(operation)
    def _(context: Any) -> Any:
        return lambda a, b: next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, arguments)

    for operands in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(operation, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _integers(vector: Any, value: int | None = None) -> Any:
    kind = ir.VectorType(_INT, vector.type.count)
    return kind if value is None else ir.Constant(kind, [value] * kind.count)


def _emit_power_of_two(builder: Any, n: Any) -> Any:
    biased = builder.add(builder.fptosi(n, _integers(n)), _integers(n, 127))
    return builder.bitcast(builder.shl(biased, _integers(n, 23)), n.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    bits = builder.ashr(builder.bitcast(x, _integers(x)), _integers(x, 23))
    return builder.sitofp(builder.sub(bits, _integers(x, 127)), x.type)


fma = _ternary(lambda builder, a, b, c: _call(builder, "fmuladd", a.type, a, b, c))
# A NaN in the second operand comes through, so that a divergence is never clamped away.
at_most = _binary(lambda b, top, x: b.select(b.fcmp_ordered("<", top, x), top, x))
at_least = _binary(lambda b, low, x: b.select(b.fcmp_ordered(">", low, x), low, x))
where_positive = _ternary(
    lambda b, x, yes, no: b.select(b.fcmp_ordered(">", x, ir.Constant(x.type, None)), yes, no)
)
filled_like = _binary(lambda builder, vector, value: value)
absolute = _unary(lambda builder, x: _call(builder, "fabs", x.type, x))
square_root = _unary(lambda builder, x: _call(builder, "sqrt", x.type, x))
rounded = _unary(lambda builder, x: _call(builder, "rint", x.type, x))
power_of_two = _unary(_emit_power_of_two)
exponent = _unary(_emit_exponent)  # floor(log2 x), for positive x


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0.0), arguments[0])

    return types.float32(vector), generate


@intrinsic
def totals(_: Any, array: Any, position: Any) -> Any:
    """The `total` of each of `LANES` vectors in a row, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, kind = (
            _pointer(context, builder, signature, arguments, LANES),
            ir.VectorType(_FLOAT, LANES),
        )
        parts = [
            builder.load(builder.gep(first, [_INT(k)]), align=4, typ=kind) for k in range(LANES)
        ]
        neighbours, halves = ([0, 2, 8, 10, 4, 6, 12, 14], 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)
        for lanes, gap in (neighbours, neighbours, halves):
            sides = [
                ir.Constant(_integers(parts[0]), [one + by for one in lanes]) for by in (0, gap)
            ]
            parts = [
                builder.fadd(*(builder.shuffle_vector(a, b, side) for side in sides))
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    return (Vector(LANES)(array, position), generate) if array.dtype == types.float32 else None
