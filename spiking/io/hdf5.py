"""HDF5: our own files, DSEC's, Metavision's, tonic's cache, and any group of event columns."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, with which DSEC is compressed)
import numpy as np

from spiking.errors import SpikingError
from spiking.io import ecf
from spiking.io.arrays import ArrayDecoder
from spiking.io.coding import Coding
from spiking.io.columns import Layout
from spiking.io.decoder import NotEvents, ReadOptions, checked_sensor
from spiking.io.tables import EventTable, find_table

FORMAT_VERSION = 1
# HDF5 decompresses a chunk again for every read unless its cache can hold it.
_CACHE_BYTES = 2**24


class Hdf5(ArrayDecoder):
    name = "HDF5"
    library_errors = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with self.reading_header(), h5py.File(path, locking=False) as file:
            self.members = self._find_members(file)
            group = file[self.members[0]].parent
            self._read_attributes({**file.attrs, **group.attrs})
            for owner in (file, group):
                if "t_offset" in owner:
                    self.offset_us = int(owner["t_offset"][(0,) * owner["t_offset"].ndim])
            for member in self.members:
                _check_readable(file[member])

    def _find_members(self, file: h5py.File) -> list[str]:
        """Look in the usual places first, because a file may also hold thousands of images."""
        usual = {f"events/{name}": item for name, item in _items(file.get("events"))}
        usual |= _items(file)
        if self.options.stream is None:
            try:
                table = find_table({k: v for k, v in usual.items() if _is_array(v)}, self.options)
                if table.path == "events" or (not table.path and table.is_planar):
                    return table.members
            except NotEvents:
                pass
        return find_table(all_datasets(file), self.options).members

    def _read_attributes(self, attributes: dict) -> None:
        if attributes.get("spiking_format", 0) > FORMAT_VERSION:
            raise SpikingError("A later release wrote it. Upgrade spiking-vision.")
        if "width" in attributes and "height" in attributes:
            sides = (int(np.ravel(attributes[side])[0]) for side in ("width", "height"))
            self.sensor = checked_sensor(*sides)
        elif geometry := re.search(r"(\d{1,9})x(\d{1,9})", str(attributes.get("geometry"))):
            self.sensor = checked_sensor(int(geometry[1]), int(geometry[2]))
        if "spiking_format" in attributes:
            self.span = int(attributes["start_us"]), int(attributes["end_us"])
            self.simulated = bool(attributes["simulated"])
            self.layout, self.coding = Layout((0, 1, 2, 3), "us"), Coding()

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable]:
        with h5py.File(self.path, locking=False, rdcc_nbytes=_CACHE_BYTES) as file:
            arrays = {member: file[member] for member in self.members}
            for member, dataset in arrays.items():
                if dataset.dtype.names and ecf.FILTER_ID in _filters(dataset):
                    arrays[member] = ecf.EcfDataset(dataset)
            yield find_table(arrays, self.options)


def all_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    items: dict[str, Any] = {}
    file.visititems(items.__setitem__)
    return {path: item for path, item in items.items() if _is_array(item)}


def _items(group: object) -> list[tuple[str, Any]]:
    return list(group.items()) if isinstance(group, h5py.Group) else []


def _is_array(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.shape)


def _filters(dataset: h5py.Dataset) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]


def _check_readable(dataset: h5py.Dataset) -> None:
    for code in _filters(dataset):
        if code != ecf.FILTER_ID and not h5py.h5z.filter_avail(code):
            raise SpikingError(
                f"Its {dataset.name} needs HDF5 filter {code}, which is not installed. Point "
                "HDF5_PLUGIN_PATH at that plugin, or rewrite the file with `h5repack -f NONE`."
            )
    # HDF5 reads unwritten rows as zeros, however many a header claims.
    if dataset.chunks is None:
        is_written = dataset.is_virtual or dataset.id.get_storage_size() >= dataset.nbytes
    else:
        needed = math.prod(-(-a // b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
        is_written = dataset.id.get_num_chunks() >= needed
    if not is_written:
        raise SpikingError(f"Its {dataset.name} claims rows that were never written.")
