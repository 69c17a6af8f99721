"""Followers for the models that take event counts. Each event is counted once, as it comes."""

from abc import abstractmethod
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from spiking.encoders import LIFState, kernels, lif_spikes
from spiking.encoders.frames import NO_NEURONS
from spiking.events import Events
from spiking.models.streams.follower import Follower
from spiking.nn.encoder import Fired
from spiking.nn.steppers import stepper_for

if TYPE_CHECKING:
    from spiking.models.counts import CountClassifier
    from spiking.models.spiking_classifier import SpikingClassifier

_ALL_TIME = np.array([-(2**62)]), np.array([2**62 - 1])


class _Counting(Follower):
    """It reaches over as many of the model's windows as a training clip fills."""

    def __init__(self, model: "CountClassifier") -> None:
        self.step_us, self._ceiling = model.adapted_["step_us"], model.adapted_["ceiling"]
        self._pooling = kernels.pooling_factor(model.adapted_["downsample"])
        self.reach = model.steps * max(round(model.habits_.clip_us / model.steps / self.step_us), 1)
        self._frames = np.zeros((1, 2, *model._input_size), np.int32)
        self._counts = self._frames[0]
        sensed = model._sensed(Events([], [], [], []))
        self._encoder = sensed if isinstance(sensed, Fired) else None

    def rest(self) -> None:
        self._counts.fill(0)
        self._pixels: LIFState | None = None

    def add(self, events: Events) -> None:
        if self._encoder:
            constants = self._encoder.threshold, self._encoder.leak_per_ms
            whole_step = events.between(int(events.t[0]), events.end_us)
            events, self._pixels = lif_spikes(whole_step, self._pixels, *constants)
        # `encode` would make a new frame for each packet, which takes longer than counting it.
        columns = events.t, events.x, events.y, events.p
        kernels.add_to_windows(
            kernels.COUNT, *columns, 0, *_ALL_TIME, self._pooling, *NO_NEURONS, self._frames
        )

    def close_step(self, end_us: int) -> None:
        self._take(np.minimum(self._counts, self._ceiling))
        self._counts.fill(0)

    @abstractmethod
    def _take(self, counts: np.ndarray) -> None:
        """One step's `(channel, height, width)` input."""


class SlidingCounts(_Counting):
    """Runs the whole network on the latest steps."""

    slides = True

    def __init__(self, model: "CountClassifier") -> None:
        super().__init__(model)
        self._model = model

    def rest(self) -> None:
        super().rest()
        self._steps: deque[np.ndarray] = deque(maxlen=self.reach)

    def _take(self, counts: np.ndarray) -> None:
        self._steps.append(counts)

    def evidence(self) -> np.ndarray:
        return self._model._evidence_of([self._model._windows_of(np.stack(self._steps))])[0]


class CarriedNeurons(_Counting):
    """Advances the neurons by one step at a time, and adds up the latest steps' votes.

    As in training and on a chip, the neurons return to rest after each window of `steps` steps.
    """

    def __init__(self, model: "SpikingClassifier") -> None:
        super().__init__(model)
        network = model.network()
        self._model, self._stepper = model, stepper_for(network)
        *_, (outputs,) = network.shapes().values()
        voters = outputs // len(model.classes_)
        voting: Any = model.network_
        self._score_per_vote = voting.scale / (voters * model.steps)
        self._votes = np.zeros((self.reach, len(model.classes_)))
        self._windows = np.zeros(1)

    def rest(self) -> None:
        super().rest()
        self._votes.fill(0)
        self._taken = 0

    def _take(self, counts: np.ndarray) -> None:
        if self._taken % self._model.steps == 0:
            self._stepper.rest()
        output = self._stepper.step(counts)
        output.reshape(self._votes.shape[1], -1).sum(1, out=self._votes[self._taken % self.reach])
        self._taken += 1

    def evidence(self) -> np.ndarray:
        self._windows[0] = min(self._taken, self.reach) / self._model.steps
        return self._model._evidence_from(self._votes * self._score_per_vote, self._windows)

    def firing(self) -> dict[str, np.ndarray]:
        return self._stepper.firing()
