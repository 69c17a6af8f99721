"""An event file of any format, read whole, in chunks or by time range."""

import os
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE, Events, Sensor
from spiking.io import clock
from spiking.io.chunking import consecutive_chunks
from spiking.io.decoder import Block, DamagedFile, Decoder, Position, ReadOptions, empty_columns
from spiking.io.formats import open_decoder

CHUNK_EVENTS = 2**18
_ALL_EVENTS = 2**40
_NO_SENSOR = Sensor(1, 1, declared=False)


class RecordingWarning(UserWarning):
    """A file was read, but not exactly as it is stored."""


class Bookmark(NamedTuple):
    """A position at which decoding can resume. No event before it is later than `after_us`."""

    after_us: int
    position: Position
    clock: tuple[int, ...]
    stamp: tuple[int, ...]
    # The block size that covers the requested span.
    events: int


@dataclass(frozen=True)
class FileIndex:
    """A file's sensor, span, event count and seek points, found in one pass."""

    sensor: Sensor
    span: tuple[int, int]
    events: int
    bookmarks: list[Bookmark]

    def bookmark_for(self, start_us: int, end_us: int) -> Bookmark | None:
        """Return the last bookmark before every event of this span."""
        first, last = (
            bisect_left(self.bookmarks, time_us, key=lambda bookmark: bookmark.after_us)
            for time_us in (start_us, end_us)
        )
        bookmark = self.bookmarks[first - 1] if first else None
        return bookmark and bookmark._replace(events=bookmark.events * (last - first + 1))


