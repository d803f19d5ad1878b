"""Rows of `WIDTH` floats as single values, which stay in the processor's vector registers.

Loops this short are too short for the compiler to vectorise by itself.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from dqn_cli.engines.kernels import ITEM_WIDTH as WIDTH

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
ZEROS = FLOATS(None)
FAST = ("reassoc", "contract", "nsz")


class _VectorType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


vector = _VectorType()


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), FLOATS.as_pointer())


def _emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


@intrinsic
def _load(_: Any, flat: Any, at: Any) -> Any:
    return vector(flat, numba.int64), lambda c, builder, s, a: builder.load(
        _pointer(c, builder, s, a), align=4
    )


@intrinsic
def _store(_: Any, flat: Any, at: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return numba.void(flat, numba.int64, vector), generate


@intrinsic
def _splat(_: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        first = builder.insert_element(ZEROS, x, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return vector(numba.float32), _emitting(emit)


@intrinsic
def _total(_: Any, values: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), FLOATS])
        add = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        )
        return builder.call(add, [ir.FloatType()(0), values], fastmath=FAST)

    return numba.float32(vector), _emitting(emit)


@intrinsic
def _where_below(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return vector(vector, vector, vector, vector), _emitting(emit)


@intrinsic
def _nonzero_bits(_: Any, values: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", values, ZEROS)
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))

    return numba.int64(vector), _emitting(emit)


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    return numba.int64(numba.int64), _emitting(lambda builder, x: builder.cttz(x, cgutils.true_bit))


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return numba.int64(numba.int64), _emitting(lambda builder, x: builder.ctpop(x))


def _define(symbol: Callable, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=FAST)

    apply: Any = intrinsic(lambda _, a, b: (vector(vector, vector), _emitting(emit)))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

load: Any = _load  # (flat, offset)
store: Any = _store  # (flat, offset, vector)
splat: Any = _splat  # (x): a vector that is x all through
total: Any = _total  # (vector): the sum of its floats
where_below: Any = _where_below  # (a, b, then, otherwise): float by float, by whether a < b
nonzero_bits: Any = _nonzero_bits  # (vector): an integer with a bit for each float that is not 0
lowest_bit: Any = _lowest_bit  # (bits): the place of the lowest that is set
count_bits: Any = _count_bits  # (bits)
