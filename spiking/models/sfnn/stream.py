"""SFNN's state on a stream."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spiking.events import Events
from spiking.models.features import Features
from spiking.models.sfnn.slicer import Slicer
from spiking.streaming import StreamState


class SliceVotes(StreamState):
    """Each slice is classified once, in the step in which the detector confirms it."""

    def __init__(
        self,
        slicer: Slicer,
        step_us: int,
        classify: Callable[[list[Features]], np.ndarray],
        firing: Callable[[Features], dict[str, np.ndarray]],
    ) -> None:
        self._slicer, self.step_us, self._classify, self._firing = slicer, step_us, classify, firing
        self.reset()

    def reset(self) -> None:
        self._state = self._slicer.start()
        self._votes: deque[np.ndarray] = deque(maxlen=self.window_steps)

    def add(self, events: Events) -> None:
        self._state = self._slicer.push(events, self._state)

    def close_step(self, end_us: int) -> None:
        # With a fresh detector, `finish` only gathers the slices, and leaves ours as it is.
        ended = replace(self._state, detector=self._slicer.detector.start())
        self._features, self._state.slices = self._slicer.finish(ended), []
        self._votes.append(self._classify([self._features])[0])

    def evidence(self) -> np.ndarray:
        return np.sum(self._votes, axis=0)

    def firing(self) -> dict[str, np.ndarray]:
        return self._firing(self._features)
