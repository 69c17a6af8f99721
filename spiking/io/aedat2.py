"""AEDAT 2.0 from jAER: `#` header lines, then a big-endian address and time for each event."""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="assignment, return-value"

import mmap
import re
from collections.abc import Iterator

import numpy as np
from numba import njit

from spiking.errors import SpikingError
from spiking.events import Sensor
from spiking.io import clock
from spiking.io.decoder import (
    Columns,
    DamagedFile,
    ReadOptions,
    checked_sensor,
    empty_columns,
    first_rows,
)
from spiking.io.orientation import is_cifar10_dvs
from spiking.io.records import RecordDecoder

DVS128 = Sensor(128, 128)
CHIPS = {
    "dvs128": DVS128,
    "tmpdiff128": DVS128,
    "davis128": Sensor(128, 128),
    "davis208": Sensor(208, 192),
    "davis240": Sensor(240, 180),
    "sbret10": Sensor(240, 180),
    "davis346": Sensor(346, 260),
    "davis640": Sensor(640, 480),
}
# What v2e writes for 640x480: polarity in bit 0, x from bit 1 and y from bit 11.
_DVS640 = Sensor(640, 480)
TRANSPOSED = "# Transposed, as CIFAR10-DVS is"
_NOT_DVS128_BITS = 0x7FFF0000
_SAMPLE_RECORDS = 512
_HEADER_LINE = re.compile(rb"#[^\x00-\x08\n]*\n")


