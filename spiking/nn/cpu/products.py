"""Products of listed inputs and their weights, summed in registers.

An entry of a list is an event, which is one input value, or a block, which is all the channels of a
pixel over `BLOCK_STEPS` steps. Each has the offset of its weights. Entries are listed by group,
which is a step for events and `BLOCK_STEPS` steps for blocks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from spiking.nn.cpu.vectors import (
    HAS_AVX512,
    emit_load,
    emit_store,
    float_pointer,
    instruction,
    int_pointer,
    kernel,
    multiply_add,
)
from spiking.utils.simd import emit_splat

BLOCK_STEPS = 8

# Tile sizes, as (steps, lanes). A tile's sums must fit in the vector registers.
_EVENT_TILES = (1,), (128, 64, 32, 16) if HAS_AVX512 else (64, 32, 16)
_BLOCK_TILES = ((8, 6, 4, 2, 1), (32, 16)) if HAS_AVX512 else ((4, 2, 1), (16,))
_INT64 = ir.IntType(64)


class Product(NamedTuple):
    """`drive[step] = Σ input[step, channel] * weights[channel]`, over the entries of each step."""

    drive: Any
    pitch: Any
    first_step: Any
    steps: Any
    weights: Any
    # Group g's entries are those from `bounds[g * bounds_pitch]`, to `span` items further on.
    bounds: Any
    bounds_pitch: Any
    span: Any
    weight_offsets: Any
    # The values of events. For blocks, as integers, their offsets into `inputs`.
    sources: Any
    # Used only for blocks.
    inputs: Any
    step_pitch: Any
    channels: Any
    channel_pitch: Any


_FIELD_TYPES: dict[str, Any] = dict.fromkeys(Product._fields, types.int64)
_FIELD_TYPES |= dict.fromkeys(("drive", "weights", "sources", "inputs"), float_pointer)
_FIELD_TYPES |= dict.fromkeys(("bounds", "weight_offsets"), int_pointer)
_PRODUCT = types.NamedTuple(tuple(_FIELD_TYPES.values()), Product)


class _Emitter:
    """Writes the loops of a product, which are the same for the drive and the weights' gradient."""

    def __init__(self, builder: Any, product: Any, is_sparse: bool) -> None:
        self.builder, self.is_sparse = builder, is_sparse
        self.product = Product(*cgutils.unpack_tuple(builder, product))

    def tiles(self) -> Iterator[tuple[Any, Any, int, list[Any]]]:
        """Each tile's first column, first step, lanes, and rows of the drive."""
        product, (heights, widths) = self.product, _EVENT_TILES if self.is_sparse else _BLOCK_TILES
        for column, lanes in self._covering(_INT64(0), product.pitch, widths):
            for step, height in self._covering(product.first_step, product.steps, heights):
                first = self._at(self.builder.gep(product.drive, [column]), step, product.pitch)
                rows = [self._at(first, _INT64(row), product.pitch) for row in range(height)]
                yield column, step, lanes, rows

    @contextmanager
    def each_input(self, column: Any, step: Any, lanes: int, height: int) -> Iterator[Any]:
        """Loop over a tile's inputs: where their weights are, and their value at each step."""
        builder, product = self.builder, self.product
        group = step if self.is_sparse else builder.udiv(step, _INT64(BLOCK_STEPS))
        bounds = self._at(product.bounds, group, product.bounds_pitch)
        with self._loop(
            self._integer(bounds, _INT64(0)), self._integer(bounds, product.span)
        ) as entry:
            offset = self._integer(product.weight_offsets, entry)
            weights = builder.gep(builder.gep(product.weights, [column]), [offset])
            if self.is_sparse:
                value = builder.load(builder.gep(product.sources, [entry]))
                yield weights, [emit_splat(builder, value, lanes)]
                return
            offset = self._integer(builder.bitcast(product.sources, bounds.type), entry)
            block = builder.gep(self._at(product.inputs, step, product.step_pitch), [offset])
            with self._loop(_INT64(0), product.channels) as channel:
                first = builder.gep(block, [channel])
                rows = [self._at(first, _INT64(row), product.step_pitch) for row in range(height)]
                values = [emit_splat(builder, builder.load(pointer), lanes) for pointer in rows]
                yield self._at(weights, channel, product.channel_pitch), values

    def _covering(self, start: Any, end: Any, sizes: tuple[int, ...]) -> Iterator[tuple[Any, int]]:
        """Loops that cover a range with the largest tiles that fit."""
        builder = self.builder
        for size in sizes:
            stop = builder.sub(end, builder.urem(builder.sub(end, start), _INT64(size)))
            with self._loop(start, stop, size) as index:
                yield index, size
            start = stop

    @contextmanager
    def _loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """Never unrolled: loops are short, and each further exit is a branch to mispredict."""
        builder, module = self.builder, self.builder.module
        before, body, after = builder.block, *(builder.append_basic_block() for _ in range(2))
        builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
        builder.position_at_end(body)
        index = builder.phi(_INT64)
        index.add_incoming(start, before)
        yield index
        following = builder.add(index, _INT64(step), flags=["nsw"])
        index.add_incoming(following, builder.block)
        # LLVM wants a loop's options in a node that starts with itself.
        options = ir.MDValue(module, [], str(len(module.metadata)))
        options.operands = options, module.add_metadata(["llvm.loop.unroll.disable"])
        repeats = builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        repeats.set_metadata("llvm.loop", options)
        builder.position_at_end(after)

    def _at(self, pointer: Any, index: Any, pitch: Any) -> Any:
        return self.builder.gep(pointer, [self.builder.mul(index, pitch)])

    def _integer(self, pointer: Any, index: Any) -> Any:
        return self.builder.sext(self.builder.load(self.builder.gep(pointer, [index])), _INT64)


