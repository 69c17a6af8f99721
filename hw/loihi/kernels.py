"""The simulator's compiled loop, and one step of each kind of neuron in `hw.loihi.neurons`."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import int32, int64, uint64

from hw.loihi import neurons as chip
from hw.loihi.neurons import DECAY_UNIT, FRACTION_BITS, MAX_STATE

_LIF, _ADAPTIVE, _RESONATOR, _SIGMA_DELTA, _GRADED = range(5)
_MAX_DRIVE = chip.LIF.max_drive
_State = tuple[np.ndarray, np.ndarray, np.ndarray]


class Connectivity(NamedTuple):
    """Input pixel `p` reaches output pixel `targets[i]` through `weights[taps[i]]`, for `i` from
    `starts[p]` to `starts[p + 1]`. A dense layer has one pixel and one tap."""

    starts: np.ndarray
    targets: np.ndarray
    taps: np.ndarray
    weights: np.ndarray  # (tap, input channel, output channel within the group)
    first_outputs: np.ndarray  # for each input channel, where its group's outputs start
    fan_outs: np.ndarray  # (tap, input channel) counts of non-zero weights
    feedback: np.ndarray  # (source, target) recurrent weights, or none
    loop_fan_outs: np.ndarray  # for each source, its count of non-zero recurrent weights


class Constants(NamedTuple):
    """Any kind of neuron in one type. The threshold has the state's fractional bits."""

    kind: int
    threshold: int
    voltage_decay: int = 0
    current_decay: int = 0
    rise_decay: int = 0
    jump: int = 0
    cos: int = 0
    sin: int = 0
    shift: int = 0

    @classmethod
    def of(cls, model: chip.ChipNeurons) -> "Constants":
        threshold = int(model.vth) << model.fraction_bits
        match model:
            case chip.LIF(du, dv):
                found = cls(_LIF, threshold, DECAY_UNIT - dv, DECAY_UNIT - du - 1)
            case chip.AdaptiveLIF(dv, dtheta, jump):
                kept = DECAY_UNIT - dtheta
                found = cls(_ADAPTIVE, threshold, DECAY_UNIT - dv, rise_decay=kept, jump=jump)
            case chip.ResonateAndFire(cos, sin):
                found = cls(_RESONATOR, threshold, cos=cos, sin=sin)
            case chip.SigmaDelta(shift):
                found = cls(_SIGMA_DELTA, threshold, shift=shift)
            case chip.GradedLIF(shift):
                found = cls(_GRADED, threshold, shift=shift)
        return cls(*map(int, found))


@njit(cache=True, nogil=True, error_model="numpy")
def run_layer(
    indices: np.ndarray,
    values: np.ndarray,
    input_steps: int,
    step_size: int,
    connectivity: Connectivity,
    sum_wraps: bool,
    bias: np.ndarray,
    constants: Constants,
    spikes: np.ndarray,
) -> tuple[int, int, int]:
    """`indices` are the ascending flat indices of the non-zero inputs, which hold `values`."""
    starts, targets, taps, weights, first_outputs, fan_outs, feedback, loop_fan_outs = connectivity
    count, steps, neurons = spikes.shape
    _, channels, group_outputs = weights.shape
    flat_weights = weights.ravel()
    drive = np.zeros(neurons, np.int32)
    state = np.empty(neurons, np.int32), np.empty(neurons, np.int32), np.empty(neurons, np.int32)
    event = operations = overflows = saturations = 0
    for window in range(count):
        drive[:] = state[0][:] = state[1][:] = state[2][:] = 0
        for step in range(steps):
            start = (window * input_steps + step) * step_size
            end = start + step_size if step < input_steps else 0
            while event < len(indices) and indices[event] < end:
                pixel, channel = divmod(indices[event] - start, channels)
                value = values[event]
                for link in range(starts[pixel], starts[pixel + 1]):
                    # Unsigned indices cannot wrap around, which lets the loop be vectorised.
                    first = uint64(targets[link] + first_outputs[channel])
                    row = uint64((taps[link] * channels + channel) * group_outputs)
                    for output in range(uint64(group_outputs)):
                        drive[first + output] += value * flat_weights[row + output]
                    operations += fan_outs[taps[link], channel]
                event += 1
            fired = spikes[window, step]
            if constants.kind == _LIF:
                counts = _step_lif(drive, sum_wraps, bias, constants, state, fired)
            elif constants.kind == _ADAPTIVE:
                counts = _step_adaptive(drive, sum_wraps, bias, constants, state, fired)
            elif constants.kind == _RESONATOR:
                counts = _step_resonator(drive, sum_wraps, constants, state, fired)
            else:
                counts = _step_graded(drive, sum_wraps, bias, constants, state, fired)
            overflows += counts[0]
            saturations += counts[1]
            for source in range(len(feedback)):
                if fired[source]:
                    for target in range(neurons):
                        drive[target] += int32(fired[source]) * feedback[source, target]
                    operations += loop_fan_outs[source]
    return operations, overflows, saturations


