"""The kernel's entry point, which takes one sample at a time through every stage."""

from typing import Any

import numpy as np

from spiking.nn.cpu.backward import chain_input_gradient, stage_backward, start_stage
from spiking.nn.cpu.feedback import recurrent_backward
from spiking.nn.cpu.forward import outputs_of, stage_forward
from spiking.nn.cpu.input_lists import scan_input
from spiking.nn.cpu.job import (
    BIAS,
    CHAIN_INPUT,
    FIRST_CONSTANT,
    OUTPUT_SCALE,
    addresses_at,
    call_neurons,
    job_at,
    spare_state,
    stage_at,
)
from spiking.nn.cpu.planes import clear_borders
from spiking.nn.cpu.vectors import clear, copy, floats_at, inlined, kernel


@kernel
def _broadcast_constants(job: Any, stage: Any, constants: Any) -> None:
    """Expand constants to one per channel. Padding channels repeat the last, but output nothing."""
    addresses = addresses_at(job.addresses, stage.first_tensor)
    per_channel = addresses_at(job.per_channel, stage.first_tensor)
    for channel in range(stage.pitch):
        constants[OUTPUT_SCALE * stage.pitch + channel] = stage.pool_scale * (
            channel < stage.channels
        )
    for row in range(BIAS + (addresses[BIAS] == 0), FIRST_CONSTANT + stage.constants):
        for channel in range(stage.pitch):
            at = min(channel, stage.channels - 1) * per_channel[row]
            constants[row * stage.pitch + channel] = floats_at(addresses[row])[at]


@kernel
def _stays_at_rest(stage: Any, scratch: Any, state: Any) -> bool:
    """Whether one step with no input leaves the state and the output at zero."""
    drive, output = scratch + stage.history_at, scratch + stage.temporary_at
    clear(drive, stage.pitch)
    for variable in range(stage.variables):
        clear(state + variable * stage.variable_size, stage.pitch)
    moves = call_neurons(stage.forward, stage, scratch, 1, drive, drive, state, output, 0) != 0
    for variable in range(stage.variables):
        for channel in range(stage.channels):
            moves |= state[variable * stage.variable_size + channel] != 0
    return not moves


@kernel
def _load_state(states: int, offset: int, state: Any, size: int) -> None:
    if states:
        copy(state, floats_at(states) + offset, size)
    else:
        clear(state, size)


@inlined
def _prepare(job: Any, scratch: Any) -> None:
    for index in range(job.stage_count):
        stage = stage_at(job.stages, index)
        _broadcast_constants(job, stage, scratch + stage.constants_at)
        clear_borders(stage, scratch)
        may_skip = job.skips_silent != 0 and stage.rests != 0
        scratch[stage.skips_at] = may_skip and _stays_at_rest(
            stage, scratch, spare_state(job, scratch)
        )


@inlined
def _forward(job: Any, sample: int, scratch: Any) -> None:
    state_at, is_replay = sample * job.state_size, job.gradients != 0
    state = spare_state(job, scratch) if is_replay else floats_at(job.last_states) + state_at
    _load_state(job.first_states, state_at, state, job.state_size)
    inputs = outputs_of(job, np.int64(CHAIN_INPUT), sample, scratch)
    scan_input(stage_at(job.stages, 0), inputs, scratch, job.skips_silent != 0)
    for index in range(job.stage_count):
        stage_forward(job, index, sample, scratch, state)
    if is_replay:
        _load_state(job.last_states, state_at, state, job.state_size)


@inlined
def _backward(job: Any, first: int, count: int, spaces: Any, gradients: Any) -> None:
    """Take `count` replayed samples back through the stages, each in its own scratch space."""
    for index in range(job.stage_count - 1, -1, -1):
        stage = stage_at(job.stages, index)
        for member in range(count):
            scratch = spaces + member * job.scratch_size
            start_stage(job, index, first + member * job.workers, scratch)
        if stage.has_feedback:
            recurrent_backward(job, index, count, spaces, gradients)
        for member in range(count):
            scratch = spaces + member * job.scratch_size
            stage_backward(job, index, first + member * job.workers, scratch, gradients)
    for member in range(count):
        sample, scratch = first + member * job.workers, spaces + member * job.scratch_size
        if job.input_gradients:
            chain_input_gradient(job, sample, scratch)
        if job.state_gradients:
            target = floats_at(job.state_gradients) + sample * job.state_size
            copy(target, spare_state(job, scratch), job.state_size)


def run_worker(job_address: int, worker: int) -> None:
    """Run every `workers`-th sample of a `Job`: backward if it has gradients, else forward."""
    job = job_at(job_address)
    spaces = floats_at(job.scratch) + worker * job.group * job.scratch_size
    for member in range(job.group):
        _prepare(job, spaces + member * job.scratch_size)
    gradients = floats_at(job.gradients) + worker * job.gradient_size
    if job.gradients:
        clear(gradients, job.gradient_size)
    for first in range(worker, job.samples, job.workers * job.group):
        count = min(job.group, (job.samples - first - 1) // job.workers + 1)
        for member in range(count):
            _forward(job, first + member * job.workers, spaces + member * job.scratch_size)
        if job.gradients:
            _backward(job, first, count, spaces, gradients)
