"""Raw pointers for Numba kernels, and vectors of `spiking.lanes` loaded and stored through them.

Nothing here checks a bound, so every size is checked beforehand, in `layout`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin

from spiking.lanes import LANES, vector

SCAN_WIDTH = 64

# For functions that only other kernels call.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
kernel = njit(error_model="numpy", **_INNER)

float_pointer = types.CPointer(types.float32)
int_pointer = types.CPointer(types.int32)

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def instruction(returns: types.Type, *takes: types.Type, name: Any = None) -> Callable[..., Any]:
    """Let kernels call `emit(builder, *values)`, which writes LLVM, without the builder.

    `name` may be an operator for it to implement.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if returns == types.void else result

        key = name or emit
        template = type(
            emit.__name__, (ConcreteTemplate,), {"key": key, "cases": [returns(*takes)]}
        )
        infer_global(key, types.Function(template))
        lower_builtin(key, *takes)(lower)
        return emit

    return define


def emit_offset(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [_INT64(count) if isinstance(count, int) else count])


for _pointer in (float_pointer, int_pointer):
    instruction(_pointer, _pointer, types.int64, name=operator.add)(
        lambda builder, pointer, count: emit_offset(builder, pointer, count)
    )


def _as_vector(builder: Any, pointer: Any, lanes: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(_FLOAT, lanes).as_pointer())


def emit_load(builder: Any, pointer: Any, lanes: int) -> Any:
    return builder.load(_as_vector(builder, pointer, lanes), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, _as_vector(builder, pointer, value.type.count), align=4)


def emit_splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.VectorType(_FLOAT, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, lanes)(None))


@instruction(vector, vector, vector, vector)
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, as one instruction where the processor has it."""
    fusable = ("contract",)
    return builder.fadd(builder.fmul(left, right, flags=fusable), addend, flags=fusable)


@instruction(float_pointer, types.int64)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _FLOAT.as_pointer())


@instruction(int_pointer, float_pointer)
def as_ints(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _INT32.as_pointer())


@instruction(vector, float_pointer)
def load(builder: Any, pointer: Any) -> Any:
    return emit_load(builder, pointer, LANES)


@instruction(types.void, float_pointer, vector)
def store(builder: Any, pointer: Any, value: Any) -> None:
    emit_store(builder, pointer, value)


@instruction(types.void, float_pointer, vector)
def add_to(builder: Any, pointer: Any, value: Any) -> None:
    emit_store(builder, pointer, builder.fadd(emit_load(builder, pointer, LANES), value))


@instruction(types.void, float_pointer, types.int64)
def clear(builder: Any, pointer: Any, count: Any) -> None:
    cgutils.memset(builder, pointer, builder.mul(count, _INT64(4)), 0)


@instruction(types.uint64, float_pointer)
def nonzero_bits(builder: Any, pointer: Any) -> Any:
    """Bit i is set where float i of the next `SCAN_WIDTH` is not zero."""
    values = emit_load(builder, pointer, SCAN_WIDTH)
    return builder.bitcast(builder.fcmp_unordered("!=", values, values.type(None)), _INT64)


@instruction(types.int64, types.uint64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@instruction(types.void, float_pointer, float_pointer, types.int64)
def copy(builder: Any, target: Any, source: Any, count: Any) -> None:
    cgutils.memcpy(builder, target, source, count)
