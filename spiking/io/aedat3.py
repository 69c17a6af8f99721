"""AEDAT 3.1 from cAER, as in DVS128 Gesture: `#` header lines, then packets of one type each."""

import os
import re
import struct
from collections.abc import Iterator

import numpy as np
from numba import njit

from spiking.errors import SpikingError
from spiking.io.aedat2 import DVS128, chip_sensor
from spiking.io.decoder import (
    Block,
    DamagedFile,
    Decoder,
    Position,
    ReadOptions,
    empty_columns,
    first_rows,
)

MAX_PACKET_BYTES = 2**28
_HEADER_END = b"#!END-HEADER\r\n"
_POLARITY, _FRAME, _LAST_TYPE = 1, 2, 255
# Type, source, event size, timestamp offset, time overflow, capacity, events, valid events.
_PACKET = struct.Struct("<HH6I")
_PACKET_BYTES = _PACKET.size
# Flags, four timestamps, width, height and position, before 16-bit pixels.
_FRAME_HEADER = struct.Struct("<9I")


class Aedat3(Decoder):
    name = "AEDAT 3.1"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        header, found, _ = head.partition(_HEADER_END)
        if not found:
            raise SpikingError("Its AEDAT 3.1 header is cut off or damaged. Copy the file again.")
        if (compression := re.search(rb"^#Format: *(\w+)", header, re.M)) and compression[
            1
        ] != b"RAW":
            raise SpikingError("Its packets are compressed. Save it from cAER as RAW.")
        self.data_start = len(header) + len(found)
        self.sensor = chip_sensor(" ".join(re.findall(r"Source.*", header.decode("latin-1"))))

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        offset, wanted = position[0] if position else self.data_start, 8 * events
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while offset < size:
                file.seek(offset)
                data = np.empty(min(max(wanted, _PACKET_BYTES), size - offset), np.uint8)
                data = data[: file.readinto(data.data)]
                columns = empty_columns(len(data) // 8)
                count, used, next_bytes = _decode_packets(data, *columns)
                offset += used
                yield Block(*first_rows(columns, count), None if offset == size else (offset,))
                if next_bytes < 0:
                    raise DamagedFile(f"The packet at byte {offset:,} is damaged.")
                if offset < size and (offset + next_bytes > size or not len(data)):
                    raise DamagedFile(f"It is cut off inside the packet at byte {offset:,}.")
                wanted = max(8 * events, next_bytes)

    def has_frames(self) -> bool:
        return self.sensor is not DVS128 and super().has_frames()

    def grey_frames(self) -> Iterator[tuple[int, np.ndarray]]:
        with open(self.path, "rb") as file:
            file.seek(offset := self.data_start)
            while header := file.read(_PACKET_BYTES):
                try:
                    kind, _, size, _, overflow, capacity, number, _ = _PACKET.unpack(header)
                    if size * capacity > MAX_PACKET_BYTES:
                        raise ValueError("too large")
                    for _ in range(number if kind == _FRAME else 0):
                        data = file.read(size)
                        flags, _, _, time_us, _, width, height, _, _ = _FRAME_HEADER.unpack_from(
                            data
                        )
                        channels = flags >> 1 & 7
                        pixels = np.frombuffer(
                            data, "<u2", width * height * channels, _FRAME_HEADER.size
                        )
                        if flags & 1:
                            yield overflow << 31 | time_us, pixels.reshape(height, width, channels)
                except (struct.error, ValueError, OverflowError) as error:
                    raise DamagedFile(f"The packet at byte {offset:,} is damaged.") from error
                offset = file.seek(offset + _PACKET_BYTES + size * capacity)


@njit(cache=True, nogil=True)
def _decode_packets(
    data: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> tuple[int, int, int]:
    """Return the event count, the bytes consumed, and the next packet's size (-1 if corrupt)."""
    kept, used = 0, 0
    while used + _PACKET_BYTES <= len(data):
        header = data[used : used + _PACKET_BYTES].view(np.int32)
        kind, size, overflow = header[0] & 0xFFFF, header[1], np.int64(header[3])
        capacity, number = header[4], header[5]
        length = _PACKET_BYTES + np.int64(size) * capacity
        if kind > _LAST_TYPE or size < 4 or overflow < 0 or not 0 <= number <= capacity:
            return kept, used, -1
        if length > MAX_PACKET_BYTES or (kind == _POLARITY and size != 8):
            return kept, used, -1
        if used + length > len(data):
            return kept, used, length
        if kind == _POLARITY:
            words = data[used + _PACKET_BYTES : used + length].view(np.uint32)
            packet_t, packet_x, packet_y, packet_p, valid = (
                t[kept:],
                x[kept:],
                y[kept:],
                p[kept:],
                0,
            )
            for i in range(number):
                packet_t[i] = (overflow << 31) + words[2 * i + 1]
                packet_x[i] = words[2 * i] >> 17
                packet_y[i] = words[2 * i] >> 2 & 0x7FFF
                packet_p[i] = words[2 * i] >> 1 & 1
                valid += words[2 * i] & 1
            if valid < number:  # A separate pass lets the loop above vectorise.
                valid = 0
                for i in range(number):
                    packet_t[valid], packet_x[valid] = packet_t[i], packet_x[i]
                    packet_y[valid], packet_p[valid] = packet_y[i], packet_p[i]
                    valid += words[2 * i] & 1
            kept += valid
        used += length
    return kept, used, _PACKET_BYTES
