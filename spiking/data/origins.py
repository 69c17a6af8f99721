"""Generated events, and the sensor size that all recordings of a data set share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import RLock
from typing import NamedTuple

import numpy as np

from spiking.events import Events, Sensor, common_sensor
from spiking.io import EventFile
from spiking.io.file import Bookmark, FileIndex
from spiking.utils.progress import track

FrameMaker = Callable[[int | None], np.ndarray]

_SENSOR_LOCK = RLock()


@dataclass(frozen=True)
class Generated:
    """Events that a function returns, with the interface of an `EventFile`."""

    make: Callable[[], Events]

    def read(self, start_us: int | None, end_us: int | None, bookmark: Bookmark | None) -> Events:
        events = self.make()
        if (start_us, end_us) == (None, None):
            return events
        start_us = events.start_us if start_us is None else start_us
        return events.between(start_us, events.end_us if end_us is None else end_us)

    def chunks(
        self, start_us: int | None, end_us: int | None, bookmark: Bookmark | None
    ) -> Iterator[Events]:
        yield self.read(start_us, end_us, bookmark)

    def survey(self) -> FileIndex:
        events = self.make()
        return FileIndex(events.sensor, (events.start_us, events.end_us), len(events), [])

    def sensor(self) -> Sensor:
        return self.make().sensor

    def span(self) -> tuple[int, int]:
        return self.survey().span

    def named_errors(self) -> AbstractContextManager[None]:
        return nullcontext()


Origins = Sequence[tuple[str, EventFile | Generated]]


class _NamedSensor(NamedTuple):
    name: str
    sensor: Sensor

    def __str__(self) -> str:
        return self.name


class SharedSensor:
    """The common sensor size of a data set, found when it is first needed.

    `relist` lists the origins again, so that a pickled recording need not carry them all.
    """

    def __init__(self, origins: Origins, relist: Callable[[], Origins] | None = None) -> None:
        self._origins, self._relist = origins, relist
        self._sensor: Sensor | None = None

    def find(self) -> Sensor:
        # The lock is skipped once the size is known, since a fork may inherit it held.
        with nullcontext() if self._sensor else _SENSOR_LOCK:
            if self._sensor is None:
                origins = self._relist() if self._relist and not self._origins else self._origins
                files = track(origins, "Finding the sensor size", len(origins))
                sizes = (_NamedSensor(name, origin.sensor()) for name, origin in files)
                self._sensor = common_sensor(sizes)  # type: ignore[arg-type]
                self._origins, self._relist = (), None
        return self._sensor

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | ({"_origins": ()} if self._relist else {})
