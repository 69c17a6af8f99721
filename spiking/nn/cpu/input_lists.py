"""Listing the non-zero input of a strip: the input rows that feed one row of neurons.

A strip is listed column by column, so one neuron's input at one step is a contiguous range of the
list. docs/cpu-kernels.md defines a pixel's `onset` and `end`.
"""

from typing import Any

import numpy as np

from spiking.nn.cpu.job import NO_STAGE
from spiking.nn.cpu.layout import MAX_SPARSE_DENSITY
from spiking.nn.cpu.products import BLOCK_STEPS, TAG_SHIFT
from spiking.nn.cpu.vectors import (
    as_ints,
    clear,
    disable_unrolling,
    kernel,
    load,
    lowest_bit,
    masked_load,
    nonzero_bits,
    prefetch,
    store,
    store_nonzero,
)
from spiking.utils.simd import LANES, minimum, splat

# The kinds of list. See `spiking.nn.cpu.products`.
BLOCKS, EVENTS, TAGS = range(3)
# With fewer channels, a pixel has too few events at a step to be worth a list for each step.
_MIN_SPARSE_CHANNELS = 8
# Tagging gives up on dense input after about this many pixels.
_FIRST_LOOK = 16
_READ_AHEAD = 64 * LANES


@kernel
def scan_input(stage: Any, inputs: Any, scratch: Any, skips_silent: bool) -> None:
    """Find the end and the onset of each input pixel. Without `skips_silent`, onsets are 0."""
    disable_unrolling()
    onsets, ends = scratch + stage.input_onsets_at, as_ints(scratch + stage.input_ends_at)
    steps, in_pitch, rows, columns = stage.steps, stage.in_pitch, stage.in_height, stage.in_width
    size, inverse_pitch = steps * in_pitch, 1 / in_pitch
    clear(scratch + stage.input_ends_at, rows * columns)
    for pixel in range(0, rows * columns, LANES):
        store(onsets + pixel, splat(steps * skips_silent))
    for y in range(rows):
        for x in range(columns):
            start, at = (y * columns + x) * size, 0
            while at < size:
                prefetch(inputs + (start + at + _READ_AHEAD))
                bits = nonzero_bits(masked_load(inputs + (start + at), size - at))
                if bits != 0:
                    first_step = int((at + lowest_bit(bits) + 0.5) * inverse_pitch)
                    onsets[y * columns + x] = (first_step & stage.onset_mask) * skips_silent
                    ends[x * rows + y] = start + size
                    break
                at += LANES


@kernel
def list_pixels(stage: Any, y: int, scratch: Any) -> None:
    """List the non-zero pixels that feed row `y`, and find each column's earliest onset."""
    disable_unrolling()
    column_starts = as_ints(scratch + stage.column_starts_at)
    pixel_ends = scratch + stage.pixel_ends_at
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    top, rows, columns = y * stage.stride_y - stage.padding_y, stage.in_height, stage.in_width
    first_row, end_row = max(top, 0), min(top + stage.kernel_height, rows)
    pitch, per_kernel_row = stage.pitch, stage.kernel_width * stage.pitch
    ends, count = scratch + stage.input_ends_at, 0
    for x in range(columns):
        column_starts[x], row = count, first_row
        while row < end_row:
            column = masked_load(ends + (x * rows + row), end_row - row)
            offset = (row - top) * per_kernel_row + x * pitch
            count += store_nonzero(
                column, pixel_ends + count, pixel_weights + count, offset, per_kernel_row
            )
            row += LANES
    column_starts[columns] = count

    onsets, column_onsets = scratch + stage.input_onsets_at, scratch + stage.column_onsets_at
    for x in range(0, columns, LANES):
        earliest = splat(stage.steps)
        for row in range(first_row, end_row):
            earliest = minimum(earliest, masked_load(onsets + (row * columns + x), columns - x))
        store(column_onsets + x, earliest)


@kernel
def history_base(stage: Any, inputs: Any) -> Any:
    """The pointer to which a pixel's end is added to get the start of its history."""
    return inputs + -stage.steps * stage.in_pitch


@kernel
def list_entries(stage: Any, inputs: Any, scratch: Any) -> int:
    """List single events or, if the input is dense, blocks. Returns the kind of list."""
    count = np.int64(as_ints(scratch + stage.column_starts_at)[stage.in_width])
    if stage.in_pitch >= _MIN_SPARSE_CHANNELS and _list_events(stage, inputs, scratch, count):
        return EVENTS
    if stage.tags_events and _list_tags(stage, inputs, scratch, count):
        return TAGS
    _list_blocks(stage, inputs, scratch, count)
    return BLOCKS


