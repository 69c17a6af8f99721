"""A dense layer of neurons that also hear their own last output, one step at a time.

That output is kept after the neurons' variables in the state.
"""

from typing import Any

import numpy as np

from spiking.nn.cpu.job import call_neurons
from spiking.nn.cpu.products import Product, drive_from_events, gradient_from_events
from spiking.nn.cpu.vectors import add, as_ints, copy, kernel, load, store_nonzero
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
    return Product(
        result,
        pitch,
        zero,
        one,
        matrix,
        bounds,
        zero,
        one,
        offsets,
        values,
        vector,
        zero,
        zero,
        zero,
    )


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
def recurrent_backward(
    stage: Any,
    scratch: Any,
    transposed: Any,
    steps: int,
    saved: Any,
    grad_output: Any,
    grad_state: Any,
    grad_constants: Any,
) -> None:
    pitch, heard = stage.pitch, scratch + stage.temporary_at
    grad_latest = grad_state + stage.variables * pitch
    for at in range((steps - 1) * pitch, -1, -pitch):
        add(grad_latest, grad_output + at, pitch)
        arguments = saved + at, grad_latest, grad_state, grad_constants
        call_neurons(stage.backward, stage, scratch, 1, *arguments, 0)
        copy(heard, saved + at, pitch)
        for channel in range(stage.channels, pitch):  # padding channels have no weights
            heard[channel] = 0
        drive_from_events(_product(stage, scratch, heard, transposed, grad_latest))


@kernel
def add_feedback_gradient(
    stage: Any, scratch: Any, steps: int, output: Any, grad_drive: Any, target: Any
) -> None:
    """Add to the weights' gradient, from each step's output and the next drive's gradient."""
    for at in range(0, steps * stage.pitch, stage.pitch):
        gradient_from_events(_product(stage, scratch, output + at, target, grad_drive + at))
