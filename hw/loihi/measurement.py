"""Running clips through the quantised network, and comparing its spikes with the float one's."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hw.common.calibration import FloatNetwork
from hw.loihi.lowering import lower
from hw.loihi.neurons import message_scale
from hw.loihi.simulator import Simulator
from spiking.evaluate.scores import NO_ANSWER
from spiking.nn import Network
from spiking.utils.parallel import parallel_map


class SimulationTotals(NamedTuple):
    """Each clip's predicted class and window count, and each layer's totals over all clips."""

    answers: np.ndarray
    windows: np.ndarray
    spikes: np.ndarray
    operations: np.ndarray
    overflows: np.ndarray
    saturations: np.ndarray


class Divergence(NamedTuple):
    """A layer's firing rates, and the fraction of spikes that only one of the networks fires.

    Graded spikes count by their size in that fraction, and once each in the rates.
    `differing_alone` feeds the layer the float network's input, to isolate its own error.
    """

    float_rate: float
    quantized_rate: float
    differing: float
    differing_alone: float


def class_votes(spikes: np.ndarray, classes: int) -> np.ndarray:
    """The sum of each class's spikes in a clip's `(window, time, ...)` output."""
    return spikes.sum(axis=(0, 1)).reshape(classes, -1).sum(axis=1)


def predict(windows: np.ndarray, spikes: np.ndarray, classes: int) -> int:
    """Neurons with a bias fire even with no input, which is no answer."""
    votes = class_votes(spikes, classes)
    return int(votes.argmax()) if votes.any() and windows.any() else NO_ANSWER


def simulate_clips(
    simulator: Simulator, clips: Iterable[np.ndarray], classes: int
) -> SimulationTotals:
    """Simulate one or more clips, each given as its input windows."""

    def run(windows: np.ndarray) -> tuple[int, int, list[tuple[int, int, int, int]]]:
        layers = simulator.run(windows)
        totals = [(int(np.count_nonzero(layer.spikes)), *layer[1:]) for layer in layers]
        return predict(windows, layers[-1].spikes, classes), len(windows), totals

    answers, windows, totals = zip(*parallel_map(run, clips), strict=True)
    return SimulationTotals(np.array(answers), np.array(windows), *np.sum(totals, axis=0).T)


def divergence(network: Network, simulator: Simulator, windows: np.ndarray) -> list[Divergence]:
    """Compare each layer of both networks on the same `(window, time, ...)` input."""
    float_network, layers = FloatNetwork(network), simulator.network.layers
    pairs = zip(layers, lower(network), strict=True)
    scales = [message_scale(layer.model) / block.output_unit for layer, block in pairs]
    counts = np.zeros((len(layers), 7), int)
    for start in range(0, len(windows), float_network.batch_size):
        source = simulator.network.checked(windows[start : start + float_network.batch_size])
        both = zip(float_network.run(source), simulator.run(source), strict=True)
        for index, ((_, _, output), (spikes, *_)) in enumerate(both):
            expected = np.rint(output * scales[index]).astype(spikes.dtype).reshape(spikes.shape)
            alone = simulator.run_layer(index, source).spikes
            sizes = [_distance(array, False) for array in (expected, spikes, alone)]
            errors = [_distance(array, expected) for array in (spikes, alone)]
            counts[index] += [np.count_nonzero(output), np.count_nonzero(spikes), *sizes, *errors]
            source = expected
    neuron_steps = [max(len(windows), 1) * network.steps * layer.neurons for layer in layers]
    rates = counts[:, :2] / np.array(neuron_steps)[:, None]
    mismatches = counts[:, 5:] / (counts[:, 2:3] + counts[:, 3:5]).clip(min=1)
    return [Divergence(*row) for row in np.hstack([rates, mismatches]).tolist()]


def _distance(spikes: np.ndarray, other: np.ndarray | bool) -> int:
    if spikes.dtype == bool:
        return int(np.count_nonzero(spikes != other))
    return int(np.abs(spikes - other).sum())
