"""Numba kernels of the filters. To avoid a branch, each copies every event and counts those kept.

The output may be the input. Indices are unsigned, which avoids Numba's check for negative ones.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value, operator, assignment, arg-type"

import numpy as np
from numba import njit, uint64

Array = np.ndarray
Columns = tuple[Array, Array, Array, Array]

_NEVER = -(2**62)


def time_surface(width: int, height: int) -> Array:
    """Each pixel's last timestamp, padded by one pixel that never fires."""
    return np.full((height + 2, width + 2), _NEVER)


@njit(inline="always")
def _copy(source: Columns, row: int, kept: Columns, count: int) -> None:
    kept[0][count], kept[1][count] = source[0][row], source[1][row]
    kept[2][count], kept[3][count] = source[2][row], source[3][row]


@njit(inline="always")
def _is_supported(times: Array, pitch: int, time_us: int, x: int, y: int, within_us: int) -> bool:
    """Store the timestamp, and return whether a neighbour fired less than `within_us` ago."""
    one, two = uint64(1), uint64(2)
    above = uint64(y) * pitch + uint64(x)
    beside, below = above + pitch, above + pitch + pitch
    latest = max(
        max(max(times[above], times[above + one]), max(times[above + two], times[beside])),
        max(max(times[below], times[below + one]), max(times[below + two], times[beside + two])),
    )
    times[beside + one] = time_us
    return time_us - latest < within_us


@njit(cache=True, nogil=True)
def background_filter(source: Columns, kept: Columns, surface: Array, within_us: int) -> int:
    t, x, y, _ = source
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        passes = _is_supported(times, pitch, t[row], x[row], y[row], within_us)
        _copy(source, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def count_supported(t: Array, x: Array, y: Array, surface: Array, within_us: int) -> int:
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), 0
    for row in range(uint64(len(t))):
        count += _is_supported(times, pitch, t[row], x[row], y[row], within_us)
    return count


@njit(cache=True, nogil=True)
def refractory_filter(source: Columns, kept: Columns, surface: Array, refractory_us: int) -> int:
    t, x, y, _ = source
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        pixel = uint64(y[row]) * pitch + uint64(x[row])
        passes = t[row] - times[pixel] >= refractory_us
        times[pixel] = t[row]
        _copy(source, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def mask_pixels(source: Columns, kept: Columns, mask: Array) -> int:
    t, x, y, _ = source
    passing, pitch, count = mask.ravel(), uint64(mask.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        passes = passing[uint64(y[row]) * pitch + uint64(x[row])]
        _copy(source, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def remap_pixels(source: Columns, kept: Columns, columns: Array, rows: Array) -> int:
    """An event moves to `(columns[x], rows[y])`, and is dropped if either is negative."""
    t, x, y, p = source
    count = uint64(0)
    for row in range(uint64(len(t))):
        new_x, new_y = columns[uint64(x[row])], rows[uint64(y[row])]
        kept[0][count], kept[1][count] = t[row], new_x
        kept[2][count], kept[3][count] = new_y, p[row]
        count += uint64((new_x | new_y) >= 0)
    return count
