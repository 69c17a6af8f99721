"""Removing a screen's refresh artefact from timestamps."""

import numpy as np

from spiking.events import Clip, Events


def remove_refresh(clip: Clip, *, noise: float = 2.0, seed: int = 0) -> Events:
    """Give the events new random timestamps, in the same order, with no periodic component.

    This is the method of Serrano-Gotarredona and Linares-Barranco (2015). With m and s the mean
    and standard deviation of the inter-event intervals, it sums steps of m + noise * s * N(0, 1),
    sorts the sums and rescales them to the original time range. It flattens every change in the
    event rate, not only the refresh, and it holds the whole clip in memory.

    Parameters
    ----------
    clip : Recording or Events
    noise : float, default 2.0
    seed : int, default 0

    Returns
    -------
    Events
    """
    events = clip.events()
    if len(events) < 3 or events.t[0] == events.t[-1]:
        return events
    intervals = np.diff(events.t)
    random = np.random.default_rng(seed)
    steps = random.normal(intervals.mean(), noise * intervals.std(), len(events))
    walk = np.sort(np.cumsum(steps))
    fractions = (walk - walk[0]) / (walk[-1] - walk[0])
    t = events.t[0] + np.rint(fractions * (events.t[-1] - events.t[0])).astype(np.int64)
    return Events.trusted(
        t, events.x, events.y, events.p, events.sensor, events.start_us, events.end_us
    )
