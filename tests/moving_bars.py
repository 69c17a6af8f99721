"""Clips that differ only in the direction of a bar's motion, so that a model has to use time."""

import numpy as np

from spiking import Events

WIDTH, HEIGHT, DURATION_US = 20, 12, 80_000


def bar(direction, seed, duration_us=DURATION_US):
    random = np.random.default_rng(seed)
    t = np.sort(random.integers(0, duration_us, duration_us // 100))
    x = t % DURATION_US * WIDTH // DURATION_US
    # The leading edge is ON and the trailing one OFF.
    p = random.integers(0, 2, len(t))
    x = np.clip(x + 2 * p - 1, 0, WIDTH - 1)
    x = x if direction == "right" else WIDTH - 1 - x
    y = random.integers(0, HEIGHT, len(t))
    return Events(t, x, y, p, WIDTH, HEIGHT, start_us=0, end_us=duration_us)


def bars(count, seed=0):
    labels = ["left", "right"] * (count // 2)
    return [bar(label, [seed, index]) for index, label in enumerate(labels)], labels
