"""Products of listed inputs and their weights, summed in registers.

An entry of a list is an event, which is one input value, or a block, which is all the channels of a
pixel over `BLOCK_STEPS` steps. Each has the offset of its weights. Entries are listed by group,
which is a step for events and `BLOCK_STEPS` steps for blocks. Tagged events also carry their step
and their channel, so all steps are one group, and they are summed in memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from spiking.nn.cpu.vectors import (
    HAS_AVX512,
    emit_integer,
    emit_list_loop,
    emit_load,
    emit_loop,
    emit_store,
    float_pointer,
    instruction,
    int_pointer,
    kernel,
    multiply_add,
)
from spiking.utils.simd import LANES, emit_splat

BLOCK_STEPS = 8
# A tag is an offset into the weights, shifted so that a place in a pixel's history fits below it.
TAG_SHIFT, MAX_TAGGED_HISTORY = 6, LANES << 6

# A tile's sums must fit in the vector registers. These are its widths, and its most steps.
_EVENT_LANES = (128, 64, 48, 32, 16) if HAS_AVX512 else (64, 48, 32, 16)
_BLOCK_LANES, _TALLEST = ((32, 16), 8) if HAS_AVX512 else ((16,), 6)
_MEMORY_LANES = 64, 48, 32, 16
# Weights for gradients are stored in panels this wide, which a tile reads from start to end.
PANEL = _BLOCK_LANES[0]
_INT64 = ir.IntType(64)


class Product(NamedTuple):
    """`drive[step] = Σ input[step, channel] * weights[channel]`, over the entries of each step."""

    drive: Any
    pitch: Any
    first_step: Any
    steps: Any
    weights: Any
    # A tile's weights begin this many floats further on for each column before it.
    column_pitch: Any
    # Group g's entries are those from `bounds[g * bounds_pitch]`, to `span` items further on.
    bounds: Any
    bounds_pitch: Any
    span: Any
    weight_offsets: Any
    # The values of events. For blocks, as integers, their offsets into `inputs`.
    sources: Any
    # Used only for blocks and tagged events.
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
        product, widths = self.product, _EVENT_LANES if self.is_sparse else _BLOCK_LANES
        for column, lanes in self._covering(product.pitch, widths):
            for step, height in self._heights():
                first = self._at(self.builder.gep(product.drive, [column]), step, product.pitch)
                rows = [self._at(first, _INT64(row), product.pitch) for row in range(height)]
                yield column, step, lanes, rows

    def one_group(self) -> Iterator[tuple[Any, Any, Any, Any, int]]:
        """For each tile and entry: the tile's weights and drive, the entry, and the lanes."""
        builder, product = self.builder, self.product
        first, end = (emit_integer(builder, product.bounds, at) for at in (_INT64(0), product.span))
        for column, lanes in self._covering(product.pitch, _MEMORY_LANES):
            weights, drive = (
                builder.gep(one, [column]) for one in (product.weights, product.drive)
            )
            with emit_list_loop(builder, product.weight_offsets, first, end) as (entry, tag):
                value = builder.load(builder.gep(product.sources, [entry]))
                yield weights, drive, tag, value, lanes

    def tagged(self, weights: Any, drive: Any, tag: Any) -> tuple[Any, Any]:
        """Where the weights and the drive of a tagged event are."""
        builder, product = self.builder, self.product
        place = builder.and_(tag, _INT64(MAX_TAGGED_HISTORY - 1))
        weights = builder.gep(weights, [builder.lshr(builder.sub(tag, place), _INT64(TAG_SHIFT))])
        channel = builder.and_(place, builder.sub(product.step_pitch, _INT64(1)))
        step = builder.lshr(place, builder.cttz(product.step_pitch, cgutils.true_bit))
        return self._at(weights, channel, product.channel_pitch), self._at(
            drive, step, product.pitch
        )

    @contextmanager
    def each_input(self, column: Any, step: Any, height: int) -> Iterator[Any]:
        """Loop over a tile's inputs: where their weights are, and their value at each step."""
        builder, product = self.builder, self.product
        group = step if self.is_sparse else builder.udiv(step, _INT64(BLOCK_STEPS))
        bounds = self._at(product.bounds, group, product.bounds_pitch)
        first, end = (emit_integer(builder, bounds, at) for at in (_INT64(0), product.span))
        with emit_loop(builder, first, end) as entry:
            offset = emit_integer(builder, product.weight_offsets, entry)
            weights = builder.gep(self._at(product.weights, column, product.column_pitch), [offset])
            if self.is_sparse:
                value = builder.load(builder.gep(product.sources, [entry]))
                yield weights, [emit_splat(builder, value)]
                return
            offset = emit_integer(builder, builder.bitcast(product.sources, bounds.type), entry)
            block = builder.gep(self._at(product.inputs, step, product.step_pitch), [offset])
            with emit_loop(builder, _INT64(0), product.channels) as channel:
                own = builder.gep(block, [channel])
                rows = [self._at(own, _INT64(row), product.step_pitch) for row in range(height)]
                values = [emit_splat(builder, builder.load(pointer)) for pointer in rows]
                yield self._at(weights, channel, product.channel_pitch), values

    def _heights(self) -> Iterator[tuple[Any, int]]:
        """A loop over the tiles' first steps. Short tiles are slow, so the last two are even."""
        builder, product = self.builder, self.product
        if self.is_sparse:
            with emit_loop(builder, product.first_step, product.steps) as step:
                yield step, 1
            return

        def height_at(step: Any) -> Any:
            left = builder.sub(product.steps, step)
            in_group = builder.sub(_INT64(BLOCK_STEPS), builder.urem(step, _INT64(BLOCK_STEPS)))
            is_grouped = builder.icmp_signed("!=", product.bounds_pitch, _INT64(0))
            left = builder.select(is_grouped, self._least(left, in_group), left)
            half = self._least(builder.lshr(builder.add(left, _INT64(1)), _INT64(1)), tallest)
            return builder.select(builder.icmp_signed("<=", left, tallest), left, half)

        tallest = _INT64(_TALLEST)
        with emit_loop(builder, product.first_step, product.steps, height_at) as step:
            choice = builder.switch(height_at(step), after := builder.append_basic_block())
            for height in range(1, _TALLEST + 1):
                choice.add_case(_INT64(height), case := builder.append_basic_block())
                builder.position_at_end(case)
                yield step, height
                builder.branch(after)
            builder.position_at_end(after)

    def _least(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", first, second), first, second)

    def _covering(self, end: Any, sizes: tuple[int, ...]) -> Iterator[tuple[Any, int]]:
        """Loops that cover the columns with the largest tiles that fit."""
        builder, start = self.builder, _INT64(0)
        for size in sizes:
            stop = builder.sub(end, builder.urem(builder.sub(end, start), _INT64(size)))
            with emit_loop(builder, start, stop, size) as index:
                yield index, size
            start = stop

    def _at(self, pointer: Any, index: Any, pitch: Any) -> Any:
        return self.builder.gep(pointer, [self.builder.mul(index, pitch)])


def _vectors(builder: Any, first: Any, lanes: int) -> list[Any]:
    """Where a tile's vectors begin. LLVM would keep a single one of 48 lanes in memory."""
    return [builder.gep(first, [_INT64(part)]) for part in range(0, lanes, LANES)]


def _emit_drive(builder: Any, product: Any, is_sparse: bool) -> None:
    emitter, zeros = (
        _Emitter(builder, product, is_sparse),
        ir.VectorType(ir.FloatType(), LANES)(None),
    )
    for column, step, lanes, rows in emitter.tiles():
        targets = [one for row in rows for one in _vectors(builder, row, lanes)]
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in targets]
        with emitter.each_input(column, step, len(rows)) as (pointer, values):
            weights = [emit_load(builder, one, LANES) for one in _vectors(builder, pointer, lanes)]
            factors = [(value, weight) for value in values for weight in weights]
            for total, pair in zip(sums, factors, strict=True):
                if is_sparse:  # the sums form a chain, and an add has less latency than an FMA
                    added = builder.fadd(builder.fmul(*pair), builder.load(total))
                else:
                    added = multiply_add(builder, *pair, builder.load(total))
                builder.store(added, total)
        for total, target in zip(sums, targets, strict=True):
            emit_store(builder, target, builder.load(total))


