"""Choosing the steps, the memory and the pooling, from the scales that tell the classes apart."""

import math
from typing import NamedTuple

import numpy as np

from spiking.analysis.cues import (
    frame_cue,
    local_cues,
    placeless_cues,
    shape_cues,
    strongest_rhythms,
    template_cues,
    timing_cues,
)
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.events import Sensor
from spiking.planning.plan import Plan

USUAL_STEPS, USUAL_SIDE = 8, 48
MAX_STEPS = 128
_FINE_SIDE, _MOVING_SIDE, _COARSE_SIDE, _FLAT_CELLS = 96, 36, 16, 144
# A window is at most this many median clips long, so that one outlier cannot coarsen every step.
_LONGEST_WINDOW = 1.5
_COARSE_STEPS, _MOVING_STEPS, _FLAT_STEPS, _FINER_STEPS = 16, 48, 56, (128, 384, 1152)
_RHYTHM_STEPS, _STEPS_PER_CYCLE = 4096, 3.2
_MIN_EVENTS_PER_STEP = 0.25
_PROBED_STEPS, _PROBED_SIDE = 48, 24
_SOLVED = 0.99
# A slower network has to halve the probe's errors, or to gain this much.
_WORTHWHILE_GAIN = 0.08
# Networks learn places better than the probe does, so they give them up only for this much.
_POOLING_GAIN = 0.2
# Steps after the clip's end, as a fraction of it, in which delayed spikes still arrive.
_TAIL = 0.2
_MEMORY_FRACTION, _MAX_MEMORY = 0.8, 80


def window_us(durations_us: np.ndarray) -> float:
    return float(min(durations_us.max(), _LONGEST_WINDOW * np.median(durations_us)))


def pooling_to(sensor: Sensor, side: int) -> int:
    return math.ceil(max(sensor[:2]) / side)


def single_pictures(sample: ClipSample, side: int) -> np.ndarray:
    """Each clip's window as counts in one step, with at most `side` pixels a side."""
    return sample.counts(window_us(sample.durations_us), 1, pooling_to(sample.sensor, side))


def plan_timing(plan: Plan, sample: ClipSample) -> None:
    """Choose `steps`, `step_us`, `memory` and `side` for a network that may have a memory."""
    if plan.value("memory") == 0 and {"steps", "side"} <= plan.keys():
        return
    span_us, probe = window_us(sample.durations_us), sample.probe
    if sample.is_flat:
        cells = _FLAT_CELLS // min(sample.sensor[:2])
        plan.choose("side", cells, f"Dense layers take up to {_FLAT_CELLS} positions.")
    cues = _picture_cues(sample, plan.value("side", USUAL_SIDE))
    pooled = None if sample.is_flat else _pooling_trial(plan, sample, cues)
    cues += pooled.cues if pooled else []
    if (still := probe.score(cues)).accuracy < _SOLVED and not sample.is_flat:
        pooling = pooling_to(sample.sensor, _PROBED_SIDE)
        cues.append(frame_cue(probe, sample.counts(span_us / USUAL_STEPS, USUAL_STEPS, pooling)))
        still = probe.score(cues)
    per_clip, timed = _steps_that_tell(plan, sample, cues, still)
    trial = f"A trial scores {still} on still pictures and {timed} with timing"

    if sample.is_flat:
        remembers, reason = True, "A line or a few pixels show their class mostly in time."
    elif _is_worth_the_time(timed, still):
        remembers, reason = True, f"{trial}."
    else:
        solved = f"A trial scores {still} on still pictures alone."
        remembers, reason = False, solved if timed is still else f"{trial}, so order adds little."
    if not plan.value("memory", remembers):
        plan.choose("memory", 0, reason)
        if pooled and plan.choose("global_pool", True, pooled.reason):
            _choose_pooled_side(plan, sample, pooled)
        else:
            _choose_still_side(plan, sample, cues, still)
        return

    if "step_us" in plan or ("steps" not in plan and per_clip > MAX_STEPS):
        step_us = plan.choose(
            "step_us", math.ceil(span_us / per_clip), "Coarser steps lose the cue."
        )
        steps = min(math.ceil(span_us * (1 + _TAIL) / step_us), MAX_STEPS)
        steps = plan.choose("steps", steps, f"They span a clip, up to {MAX_STEPS} a window.")
    else:
        tail = _TAIL if "steps" not in plan else 0
        steps = plan.choose("steps", per_clip, "Finer steps tell the classes apart no better.")
        spans = "The steps span a clip" + (
            ", and a fifth more for delayed spikes." if tail else "."
        )
        plan.choose("step_us", math.ceil(span_us * (1 + tail) / steps), spans)
    plan.choose("memory", min(int(_MEMORY_FRACTION * steps), _MAX_MEMORY), reason)
    _choose_moving_side(plan, sample, steps)


def one_picture_is_enough(plan: Plan, sample: ClipSample) -> bool:
    """Whether a trial tells the classes apart from all of a clip's events in a single picture."""
    return sample.probe.score(_picture_cues(sample, plan.value("side"))).accuracy >= _SOLVED


def _picture_cues(sample: ClipSample, side: int) -> list[np.ndarray]:
    return shape_cues(sample.probe, single_pictures(sample, side)[:, :, :, 0])


class _Pooled(NamedTuple):
    cues: list[np.ndarray]
    reason: str


