"""Choosing the hot pixels, the trimming and the region, for any kind of model.

A rule proposes each step. It is dropped if the probe then tells the classes apart less well, since
a lone pixel, a delay or a place may be the very thing that the label means.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spiking.analysis.cues import outline_cues, shape_cues, timing_cues
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.events import Events
from spiking.planning.plan import Plan
from spiking.planning.timing import USUAL_SIDE, pooling_to, single_pictures, window_us
from spiking.planning.trimming import Actions, rounded
from spiking.transforms import find_hot_pixels
from spiking.transforms.preprocessing import Preprocessing
from spiking.transforms.region import Follow, active_pixels
from spiking.utils.formatting import counted, duration

# Training clips are trimmed if the action fills less than this fraction of a typical one.
_UNTRIMMED_FRACTION = 0.75
# A region is worth having if its longer side is at most this fraction of the view's.
_SMALL_FRACTION = 0.6
_REGION_MARGIN, _MIN_REGION = 1.3, 16
_SLICES_PER_CLIP, _MEASURED_SLICES = 16, (3, 8, 12)
# A centred region moves only in a clip that is several times as long as the training clips.
_CLIPS_PER_CENTRE = 4
_STEPS_AND_SIDES = (16, 12), (256, 2)
_MAX_EMPTIED = 0.1


class _Option:
    """Some preprocessing, and the sample as it leaves it."""

    def __init__(self, preprocessing: Preprocessing, sample: ClipSample) -> None:
        self.preprocessing, self.sample = preprocessing, sample

    def without(self, pixels: list[tuple[int, int]]) -> "_Option":
        blocks = [self._on_input_sensor([x, y, 1, 1]) for x, y in pixels]
        listed = [[x + i, y + j] for x, y, *size in blocks for i, j in np.ndindex(*size)]
        stage = Preprocessing(self.sample.sensor).updated(hot_pixels=pixels)
        return _Option(self.preprocessing.updated(hot_pixels=listed), self.sample.through(stage))

    def cropped(self, crop: list[int]) -> "_Option":
        stage = Preprocessing(self.sample.sensor).updated(crop=crop)
        changed = self.preprocessing.updated(crop=self._on_input_sensor(crop))
        return _Option(changed, self.sample.through(stage))

    def then(self, **stage: Any) -> "_Option":
        """With a `trim` or a `follow`."""
        sample = self.sample.through(Preprocessing(self.sample.sensor, **stage))
        if trim := stage.get("trim"):
            stage["trim"] = replace(trim, peak=trim.peak * sample.thinning)
        return _Option(replace(self.preprocessing, **stage), sample)

    def is_worse_than(self, other: "_Option") -> bool:
        kept = len(self.sample.durations_us) / len(other.sample.durations_us)
        return kept < 1 - _MAX_EMPTIED or other.score.beats(self.score)

    @cached_property
    def score(self) -> Score:
        sample, cues = self.sample, shape_cues(self.sample.probe, self._images)
        for steps, side in _STEPS_AND_SIDES:
            step_us = window_us(sample.durations_us) / steps
            counts = sample.counts(step_us, steps, pooling_to(sample.sensor, side))
            cues += timing_cues(sample.probe, counts)
        return sample.probe.score(cues)

    @property
    def outline_score(self) -> Score:
        return self.sample.probe.score(outline_cues(self.sample.probe, self._images))

    @cached_property
    def _images(self) -> np.ndarray:
        return single_pictures(self.sample, USUAL_SIDE)[:, :, :, 0]

    def _on_input_sensor(self, box: list[int]) -> list[int]:
        """An `x, y, width, height` of the sample, in the pixels of the unfiltered clips."""
        filters = self.preprocessing.filters
        left, top, width, height = filters.region(self.preprocessing.input_sensor)
        x, y, across, down = (filters.binning * value for value in box)
        return [left + x, top + y, min(across, width - x), min(down, height - y)]


def plan_preprocessing(
    plan: Plan, filters: Preprocessing, sample: ClipSample, prefers_centre: bool
) -> tuple[Preprocessing, ClipSample]:
    """The user's `filters` with the chosen steps added, and the sample after those.

    With `prefers_centre`, the activity is centred even where that gains no resolution.
    """
    option = _Option(filters, sample)
    if len(sample.durations_us):
        option = _choose_trim(plan, _choose_hot_pixels(plan, option))
        option = _choose_region(plan, option, prefers_centre)
    return option.preprocessing, option.sample


def _choose_hot_pixels(plan: Plan, current: _Option) -> _Option:
    if current.sample.is_flat:
        plan.choose("hot_pixels", False, "Neighbours on a line need not be alike.")
    if "hot_pixels" in plan:
        return current
    if not (found := find_hot_pixels(current.sample.clips, clusters=True)):
        plan.choose("hot_pixels", False, "No pixel fires far more than its neighbours.")
        return current
    if (cleaned := current.without(found)).is_worse_than(current):
        plan.choose("hot_pixels", False, "The lone, busy pixels tell the classes apart.")
        return current
    reason = f"The neighbours of {counted(len(found), 'pixel')} fire far less."
    plan.choose("hot_pixels", list(map(list, cleaned.preprocessing.filters.hot_pixels)), reason)
    return cleaned


def _choose_trim(plan: Plan, current: _Option) -> _Option:
    if plan.value("trim") is False:
        return current
    durations_us = current.sample.durations_us
    actions = Actions.of([clip for clip in current.sample.clips if len(clip)])
    if (share := actions.median_us / np.median(durations_us)) <= _UNTRIMMED_FRACTION:
        trimmed = current.then(trim=actions.tight_trim())
        if "trim" in plan or not trimmed.is_worse_than(current):
            plan.choose("trim", True, f"The action fills only {share:.0%} of a typical clip.")
            return trimmed
    trim = actions.loose_trim(durations_us)
    longest = duration(trim.longest_us / 1e6)
    plan.choose("trim", True, f"Only clips over {longest} lose their idle time.")
    return current.then(trim=trim)


def _choose_region(plan: Plan, whole: _Option, prefers_centre: bool) -> _Option:
    if whole.sample.is_flat:
        plan.choose("region", "sensor", "The sensor is a line or a few pixels.")
    elif whole.preprocessing.filters.crop:
        plan.choose("region", "sensor", "A crop was set.")
    if (given := plan.value("region")) == "sensor":
        return whole
    clips, view = (
        [clip for clip in whole.sample.clips if len(clip)],
        np.array(whole.sample.sensor[:2]),
    )
    clip_us = rounded(float(np.median(whole.sample.durations_us)))
    best, region, reason = whole, "sensor", "The activity fills most of the sensor."

    def is_tried(kind: str, size: np.ndarray, within: Any) -> bool:
        return given == kind if given else size.max() <= _SMALL_FRACTION * max(within[:2])

    boxes = np.array([_box(clip) for clip in clips])
    low, high = np.percentile(boxes[:, 0], 1, axis=0), np.percentile(boxes[:, 1], 99, axis=0)
    size = _with_margin(high - low, view)
    if is_tried("crop", size, view) and (given or view.max() > USUAL_SIDE):
        corner = np.clip((low + high + 1 - size) // 2, 0, view - size).astype(int)
        option = whole.cropped([*corner.tolist(), *size.tolist()])
        reason = "What lies outside the busiest part tells the classes apart."
        if given or not option.is_worse_than(best):
            best, region = option, "crop"
            reason = f"All activity is within {option.sample.sensor} pixels."

    extents = np.percentile(boxes[:, 1] - boxes[:, 0], (50, 95), axis=0)
    typical, size = _with_margin(extents, view)
    # In a single recording, the place is as likely to be the camera's as the class's.
    is_wanted = prefers_centre or whole.sample.probe.has_lone_recordings
    is_local = is_wanted and view.max() > max(typical.max(), USUAL_SIDE)
    if is_tried("centre", size, view) or (is_local and not given):
        option = whole.then(follow=Follow(int(size[0]), int(size[1]), _CLIPS_PER_CENTRE * clip_us))
        if given or not option.is_worse_than(best):
            best, region = option, "centre"
            reason = (
                f"The activity fits in {option.sample.sensor} pixels, and its place adds little."
            )
        else:
            reason = f"{reason} " * (best is not whole) + "The activity's place tells the class."

    slices = [_box(part) for clip in clips[::4] for part in _slices(clip) if len(part)]
    size = _with_margin(np.percentile([b - a for a, b in slices or boxes], 90, axis=0), view)
    if is_tried("track", size, best.sample.sensor):
        every_us = max(clip_us // _SLICES_PER_CLIP, 1)
        option = whole.then(follow=Follow(int(size[0]), int(size[1]), every_us))
        is_clearer = option.outline_score.beats(best.outline_score)
        if given or (is_clearer and not option.is_worse_than(best)):
            best, region = option, "track"
            reason = (
                f"A shape of up to {option.sample.sensor} pixels moves about, and tells the class."
            )
    plan.choose("region", region, reason)
    return best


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
