"""The state that a model carries along a stream."""

from collections import deque
from collections.abc import Callable

import numpy as np

from spiking.events import Events

STEPS_PER_CLIP = 8


class StreamState:
    """A model's state on one stream. `Classifier.stream_state` makes one, at rest.

    The model itself never changes, so it can serve several streams at once.

    Attributes
    ----------
    step_us : int
        The length of a step in microseconds.
    window_steps : int
        The number of latest steps that `evidence` covers.
    recomputes : bool
        Whether `evidence` runs the model on the whole window, so that skipping it saves time.
    is_continuous : bool
        Set by a detector, which does the resets itself, and reads `features`.

    Examples
    --------
    >>> state = model.stream_state()
    >>> for step in spiking.encoders.sliding(events, state.step_us):
    ...     state.add(step)
    ...     state.close_step(step.end_us)
    ...     print(state.evidence())
    """

    step_us: int
    window_steps: int = STEPS_PER_CLIP
    recomputes = False
    is_continuous = False

    def reset(self) -> None:
        """Return to rest."""
        raise NotImplementedError

    def add(self, events: Events) -> None:
        """Take filtered events, in order, that lie within the open step."""
        raise NotImplementedError

    def close_step(self, end_us: int) -> None:
        """Advance by the step that ends at `end_us`."""
        raise NotImplementedError

    def evidence(self) -> np.ndarray:
        """A weight for each class, none negative. All zeros means no answer."""
        raise NotImplementedError

    def features(self) -> np.ndarray | None:
        """What the model's last layer got over the window, if the model can tell."""
        return None

    def firing(self) -> dict[str, np.ndarray]:
        """For each spiking layer, a mask of the neurons that fired in the last closed step."""
        return {}


def step_for(clip_us: int) -> int:
    """The step for a model that has none of its own."""
    return max(-(-clip_us // STEPS_PER_CLIP), 1)


class SlidingWindow(StreamState):
    """Gives the latest steps to `classify` as a clip. A short start is padded at its end.

    `describe` gives such a clip's `features`. With no event in the window, the evidence is empty.
    """

    recomputes = True

    def __init__(
        self,
        classify: Callable[[Events], np.ndarray],
        step_us: int,
        window_steps: int = STEPS_PER_CLIP,
        describe: Callable[[Events], np.ndarray | None] = lambda _: None,
    ) -> None:
        self._describe = describe
        self._classify, self.step_us, self.window_steps = classify, step_us, window_steps
        self.reset()

    def reset(self) -> None:
        self._closed: deque[list[Events]] = deque(maxlen=self.window_steps)
        self._open: list[Events] = []

    def add(self, events: Events) -> None:
        self._open.append(events)

    def close_step(self, end_us: int) -> None:
        self._closed.append([Events.join(self._open)] if self._open else [])
        self._open, self._start_us = [], end_us - len(self._closed) * self.step_us

    def evidence(self) -> np.ndarray:
        return np.zeros(0) if (window := self._window()) is None else self._classify(window)

    def features(self) -> np.ndarray | None:
        return None if (window := self._window()) is None else self._describe(window)

    def _window(self) -> Events | None:
        if not (parts := [part for step in self._closed for part in step]):
            return None
        end_us = self._start_us + self.window_steps * self.step_us
        return Events.join(parts).between(self._start_us, end_us)
