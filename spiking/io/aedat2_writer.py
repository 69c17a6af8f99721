"""Writing AEDAT 2.0, the format of jAER and of the CIFAR10-DVS data set."""

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Sensor
from spiking.io.aedat2 import TRANSPOSED
from spiking.io.chunking import column_batches
from spiking.io.decoder import Columns
from spiking.io.orientation import is_cifar10_dvs
from spiking.utils.files import PathLike

_DVS128 = (128, 128)
_MAX_SIZE = (1024, 512)
_CHIPS = {
    _DVS128: "ch.unizh.ini.jaer.chip.retina.DVS128",
    (240, 180): "eu.seebetter.ini.chips.davis.DAVIS240C",
    (346, 260): "eu.seebetter.ini.chips.davis.Davis346red",
}
_PERIOD_US = 2**32
_ROWS_AT_ONCE = 2**15


def write_aedat2(path: PathLike, clip: Clip, *, simulated: bool = False) -> int:
    """Write `clip` chunk by chunk, and return its number of events.

    A 128x128 sensor gets a DVS128's addresses, and any other a DAVIS's. The format's clock has 32
    bits, so a clip that starts beyond them, or before zero, is moved to start at zero. A file that
    is named like one of CIFAR10-DVS is transposed like one, so that other readers show it upright.
    """
    sensor = clip.sensor
    if sensor.width > _MAX_SIZE[0] or sensor.height > _MAX_SIZE[1]:
        raise SpikingError(
            f"AEDAT 2.0 holds sensors up to {Sensor(*_MAX_SIZE)}, not {sensor}. "
            "Use a smaller size or another format."
        )
    transposed = sensor[:2] == _DVS128 and is_cifar10_dvs(path)
    count, start_us, end_us, latest_us, shift_us = 0, None, 0, 0, 0
    with open(path, "wb") as file:
        file.write(_header(sensor, 0, 0, simulated, transposed))
        for chunk in clip.chunks():
            if start_us is None:
                start_us = latest_us = chunk.start_us
                shift_us = 0 if 0 <= start_us < _PERIOD_US else start_us
            for t, x, y, p in column_batches(chunk, _ROWS_AT_ONCE):
                _check_pauses(t, latest_us)
                columns = (t, y, x, p) if transposed else (t, x, y, p)
                file.write(_records(columns, sensor, shift_us).data)
                count, latest_us = count + len(t), t[-1]
            end_us = chunk.end_us
        file.seek(0)
        span = (start_us or 0) - shift_us, end_us - shift_us
        file.write(_header(sensor, *span, simulated, transposed))
    return count


def _header(sensor: Sensor, start_us: int, end_us: int, simulated: bool, transposed: bool) -> bytes:
    """The header has a fixed length, so that the span can be filled in at the end."""
    lines = [
        "#!AER-DAT2.0",
        "# Each event is a big-endian uint32 address and a uint32 time in microseconds",
        *(["# Simulated by spiking-vision"] if simulated else []),
        *([f"# AEChip: {_CHIPS[sensor[:2]]}"] if sensor[:2] in _CHIPS else []),
        *([TRANSPOSED] if transposed else []),
        f"# Sensor size: {sensor}",
        f"# Span: {start_us:015} {end_us:015}",
        "#End Of ASCII Header",
    ]
    return "".join(f"{line}\r\n" for line in lines).encode()


def _check_pauses(t: np.ndarray, latest_us: int) -> None:
    longest = _PERIOD_US // 2
    if t[-1] - latest_us >= longest and np.diff(t, prepend=latest_us).max() >= longest:
        raise SpikingError(
            "AEDAT 2.0 cannot tell a pause of over 35 minutes from a reset of the clock. "
            "Cut the recording, or use another format."
        )


def _records(columns: Columns, sensor: Sensor, shift_us: int) -> np.ndarray:
    t, x, y, p = columns
    x, y, p = sensor.width - 1 - x, sensor.height - 1 - y, p.astype(np.int32)
    records = np.empty((len(t), 2), np.uint32)
    records[:, 0] = (
        y << 8 | x << 1 | 1 - p if sensor[:2] == _DVS128 else y << 22 | x << 12 | p << 11
    )
    records[:, 1] = t - shift_us
    return records.astype(">u4")
