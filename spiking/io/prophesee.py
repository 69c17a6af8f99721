"""Prophesee's EVT 2.0, 2.1 and 3.0 (`.raw`) and DAT (`.dat`): `%` header lines, then words."""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value"

import re

import numpy as np
from numba import njit, uint16, uint64

from spiking.errors import SpikingError
from spiking.io.decoder import Columns, NotEvents, ReadOptions, empty_columns, first_rows
from spiking.io.prophesee_header import PropheseeHeader
from spiking.io.records import RecordDecoder

_DAT_EVENT_TYPES = (0, 12)

_EVT2_TIME_HIGH = 8
# OFF and ON events, the time, triggers and monitoring.
_EVT2_DEFINED = 3 | 1 << _EVT2_TIME_HIGH | 1 << 10 | 1 << 14 | 1 << 15
# Cameras with a lower system_ID swap the halves of an EVT 2.1 word.
_FIRST_LITTLE_ENDIAN_SYSTEM = 55
_ROW, _EVENT, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8
_EVT3_UNDEFINED = 1 << 1 | 1 << 9 | 1 << 11 | 1 << 12 | 1 << 13
_EVT3_RARE = 1 << _VECTOR_BASE | 1 << _VECTOR_12 | 1 << _VECTOR_8 | 1 << _TIME_HIGH
_NO_TIME = -1

# EVT 3.0 words each change one field of an event. The fields are packed in one integer, so that the
# common words need no branch: x and polarity in bits 0 to 11, y in 12 to 23, and then the time.
_Y_BIT, _LOW_BIT, _HIGH_BIT = 12, 24, 36
_FIELD_UNIT = np.zeros(16, np.int64)
_FIELD_UNIT[[_EVENT, _ROW, _TIME_LOW]] = 1, 1 << _Y_BIT, 1 << _LOW_BIT
_OTHER_FIELDS = ~(_FIELD_UNIT * 0xFFF)
_LOWEST_BIT = np.bitwise_count((np.arange(4096) & -np.arange(4096)) - 1)
# Multiplying a power of two by this leaves a different number in bits 27 to 31 for each power.
_DE_BRUIJN = 0x077CB531
_DE_BRUIJN_BIT = np.argsort(_DE_BRUIJN << np.arange(32) >> 27 & 31)


class _Prophesee(RecordDecoder):
    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        self.header = PropheseeHeader(head)
        self.data_start = self.header.length
        if re.fullmatch(rb"%( [ -~]*)?", head[self.data_start :]):
            raise SpikingError("It is cut off inside its header. Copy the file again.")
        self.sensor = self.header.stated_sensor
        if not self.sensor and not options.size:
            self.sensor = self.header.implied_sensor


