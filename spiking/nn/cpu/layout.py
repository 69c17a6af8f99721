"""The memory layout of a chain of stages, as the table that the kernels read.

All size checks are here. See docs/cpu-kernels.md for the layout itself.
"""

from array import array
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.cpu.allocator import Allocator, check_size, padded
from spiking.nn.cpu.job import BIAS, CHAIN_INPUT, FIRST_CONSTANT, NO_STAGE, STAGE
from spiking.nn.cpu.neurons import Variant, compile_backward, compile_forward
from spiking.nn.cpu.plane_layout import gains_from_planes, place_planes
from spiking.nn.cpu.products import MAX_TAGGED_HISTORY, TAG_SHIFT
from spiking.nn.symbolic.graph import StepGraph
from spiking.nn.symbolic.program import Program, check_constant_sizes, program_for
from spiking.utils.simd import LANES

# Above this fraction of non-zero inputs, the dense product is faster than the sparse one.
MAX_SPARSE_DENSITY = 0.35
# The backward pass recomputes a stage's drive unless the forward pass saved it. Saving is faster
# above a fan-in that depends on whether the saved values stay in the CPU cache.
_MIN_FAN_IN_CACHED, _MIN_FAN_IN_UNCACHED, _CACHED_FLOATS = 128, 256, 3_000_000
# This many samples go back through a recurrent layer together, and share each read of its weights.
GROUP = 4
# A stage with no neurons passes its drive on.
_IDENTITY = program_for(StepGraph((("input", 0),), (0,)), "analog")


class StageShape(NamedTuple):
    """The hashable description of a stage from which its layout is computed.

    `sizes` and `learned` have an item for the bias, and one for each of the neurons' constants.
    """

    weight: tuple[int, ...] | None
    feedback: tuple[int, ...] | None
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    pool: int
    pool_scale: float
    source: int
    shortcut: int
    rate_gradient: bool
    program: Program | None
    scalars: tuple[float, ...]
    sizes: tuple[int, ...]
    learned: tuple[bool, ...]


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
    in_pitch: int
    # For each stage: its variables and then any last output, its input channels and first tensor.
    states: tuple[tuple[View, ...], ...]
    in_channels: tuple[int, ...]
    first_tensors: tuple[int, ...]
    # For each tensor: its place in its stage, where its gradient lies, and if it is by channel.
    slots: tuple[int, ...]
    gradients: tuple[View, ...]
    per_channel: "array[int]"
    # The code and the scalars whose addresses are in the table.
    referents: list[Any]


def activity_view(shape: tuple[int, ...], steps: int) -> View:
    """Padded `(pixel, time, channel)` memory, seen as `(time, *shape)`."""
    pitch = padded(shape[0])
    spatial = (shape[2] * steps * pitch, steps * pitch) if len(shape) == 3 else ()
    return View((steps, *shape), (pitch, 1, *spatial))


