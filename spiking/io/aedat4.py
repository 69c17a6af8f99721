"""AEDAT 4 from DV: a header, compressed FlatBuffers packets of several streams, and an index.

The container is read here, and not by a camera library, to seek, to pass over other streams
without unpacking them, and to name the place of any damage.
"""

import os
import struct
from bisect import bisect_left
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
from spiking.io.flatbuffers import Table

MAX_PACKET_BYTES = 2**28
_MAGIC_BYTES = 14
_EVENT_BYTES = 16
_MALFORMED = (struct.error, ValueError, RuntimeError, zstandard.ZstdError, ElementTree.ParseError)


class Aedat4(Decoder):
    name = "AEDAT 4"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        try:
            length = 4 + struct.unpack_from("<I", head, _MAGIC_BYTES)[0]
            with open(path, "rb") as file:
                file.seek(_MAGIC_BYTES)
                header = Table.root(file.read(min(length, 2**24)))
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

    def seek(self, time_us: int) -> Position | None:
        try:
            with open(self.path, "rb") as file:
                index = self._index(file)
            places = index.table_places(0)

            def packet_from(number: int) -> Table | None:
                """The first packet of events at or after this entry."""
                entries = (Table(index.data, int(place)) for place in places[number:])
                return next((e for e in entries if e.number(1, "<i") == self.stream), None)

            def last_time(number: int) -> int:
                return packet.number(4, "<q") if (packet := packet_from(number)) else time_us

            packet = packet_from(bisect_left(range(len(places)), time_us, key=last_time))
            offset = packet.number(0, "<q") - 8 if packet else self.index_start
        except _MALFORMED:
            return None  # reading from the start finds the damage again, and reports it
        return (offset,) if self.data_start <= offset <= self.index_start else None

    def has_frames(self) -> bool:
        return "FRME" in self.kinds.values() and super().has_frames()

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

    def _packets(self, offset: int, stream: int) -> Iterator[tuple[int, Table]]:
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
            self._index(file)

    def _index(self, file: BinaryIO) -> Table:
        size = os.fstat(file.fileno()).st_size
        if self.index_start < 0:
            raise DamagedFile(f"It was never closed, so any events after byte {size:,} are lost.")
        length = min(size - file.seek(min(self.index_start, size)), MAX_PACKET_BYTES)
        return self._table(file, length, f"index at byte {self.index_start:,}")

    def _table(self, file: BinaryIO, length: int, place: str) -> Table:
        data = file.read(length)
        try:
            if self.compression in (1, 2):
                data = _lz4(data)
            elif self.compression in (3, 4):
                reader = zstandard.ZstdDecompressor().stream_reader(data)
                prefix = reader.read(4)
                data = prefix + reader.read(_claimed_size(prefix) + 1)
            return Table.root(data)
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
