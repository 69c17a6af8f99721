"""Reading a column of an HDF5 file without its library, which keeps to one thread at a time.

The library says where the rows lie. It also reads whatever fails here, and so judges any damage.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from threading import Lock
from types import ModuleType
from typing import BinaryIO

import h5py
import numpy as np
from numba import njit, uint32, uint64
from zlib_ng import zlib_ng

from spiking.io.zip_members import InflateError

_DEFLATE, _SHUFFLE, _FLETCHER32, _BLOSC = 1, 2, 3, 32001
_LARGEST_CHUNK_BYTES = 2**28
# With smaller chunks, Python's time for each costs more than threads gain.
_LEAST_ROWS, _LEAST_COMPRESSED_ROWS = 2**15, 2**11
# A checksum is all that the filters known here add to data that they cannot shrink.
_MOST_ADDED_BYTES = 4


@dataclass(frozen=True)
class ColumnMap:
    """Where a column lies: from `start` on or, if that is None, in `chunks`.

    Each row of `chunks` has a byte offset, a length, and a bit for each filter that was left out.
    """

    name: str
    dtype: np.dtype
    length: int
    start: int | None = None
    chunk_rows: int = 0
    chunks: np.ndarray | None = None
    filters: tuple[int, ...] = ()


def column_map(dataset: h5py.Dataset) -> ColumnMap | None:
    """None if only the library can read it, or does so more quickly."""
    stored, dtype, shape = dataset.id, dataset.dtype, dataset.shape
    is_plain = dtype.kind in "biuf" and stored.get_type() == h5py.h5t.py_create(dtype, True)
    if not is_plain or len(shape) != 1:
        return None
    settings, facts = stored.get_create_plist(), (dataset.name, dtype, shape[0])
    if settings.get_layout() != h5py.h5d.CHUNKED:
        start = stored.get_offset()
        is_written = start is not None and stored.get_storage_size() >= shape[0] * dtype.itemsize
        return ColumnMap(*facts, start) if is_written else None
    rows = settings.get_chunk()[0]
    filters = tuple(settings.get_filter(place)[0] for place in range(settings.get_nfilters()))
    # Shuffling alone has no length or checksum by which a misreading would show.
    if not _UNDO.keys() >= set(filters) or filters == (_SHUFFLE,):
        return None
    is_compressed = _DEFLATE in filters or _BLOSC in filters
    if rows < min(_LEAST_COMPRESSED_ROWS if is_compressed else _LEAST_ROWS, shape[0] // 4):
        return None
    found: list[h5py.h5d.StoreInfo] = []
    stored.chunk_iter(found.append)
    starts = range(0, shape[0], rows)
    if len(found) != len(starts) or [chunk.chunk_offset[0] for chunk in found] != list(starts):
        return None
    chunks = np.array([(one.byte_offset, one.size, one.filter_mask) for one in found], np.uint64)
    if max(rows * dtype.itemsize, chunks[..., 1:2].max(initial=0)) > _LARGEST_CHUNK_BYTES:
        return None
    return ColumnMap(*facts, None, rows, chunks, filters)


class MappedColumn:
    """A column that is sliced as `[first:end]`, from a file that is its own."""

    def __init__(self, file: BinaryIO, where: ColumnMap) -> None:
        self._file, self._where, self._lock = file, where, Lock()
        self.shape, self.dtype = (where.length,), where.dtype
        # The last chunk, in which the next slice usually begins.
        self._held = -1, np.empty(0)

    def __getitem__(self, rows: slice) -> np.ndarray:
        try:
            return self._rows(rows.start, rows.stop)
        except (ValueError, OverflowError, OSError, InflateError):
            with h5py.File(self._file.name, locking=False) as file:
                return file[self._where.name][rows]

    def _rows(self, first: int, end: int) -> np.ndarray:
        start, size, step = self._where.start, self.dtype.itemsize, self._where.chunk_rows
        if start is not None:
            return self._bytes(start + first * size, (end - first) * size).view(self.dtype)
        values = np.empty(end - first, self.dtype)
        for at in range(first - first % step, end, step):
            index, chunk = self._held
            if index != at // step:
                self._held = index, chunk = at // step, self._chunk(at // step)
            low, high = max(at, first), min(at + step, end)
            values[low - first : high - first] = chunk[low - at : high - at]
        return values

    def _chunk(self, index: int) -> np.ndarray:
        assert self._where.chunks is not None
        offset, length, left_out = self._where.chunks[index].tolist()
        data, wanted = self._bytes(offset, length), self._where.chunk_rows * self.dtype.itemsize
        for place, code in reversed(list(enumerate(self._where.filters))):
            if not left_out >> place & 1:
                data = _UNDO[code](data, self.dtype.itemsize, wanted + _MOST_ADDED_BYTES)
        if len(data) != wanted:
            raise ValueError("a chunk of another size")
        return data.view(self.dtype)

    def _bytes(self, offset: int, length: int) -> np.ndarray:
        data = np.empty(length, np.uint8)
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(data.data) != length:  # type: ignore[attr-defined]
                raise ValueError("cut off")
        return data


def _inflated(data: np.ndarray, _: int, most_bytes: int) -> np.ndarray:
    inflater = zlib_ng.decompressobj()
    whole = inflater.decompress(data.data, most_bytes + 1)
    if not inflater.eof:
        raise ValueError("too long, or cut off")
    return np.frombuffer(whole, np.uint8)


@njit(cache=True, nogil=True)
def _unshuffled(data: np.ndarray, item_bytes: int, _: int) -> np.ndarray:
    items = data.copy()  # bytes past the last whole item stay as they are
    count = len(data) // item_bytes
    for place in range(item_bytes):
        plane, step = data[place * count :], uint64(item_bytes)
        for i in range(count):
            items[uint64(i) * step + uint64(place)] = plane[i]
    return items


def _checked(data: np.ndarray, *_: int) -> np.ndarray:
    content = data[:-4]
    even = np.append(content, np.uint8(0)) if len(content) % 2 else content
    if _fletcher32(even.view("<u2")) != int.from_bytes(data[-4:].data, "little"):
        raise ValueError("a wrong checksum")
    return content


def _unpacked(data: np.ndarray, _: int, most_bytes: int) -> np.ndarray:
    if int.from_bytes(data[4:8].data, "little") > most_bytes:
        raise ValueError("too long")
    try:
        return np.frombuffer(_blosc().decompress(data.data), np.uint8)
    except _blosc().blosc_extension.error as error:
        raise ValueError(error) from error


@cache
def _blosc() -> ModuleType:
    import blosc

    blosc.set_releasegil(True)
    blosc.set_nthreads(1)  # or it would start threads for each chunk
    return blosc


_UNDO: dict[int, Callable[[np.ndarray, int, int], np.ndarray]] = {
    _DEFLATE: _inflated,
    _SHUFFLE: _unshuffled,
    _FLETCHER32: _checked,
    _BLOSC: _unpacked,
}


@njit(cache=True, nogil=True)
def _fletcher32(words: np.ndarray) -> int:
    """The sum of the big-endian words and the sum of its running totals, each modulo 65,535.

    Runs of 256 words fit 32 bits, and are summed in vectors. Swapping a word's bytes multiplies it
    by 256 in this modulus, so that is done once, at the end.
    """
    total = running = np.int64(0)
    for start in range(0, len(words), 256):
        run = words[start : start + 256]
        plain = weighted = uint32(0)
        for i in range(len(run)):
            plain = uint32(plain + run[i])
            weighted = uint32(weighted + uint32(uint32(i) * run[i]))
        total += np.int64(plain)
        running = (running + total * len(run) - np.int64(weighted)) % 65535
    if total == 0:
        return 0
    # HDF5 writes a multiple of 65,535 as that, and not as zero.
    return int((running * 256 % 65535 or 65535) << 16 | (total * 256 % 65535 or 65535))
