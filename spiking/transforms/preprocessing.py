"""What happens to a clip before any model sees it: a size check, filters and refresh removal."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.transforms.filters import Filtering, Filters
from spiking.transforms.refresh import remove_refresh

NO_FILTERS = Filters()
FILTER_DEFAULTS: dict[str, Any] = {one.name: one.default for one in fields(Filters)}
FILTER_DEFAULTS |= {"remove_refresh": False}


@dataclass(frozen=True)
class Preprocessing:
    """The filters of a fitted model. Calling it on a clip gives the filtered clip, read lazily.

    Parameters
    ----------
    input_sensor : Sensor
        The size that clips must have.
    filters : Filters
    remove_refresh : bool
        Whether events then get new times, without a screen's refresh rhythm.
    """

    input_sensor: Sensor
    filters: Filters = field(default=NO_FILTERS)
    remove_refresh: bool = False

    @property
    def sensor(self) -> Sensor:
        """The size after the filters."""
        is_filtered = self.filters != NO_FILTERS
        return self.filters.sensor_after(self.input_sensor) if is_filtered else self.input_sensor

    def settings(self) -> dict[str, Any]:
        """The filter parameters that differ from their defaults."""
        values = vars(self.filters) | {"remove_refresh": self.remove_refresh}
        return {name: value for name, value in values.items() if value != FILTER_DEFAULTS[name]}

    def updated(self, **settings: Any) -> "Preprocessing":
        """A copy with some filter parameters replaced."""
        retimes = settings.pop("remove_refresh", self.remove_refresh)
        return Preprocessing(self.input_sensor, replace(self.filters, **settings), retimes)

    def __call__(self, clip: Clip) -> "PreprocessedClip":
        return PreprocessedClip(clip, self)


@dataclass(frozen=True)
class PreprocessedClip:
    """A clip as a model sees it."""

    original: Clip
    preprocessing: Preprocessing

    @property
    def sensor(self) -> Sensor:
        return self.preprocessing.sensor

    @property
    def span(self) -> tuple[int, int] | None:
        """The start and the end, if the recording knows them without being read."""
        return getattr(self.original, "span", None)

    @property
    def identity(self) -> str | None:
        """The cache's key for this clip, if it has one."""
        identity = getattr(self.original, "identity", None)
        return identity and f"{identity} {self.preprocessing}"

    def events(self) -> Events:
        events = next(self._filtered(iter([self.original.events()])))
        return remove_refresh(events) if self.preprocessing.remove_refresh else events

    def chunks(self) -> Iterator[Events]:
        # Refresh removal depends on the whole clip, which therefore is one chunk.
        if self.preprocessing.remove_refresh:
            return iter([self.events()])
        return self._filtered(self.original.chunks())

    def __str__(self) -> str:
        return str(self.original)

    def _filtered(self, chunks: Iterator[Events]) -> Iterator[Events]:
        filters, sized = self.preprocessing.filters, map(self._on_input_sensor, chunks)
        if filters == NO_FILTERS:
            return sized
        return map(Filtering(filters, self.preprocessing.input_sensor), sized)

    def _on_input_sensor(self, events: Events) -> Events:
        sensor = self.preprocessing.input_sensor
        try:
            return events.on_sensor(sensor)
        except SpikingError as error:
            other = f"It is {events.sensor}. Use a model that was trained on that size."
            raise SpikingError(
                f"{self.original} does not fit this model's {sensor} sensor. "
                f"{other if events.sensor.declared else error}"
            ) from error


def original_clip(clip: Clip) -> Clip:
    """The clip as the user gave it."""
    return original_clip(clip.original) if isinstance(clip, PreprocessedClip) else clip
