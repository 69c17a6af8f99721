"""Where a chain of stages keeps its data: the table that the kernels read.

Activity is `(pixel, time, channel)`, so that a pixel's whole history is contiguous: its inputs are
gathered in the first-level cache, and its neurons then run through time in registers. Channels are
padded to whole vectors, the `width`. Weights are `(in channel, kernel row, kernel column, width)`.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.lanes import LANES
from spiking.nn.cpu.products import EVENT_WORDS, RECIPROCAL_BITS
from spiking.nn.cpu.vectors import SCAN_WIDTH
from spiking.nn.dynamics import check_constant_sizes

# Above this share of non-zero inputs, the dense product is the faster one.
DENSE_ABOVE = 0.3
# The rows of a stage's table of constants, and of their gradients.
BIAS, DECAY, CURRENT_DECAY, THRESHOLD, RESET_DROP, CONSTANTS = range(6)

_GEOMETRY = """steps in_height in_width in_channels in_pitch pitch_reciprocal event_limit
    kernel_height kernel_width stride_y stride_x padding_y padding_x height columns channels width
    pool has_synapses has_current fires surrogate per_channel_constants"""
# Offsets, in floats, into a sample's scratch space, a sample's state and a worker's gradients.
_OFFSETS = """constants_at events_at first_event_at voltages_at output_at output_gradient_at
    spare_at state_at weight_gradient_at constant_gradient_at"""

STAGE = np.dtype(
    [(name, np.int64) for name in f"{_GEOMETRY} {_OFFSETS}".split()]
    + [("pool_scale", float), ("sharpness", float)]
)
# Addresses of a stage's tensors, which change from call to call. Zero stands for none.
WEIGHTS, FIRST_CONSTANT, STAGE_ADDRESSES = 0, 1, 1 + CONSTANTS


class StageShape(NamedTuple):
    """All that the layout needs to know of a stage."""

    weight: tuple[int, ...] | None
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    constant_sizes: tuple[int, ...]
    pool: int
    pool_scale: float
    surrogate: int
    sharpness: float


class View(NamedTuple):
    """The arguments of `as_strided`, without the batch."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


class Layout(NamedTuple):
    table: np.ndarray
    table_address: int
    scratch_size: int
    state_size: int
    gradient_size: int
    output_size: int
    output: View
    voltages: tuple[View, ...]
    currents: tuple[View | None, ...]


def padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


def activity_view(shape: tuple[int, ...], steps: int) -> View:
    """Padded `(pixel, time, channel)` memory, seen as `(time, *shape)`."""
    width = padded(shape[0])
    spatial = (shape[2] * steps * width, steps * width) if len(shape) == 3 else ()
    return View((steps, *shape), (width, 1, *spatial))


class _Space:
    """Hands out vector-aligned parts of one buffer."""

    size = 0

    def take(self, floats: int) -> int:
        start, self.size = self.size, self.size + padded(floats)
        return start


@lru_cache(maxsize=256)
def lay_out(
    stages: tuple[StageShape, ...], steps: int, shape: tuple[int, ...], for_backward: bool
) -> Layout:
    """Plan a chain for input of `steps` steps of `(channel,)` or `(channel, height, width)`."""
    table = np.zeros(len(stages), STAGE).view(np.recarray)
    scratch, state, gradient = _Space(), _Space(), _Space()
    voltages, currents = [], []
    for index, (stage, row) in enumerate(zip(stages, table, strict=True)):
        row.steps = steps
        row.in_channels, row.in_height, row.in_width = (*shape, 1, 1)[:3]
        row.in_pitch = padded(shape[0]) if index or stage.weight is None else shape[0]
        shape = _place_synapses(row, stage, shape)
        _place_neurons(row, stage, shape)

        neurons = int(row.height * row.columns * row.width)
        row.state_at = state.take(neurons * (1 + row.has_current))
        at_one_step = View(shape, activity_view(shape, 1).strides[1:], int(row.state_at))
        voltages.append(at_one_step)
        after_voltages = at_one_step._replace(offset=at_one_step.offset + neurons)
        currents.append(after_voltages if row.has_current else None)

        shape = (shape[0], *(side // stage.pool for side in shape[1:]))
        output_size = prod(shape[1:]) * steps * int(row.width)
        row.constants_at = scratch.take(CONSTANTS * row.width)
        row.events_at = scratch.take(row.event_limit + SCAN_WIDTH * EVENT_WORDS)
        row.first_event_at = scratch.take(row.in_height * row.in_width + 2)
        row.voltages_at = scratch.take(steps * (neurons if for_backward else row.width))
        row.spare_at = scratch.take(steps * row.width)
        row.output_at = scratch.take(output_size)
        row.output_gradient_at = scratch.take(output_size * for_backward)
        row.weight_gradient_at = gradient.take(prod((stage.weight or (0, 0))[1:]) * row.width)
        row.constant_gradient_at = gradient.take(CONSTANTS * row.width)
    sizes = map(int, (scratch.size, state.size, gradient.size, output_size))
    views = activity_view(shape, steps), tuple(voltages), tuple(currents)
    return Layout._make((table, table.ctypes.data, *sizes, *views))


def _place_synapses(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Fill in the synapses' geometry, and return the shape of their output."""
    if stage.weight is None:
        return shape
    outputs, inputs, *kernel = stage.weight
    is_convolution = bool(kernel)
    if (len(shape), shape[0]) != (3, inputs) if is_convolution else prod(shape) != inputs:
        raise SpikingError(f"Weights of shape {stage.weight} cannot take steps of shape {shape}.")
    row.has_synapses = True
    # A dense layer is a convolution whose kernel covers its whole input.
    row.kernel_height, row.kernel_width = kernel or (row.in_height, row.in_width)
    row.stride_y, row.stride_x = stage.stride
    row.padding_y, row.padding_x = stage.padding

    per_pixel = int(row.steps * row.in_pitch)
    scanned = int(row.in_height * row.in_width) * per_pixel
    largest_offset = max(scanned, (inputs * prod(kernel) + prod(shape[1:])) * padded(outputs))
    fits_in_words = max(largest_offset, row.steps * padded(outputs)) < 2**31
    divides_exactly = per_pixel * int(row.in_pitch) < 2**RECIPROCAL_BITS and row.steps < 2**18
    if scanned >= SCAN_WIDTH and fits_in_words and divides_exactly:
        row.pitch_reciprocal = 2**RECIPROCAL_BITS // row.in_pitch + 1
        row.event_limit = int(DENSE_ABOVE * row.steps * prod(shape)) * EVENT_WORDS
    if not is_convolution:
        return (outputs,)
    geometry = zip(shape[1:], kernel, stage.stride, stage.padding, strict=True)
    return outputs, *((side + 2 * pad - size) // stride + 1 for side, size, stride, pad in geometry)


def _place_neurons(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> None:
    row.channels, row.height, row.columns = (*shape, 1, 1)[:3]
    if min(row.height, row.columns) < stage.pool:
        raise SpikingError(f"The input is too small for this network: a layer's shape is {shape}.")
    check_constant_sizes(stage.constant_sizes, shape[0])
    row.width = padded(shape[0])
    row.per_channel_constants = sum(
        (size > 1) << at for at, size in enumerate(stage.constant_sizes)
    )
    row.has_current = stage.constant_sizes[CURRENT_DECAY] > 0
    row.fires = stage.constant_sizes[THRESHOLD] > 0
    row.pool, row.pool_scale = stage.pool, stage.pool_scale
    row.surrogate, row.sharpness = stage.surrogate, stage.sharpness
