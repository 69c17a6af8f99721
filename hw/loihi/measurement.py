"""Running clips through the quantised network, and counting where it parts from the float one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hw.loihi.calibration import FloatNetwork
from hw.loihi.simulator import Simulator
from spiking.nn import Network
from spiking.utils.parallel import parallel_map

NO_ANSWER = -1


class Tally(NamedTuple):
    """Each clip's class index and number of windows, and each layer's totals over all clips."""

    answers: np.ndarray
    windows: np.ndarray
    spikes: np.ndarray
    operations: np.ndarray
    overflows: np.ndarray
    saturations: np.ndarray


class Divergence(NamedTuple):
    """The share of a layer's spikes, in either network, that the other one lacks.

    `alone` is with the float network's input to this layer, so it is this layer's own doing.
    """

    float_rate: float
    quantized_rate: float
    differing: float
    differing_alone: float


def class_votes(spikes: np.ndarray, classes: int) -> np.ndarray:
    """Each class's spikes in a clip's `(window, time, ...)` output."""
    return spikes.sum(axis=(0, 1)).reshape(classes, -1).sum(axis=1)


def answer(spikes: np.ndarray, classes: int) -> int:
    votes = class_votes(spikes, classes)
    return int(votes.argmax()) if votes.any() else NO_ANSWER


def tally(simulator: Simulator, clips: Iterable[np.ndarray], classes: int) -> Tally:
    """`clips` gives the windows of each of one or more clips."""

    def run(windows: np.ndarray) -> tuple[int, int, list[tuple[int, int, int, int]]]:
        layers = simulator.run(windows)
        totals = [(int(np.count_nonzero(layer.spikes)), *layer[1:]) for layer in layers]
        return answer(layers[-1].spikes, classes), len(windows), totals

    answers, windows, totals = zip(*parallel_map(run, clips), strict=True)
    return Tally(np.array(answers), np.array(windows), *np.sum(totals, axis=0).T)


def divergence(network: Network, simulator: Simulator, windows: np.ndarray) -> list[Divergence]:
    """For each layer, on the same `(window, time, ...)` input."""
    floating, layers = FloatNetwork(network), simulator.network.layers
    counts = np.zeros((len(layers), 5), int)
    for start in range(0, len(windows), floating.batch_size):
        source = simulator.network.checked(windows[start : start + floating.batch_size])
        pairs = zip(floating.run(source), simulator.run(source), strict=True)
        for index, ((_, _, output), activity) in enumerate(pairs):
            wanted = output.reshape(activity.spikes.shape) != 0
            alone = simulator.run_layer(index, source).spikes
            compared = wanted, activity.spikes, alone, wanted & activity.spikes, wanted & alone
            counts[index] += [np.count_nonzero(spikes) for spikes in compared]
            source = wanted
    found = []
    for layer, (wanted, given, alone, both, both_alone) in zip(
        layers, counts.tolist(), strict=True
    ):
        chances = max(len(windows), 1) * network.steps * layer.neurons
        differing = _unshared(wanted + given, both), _unshared(wanted + alone, both_alone)
        found.append(Divergence(wanted / chances, given / chances, *differing))
    return found


def _unshared(total: int, shared: int) -> float:
    return (total - 2 * shared) / max(total, 1)
