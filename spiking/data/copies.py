"""Detecting duplicate clips, even in another format or with shifted timestamps."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np

from spiking.events import Events

# A hot pixel alone can give two short clips the same few events, at different times.
_MIN_EVENTS_TO_IGNORE_OFFSET = 10
HEAD_DIGEST_BYTES, HEAD_EVENTS = 8, 256


class EventDigest:
    """A running hash of events that ignores chunk boundaries, the span and the sensor."""

    def __init__(self) -> None:
        self.events = self.first_us = 0
        self._hashes = [sha256() for _ in "txyp"]

    def add(self, chunk: Events, count: int | None = None) -> None:
        """Hash the chunk's events, or only the first `count`."""
        t, x, y, p = chunk.t[:count], chunk.x[:count], chunk.y[:count], chunk.p[:count]
        if len(t) and not self.events:
            self.first_us = int(t[0])
        columns: list[np.ndarray] = [t - self.first_us, x.astype(np.int16), y.astype(np.int16), p]
        for running, column in zip(self._hashes, columns, strict=True):
            running.update(column.data)
        self.events += len(t)

    def text(self) -> str:
        clock = f" at {self.first_us}" * (self.events < _MIN_EVENTS_TO_IGNORE_OFFSET)
        return "".join(running.hexdigest()[:16] for running in self._hashes) + clock


def head_digest(chunks: Iterable[Events]) -> bytes:
    """A short hash of the first events, or b"" if there are none. Model files store these."""
    digest = EventDigest()
    for chunk in chunks:
        digest.add(chunk, HEAD_EVENTS - digest.events)
        if digest.events == HEAD_EVENTS:
            break
    return sha256(digest.text().encode()).digest()[:HEAD_DIGEST_BYTES] if digest.events else b""
