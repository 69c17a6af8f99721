"""A vector of 16 float32 lanes for Numba kernels.

LLVM does not vectorise loops as short as one pixel's channels, so kernels use this type
explicitly. It becomes one AVX-512 register, two of AVX2 or four of NEON. Lanes support `+ - * /`,
`>` and `>=`; comparisons give a mask, for `&`, `where` and `bits`. `load` and `store` take
an index into the flattened array, and check no bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# Kernels call an intrinsic without its first parameter, which a type checker cannot know.
intrinsic: Any = extending.intrinsic
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


def aligned_empty(shape: tuple[int, ...], make: Any = np.empty) -> np.ndarray:
    """A float32 array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    padded = make(size + LANES, np.float32)
    start = -padded.ctypes.data // padded.itemsize % LANES
    return padded[start : start + size].reshape(shape)


aligned_zeros = partial(aligned_empty, make=np.zeros)


class _VectorType(types.Type):
    """The Numba type of a vector or a mask."""


vector, _mask = _VectorType("float32x16"), _VectorType("mask16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _FLOATS if kind == vector else _BITS)


def _is_flat_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return (vector(array, types.intp), emit) if _is_flat_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Write 16 values from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, vector), emit) if _is_flat_floats(array) else None


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Broadcast a scalar to every lane."""
    return vector(types.float32), lambda _, builder, __, values: emit_splat(builder, *values)


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return vector(_mask, vector, vector), lambda _, builder, __, values: builder.select(*values)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """The mask as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_mask), emit


def _extreme(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

    return lambda _, first, second: (vector(vector, vector), emit)


maximum, minimum = intrinsic(_extreme(">")), intrinsic(_extreme("<"))


def _define(operation: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(first: Any, second: Any) -> Any:
        return result if first == second == operand else None

    type_callable(operation)(lambda _: typer)
    lower_builtin(operation, operand, operand)(lambda _, builder, __, args: emit(builder, *args))


_define(operator.add, vector, vector, ir.IRBuilder.fadd)
_define(operator.sub, vector, vector, ir.IRBuilder.fsub)
_define(operator.mul, vector, vector, ir.IRBuilder.fmul)
_define(operator.truediv, vector, vector, ir.IRBuilder.fdiv)
_define(operator.gt, vector, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(operator.ge, vector, _mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_define(operator.and_, _mask, _mask, ir.IRBuilder.and_)
