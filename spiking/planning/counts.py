"""Choosing the step, the pooling and the ceiling of a count encoder."""

import math
from dataclasses import replace

import numpy as np

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import MAX_COUNT, CountEncoder
from spiking.errors import SpikingError

# A window is at most this many median clips long, so that one outlier cannot coarsen every step.
_LONGEST_WINDOW = 1.5
# The busiest cells are often hot pixels or flicker, so counts stop at this percentile.
_CEILING_PERCENTILE = 99


def plan_counts(
    profile: DataProfile,
    steps: int = 8,
    step_us: int | None = None,
    side: int = 48,
    lif: bool = False,
) -> CountEncoder:
    """An encoder whose `steps` span a training clip, with at most `side` pixels a side."""
    clips = profile.sample()
    durations = [sum(chunk.duration_us for chunk in clip.chunks()) for clip in clips]
    window_us = min(max(durations), _LONGEST_WINDOW * float(np.median(durations)))
    step_us = step_us or max(math.ceil(window_us / steps), 1)
    downsample = math.ceil(max(profile.sensor[:2]) / side)
    encoder = CountEncoder(profile.preprocessing, step_us, steps, downsample, lif=lif)
    counts = np.concatenate([(one := encoder.windows(clip).samples)[one > 0] for clip in clips])
    if not len(counts):
        raise SpikingError("The training clips hold no events. Check them with `spiking info`.")
    ceiling = math.ceil(np.percentile(counts, _CEILING_PERCENTILE))
    return replace(encoder, ceiling=min(ceiling, MAX_COUNT))
