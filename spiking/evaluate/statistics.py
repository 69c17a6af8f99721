"""A clip's basic statistics, as in the CIFAR10-DVS paper (Li et al. 2017)."""

from typing import NamedTuple

import numpy as np

from spiking.events import MAX_SENSOR_SIDE, Clip

# The paper's abbreviations for the eight that it classifies by.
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
    """The paper's eight statistics, then the ranges of its Table 3 and the clip's length.

    All are finite: the ratio counts no OFF events as one, and a clip without events has zeros.
    A deviation is the population's, and a range is the largest coordinate less the smallest.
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


class Tally:
    """Running totals, from which the statistics of all the chunks added so far follow exactly."""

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
        x_mean, x_deviation, x_range = _spread(self._per_column)
        y_mean, y_deviation, y_range = _spread(self._per_row)
        counts = (events, on_events, events - on_events, on_events / max(events - on_events, 1))
        return Statistics(
            *counts, x_mean, y_mean, x_deviation, y_deviation, x_range, y_range, self._duration_us
        )


def statistics(clip: Clip) -> Statistics:
    """The statistics of one clip, read chunk by chunk."""
    tally = Tally()
    tally.add(clip)
    return tally.statistics()


def _spread(histogram: np.ndarray) -> tuple[float, float, int]:
    places = np.flatnonzero(histogram)
    if not len(places):
        return 0.0, 0.0, 0
    shares = histogram[places] / histogram[places].sum()
    mean = float(shares @ places)
    return mean, float(np.sqrt(shares @ (places - mean) ** 2)), int(places[-1] - places[0])
