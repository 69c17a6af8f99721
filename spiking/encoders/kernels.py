"""The encoders' inner loops. Each adds one chunk of events to frames that it is handed.

Events are taken in batches: a vectorised pass finds their cells, and a scalar one updates them.
Indices are unsigned, which spares Numba's test for negative ones.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value, call-overload, operator"

import numpy as np
from numba import njit, uint32, uint64

COUNT, FREQUENCY, LATEST_TIME, LIF = range(4)

_BATCH = 128
_POOLING_BITS = 31
# The frequency levels 255 tanh(n / 2) all differ until they reach 255, so a pixel's level also
# tells its count. Entry 256 + level is the next level, and entry level is the same one.
_LEVELS = np.rint(255 * np.tanh(np.arange(9) / 2)).astype(np.uint8)
_NEXT_LEVEL = np.tile(np.arange(256, dtype=np.uint8), 2)
_NEXT_LEVEL[256:][_LEVELS[:-1]] = _LEVELS[1:]

Array = np.ndarray
# The origin of time, one event's charge and the threshold, all in microseconds of leak.
Neuron = tuple[int, float, float]


def pooling_factor(downsample: int) -> int:
    """Multiplying by this and shifting divides a coordinate exactly, and much more quickly."""
    return -(-(2**_POOLING_BITS) // downsample)


@njit(cache=True, nogil=True)
def _first_at(t: Array, time_us: int) -> int:
    low, high = 0, len(t)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if t[middle] < time_us else (low, middle)
    return uint64(low)


@njit(cache=True, nogil=True)
def _pixel(x: int, y: int, width: int, pooling: int) -> int:
    column = uint32(uint32(x) * uint32(pooling) >> _POOLING_BITS)
    return uint32(uint32(uint32(y) * uint32(pooling) >> _POOLING_BITS) * uint32(width) + column)


@njit(cache=True, nogil=True)
def _integrate(drained_at: float, time_us: int, neuron: Neuron) -> tuple[float, bool]:
    """One event's effect on a LIF neuron, and whether it fires.

    With a linear leak, a potential is as good as the time at which it will have drained to zero.
    That is one number per pixel, and in microseconds the paper's constants are exact.
    """
    origin_us, charge_us, threshold_us = neuron
    now = float(time_us - origin_us)
    drained_at = max(drained_at, now) + charge_us
    fires = drained_at - now > threshold_us
    return drained_at * (not fires), fires


@njit(cache=True, nogil=True)
def add_to_windows(
    kind: int,
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    since_us: int,
    starts: Array,
    ends: Array,
    pooling: int,
    neuron: Neuron,
    drained_at: Array,
    frames: Array,
) -> None:
    """Window k is `[starts[k], ends[k])` and fills `frames[k]`. The chunk begins at `since_us`.

    LIF needs windows that follow on, since it runs its neurons on the events that they hold.
    """
    _, channels, height, width = frames.shape
    on_offset = uint32((channels - 1) * height * width)
    neurons, sensor_width = drained_at.ravel(), drained_at.shape[1]
    cells = np.empty(_BATCH, np.uint32)
    for k in range(min(len(starts), len(frames))):
        frame, start_us = frames[k].ravel(), starts[k]
        first, end = _first_at(t, start_us), _first_at(t, ends[k])
        # Slightly raised, so that rounding never takes a whole-numbered level down by one.
        levels_per_us = 255 / max(ends[k] - start_us, 1) * (1 + 2.0**-48)
        if kind != COUNT and first < end and start_us >= since_us:
            # Reading a fresh page before writing it costs a second, slower page fault.
            for cell in range(len(frame)):
                frame[cell] = 0
        while first < end:
            size = min(end - first, uint64(_BATCH))
            for i in range(size):
                row = first + i
                cells[i] = _pixel(x[row], y[row], width, pooling) + uint32(p[row]) * on_offset
            if kind == COUNT:
                for i in range(size):
                    frame[cells[i]] += 1
            elif kind == FREQUENCY:
                for i in range(size):
                    frame[cells[i]] = _NEXT_LEVEL[uint64(256 + frame[cells[i]])]
            elif kind == LATEST_TIME:
                for i in range(size):
                    frame[cells[i]] = int((t[first + i] - start_us) * levels_per_us)
            else:
                for i in range(size):
                    pixel = uint64(y[first + i] * sensor_width + x[first + i])
                    neurons[pixel], fires = _integrate(neurons[pixel], t[first + i], neuron)
                    frame[cells[i]] = _NEXT_LEVEL[uint64(256 * fires + frame[cells[i]])]
            first += size


@njit(cache=True, nogil=True)
def add_voxels(
    t: Array,
    x: Array,
    y: Array,
    p: Array,
    start_us: int,
    planes_per_us: float,
    pooling: int,
    frames: Array,
) -> None:
    planes, _, height, width = frames.shape
    grid, area, last = frames.ravel(), height * width, planes - 1
    cells, shares = np.empty((2, _BATCH), np.uint64), np.empty((2, _BATCH), np.float32)
    first = uint64(0)
    while first < uint64(len(t)):
        size = min(uint64(len(t)) - first, uint64(_BATCH))
        for i in range(size):
            row = first + i
            place = (t[row] - start_us) * planes_per_us
            plane, sign = min(max(int(place), 0), last), np.float32(2 * p[row] - 1)
            cell = plane * area + _pixel(x[row], y[row], width, pooling)
            cells[0, i], cells[1, i] = cell, cell + area * (plane < last)
            shares[1, i] = np.float32(place - plane) * sign
            shares[0, i] = sign - shares[1, i]
        for i in range(size):
            grid[cells[0, i]] += shares[0, i]
            grid[cells[1, i]] += shares[1, i]
        first += size


@njit(cache=True, nogil=True)
def fire_lif(
    t: Array,
    x: Array,
    y: Array,
    neuron: Neuron,
    drained_at: Array,
    spike_t: Array,
    spike_x: Array,
    spike_y: Array,
) -> int:
    """Write the events at which their pixel's neuron fires, and return how many there are."""
    neurons, width, spikes = drained_at.ravel(), drained_at.shape[1], uint64(0)
    for i in range(len(t)):
        pixel = uint64(y[i] * width + x[i])
        neurons[pixel], fires = _integrate(neurons[pixel], t[i], neuron)
        spike_t[spikes], spike_x[spikes], spike_y[spikes] = t[i], x[i], y[i]
        spikes += uint64(fires)
    return spikes
