"""Running the floating-point network, to see what each layer takes and gives."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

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
        self._module = network.to_module().eval()
        widest = max(map(math.prod, [network.input_shape, *network.shapes().values()]))
        self.batch_size = max(_VALUES_PER_BATCH // (widest * network.steps), 1)

    def run(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each population's drive and spikes."""
        x = torch.from_numpy(np.array(windows, np.float32, order="C"))
        for layer in self._module:
            with torch.no_grad():
                drive, (x, _) = x, layer(x)
            if isinstance(layer, Neurons):
                yield drive.numpy(), x.numpy()


def calibrate(network: Network, windows: Sequence[np.ndarray] | np.ndarray) -> list[Calibration]:
    """Each population's ranges on training windows, each `(time, *input_shape)`."""
    floating = FloatNetwork(network)
    peaks: dict[int, float] = {}
    powers: dict[int, np.ndarray] = {}
    for start in range(0, len(windows), floating.batch_size):
        source = np.stack(list(windows[start : start + floating.batch_size]))
        for index, (drive, spikes) in enumerate(floating.run(source)):
            peaks[index] = max(peaks.get(index, 0), float(drive.max()), -float(drive.min()))
            power = np.square(source, dtype=np.float32).mean(axis=1).sum(axis=0) / len(windows)
            powers[index], source = powers.get(index, 0) + power, spikes
    return [Calibration(peaks[index], powers[index]) for index in peaks]
