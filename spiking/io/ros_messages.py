"""The events in ROS messages: `dvs_msgs/EventArray`, and `event_camera_msgs/EventPacket`."""

import struct
from functools import lru_cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from spiking.errors import SpikingError
from spiking.io.decoder import Columns
from spiking.io.prophesee import decode_evt3

# Bags from ROS 2 Humble and earlier store no message definitions.
_EVENT = "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity"
_SENSOR = "std_msgs/Header header\nuint32 height\nuint32 width\n"
_PACKET = "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events"
_PACKET_PACKAGES = ("event_camera_msgs", "event_array_msgs")
_FIELDS = {"names": ["x", "y", "sec", "nsec", "p"], "formats": ["<u2", "<u2", "<u4", "<u4", "u1"]}
_ROS1_EVENT = np.dtype(_FIELDS)  # type: ignore[call-overload]
# CDR aligns each field to its size, so every event but the first has a gap before its time.
_CDR_EVENT = np.dtype(_FIELDS | {"offsets": [0, 2, 6, 10, 14], "itemsize": 16})  # type: ignore[call-overload]
_TIME_HIGH, _TIME_LOW, _ADDRESS_X, _ADDRESS_Y, _VECTOR_BASE, _VECTOR_8 = range(6)


def is_event_type(message_type: str) -> bool:
    return message_type.endswith(("/EventArray", "/EventPacket"))


class MessageParser:
    """Parses the messages of one type. `definition` is the text that the bag stores, if any."""

    def __init__(self, message_type: str, definition: str, is_ros1: bool) -> None:
        package = message_type.partition("/")[0]
        usual = get_types_from_msg(_EVENT, f"{package}/msg/Event") | get_types_from_msg(
            _SENSOR + (_PACKET if package in _PACKET_PACKAGES else f"{package}/Event[] events"),
            message_type,
        )
        types = get_types_from_msg(definition, message_type) if definition else usual
        store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        store.register({name: kind for name, kind in types.items() if name not in store.fielddefs})
        self._deserialize = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        self._type, self._is_ros1 = message_type, is_ros1
        self._is_usual_array = all(types.get(name) == kind for name, kind in usual.items()) and (
            package not in _PACKET_PACKAGES
        )
        self.has_events = {"events", "width", "height"} <= dict(types[message_type][1]).keys()

    def message(self, data: bytes) -> Any:
        return self._deserialize(data, self._type)

    def events(self, data: bytes, evt3_state: np.ndarray) -> tuple[Columns, int]:
        """Return the message's events, and its number of undefined words."""
        records = self._usual_records(data) if self._is_usual_array else None
        if records is None:
            message = self.message(data)
            if hasattr(message, "encoding"):
                return _packet_events(message, evt3_state)
            rows = [(e.x, e.y, e.ts.sec, e.ts.nanosec, e.polarity > 0) for e in message.events]
            records = np.array(rows, _ROS1_EVENT)
        nanoseconds = records["sec"].astype(np.int64) * 10**9 + records["nsec"]
        return _columns(nanoseconds, records["x"], records["y"], records["p"] != 0), 0

    def _usual_records(self, data: bytes) -> np.ndarray | None:
        """View an EventArray as records. rosbags would make two Python objects for each event."""
        if not self._is_ros1 and data[1] != 1:  # Big-endian CDR.
            return None
        start = 16 + struct.unpack_from("<I", data, 12)[0]  # The end of the header's frame_id.
        start += 12 + (0 if self._is_ros1 else -start % 4)
        count = struct.unpack_from("<I", data, start - 4)[0]
        if self._is_ros1:
            return np.frombuffer(data, _ROS1_EVENT, count, start)
        aligned = b"".join([data[start : start + 4], bytes(2), data[start + 4 :], bytes(1)])
        return np.frombuffer(aligned, _CDR_EVENT, count)


message_parser = lru_cache(maxsize=8)(MessageParser)


def _packet_events(packet: Any, evt3_state: np.ndarray) -> tuple[Columns, int]:
    data, base = np.array(packet.events, np.uint8), packet.time_base
    if packet.is_bigendian:
        raise SpikingError("Its packets are big-endian, which is not supported.")
    if packet.encoding == "evt3":
        return decode_evt3(data.view("<u2"), evt3_state)
    if packet.encoding == "libcaer_cmp":
        return _libcaer_cmp_events(data.view("<u2").astype(np.int64), base)
    if packet.encoding not in ("mono", "libcaer"):
        raise SpikingError(
            f"Its packets have the encoding {packet.encoding!r}, which is not supported. Convert "
            "them to dvs_msgs with the republish node of event_camera_tools."
        )
    low, high = data.view("<u4").reshape(-1, 2).T.astype(np.int64)
    if packet.encoding == "mono":
        return _columns(base + low, high & 0xFFFF, high >> 16 & 0x7FFF, high >> 31), 0
    wraps = np.cumsum(np.diff(high, prepend=0) < -(2**30))
    times = base + 1000 * (high + (wraps << 31))
    return _columns(times, low >> 17, low >> 2 & 0x7FFF, low >> 1 & 1), 0


def _libcaer_cmp_events(words: np.ndarray, base: int) -> tuple[Columns, int]:
    """Each word sets part of the time, the column or a vector's row, or holds 1 to 8 events."""
    kinds, values = words >> 12, words & 0xFFF

    def latest(kind: int, of: np.ndarray = values) -> np.ndarray:
        is_kind = kinds == kind
        return np.append(0, of[is_kind])[np.cumsum(is_kind)]

    is_vector = kinds == _VECTOR_8
    vectors_before = np.cumsum(is_vector) - is_vector
    row = np.where(is_vector, latest(_VECTOR_BASE), values)
    first_y = (row & 0x7FF) + 8 * is_vector * (
        vectors_before - latest(_VECTOR_BASE, vectors_before)
    )
    masks = np.where(is_vector, values, kinds == _ADDRESS_Y).astype(np.uint8)
    at, bit = np.unpackbits(masks[:, None], axis=1, bitorder="little").nonzero()
    times = base + 1000 * (latest(_TIME_HIGH) << 12 | latest(_TIME_LOW))
    columns = _columns(times[at], latest(_ADDRESS_X)[at] & 0x7FF, first_y[at] + bit, row[at] >> 11)
    return columns, int((kinds > _VECTOR_8).sum())


def _columns(nanoseconds: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> Columns:
    return (nanoseconds + 500) // 1000, x.astype(np.int32), y.astype(np.int32), p.astype(np.int8)
