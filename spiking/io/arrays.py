"""The base of the NumPy, HDF5 and MATLAB decoders."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import ClassVar

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MICROSECONDS_PER
from spiking.io.clock import MAX_TIME_US
from spiking.io.coding import Coding, infer_coding, usual_coding
from spiking.io.columns import ASK_FOR_UNIT, Layout, check_plausible_microseconds, find_layout
from spiking.io.decoder import SORT_ADVICE, Block, Columns, DamagedFile, Decoder, Position
from spiking.io.tables import EventTable

_SAMPLE_ROWS = 1000
_SEEK_ROWS = 129
_SCAN_ROWS = 2**18
_MAX_BLOCK_ROWS = 2**25


class ArrayDecoder(Decoder):
    """A container of arrays that can be read by row."""

    strict_order = True
    may_reset = False
    order_advice = SORT_ADVICE
    # What the container's library raises for a damaged file.
    library_errors: ClassVar[tuple[type[Exception], ...]]

    layout: Layout | None = None
    coding: Coding | None = None
    offset_us = 0

    @abstractmethod
    def open_table(self, skips_rows: bool) -> AbstractContextManager[EventTable]:
        """Open the events. `skips_rows` says that reading will not start at the first row."""

    @contextmanager
    def reading_header(self) -> Iterator[None]:
        try:
            yield
        except SpikingError:
            raise
        except self.library_errors as error:
            raise SpikingError(f"It is cut off or damaged ({error}). Copy it again.") from error

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        first, events = position[0] if position else 0, min(events, _MAX_BLOCK_ROWS)
        try:
            with self.open_table(skips_rows=first > 0) as table:
                coding = self._prepare(table)
                while first < table.length:
                    end = min(first + events, table.length)
                    try:
                        columns = self.columns(table, slice(first, end))
                    except (EOFError, OSError):
                        if not self.options.salvage or end - first == 1:
                            raise
                        events = (end - first) // 2  # Bisect for the last readable row.
                        continue
                    yield coding.block(columns, None if end == table.length else (end,))
                    first = end
        except SpikingError:
            raise
        except self.library_errors as error:
            raise DamagedFile(
                f"It is cut off or damaged from row {first:,} on ({error})."
            ) from error

    def seek(self, time_us: int) -> Position | None:
        try:
            with self.open_table(skips_rows=True) as table:
                self._prepare(table)

                def time_at(row: int) -> int:
                    """A median, so that stale times cannot mislead the search."""
                    rows = slice(row, min(row + _SEEK_ROWS, table.length))
                    times = np.sort(self.columns(table, rows)[0])
                    return times[len(times) // 2]

                return (bisect_left(range(table.length), time_us, key=time_at),)
        except self.library_errors:
            return None  # Reading from the start meets the damage again, and reports it.

    def _prepare(self, table: EventTable) -> Coding:
        """Find the layout and the coding, once for the file."""
        if self.coding is None and table.length:
            sample: list[np.ndarray] = []
            rows = min(_SAMPLE_ROWS, table.length)
            while not sample:
                try:
                    sample = table.read(slice(0, rows))
                except EOFError:  # The rows before a cut can still be salvaged.
                    if not (rows := rows // 2):
                        raise
            if self.layout is None:
                checked = sample if table.names else list(map(_numeric, sample))
                self.layout = find_layout(table.names, checked, self.options)
            self.coding = self.find_coding(table, sample)
        return self.coding or Coding()

    def find_coding(self, table: EventTable, sample: list[np.ndarray]) -> Coding:
        assert self.layout is not None
        if self.layout.indices[3] is None:
            return Coding()
        size = self.sensor[:2] if self.sensor else self.options.size
        polarities = _numeric(self.layout.select(sample)[3])
        return usual_coding(polarities) or infer_coding(self.scan(table), size)

    def scan(self, table: EventTable) -> Iterator[Columns]:
        with suppress(EOFError, OSError):  # Reading meets the damage again, and reports it.
            yield self.columns(table, slice(0, min(_SAMPLE_ROWS, table.length)))
            for first in range(_SAMPLE_ROWS, table.length, _SCAN_ROWS):
                yield self.columns(table, slice(first, min(first + _SCAN_ROWS, table.length)))

    def columns(self, table: EventTable, rows: slice) -> Columns:
        """Read rows, with times in microseconds but pixels and polarities as they are coded."""
        assert self.layout is not None
        t, x, y, p = map(_numeric, self.layout.select(table.read(rows)))
        t = _microseconds(t, self.layout.unit)
        if self.offset_us:
            t += self.offset_us
        return t, _pixels("x", x), _pixels("y", y), p


def _numeric(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "biuf" or column.ndim != 1:
        raise SpikingError(f"Its columns must be plain numbers, not {column.dtype}.")
    return column


def _microseconds(t: np.ndarray, unit: str | None) -> np.ndarray:
    if unit is None:
        check_plausible_microseconds(t)
    scale = MICROSECONDS_PER[unit or "us"]
    if t.dtype.kind != "f" and scale == 1:
        return np.require(t, np.int64, ["C", "W", "A"])
    if not abs(t.astype(float)).max() * scale < MAX_TIME_US:
        raise SpikingError("Some times are not numbers, or are too large. Check their unit.")
    if t.dtype.kind != "f":
        return t.astype(np.int64) * int(scale) if scale > 1 else (t.astype(np.int64) + 500) // 1000
    times = np.rint(scaled := t.astype(float) * scale)
    if unit is None and (times != scaled).any():
        raise SpikingError(f"Its times have fractions, so their unit is unclear. {ASK_FOR_UNIT}")
    return times.astype(np.int64)


def _pixels(name: str, column: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        pixels = np.require(column, np.int32, ["C", "W", "A"])
    if not np.can_cast(column.dtype, np.int32) and (pixels != column).any():
        raise SpikingError(
            f"{name} = {column[pixels != column][0]} is not a pixel. Round the coordinates, or "
            "check the order of the columns (--columns)."
        )
    return pixels
