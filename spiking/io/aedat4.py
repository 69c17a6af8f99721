"""AEDAT 4 from DV: a header, compressed FlatBuffers packets of several streams, and an index.

The container is read here, and not by a camera library, to seek, to pass over other streams
without unpacking them, and to name the place of any damage.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO
from xml.etree import ElementTree

import lz4.frame
import numpy as np
import zstandard
from numba import njit

from spiking.errors import SpikingError
from spiking.io.decoder import (
    Block,
    Columns,
    DamagedFile,
    Decoder,
    Position,
    ReadOptions,
    checked_sensor,
    empty_columns,
)

MAX_PACKET_BYTES = 2**28
_MAGIC_BYTES = 14
_EVENT_BYTES = 16
_MALFORMED = (struct.error, ValueError, RuntimeError, zstandard.ZstdError, ElementTree.ParseError)


class _Table:
    """The root table of a size-prefixed FlatBuffer."""

    def __init__(self, data: bytes) -> None:
        size, root = struct.unpack_from("<II", data)
        if size + 4 != len(data):
            raise ValueError("wrong length")
        self.data, self.start = data, 4 + root
        self.slots = self.start - struct.unpack_from("<i", data, self.start)[0]

    def _field(self, number: int) -> int:
        slot = 4 + 2 * number
        if self.slots < 0:
            raise ValueError("no field list")
        if slot >= struct.unpack_from("<H", self.data, self.slots)[0]:
            return 0
        offset = struct.unpack_from("<H", self.data, self.slots + slot)[0]
        return offset and self.start + offset

    def number(self, field: int, code: str, default: int = 0) -> int:
        at = self._field(field)
        return struct.unpack_from(code, self.data, at)[0] if at else default

    def vector(self, field: int, item_bytes: int = 1) -> np.ndarray:
        if not (at := self._field(field)):
            return np.frombuffer(b"", np.uint8)
        at += struct.unpack_from("<I", self.data, at)[0]
        length = struct.unpack_from("<I", self.data, at)[0]
        return np.frombuffer(self.data, np.uint8, length * item_bytes, at + 4)


class Aedat4(Decoder):
    name = "AEDAT 4"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        try:
            length = 4 + struct.unpack_from("<I", head, _MAGIC_BYTES)[0]
            with open(path, "rb") as file:
                file.seek(_MAGIC_BYTES)
                header = _Table(file.read(min(length, 2**24)))
            self.compression, self.index_start = header.number(0, "<i"), header.number(1, "<q", -1)
            streams = _streams(header.vector(2).tobytes())
        except (*_MALFORMED, LookupError) as error:
            raise SpikingError("Its AEDAT 4 header is cut off or damaged.") from error
        self.data_start = _MAGIC_BYTES + length
        self.kinds = {number: stream.get("typeIdentifier") for number, stream in streams.items()}
        cameras = [number for number, kind in self.kinds.items() if kind == "EVTS"]
        named = [n for n in cameras if streams[n].get("originalOutputName") == "events"]
        if not cameras:
            raise SpikingError("It holds no event stream.")
        self.stream = min(named or cameras)
        facts = streams[self.stream]
        if not (facts.get("sizeX", "").isdecimal() and facts.get("sizeY", "").isdecimal()):
            raise SpikingError("Its AEDAT 4 header gives no sensor size, so it is damaged.")
        self.sensor = checked_sensor(int(facts["sizeX"]), int(facts["sizeY"]))
        self.simulated = facts.get("source", "").lower().startswith("simulated")

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        waiting: list[np.ndarray] = []
        count, offset = 0, position[0] if position else self.data_start
        try:
            for start, packet in self._packets(offset, self.stream):
                if count >= events:
                    yield Block(*_unpacked(waiting), (start,))
                    waiting, count = [], 0
                try:
                    waiting.append(packet.vector(0, _EVENT_BYTES))
                except _MALFORMED as error:
                    raise DamagedFile(f"The packet at byte {start:,} is damaged.") from error
                count += len(waiting[-1]) // _EVENT_BYTES
        except DamagedFile:
            yield Block(*_unpacked(waiting), (offset,))
            raise
        yield Block(*_unpacked(waiting), None)

    def grey_frames(self) -> Iterator[tuple[int, np.ndarray]]:
        stream = min((n for n, kind in self.kinds.items() if kind == "FRME"), default=None)
        if stream is None:
            return
        for start, frame in self._packets(self.data_start, stream):
            try:
                width, height = frame.number(6, "<h"), frame.number(7, "<h")
                pixels = frame.vector(10).reshape(height, width, -1)
                time_us = frame.number(0, "<q")
            except _MALFORMED as error:
                raise DamagedFile(f"The picture at byte {start:,} is damaged.") from error
            yield time_us, pixels[..., 2::-1] if pixels.shape[2] > 1 else pixels[..., 0]

    def _packets(self, offset: int, stream: int) -> Iterator[tuple[int, _Table]]:
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            end = size if self.index_start < 0 else self.index_start
            while offset < end:
                if offset + 8 > size:
                    raise DamagedFile(f"It is cut off at byte {size:,} of {end:,} or more.")
                file.seek(offset)
                number, length = struct.unpack("<iI", file.read(8))
                if number not in self.kinds or length > MAX_PACKET_BYTES:
                    raise DamagedFile(f"The packet at byte {offset:,} is damaged.")
                if offset + 8 + length > min(size, end):
                    raise DamagedFile(f"It is cut off inside the packet at byte {offset:,}.")
                if number == stream:
                    yield offset, self._table(file, length, f"packet at byte {offset:,}")
                offset += 8 + length
            if self.index_start < 0:
                raise DamagedFile(f"It was never closed, so events after byte {size:,} are lost.")
            file.seek(end)
            self._table(file, min(max(size - end, 0), MAX_PACKET_BYTES), f"index at byte {end:,}")

    def _table(self, file: BinaryIO, length: int, place: str) -> _Table:
        data = file.read(length)
        try:
            if self.compression in (1, 2):
                data = _lz4(data)
            elif self.compression in (3, 4):
                reader = zstandard.ZstdDecompressor().stream_reader(data)
                prefix = reader.read(4)
                data = prefix + reader.read(_claimed_size(prefix) + 1)
            return _Table(data)
        except _MALFORMED as error:
            raise DamagedFile(f"The {place} is cut off or damaged.") from error


def _claimed_size(prefix: bytes) -> int:
    size = struct.unpack("<I", prefix)[0]
    if size > MAX_PACKET_BYTES:
        raise ValueError("too large")
    return size


def _lz4(data: bytes) -> bytes:
    # LZ4 expands by 255 at the most, so only a large packet needs a limit.
    if len(data) * 255 <= MAX_PACKET_BYTES:
        return lz4.frame.decompress(data)
    return lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_PACKET_BYTES)


def _streams(description: bytes) -> dict[int, dict[str, str]]:
    outputs = ElementTree.fromstring(description).iterfind("node[@name='outInfo']/node")
    return {
        int(node.attrib["name"]): {
            attribute.attrib["key"]: attribute.text or "" for attribute in node.iter("attr")
        }
        for node in outputs
    }


def _unpacked(packets: list[np.ndarray]) -> Columns:
    columns = empty_columns(sum(map(len, packets)) // _EVENT_BYTES)
    filled = 0
    for packet in packets:
        _unpack_events(packet.view("<i8"), filled, *columns)
        filled += len(packet) // _EVENT_BYTES
    return columns


@njit(cache=True, nogil=True)
def _unpack_events(
    words: np.ndarray, first: int, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> None:
    t, x, y, p = t[first:], x[first:], y[first:], p[first:]
    for i in range(len(words) // 2):
        t[i] = words[2 * i]
        x[i] = words[2 * i + 1] & 0xFFFF
        y[i] = words[2 * i + 1] >> 16 & 0xFFFF
        p[i] = words[2 * i + 1] >> 32 & 0xFF != 0
