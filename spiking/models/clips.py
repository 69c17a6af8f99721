"""A clip as a model sees it: on its sensor, through its filters, and re-timed."""

from collections.abc import Iterator
from dataclasses import dataclass

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.transforms import Filtered, Filters
from spiking.transforms.refresh import remove_refresh


@dataclass(frozen=True)
class SizedClip:
    """A clip as a model sees it: on the model's sensor, whatever edges its own events reach."""

    original: Clip
    sensor: Sensor

    @property
    def span(self) -> tuple[int, int] | None:
        """The start and the end, where a recording knows them without being read through."""
        return getattr(self.original, "span", None)

    @property
    def identity(self) -> str | None:
        """What the cache knows a recording by."""
        identity = getattr(self.original, "identity", None)
        return identity and f"{identity} {self.sensor}"

    def events(self) -> Events:
        return self._resized(self.original.events())

    def chunks(self) -> Iterator[Events]:
        return map(self._resized, self.original.chunks())

    def _resized(self, events: Events) -> Events:
        try:
            return events.on_sensor(self.sensor)
        except SpikingError as error:
            other = f"It is {events.sensor}. Use a model that was trained on that size."
            raise SpikingError(
                f"{self.original} does not fit this model's {self.sensor} sensor. "
                f"{other if events.sensor.declared else error}"
            ) from error


@dataclass(frozen=True)
class FilteredClip(SizedClip):
    """`original` is on the camera's sensor, and `sensor` is what the filters leave of it."""

    filters: Filters

    @property
    def identity(self) -> str | None:
        identity = super().identity
        return identity and f"{identity} {self.filters}"

    def events(self) -> Events:
        return self.filters(self.original)

    def chunks(self) -> Iterator[Events]:
        return Filtered(self.original, self.filters).chunks()


@dataclass(frozen=True)
class RetimedClip(SizedClip):
    """`original` without a screen's refresh. The new times depend on all of it, so it is whole."""

    @property
    def identity(self) -> str | None:
        identity = super().identity
        return identity and f"{identity} retimed"

    def events(self) -> Events:
        return remove_refresh(super().events())

    def chunks(self) -> Iterator[Events]:
        yield self.events()
