"""An event-driven simulator of Loihi 2, bit-exact with Lava's fixed-point simulator.

The chip delays each layer by one step, which only shifts spikes in time. Here that is left out.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import int32, int64, uint64
from numpy.typing import ArrayLike

from hw.loihi.chip import DECAY_UNIT, FRACTION_BITS, MAX_DRIVE, MAX_STATE, ChipLayer, ChipNetwork
from spiking.nn.parts import Convolution, Dense


class Activity(NamedTuple):
    """One layer's result. `spikes` is boolean, of shape `(window, time, *shape)`.

    `operations` counts synaptic events on non-zero weights. `overflows` counts the neuron steps
    whose summed input exceeded 16 bits or whose current wrapped, and `saturations` those whose
    voltage was clamped. All three include the steps after a window in which delays drain.
    """

    spikes: np.ndarray
    operations: int
    overflows: int
    saturations: int


class _Connectivity(NamedTuple):
    """Input pixel `p` reaches output pixel `targets[i]` through `weights[taps[i]]`, for `i` from
    `starts[p]` to `starts[p + 1]`. A dense layer has one pixel and one tap."""

    starts: np.ndarray
    targets: np.ndarray
    taps: np.ndarray
    weights: np.ndarray  # (tap, input channel, output channel within the group)
    first_outputs: np.ndarray  # for each input channel, where its group's outputs start
    fan_outs: np.ndarray  # (tap, input channel) counts of non-zero weights


class Simulator:
    """Simulates a quantised network. It is thread-safe.

    Parameters
    ----------
    network : ChipNetwork

    Examples
    --------
    >>> output_spikes = Simulator(quantise(network)).run(windows)[-1].spikes
    """

    def __init__(self, network: ChipNetwork) -> None:
        self.network = network
        pairs = zip(network.layers, network.input_shapes, strict=True)
        self._connectivities = [_connectivity(layer, source) for layer, source in pairs]

    def run(self, windows: ArrayLike) -> list[Activity]:
        """Run a batch of windows, each from rest.

        Parameters
        ----------
        windows : integer array of shape (window, time, *input_shape)

        Returns
        -------
        list of Activity
            One per layer.
        """
        activities, inputs = [], self.network.checked(windows)
        for index in range(len(self.network.layers)):
            activity = self.run_layer(index, inputs, self.network.steps + self.network.drain_steps)
            inputs = activity.spikes
            activities.append(activity._replace(spikes=inputs[:, : self.network.steps]))
        return activities

    def run_layer(self, index: int, inputs: np.ndarray, steps: int | None = None) -> Activity:
        """Run one layer, on validated windows or on the previous layer's spikes.

        If `steps` is given, the input is padded to that length with empty steps.
        """
        layer, (count, given) = self.network.layers[index], inputs.shape[:2]
        source, steps = _delayed_copies(inputs, layer.delay.steps), steps or given
        source = source.reshape(count, given, *self.network.input_shapes[index])
        # Channels go last, so that a message adds to neighbouring neurons.
        messages = np.ascontiguousarray(np.moveaxis(source, 2, -1)).ravel()
        indices = np.flatnonzero(messages.astype(bool, copy=False))
        spikes = np.empty((count, steps, layer.neurons), bool)
        bias = np.tile(layer.bias.astype(np.int32), layer.neurons // layer.shape[0])
        totals = _run_layer(
            indices,
            messages[indices].astype(np.int32),
            given,
            math.prod(source.shape[2:]),
            self._connectivities[index],
            isinstance(layer.synapses, Convolution),
            bias << FRACTION_BITS,
            DECAY_UNIT - int(layer.du) - 1,
            DECAY_UNIT - int(layer.dv),
            int(layer.vth) << FRACTION_BITS,
            spikes,
        )
        channels_last = spikes.reshape(count, steps, *layer.shape[1:], layer.shape[0])
        return Activity(np.moveaxis(channels_last, -1, 2), *totals)


def _delayed_copies(inputs: np.ndarray, delays: tuple[int, ...]) -> np.ndarray:
    """From `(window, time, ...)` to `(window, time, tap, ...)`."""
    if delays == (0,):
        return inputs[:, :, None]
    count, steps, *shape = inputs.shape
    copies = np.zeros((count, steps, len(delays), *shape), inputs.dtype)
    for tap, delay in enumerate(delays):
        copies[:, delay:, tap] = inputs[:, : max(steps - delay, 0)]
    return copies


def _connectivity(layer: ChipLayer, source: tuple[int, ...]) -> _Connectivity:
    conv = layer.synapses
    if isinstance(conv, Dense):
        reordered = np.moveaxis(conv.weight.reshape(-1, *source), 1, -1)
        conv, source = Convolution(reordered.reshape(len(reordered), -1, 1, 1)), (0, 1, 1)
    outputs, group_inputs, height, width = conv.weight.shape
    group_outputs = outputs // conv.groups
    rows, columns = layer.shape[1:] or (1, 1)
    row, column, tap_row, tap_column = np.indices((rows, columns, height, width)).reshape(4, -1)
    y = row * conv.stride[0] - conv.padding[0] + tap_row * conv.dilation[0]
    x = column * conv.stride[1] - conv.padding[1] + tap_column * conv.dilation[1]
    inside = np.flatnonzero((y >= 0) & (y < source[1]) & (x >= 0) & (x < source[2]))
    pixels = y * source[2] + x
    order = inside[np.argsort(pixels[inside], kind="stable")]
    grouped = conv.weight.reshape(conv.groups, group_outputs, group_inputs, height * width)
    weights = grouped.transpose(3, 0, 2, 1).reshape(height * width, -1, group_outputs)
    return _Connectivity(
        pixels[order].searchsorted(np.arange(source[1] * source[2] + 1)),
        (row * columns + column)[order] * outputs,
        (tap_row * width + tap_column)[order],
        np.ascontiguousarray(weights, np.int16),
        np.repeat(np.arange(conv.groups) * group_outputs, group_inputs),
        np.ascontiguousarray(np.count_nonzero(weights, axis=2)),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _run_layer(
    indices: np.ndarray,
    values: np.ndarray,
    input_steps: int,
    step_size: int,
    connectivity: _Connectivity,
    sum_wraps: bool,
    bias: np.ndarray,
    current_decay: int,
    voltage_decay: int,
    threshold: int,
    spikes: np.ndarray,
) -> tuple[int, int, int]:
    """`indices` are the ascending flat indices of the non-zero inputs, which hold `values`."""
    starts, targets, taps, weights, first_outputs, fan_outs = connectivity
    count, steps, neurons = spikes.shape
    _, channels, group_outputs = weights.shape
    flat_weights = weights.ravel()
    drive = np.zeros(neurons, np.int32)
    current, voltage = np.empty(neurons, np.int32), np.empty(neurons, np.int32)
    event = operations = overflows = saturations = 0
    for window in range(count):
        current[:] = voltage[:] = 0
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
            for neuron in range(neurons):
                summed, drive[neuron] = int64(drive[neuron]), 0
                overflowed = abs(summed) > MAX_DRIVE
                if sum_wraps:  # only Lava's convolution limits its sum, to 24 bits
                    summed = summed << 40 >> 40
                raw = int32(_decayed(current[neuron], current_decay) + (summed << FRACTION_BITS))
                wraps = int64(raw <= -MAX_STATE - 1) - int64(raw > MAX_STATE + 1)
                current[neuron] = u = raw + wraps * 2 * (MAX_STATE + 1)
                v = int(int32(_decayed(voltage[neuron], voltage_decay) + u + bias[neuron]))
                clamped = min(max(v, -MAX_STATE), MAX_STATE)
                spikes[window, step, neuron] = fires = clamped > threshold
                voltage[neuron] = 0 if fires else clamped
                overflows += overflowed | (wraps != 0)
                saturations += clamped != v
    return operations, overflows, saturations


@njit(inline="always")
def _decayed(state: int32, decay: int) -> int64:
    """`state * decay / 4096`, rounded toward zero."""
    product = int64(state) * int32(decay)
    return (product + (product >> 63 & DECAY_UNIT - 1)) >> 12
