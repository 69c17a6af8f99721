"""What NumPy, HDF5 and MATLAB files share: events as columns, records or a matrix."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MICROSECONDS_PER
from spiking.io.clock import MAX_TIME_US
from spiking.io.columns import (
    ASK_FOR_UNIT,
    Layout,
    check_whole_times,
    find_layout,
    named_layout,
    table_polarities,
)
from spiking.io.decoder import Block, Columns, DamagedFile, Decoder, NotEvents, Position
from spiking.utils.parallel import parallel_map

_SAMPLE_ROWS = 1000
_LARGEST_BLOCK_ROWS = 2**25
_MOST_COLUMNS = 16
# Fewer rows are read before another thread has woken.
_THREADED_ROWS = 2**15


class Table(NamedTuple):
    """`rows(first, end)` gives a function for each column, which reads those rows of it.

    The functions of one call may run at the same time.
    """

    names: list[str] | None
    length: int
    rows: Callable[[int, int], list[Callable[[], np.ndarray]]]


def table_among(arrays: Mapping[str, Any]) -> Table | None:
    """The events among named arrays, which need only a shape, a dtype and slicing."""
    vectors = {name: array for name, array in arrays.items() if _is_vector(array)}
    if layout := named_layout(list(vectors)):
        names = [list(vectors)[place] for place in layout.places]
        lengths = {name: max(vectors[name].shape) * all(vectors[name].shape) for name in names}
        if len(set(lengths.values())) > 1:
            raise SpikingError(f"Its columns differ in length, so it is damaged: {lengths}.")
        return Table(
            names,
            lengths[names[0]],
            lambda *rows: [partial(_vector_rows, vectors[name], *rows) for name in names],
        )
    tables = {name: table for name, array in arrays.items() if (table := _table_of(array))}
    if len(tables) > 1 and "events" not in tables:
        raise SpikingError(
            f"Any of {', '.join(tables)} may be its events. Name one of them events."
        )
    return tables.get("events") or next(iter(tables.values()), None)


def _is_vector(array: Any) -> bool:
    return not array.dtype.names and (
        len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape)
    )


def _vector_rows(array: Any, first: int, end: int) -> np.ndarray:
    is_lying = len(array.shape) == 2 and array.shape[0] == 1
    return array[0, first:end] if is_lying else array[first:end].reshape(-1)


def _table_of(array: Any) -> Table | None:
    shape, names = array.shape, array.dtype.names
    if names and len(shape) == 1:
        return Table(list(names), shape[0], lambda first, end: _parts(array[first:end], names))
    if len(shape) != 2 or names:
        return None
    if shape[0] in (4, 6) and shape[1] not in (4, 6):
        rows = range(shape[0])
        return Table(None, shape[1], lambda a, b: _parts([array[row, a:b] for row in rows], rows))
    if 4 <= shape[1] <= _MOST_COLUMNS:
        return Table(None, shape[0], lambda a, b: _parts(array[a:b].T, range(shape[1])))
    return None


def _parts(whole: Any, keys: Iterable[int | str]) -> list[Callable[[], np.ndarray]]:
    return [partial(whole.__getitem__, key) for key in keys]


class ArrayDecoder(Decoder):
    """A container of arrays, of which any rows can be read."""

    max_jitter_us = 0
    may_reset = False
    # What the container's library raises for a damaged file, and those that spare earlier rows.
    faults: ClassVar[tuple[type[Exception], ...]]
    local_faults: ClassVar[tuple[type[Exception], ...]] = (EOFError, OSError)

    layout: Layout | None = None
    offset_us = 0
    # More than one where the table's rows can be read from several threads, in any order.
    blocks_at_once = 1
    columns_at_once = 4

    @abstractmethod
    def opened(self) -> AbstractContextManager[Table | None]: ...

    @contextmanager
    def reading_header(self) -> Iterator[None]:
        try:
            yield
        except SpikingError:
            raise
        except self.faults as error:
            raise SpikingError(f"It is cut off or damaged ({error}). Copy it again.") from error

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        first = position[0] if position else 0
        try:
            with self.opened() as table:
                table = self._with_events(table)
                while first < table.length:
                    events = min(events, _LARGEST_BLOCK_ROWS, table.length - first)
                    starts = range(first, table.length, events)
                    read = partial(self._block, table, events)
                    try:
                        for block in parallel_map(read, starts, self.blocks_at_once):
                            yield block
                            first += events
                    except self.local_faults:
                        if not self.options.salvage or events == 1:
                            raise
                        events //= 2  # close in on the last sound row
        except SpikingError:
            raise
        except self.faults as error:
            raise DamagedFile(
                f"It is cut off or damaged from row {first:,} on ({error})."
            ) from error

    def _block(self, table: Table, rows: int, first: int) -> Block:
        end = min(first + rows, table.length)
        return Block(*self.columns(table, first, end), None if end == table.length else (end,))

    def seek(self, time_us: int) -> Position | None:
        try:
            with self.opened() as found:
                table = self._with_events(found)

                def time_at(row: int) -> int:
                    assert self.layout is not None
                    read = table.rows(row, row + 1)[self.layout.places[0]]
                    return int(self._times(_numbers(read))[0])

                return (bisect_left(range(table.length), time_us, key=time_at),)
        except self.faults:
            return None  # reading from the start finds the damage again, and reports it

    def _with_events(self, table: Table | None) -> Table:
        if table is None:
            raise NotEvents(
                "It holds no events: arrays or fields named t, x, y and p, or four columns."
            )
        if self.layout is None and table.length:
            needs_sample = not table.names or self.options.columns
            readers = table.rows(0, min(_SAMPLE_ROWS, table.length)) if needs_sample else []
            self.layout = find_layout(table.names, list(map(_numbers, readers)), self.options)
        return table

    def columns(self, table: Table, first: int, end: int) -> Columns:
        assert self.layout is not None
        places, readers = self.layout.places, table.rows(first, end)
        converters = self._times, partial(_pixels, "x"), partial(_pixels, "y"), table_polarities
        t, x, y, p = parallel_map(
            lambda role: converters[role](_numbers(readers[places[role]])),
            range(4),
            self.columns_at_once if end - first >= _THREADED_ROWS else 1,
        )
        return t, x, y, p

    def _times(self, stored: np.ndarray) -> np.ndarray:
        assert self.layout is not None
        times = _microseconds(stored, self.layout.unit)
        if self.offset_us:
            times += self.offset_us
        return times


def _numbers(read: Callable[[], np.ndarray]) -> np.ndarray:
    column = read()
    if column.dtype.kind not in "biuf" or column.ndim != 1:
        raise SpikingError(f"Its columns must be plain numbers, not {column.dtype}.")
    return column


def _microseconds(t: np.ndarray, unit: str | None) -> np.ndarray:
    if unit is None:
        check_whole_times(t)
    scale = MICROSECONDS_PER[unit or "us"]
    if t.dtype.kind != "f" and scale == 1:
        return np.require(t, np.int64, ["C", "W", "A"])
    if not abs(t.astype(float)).max() * scale < MAX_TIME_US:
        raise SpikingError("Some times are not numbers, or are too large. Check their unit.")
    if t.dtype.kind != "f":
        return t.astype(np.int64) * int(scale) if scale > 1 else (t.astype(np.int64) + 500) // 1000
    times = np.rint(scaled := t.astype(float) * scale)
    if unit is None and (times != scaled).any():
        raise SpikingError(f"Its times have fractions, so their unit is in doubt. {ASK_FOR_UNIT}")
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
