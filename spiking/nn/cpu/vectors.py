"""Raw pointers for Numba kernels, and loads and stores of `spiking.utils.simd` vectors.

Nothing here checks bounds. `layout` checks every size beforehand.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin

from spiking.utils.simd import LANES, emit_splat, vector

_features = config.CPU_FEATURES  # type: ignore[attr-defined]
if _features is None and config.ENABLE_AVX:  # type: ignore[attr-defined]
    _features = binding.get_host_cpu_features().flatten()
CPU_FEATURES: str = _features or ""
HAS_AVX512, _HAS_AVX2 = "+avx512f" in CPU_FEATURES, "+avx2" in CPU_FEATURES

# For functions that only other kernels call.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
kernel = njit(error_model="numpy", **_INNER)
# Numba optimises a kernel again in each caller. Inlining the outer ones compiles sooner.
inlined = njit(inline="always")

float_pointer = types.CPointer(types.float32)
int_pointer = types.CPointer(types.int32)

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_LOOKAHEAD = 2
_LANE_NUMBERS = ir.VectorType(_INT32, LANES)(list(range(LANES)))


def instruction(returns: types.Type, *takes: types.Type, name: Any = None) -> Callable[..., Any]:
    """Register `emit(builder, *values)`, which writes LLVM IR, as a function for kernels.

    Kernels call it without the builder. `name` may be an operator for it to implement.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if returns == types.void else result

        key, cases = name or emit, [returns(*takes)]
        template = type(emit.__name__, (ConcreteTemplate,), {"key": key, "cases": cases})
        infer_global(key, types.Function(template))
        lower_builtin(key, *takes)(lower)
        return emit

    return define


for _pointer in (float_pointer, int_pointer):
    instruction(_pointer, _pointer, types.int64, name=operator.add)(
        lambda builder, pointer, count: builder.gep(pointer, [count])
    )


def emit_load(builder: Any, pointer: Any, lanes: int) -> Any:
    vector_pointer = ir.VectorType(_FLOAT, lanes).as_pointer()
    return builder.load(builder.bitcast(pointer, vector_pointer), align=4)


def emit_integer(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.sext(builder.load(builder.gep(pointer, [index])), _INT64)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


@contextmanager
def emit_loop(builder: Any, start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
    """Never unrolled: loops are short, and each further exit is a branch to mispredict."""
    module = builder.module
    before, body, after = builder.block, *(builder.append_basic_block() for _ in range(2))
    builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
    builder.position_at_end(body)
    index = builder.phi(_INT64)
    index.add_incoming(start, before)
    yield index
    following = builder.add(index, step(index) if callable(step) else _INT64(step), flags=["nsw"])
    index.add_incoming(following, builder.block)
    # LLVM wants a loop's options in a node that starts with itself.
    options = ir.MDValue(module, [], str(len(module.metadata)))
    options.operands = options, module.add_metadata(["llvm.loop.unroll.disable"])
    repeats = builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    repeats.set_metadata("llvm.loop", options)
    builder.position_at_end(after)


@contextmanager
def emit_list_loop(builder: Any, integers: Any, start: Any, stop: Any) -> Iterator[tuple[Any, Any]]:
    """Loop over indices and their `integers`, which are read `_LOOKAHEAD` items early.

    Where the processor may not guess past a store, as on many virtual machines, each load waits
    for the addresses of all earlier stores. Those that come from a list are then known in time.
    """

    def item(index: Any, ahead: int) -> Any:
        return emit_integer(builder, integers, builder.add(index, _INT64(ahead)))

    queue = [cgutils.alloca_once_value(builder, item(start, ahead)) for ahead in range(_LOOKAHEAD)]
    with emit_loop(builder, start, stop) as index:
        first, *later = *map(builder.load, queue), item(index, _LOOKAHEAD)
        for place, value in zip(queue, later, strict=True):
            builder.store(value, place)
        yield index, first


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


@kernel
def add(target: Any, source: Any, count: int) -> None:
    """`count` is a multiple of `LANES`."""
    for at in range(0, count, LANES):
        store(target + at, load(target + at) + load(source + at))


@instruction(types.void, float_pointer, types.int64)
def clear(builder: Any, pointer: Any, count: Any) -> None:
    cgutils.memset(builder, pointer, builder.mul(count, _INT64(4)), 0)


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _int_lanes(builder: Any, value: Any) -> Any:
    return emit_splat(builder, builder.trunc(value, _INT32), LANES)


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _LANE_NUMBERS, _int_lanes(builder, count))


@instruction(vector, float_pointer, types.int64)
def masked_load(builder: Any, pointer: Any, count: Any) -> Any:
    """Lanes from `count` on are zero, and their memory is not touched."""
    mask, zeros = _first_lanes(builder, count), ir.VectorType(_FLOAT, LANES)(None)
    source = builder.bitcast(pointer, zeros.type.as_pointer())
    return _call(builder, "llvm.masked.load.v16f32.p0", zeros.type, source, _INT32(4), mask, zeros)


def masked_store(builder: Any, pointer: Any, count: Any, values: Any) -> None:
    """Store only the first `count` lanes."""
    target, mask = builder.bitcast(pointer, values.type.as_pointer()), _first_lanes(builder, count)
    _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), values, target, _INT32(4), mask)


