"""One pixel's neurons, forward and backward through time, one vector of channels at a time.

After a spike the voltage is `voltage * reset_scale - drop`, where `reset_scale` is 0 for a reset
to zero and 1 for a reset by subtraction.
"""

from math import inf, pi
from typing import Any

from spiking.nn.cpu.layout import BIAS, CURRENT_DECAY, DECAY, RESET_DROP, THRESHOLD
from spiking.nn.cpu.vectors import add_to, kernel, load, multiply_add, prefetch, store
from spiking.nn.surrogates import SHAPES
from spiking.utils.simd import LANES, maximum, minimum, splat, where

_ATAN, _FAST_SIGMOID, _TRIANGLE, _BOXCAR = map(
    SHAPES.index, ("atan", "fast_sigmoid", "triangle", "boxcar")
)


@kernel
def _after_reset(voltage: Any, threshold: Any, reset_scale: Any, drop: Any) -> Any:
    return where(voltage > threshold, voltage * reset_scale - drop, voltage)


@kernel
def _slope(shape: int, sharpness: Any, excess: Any) -> Any:
    zero, one, half = splat(0), splat(1), splat(0.5)
    scaled = sharpness * excess
    if shape == _ATAN:
        return half * sharpness / multiply_add(splat(pi * pi / 4) * scaled, scaled, one)
    distance = maximum(scaled, zero - scaled)
    if shape == _FAST_SIGMOID:
        return one / ((one + distance) * (one + distance))
    if shape == _TRIANGLE:
        return sharpness * maximum(one - distance, zero)
    if shape == _BOXCAR:
        return where(half > distance, sharpness, zero)
    # There is no vector exp: take a short series for exp(d / 32), and square it five times.
    part = minimum(distance, splat(40)) * splat(1 / 32)
    exponential = one + part * (one + part * (half + part * (splat(1 / 6) + part * splat(1 / 24))))
    for _ in range(5):
        exponential = exponential * exponential
    return sharpness * exponential / ((one + exponential) * (one + exponential))


@kernel
def integrate_and_fire(
    stage: Any,
    constants: Any,
    steps: int,
    drive: Any,
    voltages: Any,
    state: Any,
    output: Any,
    accumulates: bool,
) -> Any:
    """Compute the pre-reset `voltages` (which may alias `drive`), and advance `state`.

    The scaled output is written or added to `output`. Returns its sum in each lane.
    """
    pitch, fires, has_current = stage.pitch, stage.fires, stage.has_current
    end, current_offset = steps * pitch, stage.height * stage.columns * pitch
    subtracts, pixel_size = stage.subtracts, stage.steps * pitch
    zero, scale, reset_scale = splat(0), splat(stage.pool_scale), splat(subtracts)
    spikes = zero
    for column in range(0, pitch, LANES):
        bias = load(constants + (BIAS * pitch + column))
        decay = load(constants + (DECAY * pitch + column))
        current_decay = load(constants + (CURRENT_DECAY * pitch + column))
        threshold = load(constants + (THRESHOLD * pitch + column))
        drop = load(constants + (RESET_DROP * pitch + column))
        voltage = load(state + column)
        current = load(state + (current_offset + column)) if has_current else zero
        limit = splat(inf)  # the state's voltage has already been reset
        at = column
        while at < end:
            prefetch(drive + (at + pixel_size))
            current = multiply_add(current_decay, current, load(drive + at) + bias)
            if subtracts:
                voltage = where(voltage > limit, voltage - drop, voltage)
                voltage = multiply_add(decay, voltage, current)
            else:
                # Selecting after the multiply-add shortens the dependency chain between steps.
                voltage = where(voltage > limit, current, multiply_add(decay, voltage, current))
            store(voltages + at, voltage)
            result = where(voltage > threshold, scale, zero) if fires else voltage * scale
            spikes, limit = spikes + result, threshold
            store(output + at, load(output + at) + result if accumulates else result)
            at += pitch
        store(state + column, _after_reset(voltage, threshold, reset_scale, drop))
        if has_current:
            store(state + (current_offset + column), current)
    return spikes


