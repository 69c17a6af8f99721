"""HDF5: DSEC's layout, plain t, x, y and p, and the files that we write."""

import math
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, with which DSEC is compressed)
import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.io.arrays import ArrayDecoder, EventTable, find_table
from spiking.io.columns import Layout, named_layout
from spiking.io.decoder import ReadOptions, checked_sensor

FORMAT_VERSION = 1
_STORED_TYPES = {"t": "<i8", "x": "<u2", "y": "<u2", "p": "u1"}
_ROWS_PER_CHUNK = 2**16
# HDF5 decompresses a chunk again for every read unless its cache can hold it.
_CACHE_BYTES = 2**24


class Hdf5(ArrayDecoder):
    name = "HDF5"
    library_errors = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with self.reading_header(), h5py.File(path, locking=False) as file:
            group = _event_group(file)
            self.group_name = group.name
            self._read_attributes({**file.attrs, **group.attrs})
            for owner in (file, group):
                if "t_offset" in owner:
                    self.offset_us = int(owner["t_offset"][(0,) * owner["t_offset"].ndim])

    def _read_attributes(self, attributes: dict) -> None:
        if attributes.get("spiking_format", 0) > FORMAT_VERSION:
            raise SpikingError("A later release wrote it. Upgrade spiking-vision.")
        if "width" in attributes and "height" in attributes:
            self.sensor = checked_sensor(
                *(int(np.ravel(attributes[s])[0]) for s in ("width", "height"))
            )
        if "spiking_format" in attributes:
            self.span = int(attributes["start_us"]), int(attributes["end_us"])
            self.simulated = bool(attributes["simulated"])
            self.layout = Layout((0, 1, 2, 3), "us")

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable | None]:
        with h5py.File(self.path, locking=False, rdcc_nbytes=_CACHE_BYTES) as file:
            datasets = _datasets(file[self.group_name])
            table = find_table(datasets)
            for name in (table.names or datasets) if table else ():
                if name in datasets and not _is_written(datasets[name]):
                    raise SpikingError(f"Its {name} claims rows that were never written.")
            yield table


def _datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    return {
        name: item for name, item in group.items() if isinstance(item, h5py.Dataset) and item.shape
    }


def _is_written(dataset: h5py.Dataset) -> bool:
    """HDF5 reads unwritten rows as zeros, however many a header claims."""
    if dataset.chunks is None:
        return dataset.is_virtual or dataset.id.get_storage_size() >= dataset.nbytes
    needed = math.prod(-(-a // b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() >= needed


def _event_group(file: h5py.File) -> h5py.Group:
    """`events` or the root if it holds events, else the one other group that does."""

    def holds_events(item: object) -> bool:
        names = list(_datasets(item)) if isinstance(item, h5py.Group) else []
        return "events" in names or bool(named_layout(names))

    for group in filter(holds_events, (file.get("events"), file)):
        return group
    found: list[h5py.Group] = []
    file.visititems(lambda _, item: found.append(item) if holds_events(item) else None)
    if len(found) > 1:
        names = ", ".join(group.name for group in found[:3])
        raise SpikingError(
            f"It holds several recordings ({names}). Save each in a file of its own."
        )
    return found[0] if found else file


def _chunk_rows(events: int) -> int:
    """Spread the events evenly, because HDF5 pads the last chunk to full size."""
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
