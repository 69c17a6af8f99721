"""Listing the input of a strip: the rows of input that feed one row of neurons.

A strip is listed column by column, so that all the input of one neuron at one step is one run of
the list, and its sum stays in registers.

Each input pixel has an end and a wake. The end is the offset at which its history ends, or zero if
that is all zeros, which then need not be stored. Ends are kept column by column. The wake is the
first step at which any of the chain's input can have reached the pixel. Until then it is at rest,
and its gradient changes no weight.
"""

from typing import Any

import numpy as np

from spiking.nn.cpu.layout import DENSE_ABOVE
from spiking.nn.cpu.products import BLOCK_STEPS
from spiking.nn.cpu.vectors import (
    as_ints,
    clear,
    keep_loops_rolled,
    kernel,
    load,
    load_at_most,
    lowest_bit,
    nonzero_bits,
    prefetch,
    store,
    store_nonzero,
)
from spiking.utils.simd import LANES, minimum, splat

# With fewer channels, a pixel has too few events at a step to be worth a list.
_FEWEST_EVENT_CHANNELS = 8
_READ_AHEAD = 64 * LANES


@kernel
def survey_input(stage: Any, inputs: Any, scratch: Any, sleeps: bool) -> None:
    """Find the ends and wakes of the chain's input. Unless it `sleeps`, every wake is step 0."""
    keep_loops_rolled()
    wakes, ends = scratch + stage.input_wakes_at, as_ints(scratch + stage.input_ends_at)
    steps, pitch, rows, columns = stage.steps, stage.in_pitch, stage.in_height, stage.in_width
    size, per_float = steps * pitch, 1 / pitch
    clear(scratch + stage.input_ends_at, rows * columns)
    for pixel in range(0, rows * columns, LANES):
        store(wakes + pixel, splat(steps * sleeps))
    for y in range(rows):
        for x in range(columns):
            start, at = (y * columns + x) * size, 0
            while at < size:
                prefetch(inputs + (start + at + _READ_AHEAD))
                bits = nonzero_bits(load_at_most(inputs + (start + at), size - at))
                if bits != 0:
                    first_step = int((at + lowest_bit(bits) + 0.5) * per_float)
                    # The products have no tiles for most odd numbers of steps.
                    wakes[y * columns + x] = (first_step & ~1) * sleeps
                    ends[x * rows + y] = start + size
                    break
                at += LANES


@kernel
def list_pixels(stage: Any, y: int, scratch: Any) -> None:
    """List the stored pixels that feed row `y`, and find each column's earliest wake."""
    keep_loops_rolled()
    column_starts = as_ints(scratch + stage.column_starts_at)
    pixel_ends = scratch + stage.pixel_ends_at
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    top, rows, columns = y * stage.stride_y - stage.padding_y, stage.in_height, stage.in_width
    first_row, end_row = max(top, 0), min(top + stage.kernel_height, rows)
    width, per_kernel_row = stage.width, stage.kernel_width * stage.width
    ends, count = scratch + stage.input_ends_at, 0
    for x in range(columns):
        column_starts[x], row = count, first_row
        while row < end_row:
            column = load_at_most(ends + (x * rows + row), end_row - row)
            offset = (row - top) * per_kernel_row + x * width
            count += store_nonzero(
                column, pixel_ends + count, pixel_weights + count, offset, per_kernel_row
            )
            row += LANES
    column_starts[columns] = count

    wakes, column_wakes = scratch + stage.input_wakes_at, scratch + stage.column_wakes_at
    for x in range(0, columns, LANES):
        earliest = splat(stage.steps)
        for row in range(first_row, end_row):
            earliest = minimum(earliest, load_at_most(wakes + (row * columns + x), columns - x))
        store(column_wakes + x, earliest)


@kernel
def before_ends(stage: Any, inputs: Any) -> Any:
    """A pixel's history starts at this, plus its end."""
    return inputs + -stage.steps * stage.in_pitch


@kernel
def list_entries(stage: Any, inputs: Any, scratch: Any) -> bool:
    """List the listed pixels' events and return True, or their blocks if those are faster."""
    count = np.int64(as_ints(scratch + stage.column_starts_at)[stage.in_width])
    if stage.in_pitch >= _FEWEST_EVENT_CHANNELS and _list_events(stage, inputs, scratch, count):
        return True
    _list_blocks(stage, inputs, scratch, count)
    return False


@kernel
def _list_events(stage: Any, inputs: Any, scratch: Any, count: int) -> bool:
    keep_loops_rolled()
    pixel_ends = as_ints(scratch + stage.pixel_ends_at)
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    bounds, values = as_ints(scratch + stage.bounds_at), scratch + stage.sources_at
    offsets = as_ints(scratch + stage.weight_offsets_at)
    pitch, per_channel = stage.in_pitch, stage.kernel_height * stage.kernel_width * stage.width
    limit = int(DENSE_ABOVE * stage.steps * count * stage.in_channels)
    end = 0
    for step in range(stage.steps):
        for pixel in range(count):
            bounds[step * count + pixel] = end
            row, offset = inputs + (pixel_ends[pixel] + step * pitch), pixel_weights[pixel]
            left = pitch
            while left > 0:
                lanes = load(row) if left >= LANES else load_at_most(row, left)
                prefetch(row + pitch)
                end += store_nonzero(lanes, values + end, offsets + end, offset, per_channel)
                row, offset, left = row + LANES, offset + LANES * per_channel, left - LANES
        if end > limit:
            return False
    bounds[stage.steps * count] = end
    return True


@kernel
def _list_blocks(stage: Any, inputs: Any, scratch: Any, count: int) -> None:
    keep_loops_rolled()
    pixel_ends = as_ints(scratch + stage.pixel_ends_at)
    pixel_weights = as_ints(scratch + stage.pixel_weights_at)
    bounds, sources = as_ints(scratch + stage.bounds_at), as_ints(scratch + stage.sources_at)
    offsets = as_ints(scratch + stage.weight_offsets_at)
    steps, pitch = stage.steps, stage.in_pitch
    end = 0
    for step in range(0, steps, BLOCK_STEPS):
        size = min(BLOCK_STEPS, steps - step) * pitch
        for pixel in range(count):
            bounds[pixel], sources[end], offsets[end] = end, pixel_ends[pixel], pixel_weights[pixel]
            block = inputs + (pixel_ends[pixel] + step * pitch)
            at, bits = 0, int(steps <= BLOCK_STEPS)  # a listed pixel's only block is never empty
            while at < size and steps > BLOCK_STEPS:
                bits |= nonzero_bits(load_at_most(block + at, size - at))
                at += LANES
            end += bits != 0
        bounds = bounds + count
    bounds[0] = end


@kernel
def columns_feeding(stage: Any, x: int) -> tuple[int, int]:
    left = x * stage.stride_x - stage.padding_x
    first = min(max(left, 0), stage.in_width)
    return first, max(min(left + stage.kernel_width, stage.in_width), first)


@kernel
def wake_of(stage: Any, x: int, scratch: Any) -> int:
    """The first step at which anything can reach the neurons in column `x` of the listed strip."""
    keep_loops_rolled()
    column_wakes, wake = scratch + stage.column_wakes_at, np.float32(stage.steps)
    first, end = columns_feeding(stage, x)
    for column in range(first, end):
        wake = column_wakes[column] if column_wakes[column] < wake else wake
    return int(wake)
