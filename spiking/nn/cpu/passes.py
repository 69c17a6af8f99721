"""The kernel's entry point, which takes one sample at a time through every stage."""

from typing import Any

import numpy as np

from spiking.nn.cpu.backward import chain_input_gradient, stage_backward
from spiking.nn.cpu.forward import stage_forward, stage_inputs
from spiking.nn.cpu.input_lists import scan_input
from spiking.nn.cpu.job import addresses_at, job_at, stage_at
from spiking.nn.cpu.layout import CONSTANTS, FIRST_CONSTANT, STAGE_ADDRESSES, THRESHOLD
from spiking.nn.cpu.vectors import clear, copy, floats_at, kernel


@kernel
def _broadcast_constants(stage: Any, addresses: Any, constants: Any) -> None:
    """Expand constants to one per channel. Padding channels get an infinite threshold."""
    for row in range(CONSTANTS):
        address = addresses[FIRST_CONSTANT + row]
        for channel in range(stage.pitch):
            value = np.inf if row == THRESHOLD else 0.0
            if address and channel < stage.channels:
                value = floats_at(address)[channel * (stage.per_channel_constants >> row & 1)]
            constants[row * stage.pitch + channel] = value


@kernel
def _load_state(states: int, offset: int, state: Any, size: int) -> None:
    if states:
        copy(state, floats_at(states) + offset, size)
    else:
        clear(state, size)


def run_worker(job_address: int, worker: int) -> None:
    """Run every `workers`-th sample of a `Job`: backward if it has gradients, else forward."""
    job = job_at(job_address)
    scratch = floats_at(job.scratch) + worker * job.scratch_size
    for index in range(job.stage_count):
        stage = stage_at(job.stages, index)
        addresses = addresses_at(job.addresses, index * STAGE_ADDRESSES)
        _broadcast_constants(stage, addresses, scratch + stage.constants_at)
    is_backward = job.gradients != 0
    gradients = floats_at(job.gradients) + worker * job.gradient_size
    if is_backward:
        clear(gradients, job.gradient_size)
    for sample in range(worker, job.samples, job.workers):
        state_at = sample * job.state_size
        state = floats_at(job.last_states) + state_at
        if is_backward:
            # The end of the scratch space holds the replay's state, and then its gradient.
            state = scratch + (job.scratch_size - job.state_size)
        _load_state(job.first_states, state_at, state, job.state_size)
        inputs = stage_inputs(job, np.int64(0), sample, scratch)
        scan_input(stage_at(job.stages, 0), inputs, scratch, job.skips_silent != 0)
        for index in range(job.stage_count):
            stage_forward(job, index, sample, scratch, state)
        if is_backward:
            _load_state(job.last_states, state_at, state, job.state_size)
            for index in range(job.stage_count - 1, -1, -1):
                stage_backward(job, index, sample, scratch, state, gradients)
            if job.input_gradients:
                chain_input_gradient(job, sample, scratch)
            if job.state_gradients:
                copy(floats_at(job.state_gradients) + state_at, state, job.state_size)
