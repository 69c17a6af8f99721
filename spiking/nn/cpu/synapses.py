"""The synapses of one pixel: its drive, and the gradients that flow back through them."""

from typing import Any

import numpy as np

from spiking.nn.cpu.allocator import padded
from spiking.nn.cpu.input_lists import EVENTS, TAGS, input_columns
from spiking.nn.cpu.products import (
    BLOCK_STEPS,
    PANEL,
    Product,
    add_drive_from_tags,
    drive_from_blocks,
    drive_from_events,
    gradient_from_blocks,
    gradient_from_events,
    gradient_from_tags,
)
from spiking.nn.cpu.vectors import as_ints, clear, copy, disable_unrolling, kernel

_padded = kernel(padded)


@kernel
def _product(
    stage: Any, x: int, first_step: int, inputs: Any, scratch: Any, weights: Any, drive: Any
) -> Product:
    """The part of the listed strip that feeds column `x`."""
    column_starts = as_ints(scratch + stage.column_starts_at)
    first, end = input_columns(stage, x)
    return Product(
        drive,
        stage.pitch,
        first_step,
        stage.steps,
        weights + (stage.padding_x - x * stage.stride_x) * stage.pitch,
        np.int64(1),
        as_ints(scratch + (stage.bounds_at + column_starts[first])),
        np.int64(column_starts[stage.in_width]),
        column_starts[end] - column_starts[first],
        as_ints(scratch + stage.weight_offsets_at),
        scratch + stage.sources_at,
        inputs,
        stage.in_pitch,
        stage.in_channels,
        stage.kernel_height * stage.kernel_width * stage.pitch,
    )


@kernel
def gather_drive(
    stage: Any,
    x: int,
    onset: int,
    inputs: Any,
    listed: int,
    scratch: Any,
    weights: Any,
    drive: Any,
) -> None:
    """Fill the `(time, pitch)` `drive` with column `x`'s weighted input from `onset` on."""
    if not stage.has_synapses:
        column_starts, size = as_ints(scratch + stage.column_starts_at), stage.steps * stage.pitch
        if column_starts[x + 1] > column_starts[x]:
            copy(drive, inputs + as_ints(scratch + stage.pixel_ends_at)[column_starts[x]], size)
        else:
            clear(drive, size)
    elif listed == TAGS:
        clear(drive + onset * stage.pitch, (stage.steps - onset) * stage.pitch)
        add_drive_from_tags(_product(stage, x, onset, inputs, scratch, weights, drive))
    elif listed == EVENTS:
        drive_from_events(_product(stage, x, onset, inputs, scratch, weights, drive))
    else:
        drive_from_blocks(_product(stage, x, onset & -BLOCK_STEPS, inputs, scratch, weights, drive))


@kernel
def add_weight_gradient(
    stage: Any,
    x: int,
    onset: int,
    inputs: Any,
    listed: int,
    scratch: Any,
    target: Any,
    grad_drive: Any,
) -> None:
    """Add column `x`'s contribution to the weight gradient in `target`."""
    if listed == TAGS:
        gradient_from_tags(_product(stage, x, onset, inputs, scratch, target, grad_drive))
    elif listed == EVENTS:
        gradient_from_events(_product(stage, x, onset, inputs, scratch, target, grad_drive))
    else:
        first = onset & -BLOCK_STEPS
        if onset > first:
            clear(grad_drive + first * stage.pitch, (onset - first) * stage.pitch)
        gradient_from_blocks(_product(stage, x, first, inputs, scratch, target, grad_drive))


@kernel
def gradient_pitch(stage: Any) -> int:
    """The padded channel count of the input gradient."""
    return _padded(stage.in_channels)


@kernel
def output_range(position: int, kernel_size: int, stride: int, count: int) -> tuple[int, int]:
    """The range of output rows or columns that read `position` of the padded input."""
    return max(position - kernel_size + stride, 0) // stride, min(position // stride + 1, count)


@kernel
def gradient_product(
    stage: Any,
    scratch: Any,
    taps: int,
    transposed: Any,
    rows: Any,
    target: Any,
    first: int,
    end: int,
) -> None:
    """Fill `target[first:end]` from the listed `taps`, whose sources are offsets into `rows`."""
    bounds, offsets = as_ints(scratch + stage.bounds_at), as_ints(scratch + stage.weight_offsets_at)
    bounds[0], bounds[1] = 0, taps
    weights = transposed, stage.kernel_height * stage.kernel_width * stage.channels
    lists = bounds, 0, 1, offsets, scratch + stage.sources_at
    inputs = rows, stage.pitch, stage.channels, PANEL
    drive_from_blocks(Product(target, gradient_pitch(stage), first, end, *weights, *lists, *inputs))


@kernel
def gather_input_gradient(stage: Any, y: int, scratch: Any, transposed: Any, target: Any) -> None:
    """Fill the padded `target` with the gradient of input row `y`, from each pixel's onset on.

    The history now holds the drive's gradient. `transposed` is `(panel, tap, out, in)`.
    """
    disable_unrolling()
    steps, in_pitch = stage.steps, gradient_pitch(stage)
    grad_drive, starts = scratch + stage.history_at, as_ints(scratch + stage.history_starts_at)
    onsets = scratch + (stage.input_onsets_at + y * stage.in_width)
    sources = as_ints(scratch + stage.sources_at)
    offsets, padded_y = as_ints(scratch + stage.weight_offsets_at), y + stage.padding_y
    first_row, end_row = output_range(padded_y, stage.kernel_height, stage.stride_y, stage.height)
    for x in range(stage.in_width):
        if onsets[x] == steps:
            continue
        grad_pixel = target + x * steps * in_pitch
        if not stage.has_synapses:
            copy(grad_pixel, grad_drive + starts[y * stage.columns + x], steps * in_pitch)
            continue
        padded_x, taps = x + stage.padding_x, 0
        first, end = output_range(padded_x, stage.kernel_width, stage.stride_x, stage.columns)
        for row in range(first_row, end_row):
            for column in range(first, end):
                tap = (padded_y - row * stage.stride_y) * stage.kernel_width
                tap += padded_x - column * stage.stride_x
                offsets[taps] = tap * stage.channels * PANEL
                sources[taps] = starts[row * stage.columns + column]
                taps += 1
        onset = int(onsets[x])
        gradient_product(stage, scratch, taps, transposed, grad_drive, grad_pixel, onset, steps)
