"""A worker's share of a batch, one sample at a time through every stage.

A sample's activity stays in the worker's scratch space, and so in cache. Nothing is kept for the
backward pass, which replays each sample first.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from spiking.lanes import LANES, splat
from spiking.nn.cpu.layout import (
    CONSTANTS,
    FIRST_CONSTANT,
    RESET_DROP,
    STAGE,
    STAGE_ADDRESSES,
    THRESHOLD,
    WEIGHTS,
    padded,
)
from spiking.nn.cpu.neurons import add_decay_gradients, backpropagate, integrate_and_fire
from spiking.nn.cpu.products import list_events
from spiking.nn.cpu.synapses import add_input_gradient, add_weight_gradient, gather_drive
from spiking.nn.cpu.vectors import (
    as_ints,
    clear,
    copy,
    floats_at,
    instruction,
    kernel,
    store,
)


class Job(NamedTuple):
    """Sizes and addresses, each of a buffer with a row per sample or per worker. Zero is none."""

    workers: int
    samples: int
    stage_count: int
    stages: int
    addresses: int
    scratch: int
    scratch_size: int
    state_size: int
    inputs: int
    first_states: int
    # Written by the forward pass. The backward pass finds their gradients here.
    outputs: int
    output_size: int
    last_states: int
    rates: int
    # For the backward pass alone.
    transposed_weights: int = 0
    learns_decay: int = 0
    input_gradients: int = 0
    state_gradients: int = 0
    gradients: int = 0
    gradient_size: int = 0


_JOB = np.dtype([(name, np.int64) for name in Job._fields])
_padded = kernel(padded)


@instruction(from_dtype(_JOB), types.int64)
def _job_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.ArrayType(ir.IntType(8), _JOB.itemsize).as_pointer())


@instruction(from_dtype(STAGE), types.int64, types.int64)
def _stage_at(builder: Any, table: Any, index: Any) -> Any:
    rows = builder.inttoptr(table, ir.ArrayType(ir.IntType(8), STAGE.itemsize).as_pointer())
    return builder.gep(rows, [index])


@instruction(types.CPointer(types.int64), types.int64, types.int64)
def _addresses_at(builder: Any, table: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(table, ir.IntType(64).as_pointer()), [index])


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


@kernel
def _pooled_at(stage: Any, y: int, x: int) -> int:
    """The offset of the output that pixel (x, y) feeds, or -1 past the last whole block."""
    pool = stage.pool
    if pool == 1:
        return (y * stage.columns + x) * stage.steps * stage.width
    rows, columns = stage.height // pool, stage.columns // pool
    if y >= rows * pool or x >= columns * pool:
        return -1
    return (y // pool * columns + x // pool) * stage.steps * stage.width


@kernel
def _stage_forward(
    stage: Any, addresses: Any, inputs: Any, scratch: Any, state: Any, outputs: Any, keeps: bool
) -> float:
    """Run one stage, and return its firing rate. If it `keeps` the voltages, it can be undone."""
    first_event = as_ints(scratch + stage.first_event_at)
    listed = list_events(stage, inputs, scratch + stage.events_at, first_event)
    first_event[stage.in_height * stage.in_width + 1] = listed
    weights, constants = floats_at(addresses[WEIGHTS]), scratch + stage.constants_at
    subtracts = addresses[FIRST_CONSTANT + RESET_DROP] != 0
    spikes, pool, spare = splat(0), stage.pool, scratch + stage.spare_at
    for y in range(stage.height):
        for x in range(stage.columns):
            pixel_at = (y * stage.columns + x) * stage.width
            drive = scratch + (stage.voltages_at + keeps * pixel_at * stage.steps)
            gather_drive(stage, y, x, inputs, listed, scratch, weights, drive)
            output_at = _pooled_at(stage, y, x)
            output = outputs + output_at if output_at >= 0 else spare
            adds = pool > 1 and output_at >= 0 and (y % pool > 0 or x % pool > 0)
            spikes = spikes + integrate_and_fire(
                stage, constants, subtracts, drive, state + pixel_at, output, adds
            )
    store(spare, spikes)
    total = 0.0
    for lane in range(LANES):
        total += spare[lane]
    return total / (stage.pool_scale * _neuron_steps(stage))


@kernel
def _neuron_steps(stage: Any) -> int:
    return stage.steps * stage.height * stage.columns * stage.channels


@kernel
def _sample_inputs(job: Any, first: Any, sample: int) -> Any:
    size = first.in_height * first.in_width * first.steps * first.in_pitch
    return floats_at(job.inputs) + sample * size


@kernel
def _sample_forward(job: Any, sample: int, scratch: Any, state: Any, replays: bool) -> None:
    _start_from(job.first_states, sample * job.state_size, state, job.state_size)
    inputs = _sample_inputs(job, _stage_at(job.stages, 0), sample)
    for index in range(job.stage_count):
        stage = _stage_at(job.stages, index)
        outputs = scratch + stage.output_at
        if index == job.stage_count - 1 and not replays:
            outputs = floats_at(job.outputs) + sample * job.output_size
        addresses = _addresses_at(job.addresses, index * STAGE_ADDRESSES)
        rate = _stage_forward(
            stage, addresses, inputs, scratch, state + stage.state_at, outputs, replays
        )
        if not replays:
            floats_at(job.rates)[index * job.samples + sample] = rate
        inputs = outputs


@kernel
def _stage_backward(job: Any, index: int, sample: int, scratch: Any, gradients: Any) -> None:
    stage = _stage_at(job.stages, index)
    in_pixels = stage.in_height * stage.in_width
    input_size = in_pixels * stage.steps * _padded(stage.in_channels)
    if index:
        inputs = scratch + _stage_at(job.stages, index - 1).output_at
        by_inputs = scratch + _stage_at(job.stages, index - 1).output_gradient_at
    else:
        inputs = _sample_inputs(job, stage, sample)
        by_inputs = floats_at(job.input_gradients) + sample * input_size
    passes_on = index > 0 or job.input_gradients != 0
    if passes_on:
        clear(by_inputs, input_size)
    by_outputs = scratch + stage.output_gradient_at
    if index == job.stage_count - 1:
        by_outputs = floats_at(job.outputs) + sample * job.output_size
    by_spike = floats_at(job.rates)[index * job.samples + sample] / _neuron_steps(stage)

    listed = as_ints(scratch + stage.first_event_at)[in_pixels + 1] != 0
    subtracts = (
        _addresses_at(job.addresses, index * STAGE_ADDRESSES)[FIRST_CONSTANT + RESET_DROP] != 0
    )
    transposed = _addresses_at(job.transposed_weights, index)[0]
    constants, by_drive = scratch + stage.constants_at, scratch + stage.spare_at
    by_constants = gradients + stage.constant_gradient_at
    by_weights = gradients + stage.weight_gradient_at
    for y in range(stage.height):
        for x in range(stage.columns):
            pixel_at = (y * stage.columns + x) * stage.width
            state_at = sample * job.state_size + stage.state_at + pixel_at
            voltages = scratch + (stage.voltages_at + pixel_at * stage.steps)
            output_at = _pooled_at(stage, y, x)
            backpropagate(
                stage,
                constants,
                subtracts,
                voltages,
                by_outputs + max(output_at, 0),
                stage.pool_scale if output_at >= 0 else 0.0,
                by_spike,
                scratch + (job.scratch_size - job.state_size + stage.state_at + pixel_at),
                by_drive,
                by_constants,
            )
            if job.learns_decay:
                first = floats_at(job.first_states) + state_at
                by_last = floats_at(job.last_states) + state_at
                add_decay_gradients(
                    stage, constants, subtracts, voltages, first, by_last, by_drive, by_constants
                )
            if stage.has_synapses:
                add_weight_gradient(stage, y, x, inputs, listed, scratch, by_weights, by_drive)
            if passes_on:
                add_input_gradient(stage, y, x, floats_at(transposed), by_inputs, by_drive)


def run_share(job_address: int, worker: int) -> None:
    """Do every `workers`-th sample of a `Job`: backward if it has gradients, else forward."""
    job = _job_at(job_address)
    scratch = floats_at(job.scratch) + worker * job.scratch_size
    for index in range(job.stage_count):
        stage = _stage_at(job.stages, index)
        _spread_constants(
            stage,
            _addresses_at(job.addresses, index * STAGE_ADDRESSES),
            scratch + stage.constants_at,
        )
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
        _sample_forward(job, sample, scratch, state, goes_back)
        if goes_back:
            _start_from(job.last_states, state_at, state, job.state_size)
            for index in range(job.stage_count - 1, -1, -1):
                _stage_backward(job, index, sample, scratch, gradients)
            if job.state_gradients:
                copy(floats_at(job.state_gradients) + state_at, state, job.state_size)
