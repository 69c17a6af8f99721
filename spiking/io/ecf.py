"""Prophesee's Event Compression Format (ECF), the HDF5 filter of Metavision's event files.

A chunk has a 32-bit header (the event count and two flags), the first time, and then run-length
coded times. The addresses follow in one of three codings, which the flags select.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="assignment"

from typing import Any

import numpy as np
from numba import njit

FILTER_ID = 0x8ECF
_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
_MAX_EVENTS = 65_535
_PACKED_XP, _PACKED_YXP = 1, 2
# A mask or a packed group may describe this many values beyond the last event.
_SLACK = 5


class EcfDataset:
    """An h5py dataset with the ECF filter, which h5py cannot decompress. Slice it by rows."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, _EVENT

    def __getitem__(self, rows: slice) -> np.ndarray:
        step, events = self._dataset.chunks[0], np.empty(rows.stop - rows.start, _EVENT)
        for start in range(rows.start - rows.start % step, rows.stop, step):
            is_raw, data = self._dataset.id.read_direct_chunk((start,))
            chunk = np.frombuffer(data, _EVENT) if is_raw else decode_chunk(data)
            first, end = max(start, rows.start), min(start + step, rows.stop)
            if len(chunk) < end - start:
                raise OSError("an ECF chunk has too few events")
            events[first - rows.start : end - rows.start] = chunk[first - start : end - start]
        return events


def decode_chunk(chunk: bytes) -> np.ndarray:
    """Return the chunk's events. Like h5py, raise OSError if it is corrupt."""
    count, flags = divmod(int.from_bytes(chunk[:4], "little"), 4)
    data, events = np.frombuffer(chunk, np.uint8), np.empty(min(count, _MAX_EVENTS), _EVENT)
    t, x, y, p = np.zeros((4, len(events) + _SLACK), np.int64)
    try:
        at = _read_times(data, t[: len(events)])
        if flags & _PACKED_YXP:
            packed, at = _unpack(chunk, at, len(events), 24)
            y, x, p = packed >> 12 & 0x7FF, packed >> 1 & 0x7FF, packed & 1
        else:
            at = _read_runs(data, at, y[: len(events)], 2, 5)
            if flags & _PACKED_XP:
                packed, at = _unpack(chunk, at, len(events), 12)
                x, p = packed >> 1, packed & 1
            else:
                at = _read_runs(data, _read_masked_x(data, at, x), p[: len(events)], 1, 7)
    except (IndexError, ValueError) as error:
        raise OSError("an ECF chunk is corrupt") from error
    if at != len(chunk) or count > _MAX_EVENTS:
        raise OSError("an ECF chunk has the wrong length")
    events["t"] = t[:count] + int.from_bytes(chunk[4:12], "little", signed=True)
    events["x"], events["y"], events["p"] = x[:count], y[:count], p[:count]
    return events


def _unpack(chunk: bytes, at: int, count: int, bits: int) -> tuple[np.ndarray, int]:
    """Four values share three words, each of which is a third wider than a value."""
    third, groups = bits // 3, -(-count // 4)
    words = np.frombuffer(chunk, f"<u{bits // 6}", 3 * groups, at)
    a, b, c = words.reshape(-1, 3).T.astype(np.int64)
    values = [
        a >> third,
        a % (1 << third) | b >> 2 * third << third,
        b % (1 << 2 * third) | c >> bits << 2 * third,
        c % (1 << bits),
    ]
    return np.stack(values, axis=1).ravel(), at + words.nbytes


@njit(cache=True, nogil=True, boundscheck=True)
def _read_times(data: np.ndarray, t: np.ndarray) -> int:
    """A byte is a step and a count. A step of 15 marks four bits of a longer step instead."""
    at, filled, time, shift = 12, 0, 0, 0
    while filled < len(t):
        step, count = divmod(np.int64(data[at]), 16)
        at += 1
        if step == 15:
            time, shift = time + (count << min(shift, 60)), shift + 4
            continue
        if count == 15:
            count, at = np.int64(data[at]) | np.int64(data[at + 1]) << 8, at + 2
        time, shift = time + step, 0
        t[filled : filled + count] = time
        filled += count
    return at


@njit(cache=True, nogil=True, boundscheck=True)
def _read_runs(data: np.ndarray, at: int, values: np.ndarray, size: int, count_bits: int) -> int:
    """A word of `size` bytes is a value and a count. The largest count defers to 16 more bits."""
    filled = 0
    while filled < len(values):
        word = np.int64(data[at]) | (np.int64(data[at + 1]) << 8 if size == 2 else 0)
        value, count = divmod(word, 1 << count_bits)
        at += size
        if count == (1 << count_bits) - 1:
            count, at = np.int64(data[at]) | np.int64(data[at + 1]) << 8, at + 2
        values[filled : filled + count] = value
        filled += count
    return at


@njit(cache=True, nogil=True, boundscheck=True)
def _read_masked_x(data: np.ndarray, at: int, x: np.ndarray) -> int:
    """A word is an x, and a mask of which of the next five columns follow it."""
    filled = 0
    while filled < len(x) - _SLACK:
        word = np.int64(data[at]) | np.int64(data[at + 1]) << 8
        at += 2
        for offset in range(6):
            if (word | 32) >> 5 - offset & 1:
                x[filled] = (word >> 5) + offset
                filled += 1
    return at
