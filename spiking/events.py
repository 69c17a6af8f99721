"""The Events type, and the Clip interface that it shares with recordings on disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spiking.errors import SpikingError, unknown

MAX_SENSOR_SIDE = 8192
MICROSECONDS_PER = {"ns": 1e-3, "us": 1, "ms": 1_000, "s": 1_000_000}
# Signed, and wide enough that `x - 2` and `y * width + x` cannot wrap.
COLUMN_TYPES = {"t": np.int64, "x": np.int32, "y": np.int32, "p": np.int8}


class _NoSelection(SpikingError, KeyError):
    """As a KeyError, it makes NumPy keep an `Events` whole in an array of objects."""

    __str__ = SpikingError.__str__


class Sensor(NamedTuple):
    """A sensor's size. One that is not `declared` only covers the coordinates seen so far."""

    width: int
    height: int
    declared: bool = True

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@runtime_checkable
class Clip(Protocol):
    """Events in memory or on disk: what encoders and models take."""

    @property
    def sensor(self) -> Sensor: ...

    def events(self) -> "Events":
        """Return the whole clip."""

    def chunks(self) -> Iterator["Events"]:
        """Yield the clip in one or more chunks with contiguous spans."""


@dataclass(frozen=True, init=False, repr=False, eq=False, slots=True)
class Events:
    """Immutable columns of events that cover the half-open span `[start_us, end_us)`.

    Parameters
    ----------
    t : array-like of shape (events,)
        Ascending timestamps, in microseconds unless `time_unit` is given.
    x, y : array-like of shape (events,)
        Pixel coordinates, with the origin at the top left.
    p : array-like of shape (events,)
        Polarities as 0/1, -1/+1 or booleans. They are stored as 1 for ON and 0 for OFF.
    width, height : int, optional
        The sensor size, at most 8,192 pixels a side. By default, just enough for the events.
    start_us, end_us : int, optional
        The span in microseconds. By default, `[t[0], t[-1] + 1)`.
    time_unit : {"s", "ms", "us", "ns"}, optional
        The unit of `t`. It is required if any time has a fraction.

    Examples
    --------
    >>> Events(t=[10, 25], x=[2, 0], y=[0, 1], p=[1, 0], width=3, height=2)
    Events(2 on 3x2 in [10, 26) us)
    """

    t: NDArray[np.int64]
    x: NDArray[np.int32]
    y: NDArray[np.int32]
    p: NDArray[np.int8]
    sensor: Sensor
    start_us: int
    end_us: int

    def __init__(
        self,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        p: ArrayLike,
        width: int | None = None,
        height: int | None = None,
        *,
        start_us: int | None = None,
        end_us: int | None = None,
        time_unit: str | None = None,
    ) -> None:
        t, x, y, p = _numeric_columns(t=t, x=x, y=y, p=p)
        times = _microseconds(t, time_unit)
        sensor = _sensor_holding(x, y, width, height)
        span = _span_holding(times, start_us, end_us)
        self._fill(times, x.astype(np.int32), y.astype(np.int32), polarities(p), sensor, *span)

    @classmethod
    def trusted(
        cls,
        t: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        p: np.ndarray,
        sensor: Sensor,
        start_us: int,
        end_us: int,
    ) -> "Events":
        """Wrap columns that are known to be valid, without checking or copying them.

        Kernels index by these values, so this is for decoders and transforms that check as they go.
        """
        events = object.__new__(cls)
        events._fill(t, x, y, p, sensor, int(start_us), int(end_us))
        return events

    @classmethod
    def join(cls, chunks: Iterable["Events"]) -> "Events":
        """Concatenate one or more consecutive chunks."""
        parts = list(chunks)
        if len(parts) == 1:
            return parts[0]
        sensor = common_sensor(parts)
        filled = [part for part in parts if len(part)]
        _check_ascending(np.array([(part.t[0], part.t[-1]) for part in filled]).ravel())
        t, x, y, p = (np.concatenate([getattr(part, name) for part in parts]) for name in "txyp")
        start_us = min(part.start_us for part in parts)
        return cls.trusted(t, x, y, p, sensor, start_us, max(part.end_us for part in parts))

    def _fill(self, *values: Any) -> None:
        for name, value in zip(_FIELDS, values, strict=True):
            if name in COLUMN_TYPES:
                value = np.ascontiguousarray(value, COLUMN_TYPES[name])
                value.setflags(write=False)
            object.__setattr__(self, name, value)

    @property
    def width(self) -> int:
        return self.sensor.width

    @property
    def height(self) -> int:
        return self.sensor.height

    @property
    def duration_us(self) -> int:
        return self.end_us - self.start_us

    def between(self, start_us: int, end_us: int) -> "Events":
        """The events in `[start_us, end_us)`, with that span. The columns are views."""
        if end_us < start_us:
            raise SpikingError(f"The span [{start_us}, {end_us}) ends before it starts.")
        rows = slice(*self.t.searchsorted((start_us, end_us)))
        t, x, y, p = self.t[rows], self.x[rows], self.y[rows], self.p[rows]
        return Events.trusted(t, x, y, p, self.sensor, start_us, end_us)

    def on_sensor(self, sensor: Sensor) -> "Events":
        """The same events on `sensor`, which must equal a declared size and hold any other."""
        if sensor == self.sensor:
            return self
        if self.sensor.declared and self.sensor[:2] != sensor[:2]:
            raise SpikingError(f"These events are from a {self.sensor} sensor, not {sensor}.")
        if self.width > sensor.width or self.height > sensor.height:
            _sensor_holding(self.x, self.y, sensor.width, sensor.height)
        return Events.trusted(self.t, self.x, self.y, self.p, sensor, self.start_us, self.end_us)

    def events(self) -> "Events":
        return self

    def chunks(self) -> Iterator["Events"]:
        yield self

    def plot(self, axes: Any = None) -> Any:
        """Draw the events on Matplotlib axes, by default new ones, and return those.

        ON is orange and OFF is blue. A 1-D sensor gets a raster over time.
        """
        # Drawing builds on this module, and loading Matplotlib takes long.
        return import_module("spiking.report.film").plot_events(self, axes)

    def __getitem__(self, rows: slice | ArrayLike) -> "Events":
        """The events that a mask, a slice or ascending indices select, in the same span."""
        index: Any = rows if isinstance(rows, slice) else np.asarray(rows)
        if not isinstance(index, slice) and (index.ndim != 1 or not _can_index(index)):
            raise _NoSelection(
                "Select events with a mask or a slice, as in events[events.p == 1] or events[:100]."
            )
        try:
            t, x, y, p = (getattr(self, name)[index if np.size(index) else []] for name in "txyp")
        except IndexError as error:
            raise SpikingError(f"Cannot select from {len(self):,} events: {error}.") from None
        _check_ascending(t)
        return Events.trusted(t, x, y, p, self.sensor, self.start_us, self.end_us)

    def __len__(self) -> int:
        return len(self.t)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Events):
            return NotImplemented
        compared = (*COLUMN_TYPES, "width", "height", "start_us", "end_us")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in compared)

    def __reduce__(self) -> tuple[Any, ...]:
        return Events.trusted, tuple(getattr(self, name) for name in _FIELDS)

    def __repr__(self) -> str:
        return f"Events({len(self):,} on {self.sensor} in [{self.start_us}, {self.end_us}) us)"


