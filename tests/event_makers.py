"""Small clips for the tests of the event-driven models."""

from dataclasses import dataclass

import numpy as np

from spiking import Events


def random_events(seed, count=300, width=11, height=7, duration_us=200_000):
    random = np.random.default_rng(seed)
    t = np.sort(random.integers(0, duration_us, count)) + 5_000_000
    x, y, p = (random.integers(0, side, count) for side in (width, height, 2))
    return Events(t, x, y, p, width, height, start_us=5_000_000, end_us=5_000_000 + duration_us)


@dataclass(frozen=True)
class InChunks:
    """A clip that comes in `count` pieces of random length, some of them empty."""

    whole: Events
    count: int = 9

    @property
    def sensor(self):
        return self.whole.sensor

    def events(self):
        return self.whole

    def chunks(self):
        start, end = self.whole.start_us, self.whole.end_us
        cuts = np.sort(np.random.default_rng(self.count).integers(start, end, self.count - 1))
        edges = [start, start, *cuts, end]
        return map(self.whole.between, edges, edges[1:])


def same_features(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)
