"""Telling motion from sensor noise, so that a stream gives a still scene no label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spiking.events import Clip, Events, Sensor
from spiking.transforms.kernels import count_supported, time_surface
from spiking.utils.parallel import parallel_map

_NEIGHBOURS, _NEIGHBOUR_US = 8, 2000
_STILL_FRACTION = 0.1
# Disable the noise gate below this signal fraction: such data looks like noise itself.
_MIN_SIGNAL_FRACTION = 0.25


class MotionCounter:
    """Counts the events that closely follow a neighbour's, which noise and hot pixels seldom do."""

    def __init__(self, sensor: Sensor) -> None:
        self._surface = time_surface(sensor.width, sensor.height)
        self._pixels = sensor.width * sensor.height

    def __call__(self, events: Events) -> int:
        return count_supported(events.t, events.x, events.y, self._surface, _NEIGHBOUR_US)

    def expected_from_noise(self, events: int, duration_us: int) -> float:
        """The count that this many events would give if they were uniform noise."""
        per_pixel_us = events / (self._pixels * max(duration_us, _NEIGHBOUR_US))
        return events * -math.expm1(-_NEIGHBOURS * _NEIGHBOUR_US * per_pixel_us)


class ClipStats(NamedTuple):
    """The duration and the activity of the training clips.

    A window of `median_us` is still if its motion is below `min_motion`, or if its motion above
    the noise level is below `min_signal`.
    """

    median_us: int = 0
    longest_us: int = 0
    min_motion: int = 0
    min_signal: int = 0

    @classmethod
    def of(cls, clips: Sequence[Clip]) -> "ClipStats":
        measured = np.array(list(parallel_map(_measure, clips)))
        _, durations, motions, signals = measured[measured[:, 0] > 0].T
        if not len(durations):
            return cls()
        median_us = np.median(durations)
        fractions = _STILL_FRACTION * np.minimum(median_us / durations, 1)
        signals *= (signals > _MIN_SIGNAL_FRACTION * motions).all()
        minima = (fractions * motions).min(), (fractions * signals).min()
        return cls(int(median_us), int(durations.max()), *map(int, minima))

    def is_still(self, motion: int, from_noise: float) -> bool:
        return motion < self.min_motion or max(motion - from_noise, 0) < self.min_signal


def _measure(clip: Clip) -> tuple[int, int, int, float]:
    counter = MotionCounter(clip.sensor)
    parts = [(len(chunk), chunk.duration_us, counter(chunk)) for chunk in clip.chunks()]
    events, duration_us, motion = np.sum(parts, axis=0).tolist()
    return events, duration_us, motion, motion - counter.expected_from_noise(events, duration_us)
