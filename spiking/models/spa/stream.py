"""SPA's state on a stream."""

from collections import deque

import numpy as np

from spiking.events import Events
from spiking.models.spa.decision import DecisionLayer
from spiking.models.spa.gabor_spikes import GaborSpikes
from spiking.streaming import StreamState


def class_votes(counts: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Each class's spikes. Peak voltages, worth less than one spike, break ties and silence."""
    return counts.sum(axis=0) + np.minimum(peaks, 1).mean(axis=0) / 2


class DecisionSpikes(StreamState):
    """The decision layer runs on, and its spikes and peaks are taken out after each step."""

    def __init__(self, maps: GaborSpikes, layer: DecisionLayer, step_us: int) -> None:
        self._maps, self._layer, self.step_us = maps, layer, step_us
        self.reset()

    def reset(self) -> None:
        self._state = self._maps.start()
        self._neurons = self._layer.push(np.zeros(0, np.int32), np.zeros(0, np.int64))
        self._counts: deque[np.ndarray] = deque(maxlen=self.window_steps)
        self._peaks: deque[np.ndarray] = deque(maxlen=self.window_steps)

    def add(self, events: Events) -> None:
        if self._state.start_us is None:  # rounding depends on the start, which must not be a cut
            events = events.between(int(events.t[0]), events.end_us)
        self._state = self._maps.push(events, self._state)

    def close_step(self, end_us: int) -> None:
        features = self._maps.finish(self._state)
        self._addresses, self._state.spikes = features["addresses"], []
        neurons = self._layer.push(self._addresses, features["times_us"], self._neurons)
        self._neurons = neurons
        for latest, values in ((self._counts, neurons.counts), (self._peaks, neurons.peaks)):
            latest.append(values.copy())
            values.fill(0)

    def evidence(self) -> np.ndarray:
        return class_votes(np.sum(self._counts, axis=0), np.max(self._peaks, axis=0))

    def firing(self) -> dict[str, np.ndarray]:
        return {
            "C1": np.bincount(self._addresses, minlength=self._maps.outputs) > 0,
            "decision": self._counts[-1].T.ravel() > 0,
        }
