"""Detecting duplicate clips, even in another format or with shifted timestamps."""

from hashlib import sha256

import numpy as np

from spiking.events import Events

# A hot pixel alone can give two short clips the same few events, at different times.
_MIN_EVENTS_TO_IGNORE_OFFSET = 10


class EventDigest:
    """A running hash of events that ignores chunk boundaries, the span and the sensor."""

    def __init__(self) -> None:
        self.events = self.first_us = 0
        self._hashes = [sha256() for _ in "txyp"]

    def add(self, chunk: Events) -> None:
        if len(chunk) and not self.events:
            self.first_us = int(chunk.t[0])
        x, y = chunk.x.astype(np.int16), chunk.y.astype(np.int16)
        columns: list[np.ndarray] = [chunk.t - self.first_us, x, y, chunk.p]
        for running, column in zip(self._hashes, columns, strict=True):
            running.update(column.data)
        self.events += len(chunk)

    def text(self) -> str:
        clock = f" at {self.first_us}" * (self.events < _MIN_EVENTS_TO_IGNORE_OFFSET)
        return "".join(running.hexdigest()[:16] for running in self._hashes) + clock
