"""SFNN's tempotrons as one dense layer of current-based LIF neurons."""

import math

import numpy as np

from hw.loihi.fit import MAX_DENSE_INPUTS
from spiking.models.sfnn.coding import Patterns
from spiking.models.sfnn.psp import PEAK_SCALE
from spiking.models.sfnn.tempotron import Tempotrons
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Part, Population

_STEPS_PER_TAU = 12
_MIN_STEPS, _MAX_STEPS = 16, 512
# SFNN compares peak voltages, which are often just below 1. The chip outputs only spikes, so its
# threshold is lower, and the spike count approximates the peak voltage.
THRESHOLD = 0.25


class SteppedTempotrons:
    """A slice's window of 1 becomes `steps` steps, and only the most weighted inputs are kept.

    The voltage after step `n` is the tempotron's at the time `(n + 1) / steps`, until it fires.
    """

    def __init__(self, tempotrons: Tempotrons, max_inputs: int = MAX_DENSE_INPUTS) -> None:
        steps = 2 ** math.ceil(math.log2(_STEPS_PER_TAU / tempotrons.tau))
        self.steps = min(max(steps, _MIN_STEPS), _MAX_STEPS)
        self._tau, weights = tempotrons.tau, tempotrons.weights
        ranked = np.argsort(-np.square(weights).sum(axis=0), kind="stable")
        self.addresses = np.sort(ranked[:max_inputs])
        self._weights = weights[:, self.addresses]
        self._columns = np.full(tempotrons.inputs, -1)
        self._columns[self.addresses] = np.arange(len(self.addresses))

    def network(self, threshold: float = THRESHOLD) -> Network:
        """A slice has no duration, so the length of a step is nominal."""
        slow = math.exp(-1 / (self.steps * self._tau))
        fast = slow**4
        weight = self._weights * np.float32(PEAK_SCALE * (slow - fast))
        decay, current_decay, level = np.array([[slow], [fast], [threshold]], np.float32)
        neurons = Population(decay, current_decay, level)
        layers: dict[str, Part] = {"dense": Dense(weight), "tempotrons": neurons}
        return Network(layers, (len(self.addresses),), step_us=1, steps=self.steps)

    def windows(self, patterns: Patterns) -> np.ndarray:
        """Boolean `(slice, time, input)` spikes."""
        lengths = np.diff(patterns.offsets)
        slices = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.rint(patterns.times * self.steps).astype(int)
        columns = self._columns[patterns.addresses]
        is_kept = (steps < self.steps) & (columns >= 0)
        spikes = np.zeros((len(lengths), self.steps, len(self.addresses)), bool)
        spikes[slices[is_kept], steps[is_kept], columns[is_kept]] = True
        return spikes
