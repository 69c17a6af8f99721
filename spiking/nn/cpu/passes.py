"""A worker's share of a batch, one sample at a time through every stage.

A sample's activity stays in the worker's scratch space, and so in cache. The backward pass replays
each sample first, from its input and from whatever drives were worth keeping.
"""

from typing import Any

import numpy as np

from spiking.nn.cpu.backward import chain_input_gradient, stage_backward
from spiking.nn.cpu.forward import stage_forward, stage_inputs
from spiking.nn.cpu.job import addresses_at, job_at, stage_at
from spiking.nn.cpu.layout import CONSTANTS, FIRST_CONSTANT, STAGE_ADDRESSES, THRESHOLD
from spiking.nn.cpu.strips import survey_input
from spiking.nn.cpu.vectors import clear, copy, floats_at, kernel


@kernel
def _spread_constants(stage: Any, addresses: Any, constants: Any) -> None:
    """Give each channel its own copy. Padding, like a neuron with no threshold, never fires."""
    for row in range(CONSTANTS):
        address = addresses[FIRST_CONSTANT + row]
        for channel in range(stage.width):
            value = np.inf if row == THRESHOLD else 0.0
            if address and channel < stage.channels:
                value = floats_at(address)[channel * (stage.per_channel_constants >> row & 1)]
            constants[row * stage.width + channel] = value


@kernel
def _start_from(states: int, offset: int, state: Any, size: int) -> None:
    if states:
        copy(state, floats_at(states) + offset, size)
    else:
        clear(state, size)


def run_share(job_address: int, worker: int) -> None:
    """Do every `workers`-th sample of a `Job`: backward if it has gradients, else forward."""
    job = job_at(job_address)
    scratch = floats_at(job.scratch) + worker * job.scratch_size
    for index in range(job.stage_count):
        stage, addresses = (
            stage_at(job.stages, index),
            addresses_at(job.addresses, index * STAGE_ADDRESSES),
        )
        _spread_constants(stage, addresses, scratch + stage.constants_at)
    goes_back = job.gradients != 0
    gradients = floats_at(job.gradients) + worker * job.gradient_size
    if goes_back:
        clear(gradients, job.gradient_size)
    for sample in range(worker, job.samples, job.workers):
        state_at = sample * job.state_size
        state = floats_at(job.last_states) + state_at
        if goes_back:
            # The end of the scratch space holds the replay's state, and then its gradient.
            state = scratch + (job.scratch_size - job.state_size)
        _start_from(job.first_states, state_at, state, job.state_size)
        inputs = stage_inputs(job, np.int64(0), sample, scratch)
        survey_input(stage_at(job.stages, 0), inputs, scratch, job.sleeps != 0)
        for index in range(job.stage_count):
            stage_forward(job, index, sample, scratch, state)
        if goes_back:
            _start_from(job.last_states, state_at, state, job.state_size)
            for index in range(job.stage_count - 1, -1, -1):
                stage_backward(job, index, sample, scratch, state, gradients)
            if job.input_gradients:
                chain_input_gradient(job, sample, scratch)
            if job.state_gradients:
                copy(floats_at(job.state_gradients) + state_at, state, job.state_size)