# Each step empties `drive`, fills `fired`, and returns its overflows and its saturations.


@njit(inline="always")
def _step_lif(
    drive: np.ndarray,
    sum_wraps: bool,
    bias: np.ndarray,
    constants: Constants,
    state: _State,
    fired: np.ndarray,
) -> tuple[int, int]:
    current, voltage, _ = state
    overflows = saturations = 0
    for neuron in range(len(drive)):
        summed, drive[neuron] = int64(drive[neuron]), 0
        u, overflowed = _charged(current[neuron], constants.current_decay, summed, sum_wraps)
        v = int32(_decayed(voltage[neuron], constants.voltage_decay) + u + bias[neuron])
        clamped = _clamped(v)
        fired[neuron] = fires = clamped > constants.threshold
        current[neuron], voltage[neuron] = u, 0 if fires else clamped
        overflows += overflowed
        saturations += clamped != v
    return overflows, saturations


@njit(inline="always")
def _step_adaptive(
    drive: np.ndarray,
    sum_wraps: bool,
    bias: np.ndarray,
    constants: Constants,
    state: _State,
    fired: np.ndarray,
) -> tuple[int, int]:
    voltage, refractory, rise = state
    overflows = saturations = 0
    for neuron in range(len(drive)):
        summed, drive[neuron] = int64(drive[neuron]), 0
        u, overflowed = _charged(int32(0), 0, summed, sum_wraps)
        v = int32(_decayed(voltage[neuron], constants.voltage_decay) + u + bias[neuron])
        voltage[neuron] = clamped = _clamped(v)
        r = _decayed(refractory[neuron], constants.voltage_decay)
        risen = _decayed(rise[neuron], constants.rise_decay)
        theta = constants.threshold + 1 + risen
        fired[neuron] = fires = clamped - r >= theta
        refractory[neuron], rise[neuron] = r + 2 * theta * fires, risen + constants.jump * fires
        overflows += overflowed
        saturations += clamped != v
    return overflows, saturations


@njit(inline="always")
def _step_resonator(
    drive: np.ndarray, sum_wraps: bool, constants: Constants, state: _State, fired: np.ndarray
) -> tuple[int, int]:
    real, imag, _ = state
    cos, sin = constants.cos, constants.sin
    overflows = saturations = 0
    for neuron in range(len(drive)):
        summed, drive[neuron] = int64(drive[neuron]), 0
        pushed = int32(_received(summed, sum_wraps) << FRACTION_BITS)
        x = _decayed(real[neuron], cos) - _decayed(imag[neuron], sin)
        y = _decayed(real[neuron], sin) + _decayed(imag[neuron], cos) + pushed
        fired[neuron] = fires = _clamped(y) > constants.threshold
        real[neuron] = 0 if fires else _clamped(x)
        imag[neuron] = min(_clamped(y), constants.threshold)
        overflows += int(abs(summed) > _MAX_DRIVE)
        saturations += int(max(abs(x), abs(y)) > MAX_STATE)
    return overflows, saturations


@njit(inline="always")
def _step_graded(
    drive: np.ndarray,
    sum_wraps: bool,
    bias: np.ndarray,
    constants: Constants,
    state: _State,
    fired: np.ndarray,
) -> tuple[int, int]:
    total, sent, _ = state
    if constants.kind == _GRADED:
        total[:] = sent[:] = 0
    overflows = 0
    for neuron in range(len(drive)):
        summed, drive[neuron] = int64(drive[neuron]), 0
        total[neuron] += _received(summed, sum_wraps)
        change = int64(int32(max(int32(total[neuron] + bias[neuron]), 0) - sent[neuron]))
        change = change if abs(change) >= constants.threshold else int64(0)
        sent[neuron] += change
        fired[neuron] = change >> constants.shift
        overflows += int(max(abs(summed), abs(total[neuron])) > MAX_STATE)
    return overflows, 0


@njit(inline="always")
def _received(summed: int64, sum_wraps: bool) -> int64:
    """Only Lava's convolution limits its sum, to 24 bits."""
    return summed << 40 >> 40 if sum_wraps else summed


@njit(inline="always")
def _charged(current: int32, decay: int, summed: int64, sum_wraps: bool) -> tuple[int64, bool]:
    """The new current, which wraps once at 24 bits, and whether it or its input overflowed."""
    raw = int32(_decayed(current, decay) + (_received(summed, sum_wraps) << FRACTION_BITS))
    wraps = int64(raw <= -MAX_STATE - 1) - int64(raw > MAX_STATE + 1)
    return raw + wraps * 2 * (MAX_STATE + 1), (abs(summed) > _MAX_DRIVE) | (wraps != 0)


@njit(inline="always")
def _clamped(state: int32 | int64) -> int:
    return min(max(int(state), -MAX_STATE), MAX_STATE)


@njit(inline="always")
def _decayed(state: int32, decay: int) -> int64:
    """`state * decay / 4096`, rounded toward zero."""
    product = int64(state) * int32(decay)
    return (product + (product >> 63 & DECAY_UNIT - 1)) >> 12