def _pooling_trial(plan: Plan, sample: ClipSample, cues: list[np.ndarray]) -> _Pooled | None:
    """The cues of small patterns, if those tell the class far better than places do."""
    if plan.keys() & {"channels", "strides", "dense"}:
        return None
    probe, images = sample.probe, single_pictures(sample, USUAL_SIDE)[:, :, :, 0]
    if (placed := probe.score(template_cues(probe, images))).accuracy > 1 - _POOLING_GAIN:
        return None
    local = local_cues(probe, images)
    anywhere = probe.score(local + placeless_cues(probe, images))
    needed = max(_POOLING_GAIN, (1 - placed.accuracy) / 2)
    if anywhere.accuracy - placed.accuracy < needed or probe.score(cues + local).beats(anywhere):
        return None
    return _Pooled(
        local, f"A trial scores {anywhere} on patterns anywhere, and {placed} on places."
    )


def _choose_pooled_side(plan: Plan, sample: ClipSample, pooled: _Pooled) -> None:
    usual = sample.probe.score(pooled.cues)
    if (
        "side" in plan
        or usual.accuracy > 1 - _WORTHWHILE_GAIN
        or max(sample.sensor[:2]) <= USUAL_SIDE
    ):
        return
    fine = sample.probe.score(
        local_cues(sample.probe, single_pictures(sample, _FINE_SIDE)[:, :, :, 0])
    )
    if _is_worth_the_time(fine, usual):
        plan.choose("side", _FINE_SIDE, f"A trial scores {fine} here, and {usual} at half of this.")


def _is_worth_the_time(slower: Score, usual: Score) -> bool:
    needed = min(_WORTHWHILE_GAIN, (1 - usual.accuracy) / 2)
    return slower.beats(usual) and slower.accuracy - usual.accuracy >= needed


def _steps_that_tell(
    plan: Plan, sample: ClipSample, cues: list[np.ndarray], still: Score
) -> tuple[int, Score]:
    """The fewest steps a clip that finer steps do not beat, and the probe's score with them."""
    span_us, probe = window_us(sample.durations_us), sample.probe
    pooling = pooling_to(sample.sensor, plan.value("side") if sample.is_flat else _PROBED_SIDE)

    def cues_at(count: int) -> list[np.ndarray]:
        steps = min(count, MAX_STEPS if sample.is_flat else _PROBED_STEPS)
        return timing_cues(probe, sample.counts(span_us / count, steps, pooling))

    if "step_us" in plan or "steps" in plan:
        count = math.ceil(span_us / plan.value("step_us", span_us / plan.value("steps", 1)))
        is_tried = count > 1 and still.accuracy < _SOLVED
        return count, probe.score(cues + cues_at(count)) if is_tried else still
    chosen = _FLAT_STEPS if sample.is_flat else _MOVING_STEPS
    if still.accuracy >= _SOLVED:
        return chosen, still
    whole_clip = cues + cues_at(_COARSE_STEPS) + cues_at(chosen)
    best = probe.score(whole_clip)

    def score_at(count: int) -> Score:
        """Over `MAX_STEPS`, a network sees only a part of the clip at a time."""
        return probe.score((whole_clip if count <= MAX_STEPS else []) + cues_at(count))

    finest = min(np.median([len(clip) for clip in sample.clips]) / _MIN_EVENTS_PER_STEP, span_us)
    for count in _FINER_STEPS:
        if best.accuracy < _SOLVED and count <= finest and (score := score_at(count)).beats(best):
            chosen, best = count, score
    # The probe can tell even aliased rhythms by their amplitude, but a network seldom learns to.
    if chosen < (count := _steps_for_rhythms(sample)) <= finest:
        is_harmful = best.beats(score := score_at(count))
        return (chosen, best) if is_harmful else (count, score)
    return chosen, best


def _steps_for_rhythms(sample: ClipSample) -> int:
    """Enough steps a clip to resolve the strongest rhythm of nearly every clip."""
    span_us = window_us(sample.durations_us)
    steps = min(_RHYTHM_STEPS, int(span_us) + 4)
    cycles = strongest_rhythms(sample.counts(span_us / steps, steps, pooling_to(sample.sensor, 2)))
    return 16 * math.ceil(_STEPS_PER_CYCLE * np.percentile(cycles, 90) / 16)


def _choose_still_side(
    plan: Plan, sample: ClipSample, cues: list[np.ndarray], still: Score
) -> None:
    if "side" in plan or still.accuracy >= _SOLVED or max(sample.sensor[:2]) <= USUAL_SIDE:
        return
    fine = sample.probe.score(cues + _picture_cues(sample, _FINE_SIDE))
    if _is_worth_the_time(fine, still):
        plan.choose("side", _FINE_SIDE, f"A trial scores {fine} here, and {still} at half of this.")


def _choose_moving_side(plan: Plan, sample: ClipSample, steps: int) -> None:
    if "side" in plan:
        return
    counts = sample.counts(plan.value("step_us"), steps, pooling_to(sample.sensor, _COARSE_SIDE))
    cues = shape_cues(sample.probe, counts.sum(3)) + timing_cues(sample.probe, counts)
    if (coarse := sample.probe.score(cues)).accuracy >= _SOLVED:
        plan.choose("side", _COARSE_SIDE, f"A trial scores {coarse} on no more pixels than this.")
    side = USUAL_SIDE if steps <= _COARSE_STEPS else _MOVING_SIDE
    plan.choose("side", side, f"It balances detail against the cost of {steps} steps.")
