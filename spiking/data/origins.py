"""Where a Recording's events and size come from, other than one file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import RLock
from typing import NamedTuple

import numpy as np

from spiking.events import Events, Sensor, common_sensor
from spiking.io import EventFile
from spiking.io.file import Bookmark, Survey
from spiking.progress import track

FrameMaker = Callable[[int | None], np.ndarray]

_FINDING = RLock()


@dataclass(frozen=True)
class Generated:
    """Events that a function makes, behind the methods of an `EventFile`."""

    make: Callable[[], Events]

    def read(self, start_us: int | None, end_us: int | None, bookmark: Bookmark | None) -> Events:
        events = self.make()
        if start_us is None and end_us is None:
            return events
        start_us = events.start_us if start_us is None else start_us
        return events.between(start_us, events.end_us if end_us is None else end_us)

    def chunks(
        self, start_us: int | None, end_us: int | None, bookmark: Bookmark | None
    ) -> Iterator[Events]:
        yield self.read(start_us, end_us, bookmark)

    def survey(self) -> Survey:
        events = self.make()
        return Survey(events.sensor, (events.start_us, events.end_us), len(events), [])

    def sensor(self) -> Sensor:
        return self.make().sensor

    def span(self) -> tuple[int, int]:
        return self.survey().span

    def named_errors(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Sized(NamedTuple):
    name: str
    sensor: Sensor

    def __str__(self) -> str:
        return self.name


class SharedSensor:
    """The one size of a data set's files, which are let go once it has been found."""

    def __init__(self, origins: Sequence[tuple[str, EventFile | Generated]]) -> None:
        self._origins = origins
        self._found: Sensor | None = None

    def find(self) -> Sensor:
        if self._found is None:
            with _FINDING:
                if self._found is None:
                    files = track(self._origins, "Finding the sensor size", len(self._origins))
                    sizes = (_Sized(name, origin.sensor()) for name, origin in files)
                    self._found, self._origins = common_sensor(sizes), ()  # type: ignore[arg-type]
        return self._found
