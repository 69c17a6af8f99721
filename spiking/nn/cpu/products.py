"""The two ways to multiply by a weight matrix: event by event, and dense."""

from typing import Any

from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from spiking.lanes import LANES, splat
from spiking.nn.cpu import vectors
from spiking.nn.cpu.vectors import (
    SCAN_WIDTH,
    as_ints,
    emit_offset,
    float_pointer,
    instruction,
    kernel,
    load,
    lowest_bit,
    multiply_add,
    nonzero_bits,
    store,
)

# An event is three words: where its time step and its weights lie, and its value.
STEP_OFFSET, WEIGHT_OFFSET, VALUE, EVENT_WORDS = 0, 1, 2, 3
RECIPROCAL_BITS = 44

# A tile of the dense product has to fit in the processor's registers.
_TILE_ROWS, _TILE_WIDTHS = (
    ((8, 4, 2, 1), (32, 16)) if "+avx512f" in get_host_cpu_features() else ((4, 2, 1), (16,))
)


@kernel
def list_events(stage: Any, inputs: Any, events: Any, first_event: Any) -> bool:
    """List the non-zero inputs pixel by pixel, unless they are so many that dense is faster."""
    channels, width = stage.in_pitch, stage.width
    per_pixel = stage.steps * channels
    pixels = stage.in_height * stage.in_width
    last_scan = pixels * per_pixel - SCAN_WIDTH
    per_channel = stage.kernel_height * stage.kernel_width * width
    reciprocal, limit = stage.pitch_reciprocal, stage.event_limit
    if limit == 0:
        return False
    words = as_ints(events)
    end = 0
    for pixel in range(pixels):
        first_event[pixel] = end
        for scanned in range(0, per_pixel, SCAN_WIDTH):
            at = pixel * per_pixel + scanned
            # The last scan starts early, so as not to read past the input.
            bits = nonzero_bits(inputs + min(at, last_scan)) >> uint64(max(at - last_scan, 0))
            bits &= ~uint64(0) >> uint64(max(scanned + SCAN_WIDTH - per_pixel, 0))
            while bits:
                bit = lowest_bit(bits)
                bits &= bits - uint64(1)
                step = (scanned + bit) * reciprocal >> RECIPROCAL_BITS
                channel = scanned + bit - step * channels
                words[end + STEP_OFFSET] = step * width
                words[end + WEIGHT_OFFSET] = channel * per_channel + pixel * width
                events[end + VALUE] = inputs[at + bit]
                end += EVENT_WORDS
            if end > limit:
                return False
    first_event[pixels] = end
    return True


@kernel
def _add_rows(
    target: Any, target_key: int, source: Any, source_key: int, events: Any, end: int, width: int
) -> None:
    words = as_ints(events)
    at = 0
    while at < end:
        into, row = target + words[at + target_key], source + words[at + source_key]
        value = splat(events[at + VALUE])
        for column in range(0, width, LANES):
            store(into + column, multiply_add(value, load(row + column), load(into + column)))
        at += EVENT_WORDS


@kernel
def add_event_rows(
    target: Any, target_key: int, source: Any, source_key: int, events: Any, end: int, width: int
) -> None:
    """For each event, add its value times a row of `source` to a row of `target`."""
    # With a constant width the compiler unrolls the inner loop.
    if width == 16:
        _add_rows(target, target_key, source, source_key, events, end, 16)
    elif width == 32:
        _add_rows(target, target_key, source, source_key, events, end, 32)
    elif width == 64:
        _add_rows(target, target_key, source, source_key, events, end, 64)
    else:
        _add_rows(target, target_key, source, source_key, events, end, width)


_MATRIX = (float_pointer, types.int64)


@instruction(types.void, *_MATRIX, *_MATRIX, types.int64, *_MATRIX, *[types.int64] * 3)
def _emit_product(builder: Any, *arguments: Any) -> None:
    target, target_pitch, left, left_pitch, left_step, right, right_pitch, *sizes = arguments
    rows, depth, columns = sizes

    def tiles(extent: Any, tile_sizes: tuple[int, ...]) -> Any:
        """Loops that cover `extent` with the largest tiles that fit."""
        start = extent.type(0)
        for size in tile_sizes:
            stop = builder.and_(extent, extent.type(-size))
            with cgutils.for_range_slice(builder, start, stop, extent.type(size)) as (index, _):
                yield index, size
            start = stop

    def at(pointer: Any, index: Any, pitch: Any) -> Any:
        return emit_offset(builder, pointer, builder.mul(index, pitch))

    for column, lanes in tiles(columns, _TILE_WIDTHS):
        for row, height in tiles(rows, _TILE_ROWS):
            indices = [builder.add(row, ir.Constant(row.type, line)) for line in range(height)]
            targets = [at(emit_offset(builder, target, column), i, target_pitch) for i in indices]
            lefts = [at(left, i, left_pitch) for i in indices]
            sums = [
                cgutils.alloca_once_value(builder, vectors.emit_load(builder, pointer, lanes))
                for pointer in targets
            ]
            with cgutils.for_range(builder, depth) as loop:
                right_row = at(emit_offset(builder, right, column), loop.index, right_pitch)
                weights = vectors.emit_load(builder, right_row, lanes)
                for total, left_row in zip(sums, lefts, strict=True):
                    scalar = builder.load(at(left_row, loop.index, left_step))
                    factor = vectors.emit_splat(builder, scalar, lanes)
                    added = multiply_add(builder, factor, weights, builder.load(total))
                    builder.store(added, total)
            for total, pointer in zip(sums, targets, strict=True):
                vectors.emit_store(builder, pointer, builder.load(total))


@kernel
def add_product(
    target: Any,
    target_pitch: int,
    left: Any,
    left_pitch: int,
    left_step: int,
    right: Any,
    right_pitch: int,
    rows: int,
    depth: int,
    columns: int,
) -> None:
    """`target += left @ right`. A pitch leads to the next row, and `left_step` along a row."""
    _emit_product(
        target, target_pitch, left, left_pitch, left_step, right, right_pitch, rows, depth, columns
    )
