"""The encoders' inner loops. Each adds one chunk of events to frames that it is handed.

Window k is `[starts[k], ends[k])` and fills `frames[k]`, which is `(channel, height, width)`.
A coordinate is pooled by multiplying it with `pooling_factor(k)` and shifting, which is exact for
every sensor and much quicker than dividing. Indices are unsigned, to skip Numba's wrap-around test.
"""

import numpy as np
from numba import njit, uint64

_POOLING_BITS = 32
# The frequency levels 255 tanh(n / 2) all differ until they reach 255, so a pixel's level also
# tells its count, and one look-up takes it to the next.
_LEVELS = np.rint(255 * np.tanh(np.arange(9) / 2)).astype(np.uint8)
_NEXT_LEVEL = np.zeros(256, np.uint8)
_NEXT_LEVEL[_LEVELS[:-1]] = _LEVELS[1:]

Array = np.ndarray


def pooling_factor(downsample: int) -> int:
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
    return uint64((y * pooling >> _POOLING_BITS) * width + (x * pooling >> _POOLING_BITS))


@njit(cache=True, nogil=True)
def add_counts(
    t: Array, x: Array, y: Array, p: Array, starts: Array, ends: Array, pooling: int, frames: Array
) -> None:
    _, _, height, width = frames.shape
    for k in range(len(starts)):
        frame = frames[k].ravel()
        for i in range(_first_at(t, starts[k]), _first_at(t, ends[k])):
            frame[uint64(p[i] * height * width) + _pixel(x[i], y[i], width, pooling)] += 1


@njit(cache=True, nogil=True)
def add_frequency(
    t: Array, x: Array, y: Array, p: Array, starts: Array, ends: Array, pooling: int, frames: Array
) -> None:
    width = frames.shape[3]
    for k in range(len(starts)):
        frame = frames[k].ravel()
        for i in range(_first_at(t, starts[k]), _first_at(t, ends[k])):
            pixel = _pixel(x[i], y[i], width, pooling)
            frame[pixel] = _NEXT_LEVEL[frame[pixel]]


@njit(cache=True, nogil=True)
def add_latest_times(
    t: Array, x: Array, y: Array, p: Array, starts: Array, ends: Array, pooling: int, frames: Array
) -> None:
    width = frames.shape[3]
    for k in range(len(starts)):
        frame, start_us = frames[k].ravel(), starts[k]
        # Slightly raised, so that rounding never takes a whole-numbered level down by one.
        levels_per_us = 255 / max(ends[k] - start_us, 1) * (1 + 2.0**-48)
        for i in range(_first_at(t, start_us), _first_at(t, ends[k])):
            frame[_pixel(x[i], y[i], width, pooling)] = int((t[i] - start_us) * levels_per_us)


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
    cells, area, last = frames.ravel(), uint64(height * width), uint64(planes - 1)
    for i in range(len(t)):
        place = (t[i] - start_us) * planes_per_us
        earlier = min(uint64(int(place)), last)
        sign = np.float32(2 * p[i] - 1)
        later_share = np.float32(place - int(place)) * sign
        pixel = _pixel(x[i], y[i], width, pooling)
        cells[earlier * area + pixel] += sign - later_share
        cells[min(earlier + uint64(1), last) * area + pixel] += later_share


@njit(cache=True, nogil=True)
def fire_lif(
    t: Array,
    x: Array,
    y: Array,
    origin_us: int,
    charge_us: float,
    threshold_us: float,
    drained_at: Array,
    spike_t: Array,
    spike_x: Array,
    spike_y: Array,
) -> int:
    """Write the events at which their pixel's neuron fires, and return how many there are.

    With a linear leak, a potential is as good as the time at which it will have drained to zero.
    That is one number per pixel, and in microseconds the paper's constants are exact.
    """
    width, neurons, spikes = drained_at.shape[1], drained_at.ravel(), uint64(0)
    for i in range(len(t)):
        pixel, now = uint64(y[i] * width + x[i]), float(t[i] - origin_us)
        drained = max(neurons[pixel], now) + charge_us
        fires = drained - now > threshold_us
        neurons[pixel] = drained * (not fires)
        spike_t[spikes], spike_x[spikes], spike_y[spikes] = t[i], x[i], y[i]
        spikes += uint64(fires)
    return int(spikes)
