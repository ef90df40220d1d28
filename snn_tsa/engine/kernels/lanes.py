"""A Numba type for 16 numbers at once, which LLVM maps to whatever vector units the processor has.

Numba vectorizes a loop by itself only if it touches a few arrays, and never keeps a row of sums in registers.
Lanes have the arithmetic of a number, rounded alike, and a comparison gives ones and zeros. So the neuron's rule
serves them as it serves tensors. These functions exist only inside compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function, unpack_tuple
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16

intrinsic: Callable[[Any], Any] = extending.intrinsic  # Callers leave out the first argument.
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, WIDTH)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any, end: Any) -> Any:
    """`array[row, column:end]`, cut or padded with zeros to `WIDTH`. Nothing checks the bounds."""
    return (Lanes(array.dtype)(array, types.intp, types.intp, types.intp), _load) if _is_table(array) else None


@intrinsic
def load_rows(_: Any, array: Any, rows: Any, column: Any, end: Any) -> Any:
    """`load` for each of a tuple of `rows`."""
    lanes = Lanes(array.dtype)
    one, result = lanes(array, types.intp, types.intp, types.intp), types.UniTuple(lanes, len(rows))

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, numbers, *span = arguments
        loaded = [_load(context, builder, one, [table, row, *span]) for row in unpack_tuple(builder, numbers)]
        return context.make_tuple(builder, result, loaded)

    return (result(array, rows, types.intp, types.intp), build) if _is_table(array) else None


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, end: Any, value: Any) -> Any:
    """Write the cells that `load` reads."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count = _place(context, builder, signature, arguments)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(arguments[4], address, align=4)
            with part:
                masked = arguments[4], address, _INDEX(4), _mask(builder, count)
                _call(builder, "masked.store", arguments[4].type, ir.VoidType(), masked, ".p0")
        return context.get_dummy_value()

    signature = types.none(array, types.intp, types.intp, types.intp, Lanes(array.dtype))
    return (signature, build) if _is_table(array) else None


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the precision of the array `like`."""
    lanes = Lanes(like.dtype)
    return lanes(like, like.dtype), lambda context, builder, _, arguments: _repeated(builder, arguments[1])


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for half in (8, 4, 2, 1):
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, _INDICES([i ^ half for i in range(WIDTH)])))
        return builder.extract_element(sums, _INDEX(0))

    return value.dtype(value), build


@intrinsic
def nonzero(_: Any, value: Any) -> Any:
    """A number with a bit for each lane that is not zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))

    return types.uint64(value), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(bits), lambda context, builder, _, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where there is one."""


def flushed(value: Any, tiny: Any) -> Any:
    """`value`, or zero where it is smaller in size than `tiny`."""


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, count = _place(context, builder, signature, arguments)
    zeros = context.get_value_type(signature.return_type)(None)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True) as (whole, part):
        with whole:
            all_lanes = builder.load(address, align=4), builder.block
        with part:
            masked = address, _INDEX(4), _mask(builder, count), zeros
            some_lanes = _call(builder, "masked.load", zeros.type, zeros.type, masked, ".p0"), builder.block
    result = builder.phi(zeros.type)
    result.add_incoming(*all_lanes)
    result.add_incoming(*some_lanes)
    return result


def _is_table(array: Any) -> bool:
    return isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"


def _place(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address of `array[row, column]`, and `end - column`."""
    kind, (array, row, column, end) = signature.args[0], arguments[:4]
    table = context.make_array(kind)(context, builder, array)
    offset = builder.add(builder.mul(row, builder.extract_value(table.shape, 1)), column)
    vector = context.get_value_type(Lanes(kind.dtype))
    return builder.bitcast(builder.gep(table.data, [offset]), vector.as_pointer()), builder.sub(end, column)


def _mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INDICES(list(range(WIDTH))), _repeated(builder, builder.trunc(count, _INDEX)))


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _call(builder: Any, name: str, vector: Any, result: Any, arguments: Any, suffix: str = "") -> Any:
    """Call the form of one of LLVM's own functions that is for the type `vector`."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}{suffix}"
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _define(function: Callable[..., Any], count: int, build: Callable[..., Any]) -> None:
    """Let `function` take `count` arguments of which one at least is Lanes. A number stands for itself in each lane."""

    def result(a: Any, b: Any = None, c: Any = None) -> Any:
        return next((kind for kind in (a, b, c) if isinstance(kind, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = signature.return_type
        vectors = [
            value if kind == lanes else _repeated(builder, context.cast(builder, value, kind, lanes.dtype))
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return build(builder, *vectors)

    type_callable(function)(lambda _: result)
    for first in range(count):
        lower_builtin(function, *[types.Number] * first, Lanes, *[types.Any] * (count - first - 1))(lower)


def _size(builder: Any, a: Any) -> Any:
    return _call(builder, "fabs", a.type, a.type, [a])


def _ones_where(builder: Any, condition: Any, like: Any) -> Any:
    return builder.select(condition, like.type([1.0] * WIDTH), like.type(None))


_BINARY: dict[Any, Callable[..., Any]] = {
    operator.add: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
    operator.gt: lambda builder, a, b: _ones_where(builder, builder.fcmp_ordered(">", a, b), a),
    operator.eq: lambda builder, a, b: _ones_where(builder, builder.fcmp_ordered("==", a, b), a),
    operator.ne: lambda builder, a, b: _ones_where(builder, builder.fcmp_unordered("!=", a, b), a),
    max: lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    min: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
    flushed: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", _size(builder, a), b), a.type(None), a),
}
for _function, _build in _BINARY.items():
    _define(_function, 2, _build)
_define(abs, 1, _size)
_define(multiply_add, 3, lambda builder, *abc: _call(builder, "fmuladd", abc[0].type, abc[0].type, abc))
