"""Changes to a clip that test a model's robustness: stray events, lost events and other speeds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spiking.events import Events


def with_noise(events: Events, fraction: float, random: np.random.Generator) -> Events:
    """Add events at random times and pixels, as this fraction of the clip's own number."""
    count = round(fraction * len(events))
    if not count:
        return events
    limits = (events.start_us, events.end_us), (0, events.width), (0, events.height), (0, 2)
    added = [random.integers(low, high, count) for low, high in limits]
    if events.p.min() == events.p.max():  # a sensor with one polarity has no noise of the other
        added[3][:] = events.p[0]
    times = np.sort(added[0])
    places, own = events.t.searchsorted(times), [getattr(events, name) for name in "txyp"]
    t, x, y, p = (np.insert(a, places, b) for a, b in zip(own, [times, *added[1:]], strict=True))
    return Events.trusted(t, x, y, p, events.sensor, events.start_us, events.end_us)


def with_drops(events: Events, fraction: float, random: np.random.Generator) -> Events:
    """Lose each event with this probability."""
    return events[random.random(len(events)) >= fraction]


def at_speed(events: Events, factor: float, _: object = None) -> Events:
    """The same events, played `factor` times as fast from the clip's start."""
    t = events.start_us + ((events.t - events.start_us) / factor).astype(np.int64)
    end_us = events.start_us + int(np.ceil(events.duration_us / factor))
    return Events.trusted(t, events.x, events.y, events.p, events.sensor, events.start_us, end_us)


class Disturbance(NamedTuple):
    """A change, the strengths at which it is tried, and the strength that changes nothing."""

    apply: Callable[[Events, float, np.random.Generator], Events]
    strengths: tuple[float, ...]
    neutral: float
    label: str
    caption: str


DISTURBANCES = {
    "noise": Disturbance(
        with_noise,
        (0.1, 0.3, 1),
        0,
        "Added events, as a multiple of the clip's own",
        "Events are added at random times and pixels.",
    ),
    "drops": Disturbance(
        with_drops, (0.25, 0.5, 0.75), 0, "Fraction of events lost", "Events are lost at random."
    ),
    "speed": Disturbance(
        at_speed,
        (0.5, 0.75, 1.5, 2),
        1,
        "Speed, as a multiple of the recorded one",
        "The same events come slower or faster.",
    ),
}
