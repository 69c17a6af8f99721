"""The part of a stream that is particular to a model."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

import numpy as np

from spiking.events import Events

STEPS_PER_CLIP = 8


class Follower(ABC):
    """A model's view of the last `reach` steps of a stream, each `step_us` long.

    The events that it gets are filtered, in order, and within the open step.
    """

    step_us: int
    reach: int = STEPS_PER_CLIP
    # Whether `evidence` works through the whole window, so that leaving it out saves time.
    slides = False

    @abstractmethod
    def rest(self) -> None:
        """Forget everything. This is also the first call."""

    @abstractmethod
    def add(self, events: Events) -> None: ...

    @abstractmethod
    def close_step(self, end_us: int) -> None: ...

    @abstractmethod
    def evidence(self) -> np.ndarray:
        """A weight for each class, none negative. Zeros are no answer."""

    def firing(self) -> dict[str, np.ndarray]:
        """For each spiking layer, which of its neurons fired in the step that was last closed."""
        return {}


def step_for(clip_us: int) -> int:
    return max(-(-clip_us // STEPS_PER_CLIP), 1)


class SlidingWindow(Follower):
    """Gives the last `reach` steps to `judge`, as a clip. A shorter start is padded at its end."""

    slides = True

    def __init__(
        self, judge: Callable[[Events], np.ndarray], step_us: int, reach: int = STEPS_PER_CLIP
    ) -> None:
        self._judge, self.step_us, self.reach = judge, step_us, reach

    def rest(self) -> None:
        self._closed: deque[list[Events]] = deque(maxlen=self.reach)
        self._open: list[Events] = []

    def add(self, events: Events) -> None:
        self._open.append(events)

    def close_step(self, end_us: int) -> None:
        self._closed.append([Events.join(self._open)] if self._open else [])
        self._open, self._start_us = [], end_us - len(self._closed) * self.step_us

    def evidence(self) -> np.ndarray:
        held = Events.join(part for step in self._closed for part in step)
        return self._judge(held.between(self._start_us, self._start_us + self.reach * self.step_us))
