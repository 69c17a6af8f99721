"""A clip's basic statistics, as in the CIFAR10-DVS paper (Li et al. 2017)."""

from typing import NamedTuple

import numpy as np

from spiking.events import MAX_SENSOR_SIDE, Clip

# The paper's abbreviations for the eight statistics that it uses as features.
EIGHT_STATISTICS = {
    "NoE": "events",
    "NoONE": "on_events",
    "NoOFFE": "off_events",
    "RoPN": "on_off_ratio",
    "MNoXA": "x_mean",
    "MNoYA": "y_mean",
    "SDoXA": "x_deviation",
    "SDoYA": "y_deviation",
}


class Statistics(NamedTuple):
    """The paper's eight statistics, the ranges of its Table 3, and the clip's duration.

    All are finite: the ratio divides by at least one OFF event, and an empty clip gives zeros.
    Deviations are population standard deviations, and a range is the maximum minus the minimum.
    """

    events: int
    on_events: int
    off_events: int
    on_off_ratio: float
    x_mean: float
    y_mean: float
    x_deviation: float
    y_deviation: float
    x_range: int
    y_range: int
    duration_us: int


class StatisticsAccumulator:
    """Accumulates exact statistics over the chunks of a clip."""

    def __init__(self) -> None:
        self._per_column = np.zeros(MAX_SENSOR_SIDE, np.int64)
        self._per_row = np.zeros(MAX_SENSOR_SIDE, np.int64)
        self._on_events = 0
        self._duration_us = 0

    def add(self, clip: Clip) -> None:
        for chunk in clip.chunks():
            self._per_column[: chunk.width] += np.bincount(chunk.x, minlength=chunk.width)
            self._per_row[: chunk.height] += np.bincount(chunk.y, minlength=chunk.height)
            self._on_events += int(np.count_nonzero(chunk.p))
            self._duration_us += chunk.duration_us

    def statistics(self) -> Statistics:
        events, on_events = int(self._per_column.sum()), self._on_events
        x_mean, x_deviation, x_range = _mean_deviation_range(self._per_column)
        y_mean, y_deviation, y_range = _mean_deviation_range(self._per_row)
        counts = (events, on_events, events - on_events, on_events / max(events - on_events, 1))
        return Statistics(
            *counts, x_mean, y_mean, x_deviation, y_deviation, x_range, y_range, self._duration_us
        )


def statistics(clip: Clip) -> Statistics:
    """Compute a clip's event counts and spatial statistics, reading it chunk by chunk.

    Parameters
    ----------
    clip : Events or Recording

    Returns
    -------
    Statistics
        A named tuple. Coordinates are in pixels and `duration_us` is in microseconds.
    """
    accumulator = StatisticsAccumulator()
    accumulator.add(clip)
    return accumulator.statistics()


def _mean_deviation_range(histogram: np.ndarray) -> tuple[float, float, int]:
    pixels = np.flatnonzero(histogram)
    if not len(pixels):
        return 0.0, 0.0, 0
    weights = histogram[pixels] / histogram[pixels].sum()
    mean = float(weights @ pixels)
    return (
        mean,
        float(np.sqrt(weights @ (pixels - mean) ** 2)),
        int(pixels[-1] - pixels[0]),
    )
