"""Choosing the hot pixels, the trimming and the region, for any kind of model.

A rule proposes each step. It is dropped if the probe then tells the classes apart less well, since
a lone pixel, a delay or a place may be the very thing that the label means.
"""

import math
from dataclasses import replace

import numpy as np

from spiking.analysis.cues import shape_cues, timing_cues
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.events import Events
from spiking.planning.plan import Plan
from spiking.planning.timing import USUAL_SIDE, pooling_to, window_us
from spiking.transforms import find_hot_pixels
from spiking.transforms.idle import EventRate, IdleTrim
from spiking.transforms.preprocessing import Preprocessing
from spiking.transforms.region import Follow, active_pixels
from spiking.utils.formatting import counted, duration

_BINS_PER_ACTION, _TRIM_ROUNDS = 16, 4
_LONGEST_MARGIN = 1.1
# Training clips are trimmed if the action fills less than this fraction of a typical one.
_UNTRIMMED_FRACTION = 0.75
# A region is worth having if its longer side is at most this fraction of the view's.
_SMALL_FRACTION = 0.6
_REGION_MARGIN, _MIN_REGION = 1.3, 16
_SLICES_PER_CLIP, _MEASURED_SLICES = 16, (3, 8, 12)
_RHYTHM_STEPS = 256