class Dat(_Prophesee):
    name = "Prophesee DAT"
    period_us = 2**32
    record_bytes = 8

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        if self.data_start:
            kind = head[self.data_start : self.data_start + 2]
            if len(kind) < 2 or kind[0] not in _DAT_EVENT_TYPES or kind[1] != self.record_bytes:
                raise SpikingError(
                    "This DAT file is cut off, or holds something other than events."
                )
            self.data_start += 2
        self.version = self.header.dat_version
        if self.version is None:
            count = (len(head) - self.data_start) // self.record_bytes
            t, addresses = np.frombuffer(head, "<u4", 2 * count, self.data_start).reshape(-1, 2).T
            self.version = 1 if count and 0 < addresses.max() < 2**18 else 2
            # The oldest files have no header at all.
            if not self.data_start and (self.version == 2 or (t[1:] < t[:-1]).sum() > count / 10):
                raise NotEvents("This is not an event recording in Prophesee's DAT format.")
        if self.version < 2 and path.lower().endswith("_aps.dat"):
            raise NotEvents("It holds an ATIS's exposure measurements. The events are in _td.dat.")

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        t, x, y, p = columns = empty_columns(len(data) // self.record_bytes)
        if self.version == 2:
            return columns if _decode_dat(data.view("<u4"), *columns) else None
        t[:], address = data.view("<u4").reshape(-1, 2).T
        x[:], y[:], p[:] = address & 0x1FF, address >> 9 & 0xFF, address >> 17 & 1
        return columns

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        return data.view("<u4")[1::2] >> 29 != 0


class Evt2(_Prophesee):
    name = "EVT 2.0"
    period_us = 2**34
    record_bytes = 4
    first_state = (_NO_TIME,)

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        columns = empty_columns(len(data) // self.record_bytes)
        count = _decode_evt2(data.view("<u4"), state, *columns)
        return None if count < 0 else first_rows(columns, count)

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        return _EVT2_DEFINED >> (data.view("<u4") >> 28) & 1 == 0


class Evt21(_Prophesee):
    """Each word is an EVT 2.0 word, and a mask of the 32 pixels from its x on."""

    name = "EVT 2.1"
    period_us = 2**34
    record_bytes = 8
    first_state = (_NO_TIME,)

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        count = (len(head) - self.data_start) // self.record_bytes
        halves = np.frombuffer(head, "<u4", 2 * count, self.data_start).reshape(-1, 2)
        # A time word has an empty mask, which shows the order of the halves. Else the header does.
        first, second = ((halves >> 28 == _EVT2_TIME_HIGH) & (halves[:, ::-1] == 0)).sum(axis=0)
        stated = re.search(r"endianness[ =](\w+)", self.header.text)
        is_old = 0 < (self.header.system_id or 0) < _FIRST_LITTLE_ENDIAN_SYSTEM
        is_legacy = stated[1] == "legacy" if stated else is_old
        self.mask_half = int(is_legacy if first == second else first > second)

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        halves = data.view("<u4")
        words, masks = halves[1 - self.mask_half :: 2], halves[self.mask_half :: 2]
        columns = empty_columns(int(np.bitwise_count(masks).sum(where=words >> 28 <= 1)))
        count = _decode_evt21(words, masks, state, *columns)
        return None if count < 0 else first_rows(columns, count)

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        return _EVT2_DEFINED >> (data.view("<u4")[1 - self.mask_half :: 2] >> 28) & 1 == 0


class Evt3(_Prophesee):
    name = "EVT 3.0"
    record_bytes = 2
    first_state = (_NO_TIME, 0, 0)

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        columns, undefined = decode_evt3(data.view("<u2"), state)
        return None if undefined else columns

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        return _EVT3_UNDEFINED >> (data.view("<u2") >> 12) & 1 == 1


def decode_evt3(words: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
    """Return the events and the number of undefined words, which are skipped."""
    count, undefined = _count_evt3(words)
    columns = empty_columns(count + 1)  # The kernel writes ahead, to save a branch.
    return first_rows(columns, _decode_evt3(words, state, *columns)), undefined


@njit(cache=True, nogil=True)
def _decode_dat(
    words: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> bool:
    """Return whether every polarity is 0 or 1."""
    all_bits = np.uint32(0)
    for i in range(len(t)):
        address = words[2 * i + 1]
        all_bits = np.uint32(all_bits | address)
        t[i], p[i] = words[2 * i], address >> 28
        x[i], y[i] = address & 0x3FFF, address >> 14 & 0x3FFF
    return all_bits >> 29 == 0


@njit(cache=True, nogil=True)
def _decode_evt2(
    words: np.ndarray, state: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    """Return the event count, or -1 at an undefined word. Events before any time are left out."""
    high, count = state[0], uint64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if not _EVT2_DEFINED >> kind & 1:
            return -1
        high = (word & 0x0FFFFFFF) << 6 if kind == _EVT2_TIME_HIGH else high
        t[count], p[count] = high | word >> 22 & 63, kind
        x[count], y[count] = word >> 11 & 0x7FF, word & 0x7FF
        count += uint64((kind <= 1) & (high != _NO_TIME))
    state[0] = high
    return np.int64(count)


@njit(cache=True, nogil=True)
def _decode_evt21(
    words: np.ndarray,
    masks: np.ndarray,
    state: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> int:
    """Return the event count, or -1 at an undefined word. Events before any time are left out."""
    high, count = state[0], uint64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if not _EVT2_DEFINED >> kind & 1:
            return -1
        high = (word & 0x0FFFFFFF) << 6 if kind == _EVT2_TIME_HIGH else high
        mask = np.int64(masks[i]) * ((kind <= 1) & (high != _NO_TIME))
        while mask:
            t[count], p[count], y[count] = high | word >> 22 & 63, kind, word & 0x7FF
            x[count] = (word >> 11 & 0x7FF) + _DE_BRUIJN_BIT[(mask & -mask) * _DE_BRUIJN >> 27 & 31]
            count += uint64(1)
            mask &= mask - 1
    state[0] = high
    return np.int64(count)


@njit(cache=True, nogil=True)
def _count_evt3(words: np.ndarray) -> tuple[int, int]:
    """Return the number of events and the number of undefined words."""
    count, any_undefined, undefined = 0, uint16(0), 0
    for i in range(len(words)):
        kind = uint16(words[i] >> 12)
        bits = uint16(words[i] & (0xFFF * (kind == _VECTOR_12) | 0xFF * (kind == _VECTOR_8)))
        bits = uint16(bits - (bits >> 1 & 0x555))  # A popcount that vectorises.
        bits = uint16((bits & 0x333) + (bits >> 2 & 0x333))
        count += uint16((bits & 15) + (bits >> 4 & 15) + (bits >> 8) + (kind == _EVENT))
        any_undefined = uint16(any_undefined | uint16(_EVT3_UNDEFINED) >> kind & 1)
    for i in range(len(words) * any_undefined):
        undefined += _EVT3_UNDEFINED >> (words[i] >> 12) & 1
    return count, undefined


@njit(cache=True, nogil=True)
def _decode_evt3(
    words: np.ndarray, state: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    """`state` is the high time, the packed event, and a vector's x and polarity."""
    high, event, vector = state[0], state[1], state[2]
    count = uint64(0)
    for i in range(len(words)):
        kind, value = np.int64(words[i] >> 12), np.int64(words[i] & 0xFFF)
        event = event & _OTHER_FIELDS[kind] | value * _FIELD_UNIT[kind]
        t[count] = event
        count += uint64(kind == _EVENT)
        if not _EVT3_RARE >> kind & 1:
            continue
        if kind == _VECTOR_BASE:
            vector = value >> 11 << 32 | value & 0x7FF
        elif kind == _TIME_HIGH:
            if high == _NO_TIME:  # events before the first time word are not part of the recording
                count, high = uint64(0), value
            step = value - (high & 0xFFF)
            has_wrapped = step < -1024  # a shorter step back is a reset
            high += step + 4096 * has_wrapped
            event = event & ((1 << (_LOW_BIT if step else _HIGH_BIT)) - 1) | high << _HIGH_BIT
        else:
            bits = value if kind == _VECTOR_12 else value & 0xFF
            while bits:
                column = min((vector & 0xFFFFFFFF) + _LOWEST_BIT[uint64(bits)], 0x7FF)
                t[count] = event & ~0xFFF | vector >> 32 << 11 | column
                count += uint64(1)
                bits &= bits - 1
            vector += 12 if kind == _VECTOR_12 else 8
    state[0], state[1], state[2] = high, event, vector
    kept = 0 if high == _NO_TIME else np.int64(count)
    for i in range(kept):
        x[i], y[i], p[i] = t[i] & 0x7FF, t[i] >> _Y_BIT & 0x7FF, t[i] >> 11 & 1
        t[i] >>= _LOW_BIT
    return kept
