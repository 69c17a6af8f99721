"""A small copy of the training set in memory, on which a plan is worked out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spiking.analysis.probe import Probe
from spiking.encoders import evenly_chosen
from spiking.events import Clip, Events, Sensor
from spiking.utils.parallel import parallel_map

_CLIPS_PER_CLASS, _MIN_CLIPS, _MAX_CLIPS = 12, 200, 600
# Clips are thinned to about this many events, and one is cut short at this many times that.
_USUAL_EVENTS, _OUTLIER_RATIO = 12_000, 20
_FIRST_LOOK = 5
# Of very large clips, fewer are read.
_READ_EVENTS, _FEW_PER_CLASS = 10**8, 6
_MIN_PICTURE_SIDE = 6


def stratified(targets: np.ndarray, count: int) -> np.ndarray:
    """About `count` indices, evenly spaced within each class and equally many from each."""
    classes = np.unique(targets)
    members = [np.flatnonzero(targets == one) for one in classes]
    each = math.ceil(count / len(classes))
    return np.sort(
        np.concatenate([one[evenly_chosen(len(one), min(each, len(one)))] for one in members])
    )


@dataclass(frozen=True)
class ClipSample:
    """Some clips of every class. Each keeps one in `thinning` of its events."""

    clips: list[Events]
    probe: Probe
    sensor: Sensor
    thinning: int

    @classmethod
    def of(
        cls, clips: Sequence[Clip], targets: np.ndarray, groups: np.ndarray | None
    ) -> "ClipSample":
        classes, first = targets.max() + 1, evenly_chosen(len(clips), min(len(clips), _FIRST_LOOK))
        sizes = parallel_map(lambda row: sum(map(len, clips[row].chunks())), first)
        usual_size = max(float(np.median(list(sizes))), 1)
        thinning = max(round(usual_size / _USUAL_EVENTS), 1)
        wanted = np.clip(_CLIPS_PER_CLASS * classes, _MIN_CLIPS, _MAX_CLIPS)
        affordable = max(_READ_EVENTS / usual_size, len(clips) / 8, _FEW_PER_CLASS * classes)
        rows = stratified(targets, int(min(wanted, affordable)))
        thinned = parallel_map(lambda row: _thinned(clips[row], thinning), rows)
        probe = Probe(targets[rows], None if groups is None else groups[rows])
        return cls(list(thinned), probe, clips[0].sensor, thinning)

    def through(self, stage: Callable[[Events], Clip]) -> "ClipSample":
        """The same sample after a stage of preprocessing."""
        clips = [stage(clip).events() for clip in self.clips]
        return replace(self, clips=clips, sensor=clips[0].sensor)

    @cached_property
    def durations_us(self) -> np.ndarray:
        """Those of the clips that hold events."""
        return np.array([clip.duration_us for clip in self.clips if len(clip)])

    @property
    def is_flat(self) -> bool:
        """Whether the sensor is a line or a handful of pixels, and so shows no picture."""
        return min(self.sensor[:2]) < _MIN_PICTURE_SIDE

    def counts(self, step_us: float, steps: int, pooling: int) -> np.ndarray:
        """`(clip, height, width, time, polarity)` counts, from the middle of a longer clip."""
        width, height = (-(-side // pooling) for side in self.sensor[:2])
        counts = np.empty((len(self.clips), height, width, steps, 2), np.float32)
        for own, clip in zip(counts, self.clips, strict=True):
            start_us = clip.start_us + int(max(clip.duration_us - steps * step_us, 0) / 2)
            part = clip.between(start_us, start_us + int(steps * step_us))
            times = ((part.t - start_us) / step_us).astype(int)
            cells = ((part.y // pooling * width + part.x // pooling) * steps + times) * 2 + part.p
            own.reshape(-1)[:] = np.bincount(cells, minlength=own.size)
        return counts


def _thinned(clip: Clip, thinning: int) -> Events:
    parts: list[Events] = []
    seen = 0
    for chunk in clip.chunks():
        rows = slice(-seen % thinning, None, thinning)
        t, x, y, p = (column[rows] for column in (chunk.t, chunk.x, chunk.y, chunk.p))
        parts.append(Events.trusted(t, x, y, p, chunk.sensor, chunk.start_us, chunk.end_us))
        if (seen := seen + len(chunk)) > thinning * _USUAL_EVENTS * _OUTLIER_RATIO:
            break
    return Events.join(parts)
