"""Noise filters, cropping and binning. The result does not depend on the chunk boundaries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE, Clip, Events, Sensor
from spiking.io import as_clip
from spiking.io.decoder import empty_columns
from spiking.transforms import kernels

# A kernel, and its arguments after the input and output columns.
Pass = tuple[Callable[..., int], tuple[Any, ...]]


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A chain of event filters, applied in the order below. Call it on a clip to get `Events`.

    Parameters
    ----------
    hot_pixels : sequence of (x, y)
        Drop the events of these pixels.
    crop : (x, y, width, height), optional
        Keep this region, which becomes the sensor.
    refractory_us : int, optional
        Drop an event if its pixel fired less than this many microseconds before.
    background_us : int, optional
        Background-activity filter: keep an event only if one of its 8 neighbours fired less than
        this many microseconds before.
    binning : int, default 1
        Merge squares of this many pixels a side. The sensor size is rounded up.

    Examples
    --------
    >>> denoised = Filters(background_us=10_000, binning=2)(recording)
    """

    hot_pixels: Sequence[Sequence[int]] = ()
    crop: Sequence[int] | None = None
    refractory_us: int | None = None
    background_us: int | None = None
    binning: int = 1

    def __post_init__(self) -> None:
        limits = {"refractory_us": 2**60, "background_us": 2**60, "binning": MAX_SENSOR_SIDE}
        for name, limit in limits.items():
            value = getattr(self, name)
            is_off = value is None and name != "binning"
            if not (is_off or (isinstance(value, Integral) and 1 <= int(value) <= limit)):
                raise SpikingError(f"{name} must be a whole number from 1 to {limit:,}: {value!r}.")
        listed = self.hot_pixels if np.iterable(self.hot_pixels) else [self.hot_pixels]
        hot_pixels = tuple(_whole_numbers("Each of hot_pixels", "[x, y]", at) for at in listed)
        object.__setattr__(self, "hot_pixels", hot_pixels)
        if self.crop is not None:
            crop = _whole_numbers("crop", "x, y, width, height", self.crop)
            object.__setattr__(self, "crop", crop)

    def __call__(self, clip: Clip | Any) -> Events:
        events = as_clip(clip)
        return Filtering(self, events.sensor)(events.events())

    def halves(self) -> tuple["Filters", "Filters"]:
        """Split into the pixel selection (hot pixels and crop) and the remaining filters."""
        selection = Filters(hot_pixels=self.hot_pixels, crop=self.crop)
        return selection, replace(self, hot_pixels=(), crop=None)

    def region(self, sensor: Sensor) -> Sequence[int]:
        """The `(x, y, width, height)` of `sensor` that the crop keeps."""
        x, y, width, height = self.crop or (0, 0, *sensor[:2])
        if not (x < x + width <= sensor.width and y < y + height <= sensor.height):
            raise SpikingError(
                f"The crop {self.crop} is empty or leaves the {sensor} sensor. "
                "Give it as x, y, width, height."
            )
        return x, y, width, height

    def sensor_after(self, sensor: Sensor) -> Sensor:
        _, _, width, height = self.region(sensor)
        return Sensor(-(-width // self.binning), -(-height // self.binning))


class Filtering:
    """The state of `Filters` on one stream. Call it on each chunk in order.

    Parameters
    ----------
    filters : Filters
    sensor : Sensor
        The input sensor. The attribute `sensor` is the output sensor.
    """

    def __init__(self, filters: Filters, sensor: Sensor) -> None:
        self._input_sensor, self.sensor = sensor, filters.sensor_after(sensor)
        self._binning = int(filters.binning)
        width, height = filters.region(sensor)[2:]
        self._passes: list[Pass] = []
        if filters.hot_pixels:
            self._passes.append((kernels.mask_pixels, (_mask(filters.hot_pixels, sensor),)))
        if filters.crop:
            self._passes.append((kernels.remap_pixels, _crop_tables(filters.crop, sensor)))
        for kernel, time_us in (
            (kernels.refractory_filter, filters.refractory_us),
            (kernels.background_filter, filters.background_us),
        ):
            if time_us:
                self._passes.append((kernel, (kernels.time_surface(width, height), int(time_us))))

    def __call__(self, events: Events) -> Events:
        if not self._passes and self._binning == 1:
            return events.on_sensor(self._input_sensor)
        t, x, y, p = run_passes(self._passes, events.on_sensor(self._input_sensor))
        if self._binning > 1:
            x, y = x // self._binning, y // self._binning
        return Events.trusted(t, x, y, p, self.sensor, events.start_us, events.end_us)


def not_before(events: Events, time_us: int) -> Events:
    """Clamp earlier timestamps to `time_us`, so that a stream stays in order."""
    if not len(events) or events.t[0] >= time_us:
        return events
    t, span = np.maximum(events.t, time_us), (time_us, max(events.end_us, time_us + 1))
    return Events.trusted(t, events.x, events.y, events.p, events.sensor, *span)


def coordinate_table(coordinates: np.ndarray, side: int) -> np.ndarray:
    """A lookup table for `remap_pixels`, with -1 for coordinates outside `range(side)`."""
    return np.where((coordinates >= 0) & (coordinates < side), coordinates, -1).astype(np.int32)


def run_passes(passes: Sequence[Pass], events: Events) -> kernels.Columns:
    """Apply the kernels in order. The first pass copies, and later ones work in place."""
    columns: Any = events.t, events.x, events.y, events.p
    if passes:
        kept = empty_columns(len(events))
        for kernel, settings in passes:
            for column in columns:
                column.setflags(write=False)  # as in Events, so that a kernel is compiled once
            count = kernel(columns, kept, *settings)
            columns = kept[0][:count], kept[1][:count], kept[2][:count], kept[3][:count]
    return columns


@lru_cache(maxsize=4)
def _crop_tables(crop: Sequence[int], sensor: Sensor) -> tuple[np.ndarray, np.ndarray]:
    x, y, width, height = crop
    return coordinate_table(np.arange(sensor.width) - x, width), coordinate_table(
        np.arange(sensor.height) - y, height
    )


@lru_cache(maxsize=4)
def _mask(hot_pixels: Sequence[Sequence[int]], sensor: Sensor) -> np.ndarray:
    mask = np.ones((sensor.height, sensor.width), bool)
    x, y = np.transpose(hot_pixels)
    inside = (x < sensor.width) & (y < sensor.height)
    if sensor.declared and not inside.all():
        outside = hot_pixels[inside.argmin()]
        raise SpikingError(
            f"The hot pixel {outside} is not on the {sensor} sensor. Give it as x, y."
        )
    mask[y[inside], x[inside]] = False
    return mask


def _whole_numbers(name: str, parts: str, given: Any) -> tuple[int, ...]:
    values = np.asarray(given)
    if values.shape != (parts.count(",") + 1,) or values.dtype.kind not in "iu" or values.min() < 0:
        raise SpikingError(f"{name} is {parts} in whole pixels, not {given!r}.")
    return tuple(values.tolist())
