"""Writing HDF5."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import h5py

from spiking.events import Clip
from spiking.io.hdf5 import FORMAT_VERSION

_STORED_TYPES = {"t": "<i8", "x": "<u2", "y": "<u2", "p": "u1"}
_MAX_CHUNK_ROWS = 2**16
# HDF5 pads the last chunk to full size, so a clip's first events are counted to size the chunks.
_COUNTED_EVENTS = 2**19


class _DeferringFile(io.FileIO):
    """Keeps a write error from the HDF5 library, which crashes on closing a file after one."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = view = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def raise_error(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def _created(path: Path) -> Iterator[tuple[h5py.File, _DeferringFile]]:
    with _DeferringFile(path, "w+") as storage:
        try:
            with h5py.File(storage, "w") as file:
                yield file, storage
        finally:
            storage.raise_error()


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    """Like `h5py.File(path, "w")`, but a full disk raises OSError instead of crashing."""
    with _created(path) as (file, _):
        yield file


def write_hdf5(path: Path, clip: Clip, simulated: bool) -> int:
    """Write `events/t`, `x`, `y` and `p`, with checksums. Size and span are file attributes."""
    chunks, first_chunks, counted = clip.chunks(), [], 0
    for chunk in chunks:
        first_chunks.append(chunk)
        if (counted := counted + len(chunk)) > _COUNTED_EVENTS:
            break
    chunk_rows = math.ceil(counted / math.ceil(counted / _MAX_CHUNK_ROWS)) if counted else 1
    storage_options = {"maxshape": (None,), "chunks": (chunk_rows,), "fletcher32": True}
    count = 0
    with _created(path) as (file, storage):
        columns = {
            name: file.create_dataset(f"events/{name}", (0,), dtype, **storage_options)
            for name, dtype in _STORED_TYPES.items()
        }
        for chunk in chain(first_chunks, chunks):
            for name, column in columns.items():
                column.resize((count + len(chunk),))
                column[count:] = getattr(chunk, name).astype(column.dtype, copy=False)
            count += len(chunk)
            storage.raise_error()
        file.attrs.update(spiking_format=FORMAT_VERSION, simulated=simulated)
        file.attrs.update(start_us=first_chunks[0].start_us, end_us=chunk.end_us)
        if chunk.sensor.declared:
            file.attrs.update(width=chunk.width, height=chunk.height)
    return count
