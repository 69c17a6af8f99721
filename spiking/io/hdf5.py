"""HDF5: DSEC's layout, plain t, x, y and p, and the files that we write."""

import math
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, with which DSEC is compressed)
import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.io.arrays import ArrayDecoder, Table, table_among
from spiking.io.columns import Layout, named_layout
from spiking.io.decoder import ReadOptions, checked_sensor
from spiking.io.hdf5_columns import ColumnMap, MappedColumn, column_map

FORMAT_VERSION = 1
_STORED_TYPES = {"t": "<i8", "x": "<u2", "y": "<u2", "p": "u1"}
_ROWS_PER_CHUNK = 2**16


class Hdf5(ArrayDecoder):
    name = "HDF5"
    faults = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with self.reading_header(), h5py.File(path, locking=False) as file:
            group, datasets = _event_group(file)
            self.group_name, self.maps = group.name, self._maps(datasets)
            if self.maps:
                self.blocks_at_once = 2
            else:
                self.columns_at_once, self.cache_bytes = 1, _cache_bytes(datasets.values())
            self._note({**file.attrs, **group.attrs})
            for owner in (file, group):
                if "t_offset" in owner:
                    self.offset_us = int(owner["t_offset"][(0,) * owner["t_offset"].ndim])

    def _maps(self, datasets: dict[str, h5py.Dataset]) -> dict[str, ColumnMap] | None:
        """Of t, x, y and p, if they are columns that can be read without the library."""
        with suppress(*self.faults):  # then the library meets the damage, at the row where it is
            if layout := named_layout(names := list(datasets)):
                maps = {names[at]: column_map(datasets[names[at]]) for at in layout.places}
                return None if None in maps.values() else cast(dict[str, ColumnMap], maps)
        return None

    def _note(self, facts: dict) -> None:
        if facts.get("spiking_format", 0) > FORMAT_VERSION:
            raise SpikingError("A later release wrote it. Upgrade spiking-vision.")
        if "width" in facts and "height" in facts:
            self.sensor = checked_sensor(*(int(np.ravel(facts[s])[0]) for s in ("width", "height")))
        if "spiking_format" in facts:
            self.span = int(facts["start_us"]), int(facts["end_us"])
            self.simulated = bool(facts["simulated"])
            self.layout = Layout((0, 1, 2, 3), "us")

    @contextmanager
    def opened(self) -> Iterator[Table | None]:
        if self.maps:
            with ExitStack() as files:
                yield table_among(
                    {
                        name: MappedColumn(files.enter_context(open(self.path, "rb")), where)
                        for name, where in self.maps.items()
                    }
                )
            return
        with h5py.File(self.path, locking=False, rdcc_nbytes=self.cache_bytes) as file:
            datasets = _datasets(file[self.group_name])
            table = table_among(datasets)
            for name in (table.names or datasets) if table else ():
                if name in datasets and not _is_written(datasets[name]):
                    raise SpikingError(f"Its {name} claims rows that were never written.")
            yield table


def _datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    return {
        name: item for name, item in group.items() if isinstance(item, h5py.Dataset) and item.shape
    }


def _cache_bytes(datasets: Iterable[h5py.Dataset]) -> int:
    """Rows are read once and in order, so a cache pays only for chunks that span our blocks."""
    sizes = [math.prod(one.chunks) * one.dtype.itemsize for one in datasets if one.chunks]
    return max((size for size in sizes if size > 2**20), default=0)


def _is_written(dataset: h5py.Dataset) -> bool:
    """HDF5 reads what was never stored as zeros, however much a header claims."""
    if dataset.chunks is None:
        return dataset.is_virtual or dataset.id.get_storage_size() >= dataset.nbytes
    needed = math.prod(-(-a // b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() >= needed


def _event_group(file: h5py.File) -> tuple[h5py.Group, dict[str, h5py.Dataset]]:
    """`events` or the root if it holds events, else the one other group that does."""

    def holding_events(item: object) -> dict[str, h5py.Dataset]:
        datasets = _datasets(item) if isinstance(item, h5py.Group) else {}
        return datasets if "events" in datasets or named_layout(list(datasets)) else {}

    for group in (file.get("events"), file):
        if datasets := holding_events(group):
            return group, datasets
    found: list[h5py.Group] = []
    file.visititems(lambda _, item: found.append(item) if holding_events(item) else None)
    if len(found) > 1:
        names = ", ".join(group.name for group in found[:3])
        raise SpikingError(
            f"It holds several recordings ({names}). Save each in a file of its own."
        )
    return (found[0], _datasets(found[0])) if found else (file, {})


def _chunk_rows(events: int) -> int:
    """The last chunk is stored whole, so the events are shared out evenly."""
    return max(math.ceil(events / max(math.ceil(events / _ROWS_PER_CHUNK), 1)), 1)


def write_hdf5(path: Path, clip: Clip, simulated: bool) -> int:
    """`events/t`, `x`, `y` and `p`, with checksums. Size and span are attributes of the file."""
    count, start_us = 0, None
    chunk_rows = _chunk_rows(len(clip)) if isinstance(clip, Sized) else _ROWS_PER_CHUNK
    with h5py.File(path, "w") as file:
        columns = {}
        for chunk in clip.chunks():
            if start_us is None:
                start_us = chunk.start_us
                columns = {
                    name: file.create_dataset(
                        f"events/{name}",
                        (0,),
                        dtype,
                        maxshape=(None,),
                        chunks=(chunk_rows,),
                        fletcher32=True,
                    )
                    for name, dtype in _STORED_TYPES.items()
                }
            for name, column in columns.items():
                column.resize((count + len(chunk),))
                column[count:] = getattr(chunk, name).astype(column.dtype, copy=False)
            count += len(chunk)
        file.attrs.update(spiking_format=FORMAT_VERSION, simulated=simulated)
        file.attrs.update(start_us=start_us, end_us=chunk.end_us)
        if chunk.sensor.declared:
            file.attrs.update(width=chunk.width, height=chunk.height)
    return count
