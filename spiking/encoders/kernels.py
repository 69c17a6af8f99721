"""Numba kernels of the encoders. Each accumulates one chunk of events into given frames.

Events are processed in batches: a vectorised pass computes their indices, and a scalar pass updates
the frame. Indices are unsigned, which avoids Numba's check for negative ones.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value, call-overload, operator"

import numpy as np
from numba import njit, uint32, uint64

COUNT, FREQUENCY, LATEST_TIME, LIF = range(4)

_BATCH = 128
_POOLING_BITS = 31
# The levels 255 tanh(n / 2) are distinct until they saturate, so no separate count is needed:
# _NEXT_LEVEL[256 + level] is the level after one more event, and _NEXT_LEVEL[level] is unchanged.
_LEVELS = np.rint(255 * np.tanh(np.arange(9) / 2)).astype(np.uint8)
_NEXT_LEVEL = np.tile(np.arange(256, dtype=np.uint8), 2)
_NEXT_LEVEL[256:][_LEVELS[:-1]] = _LEVELS[1:]

Array = np.ndarray
# The time origin, an event's charge and the threshold. The last two are in microseconds of leak.
Neuron = tuple[int, float, float]


def pooling_factor(downsample: int) -> int:
    """The fixed-point reciprocal of `downsample`, which divides coordinates exactly."""
    return -(-(2**_POOLING_BITS) // downsample)


@njit(cache=True, nogil=True)
def _pooled_index(x: int, y: int, width: int, pooling: int) -> int:
    column = uint32(uint32(x) * uint32(pooling) >> _POOLING_BITS)
    return uint32(uint32(uint32(y) * uint32(pooling) >> _POOLING_BITS) * uint32(width) + column)


@njit(cache=True, nogil=True)
def _integrate(drained_at: float, time_us: int, neuron: Neuron) -> tuple[float, bool]:
    """Apply one event to a LIF neuron, and return its new state and whether it fires.

    With a linear leak, the state can be the time at which the potential will reach zero. That is
    one number per pixel, and in microseconds the NeuroIV constants are exact.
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
    """Accumulate the events in `[starts[k], ends[k])` into `frames[k]`.

    The chunk begins at `since_us`. LIF needs contiguous windows, so that it sees every event once.
    """
    _, channels, height, width = frames.shape
    on_offset = uint32((channels - 1) * height * width)
    neurons, sensor_width = drained_at.ravel(), drained_at.shape[1]
    indices = np.empty(_BATCH, np.uint32)
    for k in range(min(len(starts), len(frames))):
        frame, start_us = frames[k].ravel(), starts[k]
        first, end = uint64(np.searchsorted(t, start_us)), uint64(np.searchsorted(t, ends[k]))
        # The tiny increase keeps an exact level from being rounded down by one.
        levels_per_us = 255 / max(ends[k] - start_us, 1) * (1 + 2.0**-48)
        if kind != COUNT and first < end and start_us >= since_us:
            # Reading a fresh page before writing it costs a second, slower page fault.
            for index in range(len(frame)):
                frame[index] = 0
        while first < end:
            size = min(end - first, uint64(_BATCH))
            for i in range(size):
                row = first + i
                indices[i] = (
                    _pooled_index(x[row], y[row], width, pooling) + uint32(p[row]) * on_offset
                )
            if kind == COUNT:
                for i in range(size):
                    frame[indices[i]] += 1
            elif kind == FREQUENCY:
                for i in range(size):
                    frame[indices[i]] = _NEXT_LEVEL[uint64(256 + frame[indices[i]])]
            elif kind == LATEST_TIME:
                for i in range(size):
                    frame[indices[i]] = int((t[first + i] - start_us) * levels_per_us)
            else:
                for i in range(size):
                    pixel = uint64(y[first + i] * sensor_width + x[first + i])
                    neurons[pixel], fires = _integrate(neurons[pixel], t[first + i], neuron)
                    frame[indices[i]] = _NEXT_LEVEL[uint64(256 * fires + frame[indices[i]])]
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
    indices, weights = np.empty((2, _BATCH), np.uint64), np.empty((2, _BATCH), np.float32)
    first = uint64(0)
    while first < uint64(len(t)):
        size = min(uint64(len(t)) - first, uint64(_BATCH))
        for i in range(size):
            row = first + i
            position = (t[row] - start_us) * planes_per_us
            plane, sign = min(max(int(position), 0), last), np.float32(2 * p[row] - 1)
            index = plane * area + _pooled_index(x[row], y[row], width, pooling)
            indices[0, i], indices[1, i] = index, index + area * (plane < last)
            weights[1, i] = np.float32(position - plane) * sign
            weights[0, i] = sign - weights[1, i]
        for i in range(size):
            grid[indices[0, i]] += weights[0, i]
            grid[indices[1, i]] += weights[1, i]
        first += size


@njit(cache=True, nogil=True)
def fire_lif(t: Array, x: Array, y: Array, neuron: Neuron, drained_at: Array) -> tuple[Array, ...]:
    """The time, x and y of the events at which their pixel's neuron fires."""
    neurons, width, spikes = drained_at.ravel(), drained_at.shape[1], uint64(0)
    spike_t, spike_x, spike_y = np.empty_like(t), np.empty_like(x), np.empty_like(y)
    for i in range(len(t)):
        pixel = uint64(y[i] * width + x[i])
        neurons[pixel], fires = _integrate(neurons[pixel], t[i], neuron)
        spike_t[spikes], spike_x[spikes], spike_y[spikes] = t[i], x[i], y[i]
        spikes += uint64(fires)
    return spike_t[:spikes], spike_x[:spikes], spike_y[:spikes]