@kernel
def _list_tags(stage: Any, inputs: Any, scratch: Any, count: int) -> bool:
    disable_unrolling()
    pixel_ends = as_ints(scratch + stage.pixel_ends_at)
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    bounds, values = as_ints(scratch + stage.bounds_at), scratch + stage.sources_at
    tags, size = as_ints(scratch + stage.weight_offsets_at), stage.steps * stage.in_pitch
    end, allowed = 0, MAX_SPARSE_DENSITY * size
    for pixel in range(count):
        bounds[pixel], history = end, inputs + np.int64(pixel_ends[pixel])
        for at in range(0, size, LANES):
            lanes = (
                load(history + at) if size - at >= LANES else masked_load(history + at, size - at)
            )
            first = (pixel_weights[pixel] << TAG_SHIFT) + at
            end += store_nonzero(lanes, values + end, tags + end, first, 1)
        if end > allowed * (pixel + _FIRST_LOOK):
            return False
    bounds[count] = end
    return True


@kernel
def _list_events(stage: Any, inputs: Any, scratch: Any, count: int) -> bool:
    disable_unrolling()
    pixel_ends = as_ints(scratch + stage.pixel_ends_at)
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    bounds, values = as_ints(scratch + stage.bounds_at), scratch + stage.sources_at
    offsets = as_ints(scratch + stage.weight_offsets_at)
    in_pitch, per_channel = stage.in_pitch, stage.kernel_height * stage.kernel_width * stage.pitch
    limit = int(MAX_SPARSE_DENSITY * stage.steps * count * stage.in_channels)
    end = 0
    for step in range(stage.steps):
        for pixel in range(count):
            bounds[step * count + pixel] = end
            row, offset = inputs + (pixel_ends[pixel] + step * in_pitch), pixel_weights[pixel]
            left = in_pitch
            while left > 0:
                lanes = load(row) if left >= LANES else masked_load(row, left)
                prefetch(row + in_pitch)
                end += store_nonzero(lanes, values + end, offsets + end, offset, per_channel)
                row, offset, left = row + LANES, offset + LANES * per_channel, left - LANES
        if end > limit:
            return False
    bounds[stage.steps * count] = end
    return True


@kernel
def _list_blocks(stage: Any, inputs: Any, scratch: Any, count: int) -> None:
    disable_unrolling()
    pixel_ends = as_ints(scratch + stage.pixel_ends_at)
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    bounds, sources = as_ints(scratch + stage.bounds_at), as_ints(scratch + stage.sources_at)
    offsets = as_ints(scratch + stage.weight_offsets_at)
    steps, in_pitch = stage.steps, stage.in_pitch
    end = 0
    for step in range(0, steps, BLOCK_STEPS):
        size = min(BLOCK_STEPS, steps - step) * in_pitch
        for pixel in range(count):
            bounds[pixel], sources[end], offsets[end] = end, pixel_ends[pixel], pixel_weights[pixel]
            block = inputs + (pixel_ends[pixel] + step * in_pitch)
            at, bits = 0, int(steps <= BLOCK_STEPS)  # a listed pixel's only block is never empty
            while at < size and steps > BLOCK_STEPS:
                bits |= nonzero_bits(masked_load(block + at, size - at))
                at += LANES
            end += bits != 0
        bounds = bounds + count
    bounds[0] = end


@kernel
def input_columns(stage: Any, x: int) -> tuple[int, int]:
    left = x * stage.stride_x - stage.padding_x
    first = min(max(left, 0), stage.in_width)
    return first, max(min(left + stage.kernel_width, stage.in_width), first)


@kernel
def first_step(stage: Any, y: int, x: int, scratch: Any) -> int:
    """The step before which a pixel of the listed strip is at rest, and is skipped."""
    disable_unrolling()
    if not scratch[stage.skips_at]:
        return 0
    column_onsets, onset = scratch + stage.column_onsets_at, np.float32(stage.steps)
    if stage.shortcut != NO_STAGE:
        onset = scratch[stage.shortcut_onsets_at + y * stage.columns + x]
    first, end = input_columns(stage, x)
    for column in range(first, end):
        onset = column_onsets[column] if column_onsets[column] < onset else onset
    return int(onset)