def _emit_weight_gradient(builder: Any, product: Any, is_sparse: bool) -> None:
    emitter = _Emitter(builder, product, is_sparse)
    for column, step, lanes, rows in emitter.tiles():
        by_vector = zip(*(_vectors(builder, row, lanes) for row in rows), strict=True)
        grad_drive = [[emit_load(builder, one, LANES) for one in steps] for steps in by_vector]
        with emitter.each_input(column, step, len(rows)) as (pointer, values):
            for target, steps in zip(_vectors(builder, pointer, lanes), grad_drive, strict=True):
                total = emit_load(builder, target, LANES)
                for gradient, value in zip(steps, values, strict=True):
                    total = multiply_add(builder, value, gradient, total)
                emit_store(builder, target, total)


def _emit_tagged(builder: Any, product: Any, is_gradient: bool) -> None:
    emitter = _Emitter(builder, product, True)
    for weights, drive, tag, value, lanes in emitter.one_group():
        rows = emitter.tagged(weights, drive, tag)
        source, target = rows[::-1] if is_gradient else rows
        factor, total = emit_load(builder, source, lanes), emit_load(builder, target, lanes)
        total = multiply_add(builder, emit_splat(builder, value, lanes), factor, total)
        emit_store(builder, target, total)


def _kernel(emit: Any, option: bool) -> Any:
    def emit_product(builder: Any, product: Any) -> None:
        emit(builder, product, option)

    emitted = instruction(types.void, _PRODUCT)(emit_product)
    return kernel(lambda product: emitted(product))


drive_from_events, drive_from_blocks = _kernel(_emit_drive, True), _kernel(_emit_drive, False)
add_drive_from_tags = _kernel(_emit_tagged, False)
# In these, `drive` holds the drive's gradient, and `weights` gathers the weights' gradient.
gradient_from_events = _kernel(_emit_weight_gradient, True)
gradient_from_blocks = _kernel(_emit_weight_gradient, False)
gradient_from_tags = _kernel(_emit_tagged, True)
