"""Continuous recordings, spliced from labelled clips and simulated things that are none of them."""

from pathlib import Path

import numpy as np

import spiking
from spiking.transforms.mapping import SensorMap

IDLE_SHARE = 0.01


class Intruders:
    """Each method gives `(x, y)` for events at the phases `u`, as fractions of the sensor."""

    def __init__(self, random):
        self.random = random

    def noise(self, u):
        return self.random.random((2, len(u)))

    def bar(self, u):
        angle, length = self.random.uniform(0, 2 * np.pi), self.random.uniform(0.4, 1.2)
        along = self.random.uniform(-length / 2, length / 2, len(u))
        across = u - 0.5 + self.random.normal(0, 0.01, len(u))
        turned = (across + 1j * along) * np.exp(1j * angle)
        return 0.5 + np.array([turned.real, turned.imag])

    def spot(self, u):
        turns, phase = self.random.uniform((-2, 0), (2, 1))
        rim = self.random.uniform(0.06, 0.15) * np.exp(2j * np.pi * self.random.random(len(u)))
        place = 0.28 * np.exp(2j * np.pi * (turns * u + phase)) + rim
        return 0.5 + np.array([place.real, place.imag])

    def texture(self, u):
        dots = self.random.random((2, 30))[:, self.random.integers(30, size=len(u))]
        drift = self.random.uniform(-0.3, 0.3, (2, 1))
        return (dots + drift * u + self.random.normal(0, 0.012, dots.shape)) % 1


KINDS = "noise", "noise", "bar", "spot", "texture"


def intruder(kind, like, random, filmed=None):
    """About as long and as busy as the clip `like`. The kind "filmed" is a part of `filmed`."""
    duration_us = int(like.duration_us * random.uniform(0.5, 1.5))
    if kind == "filmed":
        start_us = random.integers(filmed.start_us, filmed.end_us - duration_us)
        return SensorMap(like.sensor, "stretch")(filmed.between(start_us, start_us + duration_us))
    share = IDLE_SHARE if kind == "idle" else random.uniform(0.4, 2)
    u = np.sort(random.random(int(share * len(like) * duration_us / like.duration_us)))
    places = getattr(Intruders(random), "noise" if kind == "idle" else kind)(u)
    inside = ((places >= 0) & (places < 1)).all(0)
    x, y = (places[:, inside] * np.array(like.sensor[:2])[:, None]).astype(int)
    t, p = (u[inside] * duration_us).astype(int), random.integers(2, size=len(x))
    return spiking.Events(t, x, y, p, like.width, like.height, start_us=0, end_us=duration_us)


def splice(clips, labels, seed=0, kinds=KINDS, filmed=None):
    """The events, and `(start_us, end_us, label)` for each clip, in a random order.

    An intruder follows each clip. Each pause is from nothing to one and a half clips long.
    """
    random, parts, segments, now_us = np.random.default_rng(seed), [], [], 0

    def add(events, length_us=None):
        nonlocal now_us
        end_us = events.start_us + (events.duration_us if length_us is None else length_us)
        kept = events.between(events.start_us, end_us)
        parts.append([kept.t - kept.start_us + now_us, kept.x, kept.y, kept.p])
        now_us += kept.duration_us

    def pause(like):
        idle = intruder("idle", like, random)
        add(idle, int(idle.duration_us * random.uniform(0, 1)))

    for index in random.permutation(len(clips)):
        clip = clips[index].events()
        pause(clip)
        segments.append((now_us, now_us + clip.duration_us, labels[index]))
        add(clip)
        pause(clip)
        add(intruder(random.choice(kinds), clip, random, filmed))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return spiking.Events(*columns, clip.width, clip.height, start_us=0, end_us=now_us), segments


def write_spliced(folder, clips, labels, **options):
    """A recording and its manifest, whose path is returned."""
    events, segments = splice(clips, labels, **options)
    Path(folder).mkdir(parents=True, exist_ok=True)
    spiking.write(Path(folder, "spliced.aedat4"), events)
    rows = [f"spliced.aedat4,{start},{end},{label}\n" for start, end, label in segments]
    (path := Path(folder, "manifest.csv")).write_text(
        "path,start_us,end_us,label\n" + "".join(rows)
    )
    return path
