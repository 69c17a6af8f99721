"""AEDAT 4 from DV: a header, compressed FlatBuffers packets of several streams, and an index.

Unlike the camera libraries, this reader seeks, skips other streams without decompressing them,
and reports the offset of any damage.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO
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
from spiking.io.flatbuffers import RootTable
from spiking.utils.parallel import FEW_THREADS, parallel_map

# Where a packet starts in the file, and its compressed content.
Packet = tuple[int, bytes]

MAX_PACKET_BYTES = 2**28
_MAGIC_BYTES = 14
_EVENT_BYTES = 16
_MAX_BLOCK_EVENTS = 2**18
_MALFORMED = (struct.error, ValueError, RuntimeError, zstandard.ZstdError, ElementTree.ParseError)


class Aedat4(Decoder):
    name = "AEDAT 4"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        try:
            length = 4 + struct.unpack_from("<I", head, _MAGIC_BYTES)[0]
            with open(path, "rb") as file:
                file.seek(_MAGIC_BYTES)
                header = RootTable(file.read(min(length, 2**24)))
            self.compression, self.index_start = header.number(0, "<i"), header.number(1, "<q", -1)
            streams = _streams(header.vector(2).tobytes())
        except (*_MALFORMED, LookupError) as error:
            raise SpikingError("Its AEDAT 4 header is cut off or damaged.") from error
        self.data_start = _MAGIC_BYTES + length
        self.stream_types = {
            number: stream.get("typeIdentifier") for number, stream in streams.items()
        }
        cameras = [number for number, kind in self.stream_types.items() if kind == "EVTS"]
        named = [n for n in cameras if streams[n].get("originalOutputName") == "events"]
        if not cameras:
            raise SpikingError("It holds no event stream.")
        self.stream = min(named or cameras)
        attributes = streams[self.stream]
        if not (
            attributes.get("sizeX", "").isdecimal() and attributes.get("sizeY", "").isdecimal()
        ):
            raise SpikingError("Its AEDAT 4 header gives no sensor size, so it is damaged.")
        self.sensor = checked_sensor(int(attributes["sizeX"]), int(attributes["sizeY"]))
        self.simulated = attributes.get("source", "").lower().startswith("simulated")

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        def decompress(packet: Packet) -> tuple[int, Any]:
            return packet[0], self._event_records(packet[1])

        offset = position[0] if position else self.data_start
        pending: list[np.ndarray] = []
        pending_bytes, wanted_bytes = 0, min(events, _MAX_BLOCK_EVENTS) * _EVENT_BYTES
        try:
            for start, records in parallel_map(
                decompress, self._packets(offset, self.stream), FEW_THREADS
            ):
                if records is None:
                    raise DamagedFile(f"The packet at byte {start:,} is damaged.")
                if pending_bytes >= wanted_bytes:
                    yield Block(*_unpacked(pending), (start,))
                    pending, pending_bytes = [], 0
                pending.append(records)
                pending_bytes += len(records)
        except DamagedFile:
            yield Block(*_unpacked(pending), ())
            raise
        yield Block(*_unpacked(pending), None)

    def _event_records(self, data: bytes) -> Any:
        try:
            return self._table(data).vector(0, _EVENT_BYTES)
        except _MALFORMED:
            return None

    def seek(self, time_us: int) -> Position | None:
        """Bisect the packets themselves, because early DV left the index's times at 0."""
        offsets: list[tuple[int, int]] = []
        with open(self.path, "rb", buffering=0) as file:

            def last_time(packet: tuple[int, int]) -> int:
                file.seek(packet[0] + 8)
                records = self._event_records(file.read(packet[1]))
                return time_us if records is None or not len(records) else records.view("<i8")[-2]

            with suppress(DamagedFile):  # Reading reports the damage, if it gets that far.
                offsets.extend(self._packet_offsets(file, self.data_start, self.stream))
            earlier = bisect_left(offsets, time_us, key=last_time)
        return (offsets[earlier - 1][0],) if earlier else None

    def has_frames(self) -> bool:
        return "FRME" in self.stream_types.values() and super().has_frames()

    def grey_frames(self) -> Iterator[tuple[int, np.ndarray]]:
        stream = min((n for n, kind in self.stream_types.items() if kind == "FRME"), default=None)
        if stream is None:
            return
        for start, data in self._packets(self.data_start, stream):
            try:
                frame = self._table(data)
                width, height = frame.number(6, "<h"), frame.number(7, "<h")
                pixels = frame.vector(10).reshape(height, width, -1)
                time_us = frame.number(0, "<q")
            except _MALFORMED as error:
                raise DamagedFile(f"The frame at byte {start:,} is damaged.") from error
            yield time_us, pixels[..., 2::-1] if pixels.shape[2] > 1 else pixels[..., 0]

    def _packets(self, offset: int, stream: int) -> Iterator[Packet]:
        with open(self.path, "rb") as file:
            for start, length in self._packet_offsets(file, offset, stream):
                yield start, file.read(length)
            self._check_index(file)

    def _packet_offsets(
        self, file: BinaryIO, offset: int, stream: int
    ) -> Iterator[tuple[int, int]]:
        """The start and length of each of the stream's packets, with `file` at its content."""
        size = os.fstat(file.fileno()).st_size
        end = size if self.index_start < 0 else self.index_start
        while offset < end:
            if offset + 8 > size:
                raise DamagedFile(f"It is cut off at byte {size:,} of {end:,} or more.")
            file.seek(offset)
            number, length = struct.unpack("<iI", file.read(8))
            if number not in self.stream_types or length > MAX_PACKET_BYTES:
                raise DamagedFile(f"The packet at byte {offset:,} is damaged.")
            if offset + 8 + length > min(size, end):
                raise DamagedFile(f"It is cut off inside the packet at byte {offset:,}.")
            if number == stream:
                yield offset, length
            offset += 8 + length

    def _check_index(self, file: BinaryIO) -> None:
        size = os.fstat(file.fileno()).st_size
        if self.index_start < 0:
            raise DamagedFile(f"It was never closed, so any events after byte {size:,} are lost.")
        length = min(size - file.seek(min(self.index_start, size)), MAX_PACKET_BYTES)
        try:
            self._table(file.read(length))
        except _MALFORMED as error:
            offset = f"{self.index_start:,}"
            raise DamagedFile(f"The index at byte {offset} is cut off or damaged.") from error

    def _table(self, data: bytes) -> RootTable:
        if self.compression in (1, 2):
            data = _lz4(data)
        elif self.compression in (3, 4):
            reader = zstandard.ZstdDecompressor().stream_reader(data)
            prefix = reader.read(4)
            data = prefix + reader.read(_claimed_size(prefix) + 1)
        return RootTable(data)


def _claimed_size(prefix: bytes) -> int:
    size = struct.unpack("<I", prefix)[0]
    if size > MAX_PACKET_BYTES:
        raise ValueError("too large")
    return size


def _lz4(data: bytes) -> bytes:
    # LZ4 expands at most 255-fold. The one-shot call trusts any size that the frame states.
    if max(len(data) * 255, lz4.frame.get_frame_info(data)["content_size"]) <= MAX_PACKET_BYTES:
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
