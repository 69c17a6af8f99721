"""Stream states for networks on event counts. Each event is counted once, as it arrives."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from spiking.encoders import LIFState
from spiking.encoders.counts import CountEncoder, Windows
from spiking.events import Events
from spiking.streaming.state import StreamState

if TYPE_CHECKING:
    from spiking.nn.runtime import KernelStepper
    from spiking.nn.steppers import ModuleStepper


class _StepCounter:
    """The counts of the open step."""

    def __init__(self, encoder: CountEncoder) -> None:
        self._encoder, self._counts = encoder, np.zeros((1, *encoder.shape), np.int32)
        self._lif_state: LIFState | None = None

    def add(self, events: Events) -> None:
        self._lif_state = self._encoder.add(events, self._counts, events.start_us, self._lif_state)

    def take(self) -> np.ndarray:
        counts = self._counts[0].copy()
        self._counts.fill(0)
        return counts


class SlidingCounts(StreamState):
    """Runs the whole network on the latest steps."""

    recomputes = True

    def __init__(
        self,
        encoder: CountEncoder,
        window_steps: int,
        classify: Callable[[Windows], np.ndarray],
        describe: Callable[[Windows], np.ndarray],
    ) -> None:
        self._encoder, self._classify, self._describe = encoder, classify, describe
        self.step_us, self.window_steps = encoder.step_us, window_steps
        self.reset()

    def reset(self) -> None:
        self._counter = _StepCounter(self._encoder)
        self._steps: deque[np.ndarray] = deque(maxlen=self.window_steps)

    def add(self, events: Events) -> None:
        self._counter.add(events)

    def close_step(self, end_us: int) -> None:
        self._steps.append(self._counter.take())

    def evidence(self) -> np.ndarray:
        return self._classify(self._encoder.cut(np.stack(self._steps)))

    def features(self) -> np.ndarray:
        return self._describe(self._encoder.cut(np.stack(self._steps)))


class SteppedNeurons(StreamState):
    """Advances a spiking network one step at a time, and adds up the latest steps' outputs.

    As in training and on a chip, the neurons return to rest after each of the encoder's windows.
    `vote` turns the summed outputs and their number of steps into evidence.
    """

    def __init__(
        self,
        encoder: CountEncoder,
        window_steps: int,
        stepper: "KernelStepper | ModuleStepper",
        vote: Callable[[np.ndarray, int], np.ndarray],
    ) -> None:
        self._encoder, self._stepper, self._vote = encoder, stepper, vote
        self.step_us, self.window_steps = encoder.step_us, window_steps
        outputs = stepper.step(np.zeros(encoder.shape, np.int32)).size
        self._outputs = np.zeros((window_steps, outputs))
        self._head_input = stepper.head_input()
        shape = () if self._head_input is None else self._head_input.shape
        self._head_inputs = np.zeros((window_steps, *shape), np.float32)
        self.reset()

    def reset(self) -> None:
        self._counter, self._steps_taken = _StepCounter(self._encoder), 0
        self._outputs.fill(0)

    def add(self, events: Events) -> None:
        self._counter.add(events)

    def close_step(self, end_us: int) -> None:
        if not self._steps_taken or not (
            self.is_continuous or self._steps_taken % self._encoder.steps
        ):
            self._stepper.reset()
        output = self._stepper.step(self._encoder.levels(self._counter.take()))
        self._outputs[self._steps_taken % self.window_steps] = output
        if self.is_continuous and self._head_input is not None:
            self._head_inputs[self._steps_taken % self.window_steps] = self._head_input
        self._steps_taken += 1

    def evidence(self) -> np.ndarray:
        steps = max(min(self._steps_taken, self.window_steps), self._encoder.steps)
        return self._vote(self._outputs.sum(0), steps)

    def features(self) -> np.ndarray | None:
        if self._head_input is None:
            return None
        return self._head_inputs[: self._steps_taken].sum(0).ravel()

    def firing(self) -> dict[str, np.ndarray]:
        return self._stepper.firing()
