"""The interface of a file format: its header metadata, and its events block by block."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from spiking.errors import SpikingError, unknown
from spiking.events import MAX_SENSOR_SIDE, MICROSECONDS_PER, Sensor
from spiking.io.clock import MAX_JITTER_US

# Where decoding can resume: a byte or row number, followed by the decoder's state.
Position = tuple[int, ...]
Columns = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class DamagedFile(SpikingError):
    """The file is cut off or corrupt. `salvage=True` reads the events before the damage."""


class NotEvents(SpikingError):
    """The file holds something other than events, such as notes or labels."""


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a file. See `spiking.read` for the parameters."""

    size: tuple[int, int] | None = None
    time_unit: str | None = None
    columns: str | None = None
    sort: bool = False
    salvage: bool = False

    def __post_init__(self) -> None:
        if self.size is not None:
            if np.shape(self.size) != (2,) or np.asarray(self.size).dtype.kind not in "iu":
                raise SpikingError(f"size is (width, height) in pixels, not {self.size!r}.")
            object.__setattr__(self, "size", checked_sensor(*map(int, self.size))[:2])
        if self.time_unit not in (None, *MICROSECONDS_PER):
            raise unknown("time unit", self.time_unit, MICROSECONDS_PER)


class Block(NamedTuple):
    """Newly allocated columns with the dtypes of Events.

    `resume` is None after the last block, and may be empty where damage follows.
    """

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray
    resume: Position | None


class Decoder(ABC):
    """Decodes one file. The constructor reads only the header, and no file is kept open.

    Errors need not name the file, and times and coordinates need no check: `EventFile` does both.
    """

    name: ClassVar[str]
    # A camera's own output may be a little out of order or reset its clock; a table may not.
    max_jitter_us: ClassVar[int] = MAX_JITTER_US
    may_reset: ClassVar[bool] = True
    # The period at which stored timestamps wrap around, or 0 if they never do.
    period_us: ClassVar[int] = 0

    sensor: Sensor | None = None
    span: tuple[int, int] | None = None
    simulated: bool = False

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        self.path, self.options = path, options

    @abstractmethod
    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        """Blocks of roughly `events` events each, from `position` or the start."""

    def seek(self, time_us: int) -> Position | None:
        """Return a position before every event at or after `time_us`, if the format can seek."""
        return None

    def grey_frames(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the camera's APS frames as (time in microseconds, pixels)."""
        return iter(())

    def has_frames(self) -> bool:
        return next(self.grey_frames(), None) is not None


def checked_sensor(width: int, height: int) -> Sensor:
    if not (1 <= width <= MAX_SENSOR_SIDE and 1 <= height <= MAX_SENSOR_SIDE):
        raise SpikingError(
            f"A {width}x{height} sensor is not supported: a side is 1 to {MAX_SENSOR_SIDE} pixels."
        )
    return Sensor(width, height)


def empty_columns(length: int) -> Columns:
    # malloc reuses one large allocation for the next block, but returns four to the system.
    buffer = np.empty(17 * length, np.uint8)
    pixels = buffer[8 * length : 16 * length].view(np.int32)
    t, p = buffer[: 8 * length].view(np.int64), buffer[16 * length :].view(np.int8)
    return t, pixels[:length], pixels[length:], p


def first_rows(columns: Columns, length: int) -> Columns:
    t, x, y, p = columns
    return columns if length == len(t) else (t[:length], x[:length], y[:length], p[:length])
