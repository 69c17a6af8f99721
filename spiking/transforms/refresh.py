"""Removing a screen's refresh rhythm from the times of events."""

import numpy as np

from spiking.events import Clip, Events


def remove_refresh(clip: Clip, *, noise: float = 2.0, seed: int = 0) -> Events:
    """The same events in the same order, at new random times that follow no rhythm.

    This is the method of Serrano-Gotarredona and Linares-Barranco (2015). With m and s the mean
    and deviation of the intervals between events, it sums steps of m + noise * s * N(0, 1), sorts
    the sums and stretches them from the first event's time to the last's. It flattens every change
    of rate, not only the refresh, and it holds the whole clip in memory.
    """
    events = clip.events()
    if len(events) < 3 or events.t[0] == events.t[-1]:
        return events
    intervals = np.diff(events.t)
    steps = np.random.default_rng(seed).normal(
        intervals.mean(), noise * intervals.std(), len(events)
    )
    walk = np.sort(np.cumsum(steps))
    shares = (walk - walk[0]) / (walk[-1] - walk[0])
    t = events.t[0] + np.rint(shares * (events.t[-1] - events.t[0])).astype(np.int64)
    return Events.trusted(
        t, events.x, events.y, events.p, events.sensor, events.start_us, events.end_us
    )
