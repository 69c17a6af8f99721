"""Choosing the step, the pooling and the ceiling of a count encoder."""

import math
from dataclasses import replace

import numpy as np

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import MAX_COUNT, CountEncoder
from spiking.errors import SpikingError
from spiking.planning.plan import Plan
from spiking.planning.scales import USUAL_SIDE, USUAL_STEPS, pooling_to, window_us
from spiking.utils.parallel import parallel_map

# The settings that decide a network's input.
INPUT_SETTINGS = "steps", "step_us", "memory", "side", "ceiling", "compress"
_CEILING_CLIPS, _FEW_CLIPS = 48, 12
# The busiest cells are often hot pixels or flicker. Where they are many, the quartile sets a limit.
_CEILING_PERCENTILE, _QUARTILE_RATIO = 99, 6


def plan_counts(plan: Plan, profile: DataProfile, lif: bool = False) -> CountEncoder:
    """An encoder with the plan's `steps`, `step_us` and `side`, chosen now if it lacks them."""
    span_us = window_us(profile.clip_sample.durations_us)
    steps = plan.choose("steps", USUAL_STEPS, "A few are enough where order adds little.")
    step_us = plan.choose("step_us", math.ceil(span_us / steps), "The steps span a clip.")
    side = plan.choose("side", USUAL_SIDE, "Finer pixels tell the classes apart no better.")
    pooling = pooling_to(profile.sensor, side)
    encoder = CountEncoder(profile.preprocessing, step_us, steps, pooling, lif=lif)
    clips = profile.sample(max(_CEILING_CLIPS // profile.clip_sample.thinning, _FEW_CLIPS))
    encoded = parallel_map(encoder.windows, clips)
    counts = np.concatenate([one.samples[one.samples > 0] for one in encoded])
    if not len(counts):
        raise SpikingError("The training clips hold no events. Check them with `spiking info`.")
    quartile, top = np.percentile(counts, (75, _CEILING_PERCENTILE))
    ceiling = min(math.ceil(min(top, _QUARTILE_RATIO * quartile)), MAX_COUNT)
    reason = f"It holds {np.mean(counts <= ceiling):.1%} of the counts above zero."
    ceiling = plan.choose("ceiling", ceiling, reason)
    return replace(encoder, ceiling=ceiling, compress=plan.value("compress", False))
