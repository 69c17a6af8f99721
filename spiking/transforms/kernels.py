"""The filters' inner loops. Each copies every event and counts only the kept ones, with no branch.

The output may be the input. Indices are unsigned, which spares Numba's test for negative ones.
"""

# Numba mixes Python's and NumPy's integers freely, and mypy cannot follow it.
# mypy: disable-error-code="return-value, operator, assignment, arg-type"

import numpy as np
from numba import njit, uint64

Array = np.ndarray
Columns = tuple[Array, Array, Array, Array]

_NEVER = -(2**62)


def time_surface(width: int, height: int) -> Array:
    """A time for each pixel, within a border of one pixel that never fires."""
    return np.full((height + 2, width + 2), _NEVER)


@njit(inline="always")
def _copy(given: Columns, row: int, kept: Columns, count: int) -> None:
    kept[0][count], kept[1][count] = given[0][row], given[1][row]
    kept[2][count], kept[3][count] = given[2][row], given[3][row]


@njit(inline="always")
def _is_supported(times: Array, pitch: int, time_us: int, x: int, y: int, within_us: int) -> bool:
    """Whether one of the eight neighbours fired less than `within_us` ago. It notes the event."""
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
def keep_supported(given: Columns, kept: Columns, surface: Array, within_us: int) -> int:
    t, x, y, _ = given
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        passes = _is_supported(times, pitch, t[row], x[row], y[row], within_us)
        _copy(given, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def count_supported(t: Array, x: Array, y: Array, surface: Array, within_us: int) -> int:
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), 0
    for row in range(uint64(len(t))):
        count += _is_supported(times, pitch, t[row], x[row], y[row], within_us)
    return count


@njit(cache=True, nogil=True)
def keep_rested(given: Columns, kept: Columns, surface: Array, rest_us: int) -> int:
    t, x, y, _ = given
    times, pitch, count = surface.ravel(), uint64(surface.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        pixel = uint64(y[row]) * pitch + uint64(x[row])
        passes = t[row] - times[pixel] >= rest_us
        times[pixel] = t[row]
        _copy(given, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def keep_masked(given: Columns, kept: Columns, mask: Array) -> int:
    t, x, y, _ = given
    passing, pitch, count = mask.ravel(), uint64(mask.shape[1]), uint64(0)
    for row in range(uint64(len(t))):
        passes = passing[uint64(y[row]) * pitch + uint64(x[row])]
        _copy(given, row, kept, count)
        count += uint64(passes)
    return count


@njit(cache=True, nogil=True)
def keep_moved(given: Columns, kept: Columns, columns: Array, rows: Array) -> int:
    """An event moves to `(columns[x], rows[y])`, and is dropped if either is negative."""
    t, x, y, p = given
    count = uint64(0)
    for row in range(uint64(len(t))):
        new_x, new_y = columns[uint64(x[row])], rows[uint64(y[row])]
        kept[0][count], kept[1][count], kept[2][count], kept[3][count] = (
            t[row],
            new_x,
            new_y,
            p[row],
        )
        count += uint64((new_x | new_y) >= 0)
    return count


@njit(cache=True, nogil=True)
def divide(coordinates: Array, divisor: int) -> Array:
    # Multiplying and shifting divides a coordinate exactly, and is done in vectors.
    factor, divided = np.uint32(-(-(2**31) // divisor)), np.empty_like(coordinates)
    for row in range(len(coordinates)):
        divided[row] = np.uint32(coordinates[row]) * factor >> 31
    return divided
