"""A convolution's input gradient, computed once from the mean over time of its drive's gradient."""

from typing import Any

import numpy as np

from spiking.nn.cpu.products import PANEL
from spiking.nn.cpu.synapses import gradient_pitch, gradient_product, output_range
from spiking.nn.cpu.vectors import as_ints, clear, disable_unrolling, kernel, load, store
from spiking.utils.simd import LANES, splat


@kernel
def _mean_at(stage: Any, y: int, x: int) -> int:
    return (y * (stage.columns + stage.kernel_width) + stage.kernel_width + x) * stage.pitch


@kernel
def clear_mean_gradient(stage: Any, scratch: Any) -> None:
    clear(scratch + stage.mean_gradient_at, _mean_at(stage, stage.height, np.int64(0)))


@kernel
def keep_mean(stage: Any, y: int, x: int, scratch: Any, grad_drive: Any) -> None:
    disable_unrolling()
    pitch, weight = stage.pitch, splat(1 / stage.steps)
    mean = scratch + (stage.mean_gradient_at + _mean_at(stage, y, x))
    for column in range(0, pitch, LANES):
        total = load(grad_drive + column)
        for step in range(1, stage.steps):
            total = total + load(grad_drive + (step * pitch + column))
        store(mean + column, total * weight)


@kernel
def gather_rate_gradient(stage: Any, y: int, scratch: Any, transposed: Any, target: Any) -> None:
    """As `gather_input_gradient`. Pixels a stride apart share their taps, and so a product."""
    disable_unrolling()
    steps, stride, in_pitch = stage.steps, stage.stride_x, gradient_pitch(stage)
    onsets, means = (
        scratch + (stage.input_onsets_at + y * stage.in_width),
        scratch + stage.mean_row_at,
    )
    sources, grad_drive = as_ints(scratch + stage.sources_at), scratch + stage.mean_gradient_at
    offsets, padded_y = as_ints(scratch + stage.weight_offsets_at), y + stage.padding_y
    first_row, end_row = output_range(padded_y, stage.kernel_height, stage.stride_y, stage.height)
    for phase in range(stride):
        first, end = phase, stage.in_width
        while first < end and onsets[first] == steps:
            first += stride
        while first < end and onsets[end - 1] == steps:
            end -= 1
        count, padded_x, taps = (end - first + stride - 1) // stride, first + stage.padding_x, 0
        if first >= end:
            continue
        for row in range(first_row, end_row):
            for tap_x in range(padded_x % stride, stage.kernel_width, stride):
                tap = (padded_y - row * stage.stride_y) * stage.kernel_width + tap_x
                offsets[taps] = tap * stage.channels * PANEL
                sources[taps] = _mean_at(stage, row, (padded_x - tap_x) // stride)
                taps += 1
        gradient_product(stage, scratch, taps, transposed, grad_drive, means, np.int64(0), count)
        for pixel in range(count):
            grad_pixel = target + (first + pixel * stride) * steps * in_pitch
            for column in range(0, in_pitch, LANES):
                mean = load(means + (pixel * in_pitch + column))
                for step in range(steps):
                    store(grad_pixel + (step * in_pitch + column), mean)
