"""Measuring each layer's input range by running the floating-point network."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from hw.common.topology import Chain
from spiking.nn import Neuron, Recurrent
from spiking.nn.conversion import build_layer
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
        chain = Chain.of(network)
        self._layers: dict[str, Any] = {
            name: build_layer(part).eval() for name, part in chain.layers.items()
        }
        for name, feedback in chain.feedback.items():
            self._layers[name] = Recurrent(self._layers[name], build_layer(feedback)).eval()
        widest = max(map(math.prod, [network.input_shape, *network.shapes().values()]))
        self.batch_size = max(_VALUES_PER_BATCH // (widest * network.steps), 1)

    def run(self, windows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each population's name, input (its own feedback included) and spikes."""
        x = torch.from_numpy(np.array(windows, np.float32, order="C"))
        for name, layer in self._layers.items():
            with torch.no_grad():
                drive, (x, _) = x, layer(x)
                if isinstance(layer, Recurrent):
                    before = torch.nn.functional.pad(x, (0, 0, 1, -1))
                    drive = drive + layer.feedback(before)[0]
            if isinstance(layer, Neuron | Recurrent):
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
