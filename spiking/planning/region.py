"""Choosing the part of the sensor that a model sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spiking.events import Events
from spiking.planning.options import Option
from spiking.planning.plan import Plan
from spiking.planning.scales import USUAL_SIDE
from spiking.planning.trimming import rounded
from spiking.transforms.region import Follow, active_pixels

# A region is worth having if its longer side is at most this fraction of the view's.
_SMALL_FRACTION = 0.6
_REGION_MARGIN, _MIN_REGION = 1.3, 16
_SLICES_PER_CLIP, _MEASURED_SLICES = 16, (3, 8, 12)
# A centred region moves only in a clip that is several times as long as the training clips.
_CLIPS_PER_CENTRE = 4
_LEEWAY_FRACTION = 0.4


class _Region(NamedTuple):
    name: str
    option: Option
    reason: str


def choose_region(plan: Plan, whole: Option, prefers_centre: bool) -> Option:
    """With `prefers_centre`, the activity is centred even where that gains no resolution."""
    if whole.sample.is_flat:
        plan.choose("region", "sensor", "The sensor is a line or a few pixels.")
    elif whole.preprocessing.filters.crop:
        plan.choose("region", "sensor", "A crop was set.")
    if plan.value("region") == "sensor":
        return whole
    search = _Search(whole, plan.value("region"), prefers_centre)
    best = _Region("sensor", whole, "The activity fills most of the sensor.")
    best = search.try_tracking(search.try_centring(search.try_cropping(best)))
    plan.choose("region", best.name, best.reason)
    return best.option


@dataclass(frozen=True)
class _Search:
    """Each method takes the best region so far, and returns that or a better one."""

    whole: Option
    given: str | None
    prefers_centre: bool

    def try_cropping(self, best: _Region) -> _Region:
        view, boxes = self._view, self._boxes
        low, high = np.percentile(boxes[:, 0], 1, axis=0), np.percentile(boxes[:, 1], 99, axis=0)
        size = _with_margin(high - low, view)
        if not self._is_tried("crop", size, view) or not (self.given or view.max() > USUAL_SIDE):
            return best
        corner = np.clip((low + high + 1 - size) // 2, 0, view - size).astype(int)
        option = self.whole.cropped([*corner.tolist(), *size.tolist()])
        if self.given or not option.is_worse_than(best.option):
            return _Region("crop", option, f"All activity is within {option.sample.sensor} pixels.")
        return best._replace(reason="What lies outside the busiest part tells the classes apart.")

    def try_centring(self, best: _Region) -> _Region:
        view, extents = self._view, self._boxes[:, 1] - self._boxes[:, 0]
        typical, size = _with_margin(np.percentile(extents, (50, 95), axis=0), view)
        # In a single recording, the place is as likely to be the camera's as the class's.
        is_wanted = self.prefers_centre or self.whole.sample.probe.has_lone_recordings
        is_local = is_wanted and view.max() > max(typical.max(), USUAL_SIDE)
        if not self._is_tried("centre", size, view) and (self.given or not is_local):
            return best
        every_us = _CLIPS_PER_CENTRE * self._clip_us
        option = self.whole.then(follow=Follow(int(size[0]), int(size[1]), every_us))
        fits = f"The activity fits in {option.sample.sensor} pixels"
        if self.given or not option.is_worse_than(best.option):
            return _Region("centre", option, f"{fits}, and its place adds little.")
        leeway = 4 * round(_LEEWAY_FRACTION * size.max() / 4)
        width, height = (size + leeway).tolist()
        placed = self.whole.then(follow=Follow(width, height, every_us, leeway))
        if placed.is_clearer_than(best.option):
            return _Region("centre", placed, f"{fits}, and is set off to show its place too.")
        known = f"{best.reason} " * (best.option is not self.whole)
        return best._replace(reason=f"{known}The activity's place tells the class.")

    def try_tracking(self, best: _Region) -> _Region:
        slices = [_box(part) for clip in self._clips[::4] for part in _slices(clip) if len(part)]
        extents = [high - low for low, high in slices or self._boxes]
        size = _with_margin(np.percentile(extents, 90, axis=0), self._view)
        if not self._is_tried("track", size, best.option.sample.sensor):
            return best
        every_us = max(self._clip_us // _SLICES_PER_CLIP, 1)
        option = self.whole.then(follow=Follow(int(size[0]), int(size[1]), every_us))
        if self.given or option.is_clearer_than(best.option):
            shape = f"A shape of up to {option.sample.sensor} pixels"
            return _Region("track", option, f"{shape} moves about, and tells the class.")
        return best

    def _is_tried(self, name: str, size: np.ndarray, within: Any) -> bool:
        return self.given == name if self.given else size.max() <= _SMALL_FRACTION * max(within[:2])

    @property
    def _view(self) -> np.ndarray:
        return np.array(self.whole.sample.sensor[:2])

    @property
    def _clips(self) -> list[Events]:
        return [clip for clip in self.whole.sample.clips if len(clip)]

    @property
    def _clip_us(self) -> int:
        return rounded(float(np.median(self.whole.sample.durations_us)))

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([_box(clip) for clip in self._clips])


def _box(events: Events) -> np.ndarray:
    """The corners of the rectangle that holds nearly all the activity, as rows of x and y."""
    return np.percentile(active_pixels(events), (1, 99), axis=1)


def _slices(clip: Events) -> list[Events]:
    edges = np.linspace(clip.start_us, clip.end_us, _SLICES_PER_CLIP + 1).astype(int)
    return [clip.between(edges[at], edges[at + 1]) for at in _MEASURED_SLICES]


def _with_margin(extent: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Sizes are rounded up to multiples of 4, so that the folds of one data set tend to agree."""
    sides = 4 * np.ceil((extent + 1) * _REGION_MARGIN / 4)
    return np.minimum(np.maximum(sides, _MIN_REGION), view).astype(int)
