"""The gradient of a convolution's weights, taken one input channel at a time.

A wide layer's weights do not fit in the L1 cache, but a plane does: one tile of the channels of the
drive's gradient, for a few steps. So a channel's events gather from a plane, and each weight's
gradient is changed once. Inputs that are a stride apart meet the same taps, and form a phase.
"""

from typing import Any, NamedTuple

import numpy as np

from spiking.nn.cpu.plane_products import SLOTS, TILE, PlaneProduct, gradient_from_slots
from spiking.nn.cpu.vectors import (
    as_ints,
    clear,
    copy,
    disable_unrolling,
    kernel,
    load,
    lowest_bit,
    shift_in_nonzero,
    store,
)
from spiking.utils.simd import LANES, splat

MASK_BITS = 32


class _Phase(NamedTuple):
    """Its first step and its first tap, and the planes of its steps."""

    step: int
    top: int
    left: int
    planes: Any


@kernel
def _cell_at(stage: Any, y: int, x: int) -> int:
    return stage.plane_origin + (y * stage.plane_width + x) * stage.plane_steps


@kernel
def clear_borders(stage: Any, scratch: Any) -> None:
    """Only these cells of the planes are read without having been written."""
    disable_unrolling()
    for plane in range(stage.plane_count):
        cells, start = scratch + (stage.planes_at + plane * stage.plane_size), 0
        for y in range(stage.height):
            first = _cell_at(stage, y, np.int64(0)) * TILE
            clear(cells + start, first - start)
            start = first + stage.columns * stage.plane_steps * TILE
        clear(cells + start, stage.plane_size - start)


@kernel
def keep_in_planes(stage: Any, y: int, x: int, scratch: Any, grad_drive: Any) -> None:
    disable_unrolling()
    steps, pitch, group, size = stage.steps, stage.pitch, stage.plane_steps, stage.plane_size
    cells = scratch + (stage.planes_at + _cell_at(stage, y, x) * TILE)
    for first in range(0, steps, group):
        for column in range(0, pitch, TILE):
            for step in range(min(group, steps - first)):
                copy(cells + step * TILE, grad_drive + ((first + step) * pitch + column), TILE)
            cells = cells + size


@kernel
def gradient_from_planes(stage: Any, inputs: Any, scratch: Any, target: Any) -> None:
    """Add to the weights' gradient in `target`, once every active pixel is in the planes."""
    planes = scratch + stage.planes_at
    for step in range(0, stage.steps, stage.plane_steps):
        for top in range(min(stage.stride_y, stage.kernel_height)):
            for left in range(min(stage.stride_x, stage.kernel_width)):
                _add_phase(stage, inputs, scratch, _Phase(step, top, left, planes), target)
        planes = planes + stage.pitch // TILE * stage.plane_size


@kernel
def _add_phase(stage: Any, inputs: Any, scratch: Any, phase: _Phase, target: Any) -> None:
    """List the phase's cells that are not silent, as many at a time as the cache has room for."""
    disable_unrolling()
    sources, offsets = (
        as_ints(scratch + stage.cell_inputs_at),
        as_ints(scratch + stage.cell_offsets_at),
    )
    ends, count = as_ints(scratch + stage.input_ends_at), np.int64(0)
    top, left = phase.top - stage.padding_y, phase.left - stage.padding_x
    steps = min(stage.plane_steps, stage.steps - phase.step)
    for row in range((stage.in_height - 1 - top) // stage.stride_y + 1):
        for column in range((stage.in_width - 1 - left) // stage.stride_x + 1):
            y, x = top + row * stage.stride_y, left + column * stage.stride_x
            if min(y, x) < 0 or not ends[x * stage.in_height + y]:
                continue
            end, cell = ends[x * stage.in_height + y], _cell_at(stage, row, column)
            for step in range(steps):
                sources[count] = end + (phase.step + step) * stage.in_pitch
                offsets[count], count = (cell + step) * TILE, count + 1
            if count == stage.plane_pixels * steps:
                _add_cells(stage, inputs, scratch, count, phase, target)
                count = np.int64(0)
    if count:
        _add_cells(stage, inputs, scratch, count, phase, target)


@kernel
def _list_by_channel(stage: Any, inputs: Any, scratch: Any, cells: int) -> None:
    """List the events in the listed cells, from masks with a bit for each cell."""
    disable_unrolling()
    sources, places = (
        as_ints(scratch + stage.cell_inputs_at),
        as_ints(scratch + stage.cell_offsets_at),
    )
    offsets, values = as_ints(scratch + stage.weight_offsets_at), scratch + stage.sources_at
    masks, in_pitch = scratch + stage.masks_at, stage.in_pitch
    for first in range(0, cells + MASK_BITS, MASK_BITS):
        for channel in range(0, in_pitch, LANES):
            mask = splat(0)
            for cell in range(min(first + MASK_BITS, cells) - 1, first - 1, -1):
                mask = shift_in_nonzero(mask, load(inputs + (sources[cell] + channel)))
            store(masks + (first // MASK_BITS * in_pitch + channel), mask)
    ends, count = as_ints(scratch + stage.channel_ends_at), 0
    for channel in range(stage.in_channels):
        words = as_ints(masks + channel)
        # Two masks at a time, since the end of each loop over bits is mispredicted.
        for first in range(0, cells, 2 * MASK_BITS):
            bits = np.int64(np.uint32(words[0])) | np.int64(words[in_pitch]) << MASK_BITS
            while bits:
                cell = first + lowest_bit(bits)
                offsets[count], values[count] = places[cell], inputs[sources[cell] + channel]
                bits, count = bits & (bits - 1), count + 1
            words = words + 2 * in_pitch
        ends[channel] = count


@kernel
def _add_cells(
    stage: Any, inputs: Any, scratch: Any, cells: int, phase: _Phase, target: Any
) -> None:
    disable_unrolling()
    _list_by_channel(stage, inputs, scratch, cells)
    slots, pitch, width = as_ints(scratch + stage.slots_at), stage.pitch, stage.kernel_width
    product = PlaneProduct(
        phase.planes,
        target,
        stage.kernel_height * width * pitch,
        slots,
        stage.in_channels,
        as_ints(scratch + stage.channel_ends_at),
        as_ints(scratch + stage.weight_offsets_at),
        scratch + stage.sources_at,
    )
    rows = (stage.kernel_height - 1 - phase.top) // stage.stride_y + 1
    columns, filled = (width - 1 - phase.left) // stage.stride_x + 1, 0
    for tile in range(pitch // TILE):
        for row in range(rows):
            for column in range(columns):
                back = (row * stage.plane_width + column) * stage.plane_steps
                tap = (phase.top + row * stage.stride_y) * width + column * stage.stride_x
                slots[filled] = tile * stage.plane_size - back * TILE
                slots[SLOTS + filled] = (tap + phase.left) * pitch + tile * TILE
                filled = (filled + 1) % SLOTS
                if not filled:
                    gradient_from_slots(product)
    if filled:
        for slot in range(filled, SLOTS):
            slots[slot], slots[SLOTS + slot] = slots[0], slots[SLOTS]
        gradient_from_slots(product)
