"""Running the floating-point network, to see what each layer takes and gives."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hw.loihi.lowering import with_pooling_neurons
from spiking.nn import Neurons
from spiking.nn.network import Network

_VALUES_PER_BATCH = 2**22


class Calibration(NamedTuple):
    """What training data brought to one population, in the network's own units.

    `peak_drive` is the largest input to a neuron in one step. `input_power` is the mean square of
    each value of a step of the spikes, or counts, that feed its synapses.
    """

    peak_drive: float
    input_power: np.ndarray | None = None


class FloatNetwork:
    """A Network that shows each population's input and output."""

    def __init__(self, network: Network) -> None:
        self._module = with_pooling_neurons(network).to_module().eval()
        widest = max(map(math.prod, [network.input_shape, *network.shapes().values()]))
        self.batch_size = max(_VALUES_PER_BATCH // (widest * network.steps), 1)

    def run(self, windows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each population's name, drive and spikes."""
        x = torch.from_numpy(np.array(windows, np.float32, order="C"))
        for name, layer in self._module.named_children():
            with torch.no_grad():
                drive, (x, _) = x, layer(x)
            if isinstance(layer, Neurons):
                yield name, drive.numpy(), x.numpy()


def calibrate(
    network: Network, windows: Sequence[np.ndarray] | np.ndarray
) -> dict[str, Calibration]:
    """Each population's ranges on training windows, each `(time, *input_shape)`."""
    floating = FloatNetwork(network)
    peaks: dict[str, float] = {}
    powers: dict[str, np.ndarray] = {}
    for start in range(0, len(windows), floating.batch_size):
        source = np.stack(list(windows[start : start + floating.batch_size]))
        for name, drive, spikes in floating.run(source):
            peaks[name] = max(peaks.get(name, 0), float(drive.max()), -float(drive.min()))
            power = np.square(source, dtype=np.float32).mean(axis=1).sum(axis=0) / len(windows)
            powers[name], source = powers.get(name, 0) + power, spikes
    return {name: Calibration(peaks[name], powers[name]) for name in peaks}
