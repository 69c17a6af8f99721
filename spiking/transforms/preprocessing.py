"""What happens to a clip before any model sees it: a size check, filters, trimming and centring."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.transforms.filters import Filtering, Filters
from spiking.transforms.hot_pixels import without_own_hot_pixels
from spiking.transforms.idle import IdleTrim
from spiking.transforms.refresh import remove_refresh
from spiking.transforms.region import Follow
from spiking.utils.hashing import digest

_HELD_EVENTS = 2**22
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
        Whether events get new times, without a screen's refresh rhythm.
    trim : IdleTrim, optional
        Cuts the idle time out of the filtered clip.
    follow : Follow, optional
        Then keeps a region around the activity.
    own_hot_pixels : bool
        Whether each clip first loses the pixels that are hot in it, as with clips of many cameras.
    """

    input_sensor: Sensor
    filters: Filters = field(default=NO_FILTERS)
    remove_refresh: bool = False
    trim: IdleTrim | None = None
    follow: Follow | None = None
    own_hot_pixels: bool = False

    @cached_property
    def sensor(self) -> Sensor:
        """The size that the model sees."""
        return self.follow.sensor if self.follow else self.after_filters().input_sensor

    @property
    def needs_whole_clip(self) -> bool:
        """Whether a stream has to be taken a window at a time, and not packet by packet."""
        return self.remove_refresh or self.own_hot_pixels or self.follow is not None

    @cached_property
    def key(self) -> str:
        """A digest of these settings, which may list thousands of hot pixels."""
        return digest(repr(self))

    def after_filters(self) -> "Preprocessing":
        """What remains to be done to events that have been through `filters`."""
        if self.filters == NO_FILTERS:
            return self
        sensor = self.filters.sensor_after(self.input_sensor)
        return replace(self, input_sensor=sensor, filters=NO_FILTERS)

    def settings(self) -> dict[str, Any]:
        """The filter parameters that differ from their defaults."""
        values = vars(self.filters) | {"remove_refresh": self.remove_refresh}
        return {name: value for name, value in values.items() if value != FILTER_DEFAULTS[name]}

    def updated(self, **settings: Any) -> "Preprocessing":
        """A copy with some filter parameters replaced."""
        retimes = settings.pop("remove_refresh", self.remove_refresh)
        return replace(self, filters=replace(self.filters, **settings), remove_refresh=retimes)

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
        span, trim = getattr(self.original, "span", None), self.preprocessing.trim
        return None if span and trim and span[1] - span[0] > trim.longest_us else span

    @property
    def identity(self) -> str | None:
        """The cache's key for this clip, if it has one."""
        identity = getattr(self.original, "identity", None)
        return identity and f"{identity} {self.preprocessing.key}"

    def events(self) -> Events:
        stages = self.preprocessing
        if stages.own_hot_pixels:
            whole = without_own_hot_pixels(Events.join(self._filtered(self.original.chunks())))
            rest = replace(stages.after_filters(), own_hot_pixels=False)
            return rest(whole).events()
        if stages.trim:
            events = Events.join(self._trimmed(stages.trim))
        else:
            events = next(self._filtered(iter([self.original.events()])))
        events = stages.follow(events) if stages.follow else events
        return remove_refresh(events) if stages.remove_refresh else events

    def chunks(self) -> Iterator[Events]:
        if self.preprocessing.needs_whole_clip:
            return iter([self.events()])
        if self.preprocessing.trim:
            return self._trimmed(self.preprocessing.trim)
        return self._filtered(self.original.chunks())

    def __str__(self) -> str:
        return str(self.original)

    def _trimmed(self, trim: IdleTrim) -> Iterator[Events]:
        """A clip is read twice only if it is too large to hold."""
        chunks, held = self._filtered(self.original.chunks()), []
        for chunk in chunks:
            held.append(chunk)
            if sum(map(len, held)) > _HELD_EVENTS:
                return trim(chain(held, chunks), self._filtered(self.original.chunks()))
        is_short = held[-1].end_us - held[0].start_us <= trim.longest_us
        return iter(held) if is_short else trim(held, held)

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
