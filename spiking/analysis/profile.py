"""What one pass over the training clips shows. Every model sets itself up from this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spiking.analysis.motion import ClipStats
from spiking.analysis.sample import ClipSample
from spiking.data import cached
from spiking.encoders import evenly_chosen
from spiking.errors import SpikingError
from spiking.events import Clip, Sensor
from spiking.transforms.preprocessing import Preprocessing

SAMPLE_CLIPS = 200
_MOTION_CLIPS = 16


@dataclass(frozen=True)
class DataProfile:
    """Statistics of the training clips, each measured on first use.

    Parameters
    ----------
    originals : sequence of clips
        The training clips as the user gave them.
    targets : ndarray of shape (clip,)
        The index of each clip's class.
    preprocessing : Preprocessing
        Everything is measured after it.
    clip_sample : ClipSample
        Some of the preprocessed clips, in memory.
    """

    originals: Sequence[Clip]
    targets: np.ndarray
    preprocessing: Preprocessing
    clip_sample: ClipSample

    @property
    def sensor(self) -> Sensor:
        return self.preprocessing.sensor

    def sample(self, count: int = SAMPLE_CLIPS) -> list[Clip]:
        """At most `count` evenly spaced clips, preprocessed."""
        chosen = evenly_chosen(len(self.originals), min(len(self.originals), count))
        return [self.preprocessing(self.originals[index]) for index in chosen]

    @property
    def median_events(self) -> float:
        return float(np.median(self._extents[:, 0]))

    @property
    def median_us(self) -> float:
        return float(np.median(self._extents[:, 1])) if len(self._extents) else 0.0

    def check_has_events(self) -> None:
        if not len(self.clip_sample.durations_us):
            raise SpikingError("The training clips hold no events. Check them with `spiking info`.")

    @cached_property
    def clip_stats(self) -> ClipStats:
        """Motion is counted before the noise filters, as the noise that they pass resembles it."""
        count = min(len(self.originals), max(_MOTION_CLIPS, self.targets.max() + 1))
        chosen = np.argsort(self.targets, kind="stable")[evenly_chosen(len(self.originals), count)]
        stages = self.preprocessing
        filters = stages.filters.halves()[0]
        pixels_only = replace(stages, filters=filters, remove_refresh=False, follow=None)
        return ClipStats.of([pixels_only(self.originals[index]) for index in chosen])

    @cached_property
    def _extents(self) -> np.ndarray:
        """The number of events and the duration of each clip that has events."""
        clips = list(map(self.preprocessing, self.originals))
        extents = np.array(cached(clips, "extent", _extent))
        return extents[extents[:, 0] > 0]


def _extent(clip: Clip) -> np.ndarray:
    return np.sum([(len(chunk), chunk.duration_us) for chunk in clip.chunks()], axis=0)
