"""NumPy's `.npy` and `.npz`, read a few rows at a time. Nothing is ever unpickled."""

import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from spiking.errors import SpikingError
from spiking.io.arrays import ArrayDecoder, Table, table_among
from spiking.io.decoder import ReadOptions, checked_sensor
from spiking.io.zip_members import InflateError, open_member

_FAULTS = (ValueError, EOFError, SyntaxError, TokenError, TypeError, NotImplementedError)
_ZIP_FAULTS = (zipfile.BadZipFile, InflateError, OSError, RuntimeError, OverflowError)
# Deflate cannot shrink anything further than this.
_MOST_COMPRESSION = 1032


class _StoredArray:
    """An array in a stream, sliced as `[first:end]` or `[row, first:end]` without loading it."""

    def __init__(self, open_stream: Callable[[], IO[bytes]], stream_bytes: int) -> None:
        self.open_stream, self.stream_bytes = open_stream, stream_bytes
        stream = open_stream()
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise SpikingError("It holds pickled objects, which are not safe. Save plain arrays.")
        if min(self.shape, default=0) < 0:
            raise ValueError("a negative length")
        self.start = stream.tell()
        # A stream for each run of values, since going back in a compressed one starts it again.
        self.streams, self.lock = {0: stream}, Lock()

    def __getitem__(self, key: slice | tuple[int, slice]) -> np.ndarray:
        rows, columns = self.shape[0], math.prod(self.shape[1:])
        if isinstance(key, tuple):
            row, first, end = key[0], key[1].start, key[1].stop
            if self.by_column:
                return self.run(row, first * rows, end * rows)[row::rows]
            return self.run(row, row * columns + first, row * columns + end)
        if self.by_column and columns > 1:
            runs = [self.run(c, c * rows + key.start, c * rows + key.stop) for c in range(columns)]
            return np.stack(runs).T
        return self.run(0, key.start * columns, key.stop * columns).reshape(-1, *self.shape[1:])

    def run(self, lane: int, first: int, end: int) -> np.ndarray:
        if self.start + end * self.dtype.itemsize > self.stream_bytes:
            raise EOFError(f"it ends at byte {self.stream_bytes:,}")
        data = np.empty((end - first) * self.dtype.itemsize, np.uint8)
        with self.lock:
            if lane not in self.streams:
                self.streams[lane] = self.open_stream()
            self.streams[lane].seek(self.start + first * self.dtype.itemsize)
            if self.streams[lane].readinto(data.data) != len(data):  # type: ignore[attr-defined]
                raise EOFError("it ends early")
        return data.view(self.dtype)


class Npy(ArrayDecoder):
    name = "an array"
    faults = _FAULTS
    blocks_at_once = 2

    @contextmanager
    def opened(self) -> Iterator[Table | None]:
        with ExitStack() as files:
            array = _StoredArray(
                lambda: files.enter_context(open(self.path, "rb")), os.path.getsize(self.path)
            )
            yield table_among({"events": array})


class Npz(ArrayDecoder):
    name = "a set of arrays"
    faults = _FAULTS + _ZIP_FAULTS

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with self.reading_header(), zipfile.ZipFile(path) as archive:
            self.members = {
                member.filename.removesuffix(".npy"): member
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
            if self.members.keys() >= {"width", "height"}:
                with self._arrays(["width", "height"]) as sides:
                    self.sensor = checked_sensor(
                        *(int(one.run(0, 0, 1)[0]) for one in sides.values())
                    )

    @contextmanager
    def opened(self) -> Iterator[Table | None]:
        with self._arrays(self.members) as arrays:
            yield table_among(arrays)

    @contextmanager
    def _arrays(self, names: Iterable[str]) -> Iterator[dict[str, _StoredArray]]:
        most_bytes = os.path.getsize(self.path) * _MOST_COMPRESSION
        with ExitStack() as streams:

            def array(member: zipfile.ZipInfo) -> _StoredArray:
                return _StoredArray(
                    lambda: streams.enter_context(open_member(self.path, member)),
                    min(member.file_size, most_bytes),
                )

            yield {name: array(self.members[name]) for name in names}
