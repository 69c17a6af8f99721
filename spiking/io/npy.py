"""NumPy's `.npy` and `.npz`. Nothing is ever unpickled."""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Lock
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from spiking.errors import SpikingError
from spiking.io.arrays import ArrayDecoder
from spiking.io.decoder import NotEvents, Position, ReadOptions, checked_sensor
from spiking.io.tables import EventTable, find_table

_NPY_ERRORS = (ValueError, EOFError, SyntaxError, TokenError, TypeError, NotImplementedError)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, OverflowError)
_MAX_DEFLATE_RATIO = 1032
# NumPy parses headers with `ast`, which is not thread-safe in some releases of Python 3.11.
_HEADER_LOCK = Lock()


class _LazyArray:
    """An array in a stream, sliced as `[rows]` or `[row, columns]`.

    `np.load` reads a whole `.npz` member, so a huge recording would run out of memory.
    """

    def __init__(self, open_stream: Callable[[], IO[bytes]], stream_bytes: int) -> None:
        self.open_stream, self.stream_bytes = open_stream, stream_bytes
        stream = open_stream()
        origin, is_version_1 = stream.tell(), npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        try:
            with _HEADER_LOCK:
                self.shape, self.fortran_order, self.dtype = read_header(stream)
        except MemoryError as error:  # NumPy allocates whatever length the header claims.
            raise ValueError("its header is too long") from error
        if self.dtype.hasobject:
            raise SpikingError("It holds pickled objects, which are not safe. Save plain arrays.")
        if min(self.shape, default=0) < 0:
            raise ValueError("a negative length")
        self.start, self.end = stream.tell(), origin + stream_bytes
        # Each column has its own stream, because seeking back restarts decompression.
        self.streams = {0: stream}

    def __getitem__(self, key: slice | tuple[int, slice]) -> np.ndarray:
        rows, columns = self.shape[0], math.prod(self.shape[1:])
        if isinstance(key, tuple):
            row, first, end = key[0], key[1].start, key[1].stop
            if self.fortran_order:
                return self.flat(first * rows, end * rows, row)[row::rows]
            return self.flat(row * columns + first, row * columns + end, row)
        if self.fortran_order and columns > 1:
            parts = [
                self.flat(c * rows + key.start, c * rows + key.stop, c) for c in range(columns)
            ]
            return np.stack(parts).T
        return self.flat(key.start * columns, key.stop * columns).reshape(-1, *self.shape[1:])

    def flat(self, first: int, end: int, stream: int = 0) -> np.ndarray:
        if self.start + end * self.dtype.itemsize > self.end:
            raise EOFError(f"it ends at byte {self.stream_bytes:,}")
        data = np.empty((end - first) * self.dtype.itemsize, np.uint8)
        if stream not in self.streams:
            self.streams[stream] = self.open_stream()
        self.streams[stream].seek(self.start + first * self.dtype.itemsize)
        if self.streams[stream].readinto(data.data) != len(data):  # type: ignore[attr-defined]
            raise EOFError("it ends early")
        return data.view(self.dtype)


class Npy(ArrayDecoder):
    name = "an array"
    library_errors = _NPY_ERRORS

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable]:
        with ExitStack() as files:
            array = _LazyArray(
                lambda: files.enter_context(open(self.path, "rb")), os.path.getsize(self.path)
            )
            yield find_table({"events": array}, self.options)


class Npz(ArrayDecoder):
    name = "a set of arrays"
    library_errors = _NPY_ERRORS + _ZIP_ERRORS

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with self.reading_header(), zipfile.ZipFile(path) as archive:
            self.members = {
                member.filename.removesuffix(".npy"): member
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
            if not self.members:
                raise NotEvents(_describe_archive(archive.namelist()))
            if self.members.keys() >= {"width", "height"}:
                with self._arrays(["width", "height"]) as sides:
                    self.sensor = checked_sensor(*(int(s.flat(0, 1)[0]) for s in sides.values()))

    def seek(self, time_us: int) -> Position | None:
        is_compressed = any(member.compress_type for member in self.members.values())
        return None if is_compressed else super().seek(time_us)

    @contextmanager
    def open_table(self, skips_rows: bool) -> Iterator[EventTable]:
        with self._arrays(self.members, skips_rows) as arrays:
            yield find_table(arrays, self.options)

    @contextmanager
    def _arrays(
        self, names: Iterable[str], skips_rows: bool = False
    ) -> Iterator[dict[str, _LazyArray]]:
        max_bytes = os.path.getsize(self.path) * _MAX_DEFLATE_RATIO
        with open(self.path, "rb") as file, zipfile.ZipFile(file) as archive, ExitStack() as stack:

            def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
                stream = stack.enter_context(archive.open(member))
                if skips_rows and member.compress_type == zipfile.ZIP_STORED:
                    # Before Python 3.12, zipfile seeks by reading, so each clip of a long recording
                    # would read all that precedes it. Opening left `file` at the member's data.
                    stream = stack.enter_context(open(self.path, "rb"))
                    stream.seek(file.tell())
                return stream

            yield {
                name: _LazyArray(partial(open_member, member), min(member.file_size, max_bytes))
                for name in names
                for member in [self.members[name]]
            }


def _describe_archive(names: list[str]) -> str:
    if "xl/workbook.xml" in names or "content.xml" in names:
        return "This is a spreadsheet, which is not supported. Save it as CSV."
    if any(name.endswith("data.pkl") for name in names):
        return (
            "This is a PyTorch file, which is not supported. If it holds events, load it and save "
            "its columns with numpy.savez(path, t=t, x=x, y=y, p=p)."
        )
    return "This is a zip archive with no NumPy arrays. Unpack it first."
