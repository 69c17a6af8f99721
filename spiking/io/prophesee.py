"""Prophesee's EVT 2.0 and EVT 3.0 (`.raw`) and DAT (`.dat`): `%` header lines, then words."""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value"

import re

import numpy as np
from numba import njit, uint16, uint64

from spiking.errors import SpikingError
from spiking.events import Sensor
from spiking.io.decoder import Columns, ReadOptions, checked_sensor, empty_columns, first_rows
from spiking.io.records import RecordDecoder

_PLUGIN_SENSORS = {
    "genx320": Sensor(320, 320),
    "gen1": Sensor(304, 240),
    "gen3": Sensor(640, 480),
    "gen4": Sensor(1280, 720),
    "imx636": Sensor(1280, 720),
}
# The data may begin with the byte "%", so a header line must be text throughout.
_HEADER = re.compile(rb"(?:% (?!end\r?\n)[^\x00-\x08\n]*\n)*(?:% end\r?\n)?")
_DAT_EVENT_TYPES = (0, 12)

_EVT2_TIME_HIGH = 8
_EVT2_OTHERS = 1 << 10 | 1 << 14 | 1 << 15  # triggers and monitoring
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


class _Prophesee(RecordDecoder):
    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        match = _HEADER.match(head)
        assert match is not None
        self.data_start, header = match.end(), match[0].decode("latin-1").lower()
        if re.fullmatch(rb"%( [ -~]*)?", head[self.data_start :]):
            raise SpikingError("It is cut off inside its header. Copy the file again.")
        width, height = (
            re.search(rf"\b{side}[ =](\d{{1,18}})", header) for side in ("width", "height")
        )
        if geometry := re.search(r"geometry (\d{1,18})x(\d{1,18})", header):
            self.sensor = checked_sensor(int(geometry[1]), int(geometry[2]))
        elif width and height:
            self.sensor = checked_sensor(int(width[1]), int(height[1]))
        elif (plugin := re.search(r"plugin_name (\S+)", header)) and not options.size:
            known = (sensor for name, sensor in _PLUGIN_SENSORS.items() if name in plugin[1])
            self.sensor = next(known, None)


class Dat(_Prophesee):
    name = "Prophesee DAT"
    period_us = 2**32
    record_bytes = 8

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        kind = head[self.data_start : self.data_start + 2]
        if len(kind) < 2 or kind[0] not in _DAT_EVENT_TYPES or kind[1] != self.record_bytes:
            raise SpikingError("This DAT file is cut off, or holds something other than events.")
        self.data_start += 2

    def decode(self, data: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
        columns = empty_columns(len(data) // self.record_bytes)
        valid = _decode_dat(data.view("<u4"), *columns)
        return first_rows(columns, valid), valid


class Evt2(_Prophesee):
    name = "EVT 2.0"
    period_us = 2**34
    record_bytes = 4
    first_state = (_NO_TIME,)

    def decode(self, data: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
        columns = empty_columns(len(data) // self.record_bytes)
        count, valid = _decode_evt2(data.view("<u4"), state, *columns)
        return first_rows(columns, count), valid


class Evt3(_Prophesee):
    name = "EVT 3.0"
    record_bytes = 2
    first_state = (_NO_TIME, 0, 0)

    def decode(self, data: np.ndarray, state: np.ndarray) -> tuple[Columns, int]:
        words = data.view("<u2")
        most, valid = _count_evt3(words)
        columns = empty_columns(most + 1)  # the kernel writes ahead, to save a branch
        return first_rows(columns, _decode_evt3(words[:valid], state, *columns)), valid


@njit(cache=True, nogil=True)
def _decode_dat(
    words: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    all_bits = np.uint32(0)
    for i in range(len(t)):
        address = words[2 * i + 1]
        all_bits = np.uint32(all_bits | address)
        t[i], x[i], y[i], p[i] = (
            words[2 * i],
            address & 0x3FFF,
            address >> 14 & 0x3FFF,
            address >> 28,
        )
    if all_bits >> 29:
        for i in range(len(t)):
            if p[i] > 1:
                return i
    return len(t)


@njit(cache=True, nogil=True)
def _decode_evt2(
    words: np.ndarray, state: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> tuple[int, int]:
    """Events before the first time word have no time, and are not part of the recording."""
    high, count = state[0], uint64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        kind = word >> 28
        if not (3 | 1 << _EVT2_TIME_HIGH | _EVT2_OTHERS) >> kind & 1:
            return np.int64(count), i
        high = (word & 0x0FFFFFFF) << 6 if kind == _EVT2_TIME_HIGH else high
        t[count], p[count] = high | word >> 22 & 63, kind
        x[count], y[count] = word >> 11 & 0x7FF, word & 0x7FF
        count += uint64((kind <= 1) & (high != _NO_TIME))
    state[0] = high
    return np.int64(count), len(words)


@njit(cache=True, nogil=True)
def _count_evt3(words: np.ndarray) -> tuple[int, int]:
    """Return the event count, and the number of words before the first undefined one."""
    count, undefined = 0, uint16(0)
    for i in range(len(words)):
        kind = uint16(words[i] >> 12)
        bits = uint16(words[i] & (0xFFF * (kind == _VECTOR_12) | 0xFF * (kind == _VECTOR_8)))
        bits = uint16(bits - (bits >> 1 & 0x555))  # A popcount that vectorises.
        bits = uint16((bits & 0x333) + (bits >> 2 & 0x333))
        count += uint16((bits & 15) + (bits >> 4 & 15) + (bits >> 8) + (kind == _EVENT))
        undefined = uint16(undefined | uint16(_EVT3_UNDEFINED) >> kind & 1)
    for i in range(len(words) * undefined):
        if _EVT3_UNDEFINED >> (words[i] >> 12) & 1:
            return count, i
    return count, len(words)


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
