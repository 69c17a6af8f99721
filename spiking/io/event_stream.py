"""Event Stream (`.es`) version 2, through the `event_stream` package."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from spiking.errors import SpikingError, import_optional
from spiking.io.decoder import (
    Block,
    DamagedFile,
    Decoder,
    NotEvents,
    Position,
    ReadOptions,
    checked_sensor,
)


class EventStream(Decoder):
    name = "Event Stream"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        try:
            with import_optional("event_stream", "es").Decoder(path) as file:
                self.kind, size = file.type, (file.width, file.height)
        except RuntimeError as error:
            raise SpikingError(
                f"Its Event Stream header is cut off or damaged ({error})."
            ) from error
        if self.kind not in ("dvs", "atis"):
            raise NotEvents(f"It holds {self.kind} events, which have no polarity.")
        self.sensor = checked_sensor(*size)

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        assert self.sensor is not None
        done = position[0] if position else 0
        try:
            with import_optional("event_stream", "es").Decoder(self.path) as file:
                # Times are stored as differences, so the package decodes from the start.
                for chunk in islice(file, done, None):
                    done += 1
                    if self.kind == "atis":
                        chunk = chunk[~chunk["exposure"]]
                    t, x = chunk["t"].astype(np.int64), chunk["x"].astype(np.int32)
                    # The format's origin is at the bottom left.
                    y = self.sensor.height - 1 - chunk["y"].astype(np.int32)
                    yield Block(t, x, y, chunk["p"].astype(np.int8), (done,))
        except RuntimeError as error:
            raise DamagedFile(f"It is damaged ({error}).") from error
