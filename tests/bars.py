"""Clips of a bar that sweeps across a small sensor, for the tests of streams and the camera."""

from functools import cache

import numpy as np

import spiking
from spiking.events import Events

WIDTH, HEIGHT, CLIP_US = 32, 24, 80_000
CLASSES = ("across", "down")
_BRIEFLY = {"epochs": 10, "batch_size": 8, "rotation": 0}
_SETTINGS = {"snn": _BRIEFLY, "cnn": _BRIEFLY, "sfnn": {"downsample": 3, "detector_tau_us": 2000}}


def bar(label, seed=0, start_us=0, duration_us=CLIP_US):
    """An upright bar that moves across, or a level one that moves down, from any place."""
    random, count = np.random.default_rng(seed), 1500 * duration_us // CLIP_US
    t = np.sort(random.integers(0, duration_us, count))
    along, moved = random.random(count), random.normal(0.618 * seed, 0.01, count)
    is_on = random.random(count) < 0.5
    moved = (moved + t / CLIP_US + 0.1 * is_on) % 1
    x, y = (moved, along) if label == "across" else (along, moved)
    columns = t + start_us, (x * WIDTH).astype(int), (y * HEIGHT).astype(int), is_on
    return Events(*columns, WIDTH, HEIGHT, start_us=start_us, end_us=start_us + duration_us)


def noise(count, start_us, duration_us):
    random = np.random.default_rng(count)
    t = start_us + np.sort(random.integers(0, duration_us, count))
    x, y, p = (random.integers(0, side, count) for side in (WIDTH, HEIGHT, 2))
    return Events(t, x, y, p, WIDTH, HEIGHT, start_us=start_us, end_us=start_us + duration_us)


def bars(labels, start_us=0, seed=100):
    """One clip after another."""
    return Events.join(
        bar(label, seed + at, start_us + at * CLIP_US) for at, label in enumerate(labels)
    )


def training_set():
    labels = CLASSES * 16
    return [bar(label, seed) for seed, label in enumerate(labels)], labels


@cache
def trained(name, **parameters):
    return spiking.model(name, **_SETTINGS.get(name, {}) | parameters).fit(*training_set())
