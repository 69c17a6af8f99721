"""Measuring each layer's input range by running the floating-point network."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hw.loihi.lowering import with_pooling_neurons
from spiking.nn import Neuron
from spiking.nn.network import Network

_VALUES_PER_BATCH = 2**22


class Calibration(NamedTuple):
    """One population's input statistics on training data, in the float network's units.

    `peak_drive` is the largest absolute input to a neuron in one step. `input_power` is the mean
    square of each presynaptic spike train or event count.
    """

    peak_drive: float
    input_power: np.ndarray | None = None


class FloatNetwork:
    """Runs a Network layer by layer, to expose each population's input and output."""

    def __init__(self, network: Network) -> None:
        self._module = with_pooling_neurons(network).to_module().eval()
        widest = max(map(math.prod, [network.input_shape, *network.shapes().values()]))
        self.batch_size = max(_VALUES_PER_BATCH // (widest * network.steps), 1)

    def run(self, windows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each population's name, input and spikes."""
        x = torch.from_numpy(np.array(windows, np.float32, order="C"))
        for name, layer in self._module.named_children():
            with torch.no_grad():
                drive, (x, _) = x, layer(x)
            if isinstance(layer, Neuron):
                yield name, drive.numpy(), x.numpy()


def calibrate(
    network: Network, windows: Sequence[np.ndarray] | np.ndarray
) -> dict[str, Calibration]:
    """Measure each population's input on training windows of shape `(time, *input_shape)`."""
    float_network = FloatNetwork(network)
    peaks: dict[str, float] = {}
    powers: dict[str, np.ndarray] = {}
    for start in range(0, len(windows), float_network.batch_size):
        source = np.stack(list(windows[start : start + float_network.batch_size]))
        for name, drive, spikes in float_network.run(source):
            peaks[name] = max(peaks.get(name, 0), float(drive.max()), -float(drive.min()))
            power = np.square(source, dtype=np.float32).mean(axis=1).sum(axis=0) / len(windows)
            powers[name], source = powers.get(name, 0) + power, spikes
    return {name: Calibration(peaks[name], powers[name]) for name in peaks}
