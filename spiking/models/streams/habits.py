"""What a stream has to know of the training clips: how long and how lively they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spiking.encoders import evenly_chosen
from spiking.events import Clip, Events, Sensor
from spiking.transforms import Filtered, Filters
from spiking.transforms.kernels import count_supported, time_surface
from spiking.utils.parallel import parallel_map

_CLIPS_SURVEYED = 16
_NEIGHBOURS, _NEIGHBOUR_US = 8, 2000
_STILL_SHARE = 0.1
# Where less of the training clips' motion is beyond chance, chance cannot tell noise from a class.
_TELLING_SHARE = 0.25


class Motion:
    """Counts the events that closely follow a neighbour's, as noise and hot pixels seldom do."""

    def __init__(self, sensor: Sensor) -> None:
        self._surface = time_surface(sensor.width, sensor.height)
        self._pixels = sensor.width * sensor.height

    def __call__(self, events: Events) -> int:
        return count_supported(events.t, events.x, events.y, self._surface, _NEIGHBOUR_US)

    def by_chance(self, events: int, duration_us: int) -> float:
        """What the count would be if that many events were all noise."""
        per_pixel_us = events / (self._pixels * max(duration_us, _NEIGHBOUR_US))
        return events * -math.expm1(-_NEIGHBOURS * _NEIGHBOUR_US * per_pixel_us)


class Habits(NamedTuple):
    """The median and the longest clip, and the least `Motion` in a clip's length that is not still.

    `least_excess` is the same for the motion beyond chance, or 0 where that tells nothing.
    """

    clip_us: int = 0
    longest_us: int = 0
    least_motion: int = 0
    least_excess: int = 0

    @classmethod
    def of(cls, clips: Sequence[Clip], targets: np.ndarray, filters: Filters) -> "Habits":
        """From a few unfiltered clips, spread over the classes.

        Motion is counted before the noise filters, since the noise that passes them looks like it.
        """
        count = min(len(clips), max(_CLIPS_SURVEYED, targets.max() + 1))
        chosen = np.argsort(targets, kind="stable")[evenly_chosen(len(clips), count)]
        surveyed = (Filtered(clips[index], filters.halves()[0]) for index in chosen)
        measured = np.array(list(parallel_map(_measure, surveyed)))
        _, durations, motions, excesses = measured[measured[:, 0] > 0].T
        if not len(durations):
            return cls()
        clip_us = np.median(durations)
        shares = _STILL_SHARE * np.minimum(clip_us / durations, 1)
        excesses *= (excesses > _TELLING_SHARE * motions).all()
        least = (shares * motions).min(), (shares * excesses).min()
        return cls(int(clip_us), int(durations.max()), *map(int, least))

    def is_still(self, motion: int, by_chance: float) -> bool:
        return motion < self.least_motion or max(motion - by_chance, 0) < self.least_excess


def _measure(clip: Clip) -> tuple[int, int, int, float]:
    motion = Motion(clip.sensor)
    parts = [(len(chunk), chunk.duration_us, motion(chunk)) for chunk in clip.chunks()]
    events, duration_us, moving = np.sum(parts, axis=0).tolist()
    return events, duration_us, moving, moving - motion.by_chance(events, duration_us)
