"""NumPy's `.npy` and `.npz`, read a few rows at a time. Nothing is ever unpickled."""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from spiking.errors import SpikingError
from spiking.io.arrays import ArrayDecoder, Table, table_among
from spiking.io.decoder import ReadOptions, checked_sensor
from spiking.io.threads import shared_map

_FAULTS = (ValueError, EOFError, SyntaxError, TokenError, TypeError, NotImplementedError)
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, OSError, RuntimeError)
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
        self.streams = {0: stream}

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
        if lane not in self.streams:
            self.streams[lane] = self.open_stream()
        data = np.empty((end - first) * self.dtype.itemsize, np.uint8)
        self.streams[lane].seek(self.start + first * self.dtype.itemsize)
        for at in range(0, len(data), 2**20):  # a zip member is copied once more, so piece by piece
            piece = data[at : at + 2**20]
            if self.streams[lane].readinto(piece.data) != len(piece):  # type: ignore[attr-defined]
                raise EOFError("it ends early")
        return data.view(self.dtype)


class Npy(ArrayDecoder):
    name = "an array"
    faults = _FAULTS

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
        try:
            with self._arrays(("width.npy", "height.npy")) as arrays:
                if len(arrays) == 2:
                    sides = (int(arrays[side].run(0, 0, 1)[0]) for side in ("width", "height"))
                    self.sensor = checked_sensor(*sides)
        except SpikingError:
            raise
        except (*self.faults, OverflowError) as error:
            raise SpikingError(f"It is cut off or damaged ({error}). Copy it again.") from error

    @contextmanager
    def opened(self) -> Iterator[Table | None]:
        with self._arrays() as arrays:
            yield table_among(arrays, shared_map)

    @contextmanager
    def _arrays(self, only: tuple[str, ...] = ()) -> Iterator[dict[str, _StoredArray]]:
        with zipfile.ZipFile(self.path) as archive, ExitStack() as streams:

            def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
                return streams.enter_context(archive.open(member))

            most_bytes = os.path.getsize(self.path) * _MOST_COMPRESSION
            yield {
                member.filename.removesuffix(".npy"): _StoredArray(
                    partial(open_member, member), min(member.file_size, most_bytes)
                )
                for member in archive.infolist()
                if (member.filename in only if only else member.filename.endswith(".npy"))
            }
