"""The synapses of one pixel: its drive, and the gradients that flow back through them."""

from typing import Any

import numpy as np

from spiking.nn.cpu.layout import padded
from spiking.nn.cpu.products import (
    BLOCK_STEPS,
    Product,
    drive_from_blocks,
    drive_from_events,
    gradient_from_blocks,
    gradient_from_events,
)
from spiking.nn.cpu.strips import columns_feeding
from spiking.nn.cpu.vectors import as_ints, clear, copy, keep_loops_rolled, kernel

_padded = kernel(padded)


@kernel
def _product(
    stage: Any, x: int, first_step: int, inputs: Any, scratch: Any, weights: Any, drive: Any
) -> Product:
    """The part of the listed strip that feeds column `x`."""
    column_starts = as_ints(scratch + stage.column_starts_at)
    first, end = columns_feeding(stage, x)
    return Product(
        drive,
        stage.width,
        first_step,
        stage.steps,
        weights + (stage.padding_x - x * stage.stride_x) * stage.width,
        as_ints(scratch + (stage.bounds_at + column_starts[first])),
        np.int64(column_starts[stage.in_width]),
        column_starts[end] - column_starts[first],
        as_ints(scratch + stage.weight_offsets_at),
        scratch + stage.sources_at,
        inputs,
        stage.in_pitch,
        stage.in_channels,
        stage.kernel_height * stage.kernel_width * stage.width,
    )


@kernel
def gather_drive(
    stage: Any,
    x: int,
    wake: int,
    inputs: Any,
    of_events: bool,
    scratch: Any,
    weights: Any,
    drive: Any,
) -> None:
    """Fill `drive`, which is `(time, width)`, with column `x`'s weighted input from `wake` on."""
    if not stage.has_synapses:
        column_starts, size = as_ints(scratch + stage.column_starts_at), stage.steps * stage.width
        if column_starts[x + 1] > column_starts[x]:
            copy(drive, inputs + as_ints(scratch + stage.pixel_ends_at)[column_starts[x]], size)
        else:
            clear(drive, size)
    elif of_events:
        drive_from_events(_product(stage, x, wake, inputs, scratch, weights, drive))
    else:
        drive_from_blocks(_product(stage, x, wake & -BLOCK_STEPS, inputs, scratch, weights, drive))


@kernel
def add_weight_gradient(
    stage: Any,
    x: int,
    wake: int,
    inputs: Any,
    of_events: bool,
    scratch: Any,
    target: Any,
    by_drive: Any,
) -> None:
    """`gather_drive` with the roles of weights and drive swapped."""
    if of_events:
        gradient_from_events(_product(stage, x, wake, inputs, scratch, target, by_drive))
    else:
        first = wake & -BLOCK_STEPS
        if wake > first:
            clear(by_drive + first * stage.width, (wake - first) * stage.width)
        gradient_from_blocks(_product(stage, x, first, inputs, scratch, target, by_drive))


@kernel
def gradient_pitch(stage: Any) -> int:
    """The floats for a step of one pixel in the input's gradient, which is always padded."""
    return _padded(stage.in_channels)


@kernel
def _fed_by(place: int, kernel_size: int, stride: int, count: int) -> tuple[int, int]:
    """The rows, or columns, of neurons that a padded `place` of the input feeds."""
    return max(place - kernel_size + stride, 0) // stride, min(place // stride + 1, count)


@kernel
def gather_input_gradient(stage: Any, y: int, scratch: Any, transposed: Any, target: Any) -> None:
    """Fill the padded `target` with the gradient of input row `y`, from each pixel's wake on.

    The drive's gradient has taken the voltages' place. `transposed` is `(tap, out, padded in)`.
    """
    keep_loops_rolled()
    steps, width, pitch = stage.steps, stage.width, gradient_pitch(stage)
    by_drive, starts = scratch + stage.voltages_at, as_ints(scratch + stage.voltage_starts_at)
    wakes = scratch + (stage.input_wakes_at + y * stage.in_width)
    bounds, sources = as_ints(scratch + stage.bounds_at), scratch + stage.sources_at
    offsets, padded_y = as_ints(scratch + stage.weight_offsets_at), y + stage.padding_y
    first_row, end_row = _fed_by(padded_y, stage.kernel_height, stage.stride_y, stage.height)
    for x in range(stage.in_width):
        if wakes[x] == steps:
            continue
        if not stage.has_synapses:
            copy(
                target + x * steps * pitch, by_drive + starts[y * stage.columns + x], steps * pitch
            )
            continue
        padded_x, taps = x + stage.padding_x, 0
        first, end = _fed_by(padded_x, stage.kernel_width, stage.stride_x, stage.columns)
        for row in range(first_row, end_row):
            for column in range(first, end):
                tap = (padded_y - row * stage.stride_y) * stage.kernel_width
                offsets[taps] = (tap + padded_x - column * stage.stride_x) * stage.channels * pitch
                as_ints(sources)[taps] = starts[row * stage.columns + column]
                taps += 1
        bounds[0], bounds[1] = 0, taps
        drive_from_blocks(
            Product(
                target + x * steps * pitch,
                pitch,
                int(wakes[x]),
                steps,
                transposed,
                bounds,
                0,
                1,
                offsets,
                sources,
                by_drive,
                width,
                stage.channels,
                pitch,
            )
        )
