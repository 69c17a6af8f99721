"""Choosing the hot pixels, the trimming and the region, for any kind of model.

A rule proposes each step. It is dropped if the probe then tells the classes apart less well, since
a lone pixel, a delay or a place may be the very thing that the label means.
"""

import math
from collections import Counter

import numpy as np

from spiking.analysis.sample import ClipSample
from spiking.planning.options import Option
from spiking.planning.plan import Choice, Plan
from spiking.planning.region import choose_region
from spiking.planning.trimming import Actions
from spiking.transforms import find_hot_pixels
from spiking.transforms.preprocessing import Preprocessing
from spiking.transforms.region import ever_busy_pixels
from spiking.utils.formatting import counted, duration

# The settings with which no step is added.
NO_PLANNED_STEPS = {"hot_pixels": False, "trim": False, "region": "sensor"}
# Training clips are trimmed if the action fills less than this fraction of a typical one.
_UNTRIMMED_FRACTION = 0.75
# Each clip loses its own hot pixels if those that most clips lack make this share of the events.
_HOT_SHARE, _HOT_CLIPS = 0.1, 24
# A lamp or a screen covers at most this fraction of the view, and this many pixels.
_LAMP_FRACTION, _MAX_LAMP_PIXELS = 0.15, 50_000


def plan_preprocessing(
    plan: Plan, filters: Preprocessing, sample: ClipSample, prefers_centre: bool
) -> tuple[Preprocessing, ClipSample]:
    """The user's `filters` with the chosen steps added, and the sample after those.

    With `prefers_centre`, the activity is centred even where that gains no resolution.
    """
    if not len(sample.durations_us):
        return filters, sample
    cleaned = _choose_hot_pixels(plan, _choose_own_hot_pixels(plan, Option(filters, sample)))
    other_plan = Plan(plan)
    option = choose_region(plan, _choose_trim(plan, cleaned), prefers_centre)
    lamp = [] if plan.is_given("hot_pixels") else _lamp_pixels(cleaned)
    if lamp and not option.is_clear and not (dark := cleaned.without(lamp)).is_worse_than(cleaned):
        dark = choose_region(other_plan, _choose_trim(other_plan, dark), prefers_centre)
        if dark.is_clearer_than(option):
            reason = (
                f"An area of {len(lamp):,} pixels is busy in nearly every clip, as a lamp is. "
                f"Without it a trial rises from {option.outline_score} to {dark.outline_score}."
            )
            plan.update(other_plan, hot_pixels=Choice(dark.hot_pixels, reason))
            option = dark
    return option.preprocessing, option.sample


def _lamp_pixels(current: Option) -> list[tuple[int, int]]:
    sample = current.sample
    is_busy = ever_busy_pixels([] if sample.is_flat else sample.clips, sample.sensor)
    if is_busy.sum() > min(_LAMP_FRACTION * is_busy.size, _MAX_LAMP_PIXELS):
        return []
    return [(x, y) for y, x in np.argwhere(is_busy).tolist()]


def _choose_hot_pixels(plan: Plan, current: Option) -> Option:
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
    plan.choose("hot_pixels", cleaned.hot_pixels, reason)
    return cleaned


def _choose_own_hot_pixels(plan: Plan, current: Option) -> Option:
    if plan.is_given("hot_pixels") or current.sample.is_flat:
        return current
    clips = [clip for clip in current.sample.clips if len(clip)]
    clips = clips[:: math.ceil(len(clips) / _HOT_CLIPS)]
    found = [[y * clip.width + x for x, y in find_hot_pixels([clip])] for clip in clips]
    counts = Counter(pixel for pixels in found for pixel in pixels)
    rare = ([pixel for pixel in own if counts[pixel] <= len(clips) / 2] for own in found)
    share = np.mean(
        [np.isin(c.y * c.width + c.x, own).mean() for c, own in zip(clips, rare, strict=True)]
    )
    if share < _HOT_SHARE or (cleaned := current.then(own_hot_pixels=True)).is_worse_than(current):
        return current
    reason = f"Pixels that are hot in only some clips make {share:.0%} of the events."
    plan.choose("own_hot_pixels", True, reason)
    return cleaned


def _choose_trim(plan: Plan, current: Option) -> Option:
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
