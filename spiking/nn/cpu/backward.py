"""One sample's backward pass through one stage, which has just been replayed."""

from typing import Any

import numpy as np

from spiking.nn.cpu.feedback import add_feedback_gradient
from spiking.nn.cpu.forward import neuron_steps, outputs_of, pooled_pixel
from spiking.nn.cpu.input_lists import first_step, history_base, list_entries, list_pixels
from spiking.nn.cpu.job import (
    CHAIN_INPUT,
    WEIGHTS,
    addresses_at,
    call_neurons,
    spare_state,
    stage_at,
)
from spiking.nn.cpu.planes import gradient_from_planes, keep_in_planes
from spiking.nn.cpu.rate_gradient import clear_mean_gradient, gather_rate_gradient, keep_mean
from spiking.nn.cpu.synapses import add_weight_gradient, gather_input_gradient, gradient_pitch
from spiking.nn.cpu.vectors import add, as_ints, clear, copy, floats_at, inlined, kernel, store
from spiking.utils.simd import splat


@kernel
def _shortcut_gradient(stage: Any, y: int, scratch: Any, target: Any) -> None:
    size, starts = stage.steps * stage.pitch, as_ints(scratch + stage.history_starts_at)
    for x in range(stage.columns):
        pixel = y * stage.columns + x
        if scratch[stage.shortcut_onsets_at + pixel] < stage.steps:
            copy(target + x * size, scratch + (stage.history_at + starts[pixel]), size)


@kernel
def _row_gradient(job: Any, producer: int, y: int, size: int, scratch: Any, target: Any) -> None:
    """Fill `target` with the gradient of a row of output, from each stage that takes it."""
    is_first = True
    for link in range(2 * (producer + 1), 2 * job.stage_count):
        stage, is_shortcut = stage_at(job.stages, link // 2), link % 2
        if (stage.shortcut if is_shortcut else stage.source) != producer:
            continue
        row = target if is_first else scratch + stage.spare_row_at
        if is_shortcut:
            _shortcut_gradient(stage, y, scratch, row)
        else:
            transposed = floats_at(addresses_at(job.transposed_weights, link)[WEIGHTS])
            if stage.rate_gradient:
                gather_rate_gradient(stage, y, scratch, transposed, row)
            else:
                gather_input_gradient(stage, y, scratch, transposed, row)
        if not is_first:
            add(target, row, size)
        is_first = False


@kernel
def _output_gradient(job: Any, index: int, sample: int, y: int, scratch: Any) -> Any:
    """The gradient of a row of the stage's output."""
    stage = stage_at(job.stages, index)
    size, row = stage.out_width * stage.steps * stage.pitch, scratch + stage.output_gradient_at
    if index < job.stage_count - 1:
        _row_gradient(job, index, y, size, scratch, row)
        return row
    given = floats_at(job.outputs) + (sample * job.output_size + y * size)
    if stage.has_feedback:
        copy(row, given, size)
    return given


@inlined
def start_stage(job: Any, index: int, sample: int, scratch: Any) -> None:
    """Put in place the gradients that the neurons read from the scratch space."""
    stage, grad_rate = (
        stage_at(job.stages, index),
        floats_at(job.rates)[index * job.samples + sample],
    )
    store(scratch + stage.activity_at, splat(grad_rate / neuron_steps(stage)))
    if stage.has_feedback:
        _output_gradient(job, index, sample, np.int64(0), scratch)


@kernel
def stage_backward(job: Any, index: int, sample: int, scratch: Any, gradients: Any) -> None:
    """Add to `gradients`. The history then holds the drive's gradient, as a loop's already does."""
    stage, grad_state = stage_at(job.stages, index), spare_state(job, scratch)
    steps, pitch, size = stage.steps, stage.pitch, stage.steps * stage.pitch
    inputs = history_base(stage, outputs_of(job, stage.source, sample, scratch))
    grad_constants = gradients + stage.constant_gradient_at
    grad_weights = gradients + stage.weight_gradient_at
    grad_row, zeros = scratch + stage.output_gradient_at, scratch + stage.temporary_at
    is_listed = stage.has_synapses and not stage.plane_size
    clear(zeros, size)
    if stage.rate_gradient:
        clear_mean_gradient(stage, scratch)
    history_starts = as_ints(scratch + stage.history_starts_at)
    for y in range(stage.height):
        output_row = y // stage.pool
        if output_row < stage.out_height and y % stage.pool == 0 and not stage.has_feedback:
            grad_row = _output_gradient(job, index, sample, output_row, scratch)
        list_pixels(stage, y, scratch)
        listed = list_entries(stage, inputs, scratch) if is_listed else 0
        for x in range(stage.columns):
            onset = first_step(stage, y, x, scratch)
            if onset == steps:
                continue
            pixel, skipped = y * stage.columns + x, onset * pitch
            _, column = pooled_pixel(stage, y, x)
            is_pooled = output_row < stage.out_height and column < stage.out_width
            history = scratch + (stage.history_at + history_starts[pixel])
            grad_output = grad_row + column * size if is_pooled else zeros
            own_state = grad_state + (stage.state_at + pixel * pitch)
            buffers = history + skipped, grad_output + skipped, own_state, grad_constants
            if stage.has_feedback:
                _feedback_gradient(job, index, sample, onset, scratch, gradients)
            else:
                call_neurons(stage.backward, stage, scratch, steps - onset, *buffers, 0)
            if stage.rate_gradient:
                keep_mean(stage, y, x, scratch, history)
            if is_listed:
                add_weight_gradient(stage, x, onset, inputs, listed, scratch, grad_weights, history)
            elif stage.plane_size:
                keep_in_planes(stage, y, x, scratch, history)
    if stage.plane_size:
        gradient_from_planes(stage, inputs, scratch, grad_weights)


@inlined
def _feedback_gradient(
    job: Any, index: int, sample: int, onset: int, scratch: Any, gradients: Any
) -> None:
    stage = stage_at(job.stages, index)
    target, skipped = gradients + stage.feedback_gradient_at, onset * stage.pitch
    output, grad_drive = (
        scratch + (stage.output_at + skipped),
        scratch + (stage.history_at + skipped),
    )
    later = grad_drive + stage.pitch
    add_feedback_gradient(stage, scratch, stage.steps - onset - 1, output, later, target)
    if job.first_states:
        at = sample * job.state_size + stage.state_at + stage.variables * stage.pitch
        add_feedback_gradient(
            stage, scratch, np.int64(1), floats_at(job.first_states) + at, grad_drive, target
        )


@inlined
def chain_input_gradient(job: Any, sample: int, scratch: Any) -> None:
    first = stage_at(job.stages, 0)
    per_row = first.in_width * first.steps * gradient_pitch(first)
    for y in range(first.in_height):
        target = floats_at(job.input_gradients) + (sample * first.in_height + y) * per_row
        _row_gradient(job, np.int64(CHAIN_INPUT), y, per_row, scratch, target)
