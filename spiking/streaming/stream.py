"""Packets in, timed predictions out."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spiking.analysis.motion import ClipStats, MotionCounter
from spiking.errors import SpikingError
from spiking.events import Clip, Events
from spiking.io import as_clip
from spiking.io.clock import MAX_JITTER_US
from spiking.streaming.detection import Detector, Segment
from spiking.streaming.state import StreamState
from spiking.transforms.filters import Filtering, not_before
from spiking.transforms.mapping import Fit, SensorMap
from spiking.transforms.preprocessing import Preprocessing

# A longer silence gives no more predictions, which bounds the cost of a jump of the clock.
MAX_SILENT_STEPS = 1000
# A stream counts as one clip up to this many windows, or times the longest training clip.
_CLIP_MARGIN, _LONGEST_MARGIN = 1.5, 1.25


@dataclass(frozen=True)
class Prediction:
    """A model's answer for the window that ends at `t`.

    Attributes
    ----------
    t : int
        Microseconds on the events' clock.
    label : str, number or None
        The class, or None if the model has no answer or the scene is still.
    confidence : float
        The label's probability.
    probabilities : tuple of float
        In the order of the model's `classes_`. With no label they are all 0.
    spikes : dict of str to ndarray
        If asked for, a mask for each spiking layer of the neurons that fired in the last step.
    ended : tuple of Segment
        On a detecting stream, the detections that this step completed.
    """

    t: int
    label: Any
    confidence: float
    probabilities: tuple[float, ...] = field(repr=False)
    spikes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    ended: tuple[Segment, ...] = field(default=(), repr=False)


class Stream:
    """A prediction every `step_us`, from the last `window_us`. `Classifier.stream` makes one.

    Steps count from the start of the first packet, and do not depend on how packets are cut. An
    event up to 10 ms late takes the current time. A longer step back is a reset of the clock:
    `resets` counts it, and the stream starts again from rest.
    """

    def __init__(
        self,
        state: StreamState,
        classify: Callable[[Events], np.ndarray],
        classes: Sequence[Any],
        preprocessing: Preprocessing,
        clip_stats: ClipStats,
        fit: Fit | None = None,
        spikes: bool = False,
        detector: Detector | None = None,
    ) -> None:
        """`classify` gives the evidence for a whole, filtered clip. `detector` steps `state`."""
        self._detector = detector
        self._state, self._classify, self._spikes = state, classify, spikes
        self._sensor, self._clip_stats = preprocessing.input_sensor, clip_stats
        self._map = None if fit is None else SensorMap(self._sensor, fit)
        self._pixel_filters, self._noise_filters = preprocessing.filters.halves()
        self.classes = list(classes)
        self.step_us, self.window_us = state.step_us, state.step_us * state.window_steps
        longest_us = clip_stats.longest_us
        self._clip_limit_us = max(_CLIP_MARGIN * self.window_us, _LONGEST_MARGIN * longest_us)
        self.resets = self.skipped = 0
        self._restart()

    def push(self, packet: Clip | Any, *, hurry: bool = False) -> list[Prediction]:
        """A prediction for each step that `packet` closes.

        It may be anything that `as_clip` takes. Events with a span but no rows let time pass.
        In a `hurry`, a sliding window takes the events but does not predict: `skipped` counts that.
        """
        self._skips = hurry and self._state.recomputes
        chunks = [packet] if type(packet) is Events else as_clip(packet).chunks()
        return [prediction for chunk in chunks for prediction in self._push(chunk)]

    def finish(self) -> list[Prediction]:
        """The last prediction, unless `push` gave it. The stream is then at rest again.

        If all that was pushed is about as long as a training clip, this is `predict`'s answer.
        """
        if self._detector:
            return self._finish_detecting(self._detector)
        closing = []
        if self._clip:
            evidence = self._classify(self._noise_filters(Events.join(self._clip)))
            closing = [self._prediction(self._end_us, evidence)]
        elif self._end_us > self._step_end_us - self.step_us:
            self._skips = False
            self._add_deferred()
            closing = [self._close_step(self._end_us)]
        closing = [one for one in closing if (one.t, one.label) != self._latest]
        self._restart()
        return closing

    def warm_up(self) -> None:
        """Load every kernel now, so that the first packets do not wait. It ends at rest."""
        width, height, _ = sensor = self._sensor
        left, top, *kept = self._pixel_filters.region(sensor)
        # A patch of neighbours passes every filter.
        x, y = np.indices([min(side, 8) for side in kept]).reshape(2, -1)
        self._restart()
        self.push(Events(0 * x, left + x, top + y, x % 2, width + bool(self._map), height))
        self._state.close_step(self.step_us)
        if self._has_events:
            self._state.evidence()
        self._restart()

    def _finish_detecting(self, detector: Detector) -> list[Prediction]:
        closing, self._skips = [], False
        self._add_deferred()
        # Silence lets delayed spikes arrive, and ends what is open.
        while self._step_events or not detector.is_idle:
            closing.append(self._close_step(self._step_end_us))
        self._restart()
        return closing

    def _restart(self) -> None:
        self._select_pixels = Filtering(self._pixel_filters, self._sensor)
        self._denoise = Filtering(self._noise_filters, self._select_pixels.sensor)
        self._motion = MotionCounter(self._select_pixels.sensor)
        self._motions: deque[int] = deque(maxlen=self._state.window_steps)
        self._noise_levels: deque[float] = deque(maxlen=self._state.window_steps)
        self._step_motion = self._step_events = 0
        self._silent_steps, self._has_events, self._skips = 0, False, False
        self._start_us: int | None = None
        # No event can come before `_now_us`, and no packet has reached past `_end_us`.
        self._now_us = self._end_us = self._last_event_us = -(2**62)
        self._step_end_us = self._end_us + self.step_us
        self._clip: list[Events] = []
        self._deferred: Events | None = None
        self._latest: tuple[int, Any] | None = None
        self._state.reset()
        if self._detector:
            self._detector.reset()

    def _push(self, events: Events) -> list[Prediction]:
        if not events.duration_us:
            return []
        events, closing = self._on_model_sensor(events), []
        if len(events) and self._now_us - events.t[0] > MAX_JITTER_US:
            self.resets += 1
            closing = self.finish() if self._detector else []
            self._restart()
        events = not_before(events, self._now_us)
        if self._start_us is None:
            self._start_us, self._step_end_us = events.start_us, events.start_us + self.step_us
        if len(events):
            self._last_event_us = int(events.t[-1])
        self._end_us = max(self._end_us, events.end_us)
        # A packet may be cut between events of the same microsecond, so that one stays open.
        self._now_us = self._end_us - (self._last_event_us == self._end_us - 1)
        events = self._select_pixels(events)
        if self._end_us - self._start_us <= self._clip_limit_us and not self._detector:
            self._clip.append(events.between(self._start_us, self._end_us))
        else:
            self._clip.clear()
        return closing + self._step_through(events)

    def _on_model_sensor(self, events: Events) -> Events:
        if self._map:
            return self._map(events)
        try:
            return events.on_sensor(self._sensor)
        except SpikingError as error:
            raise SpikingError(
                f"The model was trained on a {self._sensor} sensor. {error} To map "
                "them, set fit (--fit on the command line) to scale, stretch or crop."
            ) from error

    def _step_through(self, events: Events) -> list[Prediction]:
        predictions = []
        self._add_deferred()
        while self._step_end_us <= self._now_us:
            if self._silent_steps >= self._state.window_steps + MAX_SILENT_STEPS:
                later = events.between(self._step_end_us - self.step_us, self._end_us)
                resumes_us = int(later.t[0]) if len(later) else self._now_us
                if self._step_end_us <= resumes_us and not self._step_events:
                    skipped = (resumes_us - self._step_end_us) // self.step_us + 1
                    self._step_end_us += skipped * self.step_us
                    continue
            self._add(events.between(self._step_end_us - self.step_us, self._step_end_us))
            prediction = self._close_step(self._step_end_us)
            self.skipped += self._skips
            if not self._skips:
                predictions.append(prediction)
                self._latest = prediction.t, prediction.label
        if events.start_us < (open_us := self._step_end_us - self.step_us):
            events = events.between(open_us, self._step_end_us)
        self._deferred = events
        if not predictions:  # otherwise return them first, and add these events later
            self._add_deferred()
        return predictions

    def _add_deferred(self) -> None:
        if self._deferred:
            self._add(self._deferred)
        self._deferred = None

    def _add(self, events: Events) -> None:
        if len(events):
            self._step_events += len(events)
            self._step_motion += self._motion(events)
            events = self._denoise(events)
        if len(events):
            self._has_events, self._silent_steps = True, -1
            self._state.add(events)

    def _close_step(self, at_us: int) -> Prediction:
        state, evidence, spikes, ended = self._state, None, {}, []
        self._silent_steps += 1
        self._motions.append(self._step_motion)
        self._noise_levels.append(self._motion.expected_from_noise(self._step_events, self.step_us))
        if detector := self._detector:
            ended = detector.advance(self._step_end_us, self._was_quiet(), self._skips)
            evidence = detector.probabilities
            spikes = state.firing() if self._spikes and not detector.is_idle else {}
        elif self._silent_steps < state.window_steps:
            state.close_step(self._step_end_us)
            is_still = self._clip_stats.is_still(sum(self._motions), sum(self._noise_levels))
            if self._has_events and not is_still and not self._skips:
                evidence = state.evidence()
            spikes = state.firing() if self._spikes else {}
        elif self._silent_steps == state.window_steps:
            state.reset()
        self._step_motion = self._step_events = 0
        self._step_end_us += self.step_us
        return self._prediction(at_us, evidence, spikes, ended)

    def _was_quiet(self) -> bool:
        """Whether a window of steps like the last would be still."""
        steps = self._state.window_steps
        motion, noise = steps * self._motions[-1], steps * self._noise_levels[-1]
        return self._silent_steps > 0 or self._clip_stats.is_still(motion, noise)

    def _prediction(
        self,
        at_us: int,
        evidence: np.ndarray | None,
        spikes: dict[str, np.ndarray] | None = None,
        ended: Sequence[Segment] = (),
    ) -> Prediction:
        weights = (evidence is not None and evidence.tolist()) or [0.0] * len(self.classes)
        total, best = sum(weights) or 1.0, max(weights)
        label = self.classes[weights.index(best)] if best else None
        probabilities = tuple([weight / total for weight in weights])
        return Prediction(at_us, label, best / total, probabilities, spikes or {}, tuple(ended))