class EventFile:
    """A small, picklable handle to an event file.

    It reads the header when first needed, and keeps no file open.

    Parameters
    ----------
    path : str
    options : ReadOptions
    """

    __slots__ = ("_decoder", "_stamp", "options", "path")

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self._stamp: tuple[int, ...] | None = None

    @property
    def decoder(self) -> Decoder:
        with self.named_errors():
            return self._current_decoder()

    def sensor(self) -> Sensor:
        """Return the stored or given size, or else scan the file for the smallest that fits."""
        with self.named_errors():
            decoder = self._current_decoder()
            sensor = self._declared(decoder)
            if sensor is None:
                sensor = _NO_SENSOR
                for _, so_far, _ in self._checked_blocks(decoder, None, CHUNK_EVENTS, quiet=True):
                    sensor = so_far
            return sensor

    def span(self) -> tuple[int, int]:
        return self.survey().span

    def has_frames(self) -> bool:
        with self.named_errors():
            return self._current_decoder().has_frames()

    def read(
        self,
        start_us: int | None = None,
        end_us: int | None = None,
        bookmark: Bookmark | None = None,
    ) -> Events:
        """The events in `[start_us, end_us)`, by default all of them."""
        whole = start_us is None and end_us is None
        size = _ALL_EVENTS if whole else CHUNK_EVENTS
        return Events.join(self.chunks(start_us, end_us, bookmark, size))

    def chunks(
        self,
        start_us: int | None = None,
        end_us: int | None = None,
        bookmark: Bookmark | None = None,
        size: int = CHUNK_EVENTS,
    ) -> Iterator[Events]:
        """Yield one or more chunks of up to about `size` events, with contiguous spans."""
        if start_us is not None and end_us is not None and end_us < start_us:
            raise SpikingError(f"The span [{start_us}, {end_us}) ends before it starts.")
        with self.named_errors():
            decoder = self._current_decoder()
            if bookmark is None or bookmark.stamp != self._stamp:
                position = None if start_us is None or self.options.sort else decoder.seek(start_us)
                state = np.array(clock.FIRST_STATE)
                bookmark = self._bookmark(position, state, size) if position else None
            size = min(size, bookmark.events) if bookmark else size
            blocks = self._checked_blocks(decoder, bookmark, size, bookmark is not None)
            stored_start, stored_end = decoder.span or (None, None)
            yield from consecutive_chunks(
                (block[:2] for block in blocks),
                self._declared(decoder) or _NO_SENSOR,
                (start_us, end_us),
                (stored_start, stored_end),
            )

    def survey(self) -> FileIndex:
        """Index the file in one pass, in constant memory."""
        with self.named_errors():
            decoder = self._current_decoder()
            sensor = self._declared(decoder) or _NO_SENSOR
            # Close bookmarks spare each clip some decoding, but would slow a large file's pass.
            events_per_bookmark = min(max(os.path.getsize(self.path) >> 10, 2**13), 2**16)
            span, count, bookmarks = decoder.span, 0, []
            for block, sensor, state in self._checked_blocks(decoder, None, events_per_bookmark):  # noqa: B007
                if len(block.t):
                    first, end = int(block.t[0]), int(block.t[-1]) + 1
                    span = (min(span[0], first), max(span[1], end)) if span else (first, end)
                    count += len(block.t)
                if block.resume:
                    bookmarks.append(self._bookmark(block.resume, state, events_per_bookmark))
        return FileIndex(sensor, span or (0, 0), count, bookmarks)

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Add the file's path to any error raised while reading it."""
        try:
            yield
        except DamagedFile as error:
            raise DamagedFile(
                f"{self.path}: {error} Copy the file again, or keep the part before that with "
                "--salvage (salvage=True)."
            ) from error
        except SpikingError as error:
            raise SpikingError(f"{self.path}: {error}") from error
        except OSError as error:
            raise SpikingError(
                f"Cannot read {self.path}: {error.strerror or error}. Check the path and the file."
            ) from error

    def _current_decoder(self) -> Decoder:
        stamp = file_stamp(self.path)
        if stamp != self._stamp:
            self._decoder = open_decoder(self.path, self.options)
            self._stamp = stamp
        return self._decoder

    def _declared(self, decoder: Decoder) -> Sensor | None:
        given = self.options.size
        if decoder.sensor and given not in (None, decoder.sensor[:2]):
            raise SpikingError(f"It is from a {decoder.sensor} sensor. Leave the size out.")
        return decoder.sensor or (Sensor(*given) if given else None)

    def _bookmark(self, position: Position, state: np.ndarray, events: int) -> Bookmark:
        assert self._stamp is not None
        return Bookmark(
            int(state[clock.LAST]), position, tuple(state.tolist()), self._stamp, events
        )

    def _checked_blocks(
        self, decoder: Decoder, bookmark: Bookmark | None, size: int, quiet: bool = False
    ) -> Iterator[tuple[Block, Sensor, np.ndarray]]:
        """Yield validated blocks, each with the sensor size so far and the clock state."""
        declared = self._declared(decoder)
        width, height = declared[:2] if declared else (MAX_SENSOR_SIDE, MAX_SENSOR_SIDE)
        sensor = declared or _NO_SENSOR
        state = np.array(bookmark.clock if bookmark else clock.FIRST_STATE)
        count = 0
        try:
            blocks = decoder.blocks(bookmark.position if bookmark else None, size)
            for block in _sorted(blocks) if self.options.sort and not decoder.period_us else blocks:
                t, x, y, p, _ = block
                in_order, right, bottom = clock.inspect_block(t, x, y, state)
                valid, fault = len(t), None
                if not in_order and len(t):
                    valid = clock.repair_times(
                        t, state, decoder.period_us, decoder.max_jitter_us, decoder.may_reset
                    )
                    if valid < len(t):
                        fault = _time_fault(decoder, t[valid], state)
                if right >= width or bottom >= height:
                    outside = int(((x < 0) | (x >= width) | (y < 0) | (y >= height)).argmax())
                    if outside <= valid:
                        valid = outside
                        fault = f"lies at x = {x[valid]}, y = {y[valid]}, outside {width}x{height}."
                        fault += " Check the size that you gave (--size)." * bool(self.options.size)
                if fault:
                    block = Block(t[:valid], x[:valid], y[:valid], p[:valid], ())
                    right, bottom = int(block.x.max(initial=0)), int(block.y.max(initial=0))
                if not declared and (right >= sensor.width or bottom >= sensor.height):
                    sides = max(sensor.width, right + 1), max(sensor.height, bottom + 1)
                    sensor = Sensor(*sides, declared=False)
                yield block, sensor, state
                count += valid
                if fault:
                    since = f" after {bookmark.after_us} us" if bookmark else ""
                    raise DamagedFile(f"Event {count + 1:,}{since} {fault}")
        except DamagedFile as error:
            if not self.options.salvage:
                raise
            self._warn(f"{error} The events before that are kept.")
        if (state[clock.RESETS] or state[clock.LATE_EVENTS]) and not quiet:
            self._warn(
                f"Timestamps were repaired: {state[clock.RESETS]:,} clock resets, and "
                f"{state[clock.LATE_EVENTS]:,} late events given the time before them."
            )

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.path}: {message}", RecordingWarning, stacklevel=2)


def file_stamp(path: str) -> tuple[int, ...]:
    """Changes whenever the file does, even if a copy has kept its modification time."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _time_fault(decoder: Decoder, stored: int, state: np.ndarray) -> str:
    if decoder.may_reset or abs(int(stored)) >= clock.MAX_TIME_US:
        return "has a time that fits neither of its neighbours."
    advice = (
        f"It may not be {decoder.name} at all."
        if decoder.period_us
        else "If the rows are in another order, pass --sort (sort=True)."
    )
    return (
        f"goes back in time, from {state[clock.LAST]} to {stored + state[clock.SHIFT]} us. {advice}"
    )


def _sorted(blocks: Iterator[Block]) -> Iterator[Block]:
    columns = [np.concatenate(parts) for parts in zip(empty_columns(0), *blocks, strict=False)]
    order = columns[0].argsort(kind="stable")
    t, x, y, p = (column[order] for column in columns)
    yield Block(t, x, y, p, None)