_FIELDS = tuple(field.name for field in fields(Events))


def common_sensor(clips: Iterable[Clip]) -> Sensor:
    """Return the size that `clips` declare, or else the smallest that holds them all."""
    examples = {clip.sensor: clip for clip in clips}
    declared = [sensor for sensor in examples if sensor.declared]
    widest = Sensor(max(s.width for s in examples), max(s.height for s in examples), bool(declared))
    for sensor in declared:
        if sensor != widest:
            other = next(s for s in examples if s.width > sensor.width or s.height > sensor.height)
            raise SpikingError(
                f"Sensor sizes differ: {examples[sensor]} is {sensor} but {examples[other]} is "
                f"{other}. Use recordings from one sensor."
            )
    return widest


def _can_index(index: np.ndarray) -> bool:
    return index.dtype.kind in "biu" or not index.size


def _numeric_columns(**given: ArrayLike) -> list[np.ndarray]:
    columns = {name: np.asarray(values) for name, values in given.items()}
    for name, column in columns.items():
        if column.ndim != 1 or column.dtype.kind not in "biuf":
            raise SpikingError(
                f"{name} must be one column of numbers, not {column.dtype} of shape {column.shape}."
            )
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            raise SpikingError(f"{name} holds NaN or infinity. Remove those events.")
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise SpikingError(f"The columns must be equally long: {lengths}.")
    return list(columns.values())


