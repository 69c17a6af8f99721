"""The window and the pooling at which the trials look at the clips."""

import math

import numpy as np

from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.events import Sensor

USUAL_STEPS, USUAL_SIDE = 8, 48
SOLVED = 0.99
# A window is at most this many median clips long, so that one outlier cannot coarsen every step.
_LONGEST_WINDOW = 1.5
# A slower network has to halve the probe's errors, or to gain this much.
WORTHWHILE_GAIN = 0.08


def window_us(durations_us: np.ndarray) -> float:
    return float(min(durations_us.max(), _LONGEST_WINDOW * np.median(durations_us)))


def pooling_to(sensor: Sensor, side: int) -> int:
    return math.ceil(max(sensor[:2]) / side)


def single_pictures(sample: ClipSample, side: int) -> np.ndarray:
    """Each clip's window as counts in one step, with at most `side` pixels a side."""
    return sample.counts(window_us(sample.durations_us), 1, pooling_to(sample.sensor, side))


def is_worth_the_time(slower: Score, usual: Score) -> bool:
    needed = min(WORTHWHILE_GAIN, (1 - usual.accuracy) / 2)
    return slower.beats(usual) and slower.accuracy - usual.accuracy >= needed
