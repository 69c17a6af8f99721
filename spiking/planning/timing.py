"""Choosing the steps, the memory and the pooling, from the scales that tell the classes apart."""

import math

import numpy as np

from spiking.analysis.cues import shape_cues, strongest_rhythms, timing_cues
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.planning.pictures import StillTrial
from spiking.planning.plan import Plan
from spiking.planning.scales import (
    SOLVED,
    USUAL_SIDE,
    WORTHWHILE_GAIN,
    is_worth_the_time,
    pooling_to,
    window_us,
)

MAX_STEPS = 128
_MOVING_SIDE, _COARSE_SIDE, _FLAT_CELLS = 36, 16, 144
_COARSE_STEPS, _MOVING_STEPS, _FLAT_STEPS, _FINER_STEPS = 16, 48, 96, (128, 384, 1152)
_RHYTHM_STEPS = 4096
# The fewest steps that show a rhythm, and the number from which spikes can compare its phases.
_STEPS_PER_CYCLE, _STEPS_PER_PHASED_CYCLE = 3.2, 7.5
_MIN_EVENTS_PER_STEP = 0.25
_PROBED_STEPS, _PROBED_SIDE = 48, 24
# Steps after the clip's end, as a fraction of it, in which delayed spikes still arrive.
_TAIL = 0.2
# Two classes that differ only in order gain about twice this.
_CLASS_GAIN = 0.25
_MEMORY_FRACTION, _MAX_MEMORY = 0.8, 80


def plan_timing(plan: Plan, sample: ClipSample) -> None:
    """Choose `steps`, `step_us`, `memory` and `side` for a network that may have a memory."""
    if plan.value("memory") == 0 and {"steps", "side"} <= plan.keys():
        return
    span_us = window_us(sample.durations_us)
    if sample.is_flat:
        cells = _FLAT_CELLS // min(sample.sensor[:2])
        plan.choose("side", cells, f"Dense layers take up to {_FLAT_CELLS} positions.")
    pictures = StillTrial(plan, sample)
    cues, still = pictures.cues, pictures.score
    per_clip, timed = _steps_that_tell(plan, sample, cues, still)
    trial = f"A trial scores {still} on still pictures and {timed} with timing"

    if sample.is_flat:
        remembers, reason = True, "A line or a few pixels show their class mostly in time."
    elif is_worth_the_time(timed, still) and _is_more_than_detail(timed, still, sample):
        remembers, reason = True, f"{trial}."
    else:
        solved = f"A trial scores {still} on still pictures alone."
        remembers, reason = False, solved if timed is still else f"{trial}, so order adds little."
    if not plan.value("memory", remembers):
        plan.choose("memory", 0, reason)
        pictures.choose_pooling_and_side()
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


def _is_more_than_detail(timed: Score, still: Score, sample: ClipSample) -> bool:
    """Finer steps also show the probe more detail, which helps every class a little.

    A network without a memory sees that detail too. Timing itself helps some class a lot.
    """
    gains, targets = timed.hits - still.hits, sample.probe.targets
    by_class = np.bincount(targets, gains) / np.bincount(targets)
    return bool(gains.mean() >= WORTHWHILE_GAIN or by_class.max() >= _CLASS_GAIN)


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
        is_tried = count > 1 and still.accuracy < SOLVED
        return count, probe.score(cues + cues_at(count)) if is_tried else still
    chosen = _FLAT_STEPS if sample.is_flat else _MOVING_STEPS
    if still.accuracy >= SOLVED:
        return chosen, still
    whole_clip = cues + cues_at(_COARSE_STEPS) + cues_at(chosen)
    best = probe.score(whole_clip)

    def score_at(count: int) -> Score:
        """Over `MAX_STEPS`, a network sees only a part of the clip at a time."""
        return probe.score((whole_clip if count <= MAX_STEPS else []) + cues_at(count))

    finest = min(np.median([len(clip) for clip in sample.clips]) / _MIN_EVENTS_PER_STEP, span_us)
    for count in _FINER_STEPS:
        if best.accuracy < SOLVED and count <= finest and (score := score_at(count)).beats(best):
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
    most = np.percentile(cycles, 90)
    wanted = max(_STEPS_PER_CYCLE * most, min(_STEPS_PER_PHASED_CYCLE * most, MAX_STEPS))
    return 16 * math.ceil(wanted / 16)


def _choose_moving_side(plan: Plan, sample: ClipSample, steps: int) -> None:
    if "side" in plan:
        return
    counts = sample.counts(plan.value("step_us"), steps, pooling_to(sample.sensor, _COARSE_SIDE))
    cues = shape_cues(sample.probe, counts.sum(3)) + timing_cues(sample.probe, counts)
    if (coarse := sample.probe.score(cues)).accuracy >= SOLVED:
        plan.choose("side", _COARSE_SIDE, f"A trial scores {coarse} on no more pixels than this.")
    side = USUAL_SIDE if steps <= _COARSE_STEPS else _MOVING_SIDE
    plan.choose("side", side, f"It balances detail against the cost of {steps} steps.")
