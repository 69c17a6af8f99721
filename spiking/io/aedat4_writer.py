"""Writing AEDAT 4 with one event stream.

dv-processing takes events from Python one at a time, so the three FlatBuffers of the format, whose
layouts are fixed, are filled in here.
"""

import struct
from pathlib import Path

import lz4.frame
import numpy as np
from numba import njit

from spiking.errors import SpikingError
from spiking.events import Clip, Sensor
from spiking.io.chunking import column_batches
from spiking.io.decoder import Columns
from spiking.utils.parallel import FEW_THREADS, parallel_map

_EVENTS_PER_PACKET = 10_000
_LZ4 = 1
# A vtable, its offset, then stream, bytes, offset, events, first and last time.
_INDEX_ENTRY = struct.Struct("<6x7Hiii4q")
_INDEX_FIELDS = (14, 44, 12, 4, 20, 28, 36, 14)
_DESCRIPTION = """<dv version="2.0">
<node name="outInfo" path="/outInfo/"><node name="0" path="/outInfo/0/">
<attr key="compression" type="string">LZ4</attr>
<attr key="originalModuleName" type="string">spiking</attr>
<attr key="originalOutputName" type="string">events</attr>
<attr key="typeDescription" type="string">Array of events (polarity ON/OFF).</attr>
<attr key="typeIdentifier" type="string">EVTS</attr>
<node name="info" path="/outInfo/0/info/">
<attr key="sizeX" type="int">{width}</attr>
<attr key="sizeY" type="int">{height}</attr>
<attr key="source" type="string">{source}</attr>
</node></node></node></dv>
"""


def write_aedat4(path: Path, clip: Clip, simulated: bool) -> int:
    count, entries, sensor = 0, [], clip.sensor
    with path.open("wb") as file:
        file.write(_header(sensor, simulated, index_start=-1))
        for t, packet in parallel_map(
            _packet, column_batches(clip, _EVENTS_PER_PACKET), FEW_THREADS
        ):
            file.write(struct.pack("<ii", 0, len(packet)))
            entry = 0, len(packet), file.tell(), len(t), t[0], t[-1]
            entries.append(_INDEX_ENTRY.pack(*_INDEX_FIELDS, *entry))
            file.write(packet)
            count += len(t)
        index_start = file.tell()
        file.write(_index(entries))
        file.seek(0)
        file.write(_header(sensor, simulated, index_start))
    return count


def _packet(columns: Columns) -> tuple[np.ndarray, bytes]:
    t = columns[0]
    if t[0] < 0:
        raise SpikingError("AEDAT 4 has no negative times. Write HDF5 or CSV instead.")
    return t, _compressed_vector(b"EVTS", len(t), _records(*columns).data)


@njit(cache=True, nogil=True)
def _records(t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    words = np.empty(2 * len(t), np.int64)
    for i in range(len(t)):
        words[2 * i], words[2 * i + 1] = t[i], x[i] | y[i] << 16 | np.int64(p[i]) << 32
    return words.view(np.uint8)


def _header(sensor: Sensor, simulated: bool, index_start: int) -> bytes:
    source = "simulated" if simulated else "camera"
    text = _DESCRIPTION.format(width=sensor.width, height=sensor.height, source=source).encode()
    fields = struct.pack("<I4s6x5Hi", 24, b"IOHE", 10, 24, 4, 12, 8, 10)
    table = fields + struct.pack("<iIq4xI", _LZ4, 16, index_start, len(text))
    table += text + bytes(4 - len(text) % 4)
    return b"#!AER-DAT4.0\r\n" + struct.pack("<I", len(table)) + table


def _compressed_vector(identifier: bytes, length: int, items: bytes | memoryview) -> bytes:
    """A size-prefixed table whose one field is a vector. The checksum reveals corruption."""
    table = struct.pack("<II4s2x3HiII", 28 + len(items), 16, identifier, 6, 8, 4, 6, 4, length)
    return lz4.frame.compress(table + items, content_checksum=True)


def _index(entries: list[bytes]) -> bytes:
    count = len(entries)
    offsets = np.zeros(count + count % 2, "<u4")  # an even number, to align what follows
    indices = np.arange(count)
    offsets[:count] = offsets.nbytes + indices * _INDEX_ENTRY.size + 20 - 4 * indices
    return _compressed_vector(b"FTAB", count, offsets.tobytes() + b"".join(entries))
