"""A model that trains in a millisecond, and clips that it can learn, for testing all around it."""

import numpy as np

from spiking.events import Events
from spiking.models import Classifier, Costs
from spiking.models.file import State
from spiking.models.parameters import Count, Seed

WIDTH, HEIGHT = 12, 5


class Tiny(Classifier):
    """Names the class that has had most events in a clip's columns. An empty clip has no answer.

    With `trouble="shy"` it answers only while it trains, and with "silent" never.
    """

    is_spiking = True

    epochs: Count = 2
    trouble: str = ""
    widths: tuple[Count, ...] = (4,)
    step_us: Count | None = None
    seed: Seed = 0

    def notes(self):
        return ["Narrower than the paper's."] if max(self.widths) < 4 else []

    def learn(self, training, validation):
        if self.trouble == "crash":
            raise RuntimeError("out of memory")
        if self.trouble == "interrupt":
            raise KeyboardInterrupt
        self.seen_ = training, validation
        self.weights_ = np.zeros((len(self.classes_), self.sensor_.width))
        np.add.at(self.weights_, training.targets, self._columns(training.clips))
        self.weights_ /= np.maximum(self.weights_.sum(axis=1, keepdims=True), 1)
        loss = np.nan if self.trouble == "diverge" else 1
        return [
            {"epoch": epoch, "loss": loss / epoch, "accuracy": 1 - 0.5 / epoch}
            for epoch in range(1, self.epochs + 1)
        ]

    def _columns(self, clips):
        columns = [clip.events().x for clip in clips]
        return np.array([np.bincount(x, minlength=self.sensor_.width) for x in columns])

    def evidence(self, clips):
        is_silent = self.trouble == "silent" or (
            self.trouble == "shy" and hasattr(self, "history_")
        )
        return self._columns(clips) @ self.weights_.T * (not is_silent)

    def count_costs(self, clips):
        if self.trouble == "uncounted":
            raise RuntimeError("no counter")
        return Costs(self.weights_.size, 1000 * self.epochs, 100, 0.9, {"columns": 0.1})

    def record_spikes(self, clip):
        events = clip.events()
        return {"columns": (events.t - events.start_us, events.x)}

    def get_state(self):
        return State({"weights": self.weights_}, {})


def column(x, *, start_us=0, seed=0, width=WIDTH):
    """Twenty events in column `x`, all in the second half of a clip of 10 ms."""
    random = np.random.default_rng(seed)
    t = start_us + np.sort(random.integers(5000, 10_000, 20))
    y, p = random.integers(0, HEIGHT, 20), random.integers(0, 2, 20)
    return Events(t, [x] * 20, y, p, width, HEIGHT, start_us=start_us, end_us=start_us + 10_000)


def write_bin(path, events):
    """As an ATIS file, which stores no sensor size."""
    t = events.t
    fields = [events.x, events.y, events.p.astype(int) << 7 | t >> 16, t >> 8 & 255, t & 255]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(np.stack(fields, axis=1).astype(np.uint8).tobytes())