def _is_nonzero(builder: Any, values: Any) -> Any:
    """Compare as integers, which works for both float and integer lanes."""
    words = builder.bitcast(values, ir.VectorType(_INT32, LANES))
    return builder.icmp_signed("!=", words, words.type(None))


@instruction(types.int64, vector)
def nonzero_bits(builder: Any, values: Any) -> Any:
    """Bit i is set where lane i is not zero."""
    return builder.zext(builder.bitcast(_is_nonzero(builder, values), ir.IntType(LANES)), _INT64)


@instruction(vector, vector, vector)
def shift_in_nonzero(builder: Any, masks: Any, values: Any) -> Any:
    """Shift each lane of `masks` left, and set its lowest bit where `values` is not zero."""
    words = builder.bitcast(masks, ir.VectorType(_INT32, LANES))
    lowest = builder.zext(_is_nonzero(builder, values), words.type)
    return builder.bitcast(builder.add(builder.add(words, words), lowest), masks.type)


@instruction(types.void, float_pointer)
def prefetch(builder: Any, pointer: Any) -> None:
    """Prefetch a cache line. Any address is safe."""
    to_read, keep_near, is_data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, keep_near, is_data)


@instruction(types.void)
def disable_unrolling(builder: Any) -> None:
    """Optimise the calling kernel for size, because its loops are too short to unroll."""
    builder.function.attributes.add("optsize")


@instruction(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


def _store_permuted(
    builder: Any, lanes: Any, bits: Any, values: Any, offsets: Any, first: Any, step: Any
) -> None:
    """AVX2 cannot compress, so a table gives the order of each half's non-zero lanes."""
    orders = bytes(
        lane for mask in range(256) for lane in sorted(range(8), key=lambda at: ~mask >> at & 1)
    )
    table = cgutils.global_constant(builder, "lane_orders", cgutils.make_bytearray(orders))
    table = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    integers = ir.VectorType(_INT32, 8)
    first, step = (emit_splat(builder, builder.trunc(one, _INT32), 8) for one in (first, step))
    for start in (0, 8):
        half = builder.shuffle_vector(lanes, lanes, integers(list(range(start, start + 8))))
        mask = builder.and_(builder.lshr(bits, _INT64(start)), _INT64(255))
        order = builder.zext(builder.load(builder.gep(table, [mask]), align=1), integers)
        emit_store(builder, values, _call(builder, "llvm.x86.avx2.permps", half.type, half, order))
        numbers = builder.add(order, integers([start] * 8))
        emit_store(builder, offsets, builder.add(builder.mul(numbers, step), first))
        values, offsets = (builder.gep(one, [builder.ctpop(mask)]) for one in (values, offsets))


@instruction(types.int64, vector, float_pointer, int_pointer, types.int64, types.int64)
def store_nonzero(
    builder: Any, lanes: Any, values: Any, offsets: Any, first: Any, step: Any
) -> Any:
    """Write each non-zero lane to `values` and `first + step * lane` to `offsets`, and count them.

    Up to `LANES` items of each may be overwritten.
    """
    bits = nonzero_bits(builder, lanes)
    lane_offsets = builder.mul(_LANE_NUMBERS, _int_lanes(builder, step))
    lane_offsets = builder.add(lane_offsets, _int_lanes(builder, first))
    count = builder.ctpop(bits)
    if HAS_AVX512:
        mask = _is_nonzero(builder, lanes)
        for target, source, kind in ((values, lanes, "f32"), (offsets, lane_offsets, "i32")):
            name = f"llvm.x86.avx512.mask.compress.v16{kind}"
            emit_store(builder, target, _call(builder, name, source.type, source, source, mask))
        return count
    if _HAS_AVX2:
        _store_permuted(builder, lanes, bits, values, offsets, first, step)
        return count
    remaining = cgutils.alloca_once_value(builder, bits)
    with cgutils.for_range(builder, count) as loop:
        bits = builder.load(remaining)
        lane = lowest_bit(builder, bits)
        for target, source in ((values, lanes), (offsets, lane_offsets)):
            builder.store(builder.extract_element(source, lane), builder.gep(target, [loop.index]))
        builder.store(builder.and_(bits, builder.sub(bits, _INT64(1))), remaining)
    return count


@instruction(types.void, float_pointer, float_pointer, types.int64)
def copy(builder: Any, target: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, count, 4)