class PreprocessingPlanner:
    """Adds steps to `preprocessing`, one at a time, and keeps `sample` as they leave it."""

    def __init__(self, plan: Plan, preprocessing: Preprocessing, sample: ClipSample) -> None:
        self.plan, self.preprocessing, self.sample = plan, preprocessing, sample
        self._score: Score | None = None

    def choose_all(self) -> None:
        if len(self.sample.durations_us):
            self._choose_hot_pixels()
            self._choose_trim()
            self._choose_region()

    def _choose_hot_pixels(self) -> None:
        if "hot_pixels" in self.plan:
            return
        if self.sample.is_flat:
            self.plan.choose("hot_pixels", False, "This sensor's neighbours need not be alike.")
            return
        filters = self.preprocessing.filters
        found = find_hot_pixels(self.sample.clips, clusters=True)
        left, top, *_ = filters.region(self.preprocessing.input_sensor)
        block = list(np.ndindex(filters.binning, filters.binning))
        width, height, _ = self.preprocessing.input_sensor
        pixels = [
            [
                min(left + x * filters.binning + i, width - 1),
                min(top + y * filters.binning + j, height - 1),
            ]
            for x, y in found
            for i, j in block
        ]
        if not found:
            self.plan.choose("hot_pixels", False, "No pixel fires far more than its neighbours.")
        elif self._accepts(Preprocessing(self.sample.sensor).updated(hot_pixels=found)):
            self.preprocessing = self.preprocessing.updated(hot_pixels=pixels)
            reason = f"The neighbours of {counted(len(found), 'pixel')} fire far less."
            self.plan.choose("hot_pixels", pixels, reason)
        else:
            self.plan.choose("hot_pixels", False, "The lone, busy pixels tell the classes apart.")

    def _choose_trim(self) -> None:
        if self.plan.value("trim") is False:
            return
        clips = [clip for clip in self.sample.clips if len(clip)]
        whole_us = float(np.median(self.sample.durations_us))
        action_us, unfiltered = whole_us, Preprocessing(self.sample.sensor)
        for _ in range(_TRIM_ROUNDS):  # a short action needs finer bins than its clip suggests
            bin_us = _rounded(action_us / _BINS_PER_ACTION)
            rates = [EventRate.of([clip], bin_us) for clip in clips]
            leads, actions, tails = np.transpose(
                [_lead_action_tail(one, action_us) for one in rates]
            )
            action_us, before_us = float(np.median(actions)), action_us
            if action_us > _UNTRIMMED_FRACTION * before_us:
                break
        peak = float(np.median([rate.peak for rate in rates]))
        reason = f"Idle time is cut from clips over {{}}{{}}."
        if action_us <= _UNTRIMMED_FRACTION * whole_us:
            longest_us = _rounded(_LONGEST_MARGIN * window_us(actions))
            trim = IdleTrim(longest_us, bin_us, _rounded(peak), bin_us // 2, bin_us // 2)
            if self._accepts(replace(unfiltered, trim=trim), "trim" in self.plan):
                share = f": the action fills {action_us / whole_us:.0%} of a typical training clip"
                self._set_trim(trim, reason.format(duration(longest_us / 1e6), share))
                return
        longest_us = _rounded(_LONGEST_MARGIN * window_us(self.sample.durations_us))
        lead_us, tail_us = (round(np.median(one) / bin_us) * bin_us for one in (leads, tails))
        trim = IdleTrim(longest_us, bin_us, _rounded(peak), lead_us, tail_us)
        self.sample = self.sample.through(replace(unfiltered, trim=trim))
        self._set_trim(
            trim, reason.format(duration(longest_us / 1e6), ", the training clips' length")
        )

    def _set_trim(self, trim: IdleTrim, reason: str) -> None:
        trim = replace(trim, peak=trim.peak * self.sample.thinning)
        self.preprocessing = replace(self.preprocessing, trim=trim)
        self.plan.choose("trim", True, reason)

    def _choose_region(self) -> None:
        given = self.plan.value("region")
        if given == "sensor":
            return
        if not given and (self.sample.is_flat or self.preprocessing.filters.crop):
            reason = "The sensor is tiny or a line." if self.sample.is_flat else "A crop was set."
            self.plan.choose("region", "sensor", reason)
            return
        whole, clips = self.sample, [clip for clip in self.sample.clips if len(clip)]
        boxes = np.array([_box(clip) for clip in clips])
        unfiltered, view = Preprocessing(whole.sensor), np.array(whole.sensor[:2])
        clip_us = _rounded(float(np.median(whole.durations_us)))
        region, reason, crop, follow = (
            "sensor",
            "The activity fills most of the sensor.",
            None,
            None,
        )

        def is_worth(kind: str, size: np.ndarray, within: np.ndarray) -> bool:
            return given == kind if given else size.max() <= _SMALL_FRACTION * within.max()

        low, high = np.percentile(boxes[:, 0], 1, axis=0), np.percentile(boxes[:, 1], 99, axis=0)
        size = _with_margin(high - low, view)
        if is_worth("crop", size, view) and (given or view.max() > USUAL_SIDE):
            corner = np.clip((low + high + 1 - size) // 2, 0, view - size).astype(int)
            candidate = [*corner.tolist(), *size.tolist()]
            reason = "Activity outside the busiest part tells the classes apart."
            if self._accepts(unfiltered.updated(crop=candidate), bool(given), whole):
                region, crop = "crop", candidate
                reason = (
                    f"The activity stays within {size[0]}x{size[1]} pixels at {crop[0]}, {crop[1]}."
                )
        size = _with_margin(np.percentile(boxes[:, 1] - boxes[:, 0], 95, axis=0), view)
        if is_worth("centre", size, view):
            candidate_follow = Follow(*size.tolist(), clip_us * 4)
            if self._accepts(replace(unfiltered, follow=candidate_follow), bool(given), whole):
                region, follow = "centre", candidate_follow
                reason = f"A clip's activity fits in {size[0]}x{size[1]} pixels, and its place tells little."
            else:
                reason = f"{reason if crop else ''} Its place tells the classes apart.".strip()
                reason = reason.replace("Its", "The activity's") if not crop else reason
        slices = [_box(part) for clip in clips[::4] for part in _slices(clip) if len(part)]
        size = _with_margin(np.percentile([b - a for a, b in slices or boxes], 90, axis=0), view)
        if is_worth("track", size, np.array(self.sample.sensor[:2])):
            candidate_follow = Follow(*size.tolist(), max(clip_us // _SLICES_PER_CLIP, 1))
            tracked = whole.through(replace(unfiltered, follow=candidate_follow))
            if given or _score(tracked).beats(self._current_score()):
                region, follow, self.sample = "track", candidate_follow, tracked
                reason = f"The activity is {size[0]}x{size[1]} pixels and moves, and its shape tells the class."
        self.plan.choose("region", region, reason)
        if follow:
            self.preprocessing = replace(self.preprocessing, follow=follow)
        elif crop:
            self.preprocessing = self.preprocessing.updated(crop=self._on_input_sensor(crop))

    def _on_input_sensor(self, crop: list[int]) -> list[int]:
        filters = self.preprocessing.filters
        left, top, width, height = filters.region(self.preprocessing.input_sensor)
        x, y, across, down = (filters.binning * value for value in crop)
        return [left + x, top + y, min(across, width - x), min(down, height - y)]

    def _accepts(
        self, stage: Preprocessing, is_given: bool = False, source: ClipSample | None = None
    ) -> bool:
        """Put the sample, or `source`, through `stage`, unless that loses what tells the classes."""
        changed, score = (source or self.sample).through(stage), None
        if not is_given and (
            len(changed.durations_us) < len(self.sample.durations_us) * 0.9
            or self._current_score().beats(score := _score(changed))
        ):
            return False
        self.sample, self._score = changed, score
        return True

    def _current_score(self) -> Score:
        self._score = self._score or _score(self.sample)
        return self._score


def _score(sample: ClipSample) -> Score:
    span_us, sensor = window_us(sample.durations_us), sample.sensor
    images = sample.counts(span_us, 1, pooling_to(sensor, USUAL_SIDE))[:, :, :, 0]
    cues = shape_cues(sample.probe, images)
    for steps, side in ((_BINS_PER_ACTION, 12), (_RHYTHM_STEPS, 2)):
        cues += timing_cues(
            sample.probe, sample.counts(span_us / steps, steps, pooling_to(sensor, side))
        )
    return sample.probe.score(cues)


def _lead_action_tail(rate: EventRate, pause_us: float) -> tuple[int, int, int]:
    spans = rate.active_spans(int(pause_us)) or [(rate.start_us, rate.end_us)]
    action_us = sum(end - start for start, end in spans)
    return spans[0][0] - rate.start_us, action_us, rate.end_us - spans[-1][1]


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


def _rounded(value: float) -> int:
    """Rounded up to one of eight values an octave, so that folds tend to share cached encodings."""
    return math.ceil(2 ** (math.ceil(8 * math.log2(max(value, 1))) / 8))
