"""Packets in, timed predictions out."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Events
from spiking.io import as_clip
from spiking.io.clock import MAX_JITTER_US
from spiking.models.streams.follower import Follower
from spiking.models.streams.habits import Motion
from spiking.transforms.filters import Filtering, Filters, not_before
from spiking.transforms.mapping import Fit, SensorMap

if TYPE_CHECKING:
    from spiking.models.base import Classifier

# So that a leap of the clock costs no more than this, a longer silence gives no more predictions.
MOST_SILENT_STEPS = 1000
# A stream is still one clip at this many times the usual length, or the longest training clip's.
_CLIP_MARGIN, _LONGEST_MARGIN = 1.5, 1.25


@dataclass(frozen=True)
class Prediction:
    """The class of what came before `t`, which is in microseconds on the events' clock.

    `probabilities` follow the model's `classes_`. With no label they are all 0. If asked for,
    `spikes` says for each spiking layer which neurons fired in the last step.
    """

    t: int
    label: Any
    confidence: float
    probabilities: tuple[float, ...] = field(repr=False)
    spikes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)


class Stream:
    """A prediction every `step_us`, from the last `window_us`. `Classifier.stream` makes one.

    Steps count from the start of the first packet, and do not depend on how packets are cut. An
    event up to 10 ms late takes the current time. A longer step back is a reset of the clock:
    `resets` counts it, and the stream starts again from rest.
    """

    def __init__(
        self,
        model: "Classifier",
        follower: Follower,
        judge: Callable[[Events], np.ndarray],
        fit: Fit | None = None,
        spikes: bool = False,
    ) -> None:
        """`judge` gives the evidence for a whole, filtered clip."""
        self._model, self._follower, self._judge, self._spikes = model, follower, judge, spikes
        self._map = None if fit is None else SensorMap(model.input_sensor_, fit)
        self._choosing, self._denoising = (model.filters_ or Filters()).halves()
        self.classes: list[Any] = model.classes_.tolist()
        self.step_us, self.window_us = follower.step_us, follower.step_us * follower.reach
        longest_us = model.habits_.longest_us
        self._clip_limit_us = max(_CLIP_MARGIN * self.window_us, _LONGEST_MARGIN * longest_us)
        self.resets = self.skipped = 0
        self._restart()

    def push(self, packet: Clip | Any, *, hurry: bool = False) -> list[Prediction]:
        """A prediction for each step that `packet` closes.

        It may be anything that `as_clip` takes. Events with a span but no rows let time pass.
        In a `hurry`, a sliding window takes the events but does not predict: `skipped` counts that.
        """
        self._skips = hurry and self._follower.slides
        chunks = [packet] if type(packet) is Events else as_clip(packet).chunks()
        return [prediction for chunk in chunks for prediction in self._push(chunk)]

    def finish(self) -> list[Prediction]:
        """The last prediction, unless `push` gave it. The stream is then at rest again.

        If all that was pushed is about as long as a training clip, this is `predict`'s answer.
        """
        closing = []
        if self._clip:
            evidence = self._judge(self._denoising(Events.join(self._clip)))
            closing = [self._predicted(self._end_us, evidence)]
        elif self._end_us > self._step_end_us - self.step_us:
            self._skips = False
            self._add_put_off()
            closing = [self._close_step(self._end_us)]
        closing = [one for one in closing if (one.t, one.label) != self._latest]
        self._restart()
        return closing

    def warm_up(self) -> None:
        """Load every kernel now, so that the first packets do not wait. It ends at rest."""
        width, height, _ = sensor = self._model.input_sensor_
        left, top, *kept = self._choosing.region(sensor)
        # A patch of neighbours passes every filter.
        x, y = np.indices([min(side, 8) for side in kept]).reshape(2, -1)
        self._restart()
        self.push(Events(0 * x, left + x, top + y, x % 2, width + bool(self._map), height))
        self._follower.close_step(self.step_us)
        if self._has_events:
            self._follower.evidence()
        self._restart()

    def _restart(self) -> None:
        self._choose = Filtering(self._choosing, self._model.input_sensor_)
        self._denoise = Filtering(self._denoising, self._choose.sensor)
        self._motion = Motion(self._choose.sensor)
        self._motions: deque[int] = deque(maxlen=self._follower.reach)
        self._chances: deque[float] = deque(maxlen=self._follower.reach)
        self._step_motion = self._step_events = 0
        self._silent_steps, self._has_events, self._skips = 0, False, False
        self._start_us: int | None = None
        # No event can come before `_now_us`, and no packet has reached past `_end_us`.
        self._now_us = self._end_us = self._last_event_us = -(2**62)
        self._step_end_us = self._end_us + self.step_us
        self._clip: list[Events] = []
        self._put_off: Events | None = None
        self._latest: tuple[int, Any] | None = None
        self._follower.rest()

    def _push(self, events: Events) -> list[Prediction]:
        if not events.duration_us:
            return []
        events = self._on_our_sensor(events)
        if len(events) and self._now_us - events.t[0] > MAX_JITTER_US:
            self.resets += 1
            self._restart()
        events = not_before(events, self._now_us)
        if self._start_us is None:
            self._start_us, self._step_end_us = events.start_us, events.start_us + self.step_us
        if len(events):
            self._last_event_us = int(events.t[-1])
        self._end_us = max(self._end_us, events.end_us)
        # A packet may be cut between events of the same microsecond, so that one stays open.
        self._now_us = self._end_us - (self._last_event_us == self._end_us - 1)
        events = self._choose(events)
        if self._end_us - self._start_us <= self._clip_limit_us:
            self._clip.append(events.between(self._start_us, self._end_us))
        else:
            self._clip.clear()
        return self._step_through(events)

    def _on_our_sensor(self, events: Events) -> Events:
        if self._map:
            return self._map(events)
        try:
            return events.on_sensor(self._model.input_sensor_)
        except SpikingError as error:
            raise SpikingError(
                f"The model was trained on a {self._model.input_sensor_} sensor. {error} To map "
                "them, set fit (--fit on the command line) to scale, stretch or crop."
            ) from error

    def _step_through(self, events: Events) -> list[Prediction]:
        predictions = []
        self._add_put_off()
        while self._step_end_us <= self._now_us:
            if self._silent_steps >= self._follower.reach + MOST_SILENT_STEPS:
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
        self._put_off = events
        if not predictions:  # else they need not wait for the next step's events
            self._add_put_off()
        return predictions

    def _add_put_off(self) -> None:
        if self._put_off:
            self._add(self._put_off)
        self._put_off = None

    def _add(self, events: Events) -> None:
        if len(events):
            self._step_events += len(events)
            self._step_motion += self._motion(events)
            events = self._denoise(events)
        if len(events):
            self._has_events, self._silent_steps = True, -1
            self._follower.add(events)

    def _close_step(self, at_us: int) -> Prediction:
        follower, evidence, spikes = self._follower, None, {}
        self._silent_steps += 1
        self._motions.append(self._step_motion)
        self._chances.append(self._motion.by_chance(self._step_events, self.step_us))
        if self._silent_steps < follower.reach:
            follower.close_step(self._step_end_us)
            is_still = self._model.habits_.is_still(sum(self._motions), sum(self._chances))
            if self._has_events and not is_still and not self._skips:
                evidence = follower.evidence()
            spikes = follower.firing() if self._spikes else {}
        elif self._silent_steps == follower.reach:
            follower.rest()
        self._step_motion = self._step_events = 0
        self._step_end_us += self.step_us
        return self._predicted(at_us, evidence, spikes)

    def _predicted(
        self, at_us: int, evidence: np.ndarray | None, spikes: dict[str, np.ndarray] | None = None
    ) -> Prediction:
        weights = [0.0] * len(self.classes) if evidence is None else evidence.tolist()
        total, best = sum(weights) or 1.0, max(weights)
        label = self.classes[weights.index(best)] if best else None
        shares = tuple([weight / total for weight in weights])
        return Prediction(at_us, label, best / total, shares, spikes or {})
