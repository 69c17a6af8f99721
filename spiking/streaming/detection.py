"""Finding gestures in an endless stream, of which most is none of the model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spiking.streaming.calibration import Calibration
from spiking.streaming.state import StreamState

# How far a probability has to be from chance towards 1, for its class to be reported at once, or
# else at its peak.
_SURE, _LIKELY = 0.72, 0.45
# As fractions of a window: the pause that ends an action, the least of one that may decide, and
# the wait for a peak to be passed.
_PAUSE, _EARLIEST, _WAIT = 0.25, 0.3, 0.4
_EARLIEST_WINDOW = 0.75


@dataclass(frozen=True)
class Segment:
    """One detection. Its times are microseconds on the events' clock.

    Attributes
    ----------
    start_us, end_us : int
    label : str or number
    confidence : float
        The label's highest calibrated probability.
    decided_us : int
        When a live stream would first have shown it.
    """

    start_us: int
    end_us: int
    label: Any
    confidence: float
    decided_us: int


class _Candidate(NamedTuple):
    index: int  # type: ignore[assignment]
    probabilities: np.ndarray
    start_us: int
    step: int

    @property
    def confidence(self) -> float:
        return float(self.probabilities[self.index])


class Detector:
    """Steps a model through each burst of activity, and reports the gestures that it knows.

    A burst starts the model from rest, as a training clip does. After a detection, the rest of its
    window belongs to it. The model then starts afresh, and the same class again only lengthens it.
    """

    def __init__(
        self,
        state: StreamState,
        classes: Sequence[Any],
        calibration: Calibration,
        background: int | None,
    ) -> None:
        self._state, self._classes = state, classes
        self._calibration, self._background = calibration, background
        self._sure, self._likely = (one + (1 - one) / len(classes) for one in (_SURE, _LIKELY))
        state.is_continuous = True
        self._pause, self._earliest, self._wait = (
            max(round(share * state.window_steps), 1) for share in (_PAUSE, _EARLIEST, _WAIT)
        )
        if state.recomputes:  # such a model has only ever seen whole windows
            self._earliest = max(round(_EARLIEST_WINDOW * state.window_steps), 1)
        self.reset()

    def reset(self) -> None:
        self._shown: _Candidate | None = None
        self._quiet_steps = self._active_us = self._end_us = self._decided_us = 0
        self._start_afresh()

    @property
    def probabilities(self) -> np.ndarray | None:
        """Those of the detection that is being shown."""
        return None if self._shown is None else self._shown.probabilities

    @property
    def is_idle(self) -> bool:
        return not self._steps and self._shown is None

    def advance(self, end_us: int, is_quiet: bool, skips: bool = False) -> list[Segment]:
        """Close the step that ends at `end_us`, and return the detections that are now over."""
        self._quiet_steps = self._quiet_steps + 1 if is_quiet else 0
        self._active_us = self._active_us if is_quiet else end_us
        if is_quiet and not self._steps:
            self._state.reset()
            return self.finish(end_us) if self._quiet_steps >= self._pause else []
        self._state.close_step(end_us)
        self._steps += 1
        ended = [] if skips else self._weigh(end_us)
        if self._held_until:
            self._end_us = self._active_us
        if self._quiet_steps >= self._pause and self._steps >= self._earliest:
            return ended + self.finish(end_us)
        if self._steps == self._held_until:
            self._start_afresh()
        elif not self._held_until and self._steps > self._state.window_steps + self._wait:
            ended += self._close()
        return ended

    def finish(self, now_us: int) -> list[Segment]:
        """The activity is over. A gesture that was likely, but never sure, is shown for a step."""
        if self._best is not None:
            ended = self._show(self._best, now_us)
            self._start_afresh()
            return ended
        self._start_afresh()
        return self._close()

    def _start_afresh(self) -> None:
        self._state.reset()
        self._steps = self._held_until = 0
        self._best: _Candidate | None = None

    def _weigh(self, end_us: int) -> list[Segment]:
        if self._steps < self._earliest:
            return []
        state, shown = self._state, self._shown
        if not (evidence := state.evidence()).any():
            return []
        probabilities = self._calibration.probabilities(evidence)
        index = int(probabilities.argmax())
        start_us = end_us - min(self._steps, state.window_steps) * state.step_us
        now = _Candidate(index, probabilities, start_us, self._steps)
        if self._held_until and shown:
            if index == shown.index and now.confidence > shown.confidence:
                self._shown = shown._replace(probabilities=probabilities)
            return []
        is_better = now.confidence > (self._best.confidence if self._best else self._likely)
        is_candidate = is_better and index != self._background
        if is_candidate and self._calibration.is_familiar(state.features(), index):
            self._best = now
        best = self._best
        if best and (best.confidence >= self._sure or self._steps - best.step >= self._wait):
            return self._show(best, end_us)
        return []

    def _show(self, found: _Candidate, now_us: int) -> list[Segment]:
        ended = []
        if self._shown is None or self._shown.index != found.index:
            ended = self._close()
            self._shown, self._decided_us = found, now_us
        self._best, self._end_us = None, self._active_us
        self._held_until = max(self._state.window_steps, self._steps + 1, found.step + self._pause)
        return ended

    def _close(self) -> list[Segment]:
        if (shown := self._shown) is None:
            return []
        self._shown, label = None, self._classes[shown.index]
        end_us = max(self._end_us, shown.start_us + self._state.step_us)
        return [Segment(shown.start_us, end_us, label, shown.confidence, self._decided_us)]