def _emit_drive(builder: Any, product: Any, is_sparse: bool) -> None:
    emitter = _Emitter(builder, product, is_sparse)
    for column, step, lanes, rows in emitter.tiles():
        zeros = ir.VectorType(ir.FloatType(), lanes)(None)
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
        with emitter.each_input(column, step, lanes, len(rows)) as (pointer, values):
            weights = emit_load(builder, pointer, lanes)
            for total, value in zip(sums, values, strict=True):
                if is_sparse:  # the sums form a chain, and an add has less latency than an FMA
                    added = builder.fadd(builder.fmul(value, weights), builder.load(total))
                else:
                    added = multiply_add(builder, value, weights, builder.load(total))
                builder.store(added, total)
        for total, row in zip(sums, rows, strict=True):
            emit_store(builder, row, builder.load(total))


def _emit_weight_gradient(builder: Any, product: Any, is_sparse: bool) -> None:
    emitter = _Emitter(builder, product, is_sparse)
    for column, step, lanes, rows in emitter.tiles():
        grad_drive = [emit_load(builder, row, lanes) for row in rows]
        with emitter.each_input(column, step, lanes, len(rows)) as (pointer, values):
            total = emit_load(builder, pointer, lanes)
            for gradient, value in zip(grad_drive, values, strict=True):
                total = multiply_add(builder, value, gradient, total)
            emit_store(builder, pointer, total)


def _kernel(emit: Any, is_sparse: bool) -> Any:
    def emit_product(builder: Any, product: Any) -> None:
        emit(builder, product, is_sparse)

    inlined = instruction(types.void, _PRODUCT)(emit_product)
    return kernel(lambda product: inlined(product))


drive_from_events, drive_from_blocks = _kernel(_emit_drive, True), _kernel(_emit_drive, False)
# In these two, `drive` holds the drive's gradient, and `weights` gathers the weights' gradient.
gradient_from_events = _kernel(_emit_weight_gradient, True)
gradient_from_blocks = _kernel(_emit_weight_gradient, False)