@kernel
def backpropagate(
    stage: Any,
    constants: Any,
    steps: int,
    voltages: Any,
    output_gradient: Any,
    output_scale: float,
    spike_gradient: float,
    state_gradient: Any,
    drive_gradient: Any,
    constant_gradient: Any,
) -> None:
    """Fill `drive_gradient`, and propagate `state_gradient` from the last step to the first."""
    pitch, fires, has_current, shape = stage.pitch, stage.fires, stage.has_current, stage.surrogate
    last, current_offset = (steps - 1) * pitch, stage.height * stage.columns * pitch
    zero, sharpness, reset_scale = splat(0), splat(stage.sharpness), splat(stage.subtracts)
    scale, per_spike = splat(output_scale), splat(spike_gradient)
    for column in range(0, pitch, LANES):
        decay = load(constants + (DECAY * pitch + column))
        current_decay = load(constants + (CURRENT_DECAY * pitch + column))
        threshold = load(constants + (THRESHOLD * pitch + column))
        grad_voltage = load(state_gradient + column)
        grad_current = load(state_gradient + (current_offset + column)) if has_current else zero
        grad_bias = grad_excess = zero
        # Each decay is applied one step late, in a multiply-add, to shorten the dependency chain.
        leak = current_leak = splat(1)
        at = last + column
        while at >= 0:
            prefetch(voltages + (at + stage.steps * pitch))
            voltage = load(voltages + at)
            grad_output = multiply_add(load(output_gradient + at), scale, per_spike)
            if fires:
                grad_output = grad_output * _slope(shape, sharpness, voltage - threshold)
            grad_voltage = multiply_add(
                where(voltage > threshold, reset_scale * leak, leak), grad_voltage, grad_output
            )
            grad_current = multiply_add(current_leak, grad_current, grad_voltage)
            store(drive_gradient + at, grad_current)
            grad_bias, grad_excess = grad_bias + grad_current, grad_excess + grad_output
            leak, current_leak = decay, current_decay
            at -= pitch
        store(state_gradient + column, grad_voltage * decay)
        if has_current:
            store(state_gradient + (current_offset + column), grad_current * current_decay)
        add_to(constant_gradient + (BIAS * pitch + column), grad_bias)
        add_to(constant_gradient + (THRESHOLD * pitch + column), zero - grad_excess)


@kernel
def add_decay_gradients(
    stage: Any,
    constants: Any,
    voltages: Any,
    first_state: Any,
    last_state_gradient: Any,
    drive_gradient: Any,
    constant_gradient: Any,
) -> None:
    """The gradients of both decays. Currents are not stored, but follow from the voltages."""
    pitch, has_current = stage.pitch, stage.has_current
    end, current_offset = stage.steps * pitch, stage.height * stage.columns * pitch
    zero, reset_scale = splat(0), splat(stage.subtracts)
    for column in range(0, pitch, LANES):
        decay = load(constants + (DECAY * pitch + column))
        current_decay = load(constants + (CURRENT_DECAY * pitch + column))
        threshold = load(constants + (THRESHOLD * pitch + column))
        drop = load(constants + (RESET_DROP * pitch + column))
        voltage = load(first_state + column)
        current = load(first_state + (current_offset + column)) if has_current else zero
        at_end = load(last_state_gradient + (current_offset + column)) if has_current else zero
        grad_decay = grad_current_decay = zero
        for at in range(column, end, pitch):
            grad_current = load(drive_gradient + at)
            is_last = at + pitch >= end
            later = at_end if is_last else current_decay * load(drive_gradient + (at + pitch))
            grad_decay = grad_decay + (grad_current - later) * voltage
            grad_current_decay = grad_current_decay + grad_current * current
            current = load(voltages + at) - decay * voltage
            voltage = _after_reset(load(voltages + at), threshold, reset_scale, drop)
        add_to(constant_gradient + (DECAY * pitch + column), grad_decay)
        add_to(constant_gradient + (CURRENT_DECAY * pitch + column), grad_current_decay)
