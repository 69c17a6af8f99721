"""One pixel's neurons, forward and backward through time, a vector of channels at once.

After a spike the voltage is `voltage * kept - drop`, where `kept` is 0 for a reset to zero and 1
for a subtraction.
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
def _after_reset(voltage: Any, threshold: Any, kept: Any, drop: Any) -> Any:
    return where(voltage > threshold, voltage * kept - drop, voltage)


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
    growth = one + part * (one + part * (half + part * (splat(1 / 6) + part * splat(1 / 24))))
    for _ in range(5):
        growth = growth * growth
    return sharpness * growth / ((one + growth) * (one + growth))


@kernel
def integrate_and_fire(
    stage: Any,
    constants: Any,
    steps: int,
    drive: Any,
    voltages: Any,
    state: Any,
    output: Any,
    adds: bool,
) -> Any:
    """Turn `drive` into `voltages` before reset, which may be in its place, and advance `state`.

    The result, times the pooling scale, replaces `output` or `adds` to it. Returns the spike count.
    """
    width, fires, has_current = stage.width, stage.fires, stage.has_current
    end, to_currents = steps * width, stage.height * stage.columns * width
    subtracts, to_next = stage.subtracts, stage.steps * width
    zero, scale, kept = splat(0), splat(stage.pool_scale), splat(subtracts)
    spikes = zero
    for column in range(0, width, LANES):
        bias = load(constants + (BIAS * width + column))
        decay = load(constants + (DECAY * width + column))
        current_decay = load(constants + (CURRENT_DECAY * width + column))
        threshold = load(constants + (THRESHOLD * width + column))
        drop = load(constants + (RESET_DROP * width + column))
        voltage = load(state + column)
        current = load(state + (to_currents + column)) if has_current else zero
        limit = splat(inf)  # the state's voltage has already been reset
        at = column
        while at < end:
            prefetch(drive + (at + to_next))
            current = multiply_add(current_decay, current, load(drive + at) + bias)
            if subtracts:
                voltage = where(voltage > limit, voltage - drop, voltage)
                voltage = multiply_add(decay, voltage, current)
            else:
                # Resetting beside the leak, not before it, shortens what each step waits for.
                voltage = where(voltage > limit, current, multiply_add(decay, voltage, current))
            store(voltages + at, voltage)
            result = where(voltage > threshold, scale, zero) if fires else voltage * scale
            spikes, limit = spikes + result, threshold
            store(output + at, load(output + at) + result if adds else result)
            at += width
        store(state + column, _after_reset(voltage, threshold, kept, drop))
        if has_current:
            store(state + (to_currents + column), current)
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
    """Fill `drive_gradient`, and take `state_gradient` from the last step back to the start."""
    width, fires, has_current, shape = stage.width, stage.fires, stage.has_current, stage.surrogate
    last, to_currents = (steps - 1) * width, stage.height * stage.columns * width
    zero, sharpness, kept = splat(0), splat(stage.sharpness), splat(stage.subtracts)
    scale, per_spike = splat(output_scale), splat(spike_gradient)
    for column in range(0, width, LANES):
        decay = load(constants + (DECAY * width + column))
        current_decay = load(constants + (CURRENT_DECAY * width + column))
        threshold = load(constants + (THRESHOLD * width + column))
        by_voltage = load(state_gradient + column)
        by_current = load(state_gradient + (to_currents + column)) if has_current else zero
        by_bias = by_excess = zero
        # Each decay is applied a step late, inside a multiply-add, which shortens each step's wait.
        leak = current_leak = splat(1)
        at = last + column
        while at >= 0:
            prefetch(voltages + (at + stage.steps * width))
            voltage = load(voltages + at)
            by_output = multiply_add(load(output_gradient + at), scale, per_spike)
            if fires:
                by_output = by_output * _slope(shape, sharpness, voltage - threshold)
            by_voltage = multiply_add(
                where(voltage > threshold, kept * leak, leak), by_voltage, by_output
            )
            by_current = multiply_add(current_leak, by_current, by_voltage)
            store(drive_gradient + at, by_current)
            by_bias, by_excess = by_bias + by_current, by_excess + by_output
            leak, current_leak = decay, current_decay
            at -= width
        store(state_gradient + column, by_voltage * decay)
        if has_current:
            store(state_gradient + (to_currents + column), by_current * current_decay)
        add_to(constant_gradient + (BIAS * width + column), by_bias)
        add_to(constant_gradient + (THRESHOLD * width + column), zero - by_excess)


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
    width, has_current = stage.width, stage.has_current
    end, to_currents = stage.steps * width, stage.height * stage.columns * width
    zero, kept = splat(0), splat(stage.subtracts)
    for column in range(0, width, LANES):
        decay = load(constants + (DECAY * width + column))
        current_decay = load(constants + (CURRENT_DECAY * width + column))
        threshold = load(constants + (THRESHOLD * width + column))
        drop = load(constants + (RESET_DROP * width + column))
        voltage = load(first_state + column)
        current = load(first_state + (to_currents + column)) if has_current else zero
        at_end = load(last_state_gradient + (to_currents + column)) if has_current else zero
        by_decay = by_current_decay = zero
        for at in range(column, end, width):
            by_current = load(drive_gradient + at)
            is_last = at + width >= end
            later = at_end if is_last else current_decay * load(drive_gradient + (at + width))
            by_decay = by_decay + (by_current - later) * voltage
            by_current_decay = by_current_decay + by_current * current
            current = load(voltages + at) - decay * voltage
            voltage = _after_reset(load(voltages + at), threshold, kept, drop)
        add_to(constant_gradient + (DECAY * width + column), by_decay)
        add_to(constant_gradient + (CURRENT_DECAY * width + column), by_current_decay)