class Aedat2(RecordDecoder):
    name = "AEDAT 2.0"
    period_us = 2**32
    record_bytes = 8

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        self.data_start = _header_length(path)
        header = head[: self.data_start].decode("latin-1")
        self.simulated = bool(re.search(r"^# *Simulated", header, re.M | re.I))
        if span := re.search(r"^# Span: (\d{1,18}) (\d{1,18})", header, re.M):
            self.span = int(span[1]), int(span[2])
        named = re.search(r"^# *AEChip: *(\S+)", header, re.M)
        chip = named[1].rpartition(".")[2] if named else ""
        addresses = _first_addresses(path, head, self.data_start)
        # A DAVIS leaves the low ten bits of an event clear, and has its row above bit 21.
        is_narrow = 2 * np.count_nonzero((addresses & 0x3FF > 0) & (addresses < 2**21)) > len(
            addresses
        )
        if stated := re.search(r"^# Sensor size: (\d{1,9})x(\d{1,9})", header, re.M):
            self.sensor = checked_sensor(int(stated[1]), int(stated[2]))
            self.addresses = "DVS128" if self.sensor == DVS128 else "DAVIS"
        elif known := chip_sensor(chip):
            self.sensor, self.addresses = known, "DVS128" if known is DVS128 else "DAVIS"
        elif is_narrow and not chip and ("v2e" in header or options.size == _DVS640[:2]):
            self.sensor, self.addresses = _DVS640, "DVS640"
        elif options.size not in (None, DVS128[:2]):
            self.sensor, self.addresses = Sensor(*options.size), "DAVIS"
        elif chip and options.size is None:
            raise SpikingError(
                f"The chip {chip} is not a DVS128 or a known DAVIS. If it uses a DAVIS's "
                "addresses, give its size (--size WIDTHxHEIGHT)."
            )
        else:  # Early jAER wrote no chip name, and had only the DVS128.
            self.sensor, self.addresses = DVS128, "DVS128"
            if not chip and 2 * np.count_nonzero(addresses & _NOT_DVS128_BITS) > len(addresses):
                raise SpikingError(
                    "The header names no chip, and the addresses are not a DVS128's. Give the "
                    "sensor's size, such as --size 346x260."
                )
        # Only our own files state their size, and those also say if they are transposed.
        self.is_transposed = TRANSPOSED in header if stated else is_cifar10_dvs(path)
        if self.addresses == "DAVIS" and is_narrow:
            raise SpikingError(
                f"Its addresses are not those of a {self.sensor} DAVIS. Leave the size out for a "
                "DVS128. For another chip, export the events from jAER as text."
            )

    def decode(self, data: np.ndarray, state: np.ndarray) -> Columns | None:
        words, columns = data.view("<u4"), empty_columns(len(data) // self.record_bytes)
        assert self.sensor is not None
        if self.addresses == "DAVIS":
            return first_rows(columns, _decode_davis(words, *self.sensor[:2], *columns))
        if self.addresses == "DVS128":
            kept = _decode_dvs128(words, *columns)
            t, x, y, p = first_rows(columns, kept)
            return None if kept < 0 else (t, y, x, p) if self.is_transposed else (t, x, y, p)
        t, address = data.view(">u4")[1::2].astype(np.int64), data.view(">i4")[::2]
        x, y = _DVS640.width - 1 - (address >> 1 & 1023), _DVS640.height - 1 - (address >> 11)
        return t, x, y, (address & 1).astype(np.int8)

    def is_undefined(self, data: np.ndarray) -> np.ndarray:
        return data.view(">u4")[::2] & _NOT_DVS128_BITS != 0

    def grey_frames(self) -> Iterator[tuple[int, np.ndarray]]:
        """A pixel's grey level is its reset read minus its signal read."""
        if self.addresses != "DAVIS":
            return
        assert self.sensor is not None
        width, height, _ = self.sensor
        reads, progress = np.zeros((2, height, width), np.int16), np.zeros(3, np.int64)
        state = np.array(clock.FIRST_STATE)
        for data, _ in self.records(self.data_start, 2**16):
            words = data.view("<u4")
            while len(words):
                used, time_us = _read_frame(words, reads, progress)
                words = words[used:]
                if time_us >= 0:
                    times = np.array([time_us])
                    clock.repair_times(times, 1, state, self.period_us, False, True)
                    grey = (reads[0] - reads[1]).clip(0) >> 2
                    yield int(times[0]), grey.astype(np.uint8)

    def has_frames(self) -> bool:
        """Whether the first records hold frame samples. A whole pass would be too slow."""
        if self.addresses != "DAVIS":
            return False
        addresses = np.fromfile(self.path, ">u4", 2**21, offset=self.data_start)[::2]
        return bool((addresses & 0x80000C00 == 0x80000400).any())


def chip_sensor(name: str) -> Sensor | None:
    return next((sensor for chip, sensor in CHIPS.items() if chip in name.lower()), None)


def _first_addresses(path: str, head: bytes, start: int) -> np.ndarray:
    if start + 8 * _SAMPLE_RECORDS > len(head):
        return np.fromfile(path, ">u4", 2 * _SAMPLE_RECORDS, offset=start)[::2]
    return np.frombuffer(head, ">u4", 2 * _SAMPLE_RECORDS, start)[::2]


def _header_length(path: str) -> int:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = end = 0
        while line := _HEADER_LINE.match(data, end):
            start, end = line.span()
            if line[0].startswith(b"#End Of ASCII Header"):
                return end
            if line[0].startswith(b"#Start of Preferences"):  # thousands of lines
                end = max(end, data.find(b"#End of Preferences", end, end + 2**23))
        if end == 0 or re.fullmatch(rb"#[ -~]{8,}\r?", data[end : end + 4096]):
            raise DamagedFile("It is cut off inside its header.")
        # A DAVIS address can begin with the bytes "#\n", and then looks like a last, short line.
        return start if end - start < 8 and (len(data) - start) % 8 == 0 else end


@njit(cache=True, nogil=True)
def from_big_endian(word: int) -> np.uint32:
    return np.uint32(word >> 24 | word >> 8 & 0xFF00 | word << 8 & 0xFF0000 | word << 24)


@njit(cache=True, nogil=True)
def _decode_dvs128(
    words: np.ndarray, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray
) -> int:
    """Return the event count, or -1 if any address is undefined."""
    all_bits = np.uint32(0)
    for i in range(len(t)):
        address = from_big_endian(words[2 * i])
        all_bits = np.uint32(all_bits | address)
        t[i] = from_big_endian(words[2 * i + 1])
        x[i] = 127 - (address >> 1 & 127)
        y[i] = 127 - (address >> 8 & 127)
        p[i] = 1 - (address & 1)
    if all_bits < 2**15:  # Filtering in a separate pass lets the loop above vectorise.
        return len(t)
    kept = 0
    for i in range(len(t)):
        address = from_big_endian(words[2 * i])
        if address & _NOT_DVS128_BITS:
            return -1
        t[kept], x[kept], y[kept], p[kept] = t[i], x[i], y[i], p[i]
        kept += address < 2**15  # bits 15 and 31 mark external triggers
    return kept


@njit(cache=True, nogil=True)
def _decode_davis(
    words: np.ndarray,
    width: int,
    height: int,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> int:
    non_event_bits = 0x80000400  # frame and IMU samples, and triggers
    all_bits = np.uint32(0)
    for i in range(len(t)):
        address = from_big_endian(words[2 * i])
        all_bits = np.uint32(all_bits | address)
        t[i] = from_big_endian(words[2 * i + 1])
        x[i] = width - 1 - (address >> 12 & 1023)
        y[i] = height - 1 - (address >> 22 & 511)
        p[i] = address >> 11 & 1
    if not all_bits & non_event_bits:
        return len(t)
    kept = np.uint64(0)
    for i in range(len(t)):
        t[kept], x[kept], y[kept], p[kept] = t[i], x[i], y[i], p[i]
        kept += np.uint64(from_big_endian(words[2 * i]) & non_event_bits == 0)
    return np.int64(kept)


@njit(cache=True, nogil=True)
def _read_frame(words: np.ndarray, reads: np.ndarray, progress: np.ndarray) -> tuple[int, int]:
    """Fill in reset and signal reads. Returns the words used, and a time if a frame is whole.

    `progress` is the frame's count of reset reads and of signal reads, and when it began.
    Unlike events, these samples are not mirrored in x.
    """
    _, height, width = reads.shape
    for i in range(0, len(words), 2):
        address = np.int64(from_big_endian(words[i]))
        cycle, x, y = address >> 10 & 3, address >> 12 & 1023, height - 1 - (address >> 22 & 511)
        if not address >> 31 or cycle > 1 or x >= width or y < 0:
            continue
        if cycle == 0 and (progress[0] == 0 or progress[0] == width * height):
            progress[0], progress[1], progress[2] = 0, 0, from_big_endian(words[i + 1])
        reads[cycle, y, x] = address & 1023
        progress[cycle] += 1
        if progress[1] > progress[0]:  # a frame whose start is missing
            progress[0], progress[1] = 0, 0
        if progress[1] == width * height:
            progress[0], progress[1] = 0, 0
            return i + 2, progress[2]
    return len(words), -1