def _has_fractions(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and bool((column != np.rint(column)).any())


def _microseconds(t: np.ndarray, unit: str | None) -> NDArray[np.int64]:
    if unit is None and _has_fractions(t):
        raise SpikingError(
            "The times have fractions, so they may not be microseconds. "
            "Give their unit: time_unit='s', 'ms' or 'us'."
        )
    if (unit or "us") not in MICROSECONDS_PER:
        raise unknown("time unit", unit, MICROSECONDS_PER)
    scale = MICROSECONDS_PER[unit or "us"]
    if len(t) and max(abs(float(t.min())), abs(float(t.max()))) * scale >= 2**62:
        raise SpikingError("The times are too large to be microseconds. Check their unit.")
    if t.dtype.kind == "f":
        times = np.rint(t.astype(np.float64) * scale).astype(np.int64)
    elif scale < 1:
        times = t.astype(np.int64) // round(1 / scale)
    else:
        times = np.multiply(t, scale, dtype=np.int64, casting="unsafe")
    _check_ascending(times)
    return times


def _check_ascending(times: np.ndarray) -> None:
    steps_back = times[1:] < times[:-1]
    if steps_back.any():
        at = int(steps_back.argmax())
        raise SpikingError(
            f"Time goes back from {times[at]} to {times[at + 1]} us. Sort the events by time."
        )


def polarities(p: np.ndarray, advice: str = "") -> NDArray[np.int8]:
    """Convert 0/1, -1/+1 or booleans to a new 0/1 column."""
    on = p == 1
    off = len(p) - np.count_nonzero(on)
    if off != np.count_nonzero(p == 0) and off != np.count_nonzero(p == -1):
        found = np.unique(p)[:5].tolist()
        raise SpikingError(f"Polarity must be 0/1, -1/+1 or boolean, not {found}.{advice}")
    return on.view(np.int8)


def _sensor_holding(x: np.ndarray, y: np.ndarray, width: int | None, height: int | None) -> Sensor:
    if (width is None) != (height is None):
        raise SpikingError("Give both width and height, or neither.")
    sides = []
    for name, column, side in (("x", x, width), ("y", y, height)):
        if _has_fractions(column):
            raise SpikingError(f"{name} has fractions. Round it to whole pixels.")
        low, high = (int(column.min()), int(column.max())) if len(column) else (0, 0)
        if side is not None and not (side == int(side) and 1 <= side <= MAX_SENSOR_SIDE):
            raise SpikingError(f"A sensor's side is 1 to {MAX_SENSOR_SIDE} pixels, not {side}.")
        limit = MAX_SENSOR_SIDE if side is None else side
        if low < 0 or high >= limit:
            raise SpikingError(
                f"An event at {name} = {low if low < 0 else high} lies outside 0 to {limit - 1}. "
                "Check the sensor size, and that x and y are not swapped."
            )
        sides.append(high + 1 if side is None else int(side))
    return Sensor(sides[0], sides[1], declared=width is not None)


def _span_holding(times: np.ndarray, start_us: int | None, end_us: int | None) -> tuple[int, int]:
    if start_us is None:
        start_us = times[0] if len(times) else 0
    if end_us is None:
        end_us = times[-1] + 1 if len(times) else start_us
    if end_us < start_us or (len(times) and (times[0] < start_us or times[-1] >= end_us)):
        raise SpikingError(
            f"The span [{start_us}, {end_us}) must hold every event; its end is not part of it."
        )
    return int(start_us), int(end_us)
