"""The weights' gradient from each input channel's events, summed in registers.

A slot is one tap of the kernel for one tile of output channels. It has a place in the planes, which
an event's offset is added to, and one in the weights of input channel 0. A slot that is given
twice counts once.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from spiking.nn.cpu.vectors import (
    HAS_AVX512,
    emit_integer,
    emit_load,
    emit_loop,
    emit_store,
    float_pointer,
    instruction,
    int_pointer,
    kernel,
    multiply_add,
    prefetch,
)
from spiking.utils.simd import emit_splat

# A tile is one register. Nine slots hold a 3x3 kernel, and leave AVX2 registers to work with.
TILE, SLOTS = 16 if HAS_AVX512 else 8, 9
_INT64, _ZEROS = ir.IntType(64), ir.VectorType(ir.FloatType(), TILE)(None)


class PlaneProduct(NamedTuple):
    """Channel c's events end at `ends[c]`, and begin where those of the channel before it end."""

    planes: Any
    grad_weights: Any
    channel_pitch: Any
    # The slots' offsets into `planes`, and then those into `grad_weights`.
    slots: Any
    channels: Any
    ends: Any
    offsets: Any
    values: Any


_FIELD_TYPES: dict[str, Any] = dict.fromkeys(PlaneProduct._fields, int_pointer)
_FIELD_TYPES |= dict.fromkeys(("planes", "grad_weights", "values"), float_pointer)
_FIELD_TYPES |= dict.fromkeys(("channel_pitch", "channels"), types.int64)


@instruction(types.void, types.NamedTuple(tuple(_FIELD_TYPES.values()), PlaneProduct))
def _add_gradient(builder: Any, fields: Any) -> None:
    product = PlaneProduct(*cgutils.unpack_tuple(builder, fields))
    slots = [emit_integer(builder, product.slots, _INT64(at)) for at in range(2 * SLOTS)]
    planes = [builder.gep(product.planes, [slot]) for slot in slots[:SLOTS]]
    previous_end = cgutils.alloca_once_value(builder, _INT64(0))
    with emit_loop(builder, _INT64(0), product.channels) as channel:
        first, end = builder.load(previous_end), emit_integer(builder, product.ends, channel)
        builder.store(end, previous_end)
        with builder.if_then(builder.icmp_signed("<", first, end)):
            own = builder.gep(product.grad_weights, [builder.mul(channel, product.channel_pitch)])
            targets = [builder.gep(own, [slot]) for slot in slots[SLOTS:]]
            for target in targets:
                prefetch(builder, target)
            sums = _sums_over_events(builder, product, planes, first, end)
            olds = [emit_load(builder, target, TILE) for target in targets]
            for target, old, total in zip(targets, olds, sums, strict=True):
                emit_store(builder, target, builder.fadd(old, total))


def _sums_over_events(
    builder: Any, product: PlaneProduct, planes: list[Any], first: Any, end: Any
) -> list[Any]:
    sums = [cgutils.alloca_once_value(builder, _ZEROS) for _ in planes]
    with emit_loop(builder, first, end) as event:
        value = emit_splat(builder, builder.load(builder.gep(product.values, [event])), TILE)
        offset = emit_integer(builder, product.offsets, event)
        for total, plane in zip(sums, planes, strict=True):
            gradient = emit_load(builder, builder.gep(plane, [offset]), TILE)
            builder.store(multiply_add(builder, value, gradient, builder.load(total)), total)
    return [builder.load(total) for total in sums]


gradient_from_slots = kernel(lambda product: _add_gradient(product))
