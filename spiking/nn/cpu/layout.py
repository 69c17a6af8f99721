"""The memory layout of a chain of stages, as the table that the kernels read.

All size checks are here. See docs/cpu-kernels.md for the layout itself.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.dynamics import check_constant_sizes
from spiking.utils.simd import LANES

# Above this fraction of non-zero inputs, the dense product is faster than the sparse one.
MAX_SPARSE_DENSITY = 0.35
# The backward pass recomputes a stage's drive unless the forward pass saved it. Saving is faster
# above a fan-in that depends on whether the saved values stay in the CPU cache.
_MIN_FAN_IN_CACHED, _MIN_FAN_IN_UNCACHED, _CACHED_FLOATS = 128, 1024, 3_000_000
# The rows of a stage's table of constants, and of their gradients.
BIAS, DECAY, CURRENT_DECAY, THRESHOLD, RESET_DROP, CONSTANTS = range(6)

_GEOMETRY = """steps in_height in_width in_channels in_pitch kernel_height kernel_width stride_y
    stride_x padding_y padding_x height columns channels pitch pool out_height out_width
    has_synapses has_current fires subtracts surrogate per_channel_constants"""
# Offsets, in floats, into a worker's scratch space and gradients, and a sample's state and drives.
_OFFSETS = """constants_at input_onsets_at input_ends_at output_onsets_at output_ends_at
    column_onsets_at column_starts_at pixel_ends_at pixel_weights_at bounds_at weight_offsets_at
    sources_at voltage_starts_at voltages_at output_at output_gradient_at temporary_at
    weight_gradient_at constant_gradient_at state_at saved_at"""

STAGE = np.dtype(
    [(name, np.int64) for name in f"{_GEOMETRY} {_OFFSETS}".split()]
    + [("pool_scale", float), ("sharpness", float)]
)
# Addresses of a stage's tensors, which change from call to call. Zero means no tensor.
WEIGHTS, FIRST_CONSTANT, STAGE_ADDRESSES = 0, 1, 1 + CONSTANTS


class StageShape(NamedTuple):
    """The hashable description of a stage from which its layout is computed."""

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
    saved_size: int
    output_size: int
    output: View
    voltages: tuple[View, ...]
    currents: tuple[View | None, ...]
    # For each stage: its input channels, and where the gradient of each of its tensors lies.
    in_channels: tuple[int, ...]
    gradients: tuple[tuple[View, ...], ...]


def padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


def activity_view(shape: tuple[int, ...], steps: int) -> View:
    """Padded `(pixel, time, channel)` memory, seen as `(time, *shape)`."""
    pitch = padded(shape[0])
    spatial = (shape[2] * steps * pitch, steps * pitch) if len(shape) == 3 else ()
    return View((steps, *shape), (pitch, 1, *spatial))


class _Allocator:
    """Allocates vector-aligned offsets in one buffer."""

    size = 0

    def take(self, floats: int) -> int:
        start, self.size = self.size, self.size + padded(floats)
        return start


@lru_cache(maxsize=256)
def lay_out(
    stages: tuple[StageShape, ...], input_shape: tuple[int, ...], for_backward: bool
) -> Layout:
    """Lay out a chain for `(batch, time, channel)` input, with or without height and width."""
    (samples, steps), shape = input_shape[:2], input_shape[2:]
    table = np.zeros(len(stages), STAGE).view(np.recarray)
    scratch, state, gradient = _Allocator(), _Allocator(), _Allocator()
    voltages, currents = [], []
    onsets_and_ends = [scratch.take(prod(shape[1:])) for _ in range(2)]
    for index, (stage, row) in enumerate(zip(stages, table, strict=True)):
        row.steps = steps
        row.in_channels, row.in_height, row.in_width = (*shape, 1, 1)[:3]
        row.in_pitch = padded(shape[0]) if index or stage.weight is None else shape[0]
        shape = _place_synapses(row, stage, shape)
        _place_neurons(row, stage, shape)

        neurons = int(row.height * row.columns * row.pitch)
        row.state_at = state.take(neurons * (1 + row.has_current))
        voltage_view = View(shape, activity_view(shape, 1).strides[1:], int(row.state_at))
        voltages.append(voltage_view)
        after_voltages = voltage_view._replace(offset=voltage_view.offset + neurons)
        currents.append(after_voltages if row.has_current else None)

        shape = (shape[0], *(side // stage.pool for side in shape[1:]))
        output_size = prod(shape[1:]) * steps * int(row.pitch)
        row.constants_at = scratch.take(CONSTANTS * row.pitch)
        row.input_onsets_at, row.input_ends_at = onsets_and_ends
        onsets_and_ends = [scratch.take(prod(shape[1:])) for _ in range(2)]
        row.output_onsets_at, row.output_ends_at = onsets_and_ends
        _place_input_lists(row, scratch)
        row.voltages_at = scratch.take(steps * (neurons if for_backward else row.pitch))
        row.voltage_starts_at = scratch.take(row.height * row.columns)
        row.temporary_at = scratch.take(steps * row.pitch)
        row.output_at = scratch.take(output_size)
        row.output_gradient_at = scratch.take(row.columns * steps * row.pitch * for_backward)
        row.weight_gradient_at = gradient.take(prod((stage.weight or (0, 0))[1:]) * row.pitch)
        row.constant_gradient_at = gradient.take(CONSTANTS * row.pitch)
    saved_size = _place_saved_drives(table, samples)
    sizes = map(int, (scratch.size, state.size, gradient.size, saved_size, output_size))
    views = activity_view(shape, steps), tuple(voltages), tuple(currents)
    per_stage = tuple(table.in_channels.tolist()), tuple(map(_gradient_views, table, stages))
    return Layout._make((table, table.ctypes.data, *sizes, *views, *per_stage))


def _gradient_views(row: np.record, stage: StageShape) -> tuple[View, ...]:
    shape, pitch = tuple(stage.weight or (0,)), int(row.pitch)
    strides = 1, *(prod(shape[axis + 1 :]) * pitch for axis in range(1, len(shape)))
    starts = range(row.constant_gradient_at, row.constant_gradient_at + CONSTANTS * pitch, pitch)
    constants = (View((int(row.channels),), (1,), start) for start in starts)
    return View(shape, strides, int(row.weight_gradient_at)), *constants


def _place_synapses(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Fill in the synapses' geometry, and return the shape of their output."""
    if stage.weight is None:
        row.kernel_height = row.kernel_width = row.stride_y = row.stride_x = 1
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
    if not is_convolution:
        return (outputs,)
    geometry = zip(shape[1:], kernel, stage.stride, stage.padding, strict=True)
    return outputs, *((side + 2 * pad - size) // stride + 1 for side, size, stride, pad in geometry)


def _place_neurons(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> None:
    row.channels, row.height, row.columns = (*shape, 1, 1)[:3]
    if min(row.height, row.columns) < stage.pool:
        raise SpikingError(f"The input is too small for this network: a layer's shape is {shape}.")
    check_constant_sizes(stage.constant_sizes, shape[0])
    row.pitch = padded(shape[0])
    row.per_channel_constants = sum(
        (size > 1) << at for at, size in enumerate(stage.constant_sizes)
    )
    row.has_current = stage.constant_sizes[CURRENT_DECAY] > 0
    row.fires = stage.constant_sizes[THRESHOLD] > 0
    row.subtracts = stage.constant_sizes[RESET_DROP] > 0
    row.out_height, row.out_width = row.height // stage.pool, row.columns // stage.pool
    row.pool, row.pool_scale = stage.pool, stage.pool_scale
    row.surrogate, row.sharpness = stage.surrogate, stage.sharpness


def _place_input_lists(row: np.record, scratch: _Allocator) -> None:
    """Allocate the buffers of `input_lists`, and check that its 32-bit offsets cannot overflow."""
    pixels = row.kernel_height * row.in_width
    per_step = pixels * padded(row.in_channels)
    weights = padded(row.in_channels) * row.kernel_height * row.kernel_width * row.pitch
    pixel_floats = row.in_height * row.in_width * row.in_pitch, row.height * row.columns * row.pitch
    if (
        max(row.steps * max(pixel_floats), weights + row.in_width * row.pitch) >= 2**31
        or row.steps >= 2**24
    ):
        raise SpikingError(
            "A layer has over 2^31 weights or values for a sample, or over 2^24 steps. Run fewer "
            "steps at a time and pass the state on, or run within `spiking.nn.plain_torch()`."
        )
    row.column_onsets_at = scratch.take(row.in_width)
    row.column_starts_at = scratch.take(row.in_width + 1)
    row.pixel_ends_at, row.pixel_weights_at = (scratch.take(pixels + LANES) for _ in range(2))
    row.bounds_at = scratch.take(row.steps * pixels + 1)
    # Listing stops after the step that passes the limit.
    events = int((MAX_SPARSE_DENSITY * row.steps + 1) * per_step) * row.has_synapses
    entries = max(events, row.kernel_height * row.kernel_width) + LANES
    row.weight_offsets_at, row.sources_at = scratch.take(entries), scratch.take(entries)


def _place_saved_drives(table: np.recarray, samples: int) -> int:
    saved = _Allocator()
    fan_ins = table.in_channels * table.kernel_height * table.kernel_width * table.has_synapses
    for index in np.argsort(-fan_ins):
        row = table[index]
        size = row.steps * row.height * row.columns * row.pitch
        is_cached = (saved.size + size) * samples <= _CACHED_FLOATS
        min_fan_in = _MIN_FAN_IN_CACHED if is_cached else _MIN_FAN_IN_UNCACHED
        row.saved_at = saved.take(size) if fan_ins[index] >= min_fan_in else -1
    return saved.size
