"""Followers for `sfnn` and `spa`, which carry their state from event to event."""

from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from spiking.events import Events
from spiking.models.streams.follower import Follower, step_for

if TYPE_CHECKING:
    from spiking.models.sfnn import SFNN
    from spiking.models.spa import SPA


class SliceVotes(Follower):
    """Each slice is judged once, in the step in which the detector confirms it."""

    def __init__(self, model: "SFNN") -> None:
        self._model, self._slicer = model, model.extractor_
        self.step_us = step_for(model.habits_.clip_us)

    def rest(self) -> None:
        self._state = self._slicer.start()
        self._votes: deque[np.ndarray] = deque(maxlen=self.reach)

    def add(self, events: Events) -> None:
        self._state = self._slicer.push(events, self._state)

    def close_step(self, end_us: int) -> None:
        # With a fresh detector, finishing only gathers the slices and leaves ours as it is.
        ended = replace(self._state, detector=self._slicer.detector.start())
        self._found, self._state.slices = self._slicer.finish(ended), []
        self._votes.append(self._model._judge([self._found])[0])

    def evidence(self) -> np.ndarray:
        return np.sum(self._votes, axis=0)

    def firing(self) -> dict[str, np.ndarray]:
        patterns, _ = self._model._patterns([self._found])
        return {
            "C1": _marked(patterns.addresses, self._slicer.outputs),
            "tempotrons": self._model.tempotrons_.peaks(patterns).max(axis=0, initial=0) >= 1,
        }


class DecisionSpikes(Follower):
    """The decision layer runs on, and its spikes and peaks are taken out after each step."""

    def __init__(self, model: "SPA") -> None:
        self._model, self._maps, self._layer = model, model.extractor_, model.layer_
        self.step_us = step_for(model.habits_.clip_us)

    def rest(self) -> None:
        self._state = self._maps.start()
        self._neurons = self._layer.push(np.zeros(0, np.int32), np.zeros(0, np.int64))
        self._counts: deque[np.ndarray] = deque(maxlen=self.reach)
        self._peaks: deque[np.ndarray] = deque(maxlen=self.reach)

    def add(self, events: Events) -> None:
        if self._state.start_us is None:  # rounding depends on the start, so it must not be a cut's
            events = events.between(int(events.t[0]), events.end_us)
        self._state = self._maps.push(events, self._state)

    def close_step(self, end_us: int) -> None:
        found = self._maps.finish(self._state)
        self._addresses, self._state.spikes = found["addresses"], []
        self._neurons = self._layer.push(self._addresses, found["times_us"], self._neurons)
        for kept, values in (
            (self._counts, self._neurons.counts),
            (self._peaks, self._neurons.peaks),
        ):
            kept.append(values.copy())
            values.fill(0)

    def evidence(self) -> np.ndarray:
        return self._model._votes(np.sum(self._counts, axis=0), np.max(self._peaks, axis=0))

    def firing(self) -> dict[str, np.ndarray]:
        return {
            "C1": _marked(self._addresses, self._maps.outputs),
            "decision": self._counts[-1].T.ravel() > 0,
        }


def _marked(addresses: np.ndarray, neurons: int) -> np.ndarray:
    return np.bincount(addresses, minlength=neurons) > 0
