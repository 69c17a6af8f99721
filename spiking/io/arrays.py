"""The base of the NumPy, HDF5 and MATLAB decoders: events as columns, records or a matrix."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MICROSECONDS_PER
from spiking.io.clock import MAX_TIME_US
from spiking.io.columns import (
    ASK_FOR_UNIT,
    Layout,
    check_plausible_microseconds,
    find_layout,
    named_layout,
    table_polarities,
)
from spiking.io.decoder import Block, Columns, DamagedFile, Decoder, NotEvents, Position

_SAMPLE_ROWS = 1000
_MAX_BLOCK_ROWS = 2**25
_MAX_COLUMNS = 16


class EventTable(NamedTuple):
    """Stored events. `read(rows)` returns a slice of rows as one array for each column."""

    names: list[str] | None
    length: int
    read: Callable[[slice], list[np.ndarray]]


def find_table(arrays: Mapping[str, Any]) -> EventTable | None:
    """Find the events among named arrays, which need only a shape, a dtype and slicing."""
    vectors = {name: array for name, array in arrays.items() if _is_vector(array)}
    if layout := named_layout(list(vectors)):
        names = [list(vectors)[index] for index in layout.indices]
        lengths = {name: max(vectors[name].shape) * all(vectors[name].shape) for name in names}
        if len(set(lengths.values())) > 1:
            raise SpikingError(f"Its columns differ in length, so it is damaged: {lengths}.")
        return EventTable(
            names, lengths[names[0]], lambda rows: [_vector_rows(vectors[n], rows) for n in names]
        )
    tables = {name: table for name, array in arrays.items() if (table := _as_table(array))}
    if len(tables) > 1 and "events" not in tables:
        raise SpikingError(
            f"Any of {', '.join(tables)} may be its events. Name one of them events."
        )
    return tables.get("events") or next(iter(tables.values()), None)


def _is_vector(array: Any) -> bool:
    return not array.dtype.names and (
        len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape)
    )


def _vector_rows(array: Any, rows: slice) -> np.ndarray:
    is_row_vector = len(array.shape) == 2 and array.shape[0] == 1
    return array[0, rows] if is_row_vector else array[rows].reshape(-1)


def _as_table(array: Any) -> EventTable | None:
    shape, names = array.shape, array.dtype.names
    if names and len(shape) == 1:
        return EventTable(
            list(names), shape[0], lambda rows: list(map(array[rows].__getitem__, names))
        )
    if len(shape) != 2 or names:
        return None
    if shape[0] in (4, 6) and shape[1] not in (4, 6):
        return EventTable(None, shape[1], lambda rows: [array[i, rows] for i in range(shape[0])])
    if 4 <= shape[1] <= _MAX_COLUMNS:
        return EventTable(None, shape[0], lambda rows: list(array[rows].T))
    return None


class ArrayDecoder(Decoder):
    """A container of arrays that can be read by row."""

    max_jitter_us = 0
    may_reset = False
    # What the container's library raises for a damaged file.
    library_errors: ClassVar[tuple[type[Exception], ...]]

    layout: Layout | None = None
    offset_us = 0

    @abstractmethod
    def open_table(self, skips_rows: bool) -> AbstractContextManager[EventTable | None]:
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
                table = self._with_layout(table)
                while first < table.length:
                    end = min(first + events, table.length)
                    try:
                        columns = self.columns(table, slice(first, end))
                    except (EOFError, OSError):
                        if not self.options.salvage or end - first == 1:
                            raise
                        events = (end - first) // 2  # Bisect for the last readable row.
                        continue
                    yield Block(*columns, None if end == table.length else (end,))
                    first = end
        except SpikingError:
            raise
        except self.library_errors as error:
            raise DamagedFile(
                f"It is cut off or damaged from row {first:,} on ({error})."
            ) from error

    def seek(self, time_us: int) -> Position | None:
        try:
            with self.open_table(skips_rows=True) as found:
                table = self._with_layout(found)

                def time_at(row: int) -> int:
                    return self.columns(table, slice(row, row + 1))[0][0]

                return (bisect_left(range(table.length), time_us, key=time_at),)
        except self.library_errors:
            return None  # Reading from the start meets the damage again, and reports it.

    def _with_layout(self, table: EventTable | None) -> EventTable:
        if table is None:
            raise NotEvents(
                "It holds no events: arrays or fields named t, x, y and p, or four columns."
            )
        if self.layout is None and table.length:
            needs_sample = not table.names or self.options.columns
            sample = table.read(slice(0, min(_SAMPLE_ROWS, table.length))) if needs_sample else []
            self.layout = find_layout(table.names, list(map(_numeric, sample)), self.options)
        return table

    def columns(self, table: EventTable, rows: slice) -> Columns:
        assert self.layout is not None
        stored = table.read(rows)
        t, x, y, p = (_numeric(stored[index]) for index in self.layout.indices)
        t = _microseconds(t, self.layout.unit)
        if self.offset_us:
            t += self.offset_us
        return t, _pixels("x", x), _pixels("y", y), table_polarities(p)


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
