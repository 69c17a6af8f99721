"""An event-driven simulator of Loihi 2, bit-exact with Lava's fixed-point simulator.

The chip delays each layer by one step, which only shifts spikes in time. Here that is left out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hw.loihi.chip import ChipLayer, ChipNetwork
from hw.loihi.kernels import Connectivity, Constants, run_layer
from spiking.nn.parts import Convolution, Dense


class Activity(NamedTuple):
    """One layer's result. `spikes` is `(window, time, *shape)`: boolean, or integers if graded.

    `operations` counts synaptic events on non-zero weights. `overflows` counts the neuron steps
    whose summed input or graded state exceeded its bits, or whose current wrapped. `saturations`
    counts those whose voltage was clamped. All three include the steps in which delays drain.
    """

    spikes: np.ndarray
    operations: int
    overflows: int
    saturations: int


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
        spikes = np.empty((count, steps, layer.neurons), layer.spike_type)
        bias = np.tile(layer.bias.astype(np.int32), layer.neurons // layer.shape[0])
        totals = run_layer(
            indices,
            messages[indices].astype(np.int32),
            given,
            math.prod(source.shape[2:]),
            self._connectivities[index],
            isinstance(layer.synapses, Convolution),
            bias << layer.model.fraction_bits,
            Constants.of(layer.model),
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


def _connectivity(layer: ChipLayer, source: tuple[int, ...]) -> Connectivity:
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
    feedback = np.empty((0, 0)) if layer.feedback is None else layer.feedback
    return Connectivity(
        pixels[order].searchsorted(np.arange(source[1] * source[2] + 1)),
        (row * columns + column)[order] * outputs,
        (tap_row * width + tap_column)[order],
        np.ascontiguousarray(weights, np.int16),
        np.repeat(np.arange(conv.groups) * group_outputs, group_inputs),
        np.ascontiguousarray(np.count_nonzero(weights, axis=2)),
        np.ascontiguousarray(feedback.T, np.int16),
        np.count_nonzero(feedback, axis=0),
    )
