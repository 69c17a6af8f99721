"""A dense layer of neurons that also hear their own last output, one step at a time.

That output is kept after the neurons' variables in the state.
"""

from typing import Any

import numpy as np

from spiking.nn.cpu.input_lists import first_step
from spiking.nn.cpu.job import FEEDBACK, addresses_at, call_neurons, spare_state, stage_at
from spiking.nn.cpu.products import (
    PANEL,
    Product,
    drive_from_blocks,
    drive_from_events,
    gradient_from_events,
)
from spiking.nn.cpu.vectors import add, as_ints, clear, copy, floats_at, kernel, load, store_nonzero
from spiking.utils.simd import LANES


@kernel
def _product(stage: Any, scratch: Any, vector: Any, matrix: Any, result: Any) -> Product:
    """`result = vector @ matrix`, with the vector's non-zero values listed as events."""
    pitch, count, bounds = stage.pitch, 0, as_ints(scratch + stage.feedback_at)
    values, offsets = scratch + (stage.feedback_at + LANES), bounds + (2 * LANES + pitch)
    for column in range(0, pitch, LANES):
        lanes = load(vector + column)
        count += store_nonzero(lanes, values + count, offsets + count, column * pitch, pitch)
    bounds[0], bounds[1] = 0, count
    zero, one = np.int64(0), np.int64(1)
    lists = bounds, zero, one, offsets, values
    return Product(result, pitch, zero, one, matrix, one, *lists, vector, zero, zero, zero)


@kernel
def recurrent_forward(
    stage: Any,
    scratch: Any,
    weights: Any,
    steps: int,
    drive: Any,
    saved: Any,
    state: Any,
    output: Any,
) -> int:
    """Add the feedback to `drive` as the steps go. Returns 0 if there is no output."""
    pitch, heard, bits = stage.pitch, scratch + stage.temporary_at, 0
    latest = kept = state + stage.variables * pitch
    for at in range(0, steps * pitch, pitch):
        drive_from_events(_product(stage, scratch, latest, weights, heard))
        add(drive + at, heard, pitch)
        latest = output + at
        bits |= call_neurons(
            stage.forward, stage, scratch, 1, drive + at, saved + at, state, latest, 0
        )
    copy(kept, latest, pitch)
    return bits


@kernel
def recurrent_backward(job: Any, index: int, count: int, spaces: Any, gradients: Any) -> None:
    """Take the neurons of `count` samples back through time, given their outputs' gradients."""
    stage, zero, one = stage_at(job.stages, index), np.int64(0), np.int64(1)
    pitch, grad_constants = stage.pitch, gradients + stage.constant_gradient_at
    # The product has one entry, a block in which each sample stands for a step.
    entry, grad_drives = as_ints(spaces + stage.feedback_at), spaces + (stage.feedback_at + LANES)
    entry[0], entry[1], grad_latest = 0, 1, grad_drives + count * pitch
    weights = floats_at(addresses_at(job.transposed_weights, 2 * index)[FEEDBACK])
    lists = entry, zero, one, entry, spaces + stage.feedback_at
    block = grad_drives, pitch, stage.channels, PANEL
    product = Product(grad_latest, pitch, zero, count, weights, stage.channels, *lists, *block)
    for step in range(stage.steps - 1, -2, -1):
        for member in range(count):
            scratch, own = spaces + member * job.scratch_size, grad_latest + member * pitch
            grad_state, at = spare_state(job, scratch) + stage.state_at, step * pitch
            kept, history = grad_state + stage.variables * pitch, scratch + (stage.history_at + at)
            if step == stage.steps - 1:
                copy(own, kept, pitch)
            if step < 0:
                copy(kept, own, pitch)
            elif step < first_step(stage, zero, zero, scratch):
                clear(grad_drives + member * pitch, pitch)
            else:
                add(own, scratch + (stage.output_gradient_at + at), pitch)
                call_neurons(
                    stage.backward, stage, scratch, 1, history, own, grad_state, grad_constants, 0
                )
                copy(grad_drives + member * pitch, history, pitch)
        if step >= 0:
            drive_from_blocks(product)


@kernel
def add_feedback_gradient(
    stage: Any, scratch: Any, steps: int, output: Any, grad_drive: Any, target: Any
) -> None:
    """Add to the weights' gradient, from each step's output and the next drive's gradient."""
    for at in range(0, steps * stage.pitch, stage.pitch):
        gradient_from_events(_product(stage, scratch, output + at, target, grad_drive + at))