@lru_cache(maxsize=256)
def lay_out(
    stages: tuple[StageShape, ...], input_shape: tuple[int, ...], for_backward: bool
) -> Layout:
    """Lay out a chain for `(batch, time, channel)` input, with or without height and width."""
    samples, steps = input_shape[:2]
    table = np.zeros(len(stages), STAGE).view(np.recarray)
    scratch, state, gradient = Allocator(), Allocator(), Allocator()
    states, gradients, per_channel, referents = [], [], array("q"), []
    slots: list[int] = []
    # The shape of each stage's output, and where its onsets and ends are.
    outputs = {CHAIN_INPUT: _output_of(input_shape[2:], scratch)}
    is_padded = any(
        at + 1 in (one.shortcut, one.source * (one.weight is None)) for at, one in enumerate(stages)
    )
    # Onsets are even, which suits the products' tiles. A mean over time needs every step.
    table.onset_mask = 0 if any(stage.rate_gradient for stage in stages) else ~1
    for index, (stage, row) in enumerate(zip(stages, table, strict=True)):
        row.steps, row.source, row.first_tensor = steps, index - stage.source, len(slots)
        shape, row.input_onsets_at, row.input_ends_at = outputs[row.source]
        row.in_channels, row.in_height, row.in_width = (*shape, 1, 1)[:3]
        row.in_pitch = padded(shape[0]) if is_padded or row.source != CHAIN_INPUT else shape[0]
        shape = _place_synapses(row, stage, shape)
        row.shortcut = index - stage.shortcut if stage.shortcut else NO_STAGE
        if stage.shortcut:
            other, row.shortcut_onsets_at, row.shortcut_ends_at = outputs[row.shortcut]
            if other != shape:
                raise SpikingError(
                    f"A residual block cannot add steps of shape {other} and {shape}."
                )
        _place_neurons(row, stage, shape)
        if for_backward and row.source != CHAIN_INPUT and gains_from_planes(row):
            place_planes(row, scratch)
        _place_input_lists(row, scratch)
        referents += _compile_neurons(row, stage, for_backward)
        states.append(_place_state(row, shape, state))
        outputs[index] = _output_of(
            (shape[0], *(side // stage.pool for side in shape[1:])), scratch
        )
        shape, row.output_onsets_at, row.output_ends_at = outputs[index]
        _place_buffers(row, scratch, for_backward)
        gradients += _place_gradients(row, stage, gradient)
        per_channel.extend([0] * BIAS + [size > 1 for size in stage.sizes])
        slots += range(BIAS + len(stage.sizes))
    output_size = prod(shape[1:]) * steps * padded(shape[0])
    sizes = (
        scratch.size,
        state.size,
        gradient.size,
        _place_saved_drives(table, samples),
        output_size,
    )
    ends = activity_view(shape, steps), int(table[0].in_pitch)
    per_stage = states, table.in_channels.tolist(), table.first_tensor.tolist()
    lists = *map(tuple, (*per_stage, slots, gradients)), per_channel, referents
    return Layout._make((table, table.ctypes.data, *map(int, sizes), *ends, *lists))


def _output_of(shape: tuple[int, ...], scratch: Allocator) -> tuple[tuple[int, ...], int, int]:
    return tuple(shape), scratch.take(prod(shape[1:])), scratch.take(prod(shape[1:]))


def _compile_neurons(row: np.record, stage: StageShape, for_backward: bool) -> list[Any]:
    program, (learns_bias, *flags) = stage.program or _IDENTITY, stage.learned
    learned, scalars = tuple(flags), array("f", stage.scalars)
    variant = Variant(
        program, stage.sizes[0] > 0, stage.pool > 1, learned if for_backward else None
    )
    code = [compile_forward(variant), *([compile_backward(variant)] if for_backward else [])]
    row.forward, row.backward, row.scalars = (
        code[0].address,
        code[-1].address,
        scalars.buffer_info()[0],
    )
    row.variables, row.constants = program.variables, len(learned)
    row.kept_values = max(len(program.backward(learned).saved), 1) if for_backward else 1
    row.rests = not learns_bias and (not any(learned) or program.backward(learned).rests)
    check_size(row.kept_values * row.steps * row.variable_size)
    return [*code, scalars]


def _place_state(row: np.record, shape: tuple[int, ...], state: Allocator) -> tuple[View, ...]:
    count, size = row.variables + row.has_feedback, int(row.variable_size)
    row.state_at = start = int(state.take(count * size))
    strides = activity_view(shape, 1).strides[1:]
    return tuple(View(shape, strides, start + index * size) for index in range(count))


def _place_buffers(row: np.record, scratch: Allocator, for_backward: bool) -> None:
    size, pixels = row.steps * row.pitch, row.height * row.columns
    row.constants_at = scratch.take((FIRST_CONSTANT + row.constants) * row.pitch)
    row.activity_at, row.skips_at = scratch.take(LANES), scratch.take(1)
    row.history_at = scratch.take(size * (row.kept_values * pixels if for_backward else 1))
    row.history_starts_at, row.temporary_at = scratch.take(pixels), scratch.take(size)
    row.output_at = scratch.take(row.out_height * row.out_width * size)
    row.output_gradient_at = scratch.take(row.columns * size * for_backward)
    widest = max(row.columns * size, row.in_width * row.steps * padded(row.in_channels))
    row.spare_row_at = scratch.take(widest * for_backward)
    if row.rate_gradient and for_backward:
        # Each row of pixels has empty ones on both sides, so that every tap finds one.
        pixels = row.height * (row.columns + row.kernel_width) + row.kernel_width
        row.mean_gradient_at = scratch.take(pixels * row.pitch)
        row.mean_row_at = scratch.take(row.in_width * padded(row.in_channels))
    row.feedback_at = scratch.take((3 * LANES + 2 * GROUP * row.pitch) * row.has_feedback)


def _place_gradients(row: np.record, stage: StageShape, gradient: Allocator) -> list[View]:
    """Where the gradient of each of the stage's tensors lies."""
    pitch, views = int(row.pitch), []
    for shape in (tuple(stage.weight or (0, 0)), tuple(stage.feedback or (0, 0))):
        strides = 1, *(prod(shape[axis + 1 :]) * pitch for axis in range(1, len(shape)))
        views.append(View(shape, strides, int(gradient.take(prod(shape[1:]) * pitch))))
    row.weight_gradient_at, row.feedback_gradient_at = (view.offset for view in views)
    rows = range(BIAS, BIAS + len(stage.sizes))
    row.constant_gradient_at = start = int(gradient.take(rows.stop * pitch))
    return views + [View((int(row.channels),), (1,), start + at * pitch) for at in rows]


def _place_synapses(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Fill in the synapses' geometry, and return the shape of their output."""
    if stage.weight is None:
        row.kernel_height = row.kernel_width = row.stride_y = row.stride_x = 1
        return shape
    outputs, inputs, *kernel = stage.weight
    is_convolution = bool(kernel)
    if (len(shape), shape[0]) != (3, inputs) if is_convolution else prod(shape) != inputs:
        raise SpikingError(f"Weights of shape {stage.weight} cannot take steps of shape {shape}.")
    row.has_synapses, row.rate_gradient = True, stage.rate_gradient
    # A dense layer is a convolution whose kernel covers its whole input.
    row.kernel_height, row.kernel_width = kernel or (row.in_height, row.in_width)
    row.stride_y, row.stride_x = stage.stride if kernel else (row.in_height, row.in_width)
    row.padding_y, row.padding_x = stage.padding
    if not is_convolution:
        return (outputs,)
    geometry = zip(shape[1:], kernel, stage.stride, stage.padding, strict=True)
    return outputs, *((side + 2 * pad - size) // stride + 1 for side, size, stride, pad in geometry)


def _place_neurons(row: np.record, stage: StageShape, shape: tuple[int, ...]) -> None:
    row.channels, row.height, row.columns = (*shape, 1, 1)[:3]
    if min(row.height, row.columns) < stage.pool:
        raise SpikingError(f"The input is too small for this network: a layer's shape is {shape}.")
    check_constant_sizes(stage.sizes, shape[0])
    if stage.feedback is not None and (len(shape) > 1 or stage.feedback != shape * 2):
        raise SpikingError(
            f"Feedback of shape {stage.feedback} cannot take steps of shape {shape}."
        )
    row.pitch, row.has_feedback = padded(shape[0]), stage.feedback is not None
    row.variable_size = row.height * row.columns * row.pitch
    row.out_height, row.out_width = row.height // stage.pool, row.columns // stage.pool
    row.pool, row.pool_scale = stage.pool, stage.pool_scale


def _place_input_lists(row: np.record, scratch: Allocator) -> None:
    """Allocate the buffers of `input_lists`, and check that its 32-bit offsets cannot overflow."""
    pixels = row.kernel_height * row.in_width
    per_step = pixels * padded(row.in_channels)
    weights = padded(row.in_channels) * row.kernel_height * row.kernel_width * row.pitch
    pixel_floats = row.in_height * row.in_width * row.in_pitch, row.height * row.columns * row.pitch
    check_size(max(row.steps * max(pixel_floats), weights + row.in_width * row.pitch))
    check_size(max(row.steps << 7, row.has_feedback * row.pitch**2))
    history, offsets = (
        row.steps * row.in_pitch,
        (row.kernel_height * row.kernel_width + row.in_width) * row.pitch,
    )
    fits_a_tag = history <= MAX_TAGGED_HISTORY and offsets << TAG_SHIFT < 2**30
    row.tags_events = row.in_pitch in (1, 2, 4) and history >= LANES // 2 and fits_a_tag
    row.column_onsets_at = scratch.take(row.in_width)
    row.column_starts_at = scratch.take(row.in_width + 1)
    row.pixel_ends_at, row.pixel_weights_at = (scratch.take(pixels + LANES) for _ in range(2))
    row.bounds_at = scratch.take(row.steps * pixels + 1)
    # Listing stops after the step that passes the limit. Tags need less room.
    events = int((MAX_SPARSE_DENSITY * row.steps + 1) * per_step) * row.has_synapses
    events = max(events, row.plane_pixels * row.plane_steps * row.in_pitch)
    entries = max(events, row.kernel_height * row.kernel_width) + LANES
    row.weight_offsets_at, row.sources_at = scratch.take(entries), scratch.take(entries)


def _place_saved_drives(table: np.recarray, samples: int) -> int:
    saved = Allocator()
    fan_ins = table.in_channels * table.kernel_height * table.kernel_width * table.has_synapses
    fan_ins += table.channels * table.has_feedback
    for index in np.argsort(-fan_ins):
        row = table[index]
        size = row.steps * row.height * row.columns * row.pitch
        is_cached = (saved.size + size) * samples <= _CACHED_FLOATS
        min_fan_in = _MIN_FAN_IN_CACHED if is_cached else _MIN_FAN_IN_UNCACHED
        row.saved_at = saved.take(size) if fan_ins[index] >= min_fan_in else -1
    return saved.size
