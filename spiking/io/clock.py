"""Repairing stored timestamps, so that they ascend across wraps, jitter and clock resets."""

import numpy as np
from numba import njit

# Cameras deliver events this far out of order; a longer step back is a reset of the clock.
MAX_JITTER_US = 10_000
MAX_TIME_US = 2**61
_NEVER = -(2**62)

# The state: the offset added to stored times, the last two output times, the stored time before
# a reset that the last event made, and counts of the repairs.
SHIFT, LAST, BEFORE_LAST, RESET_FROM, RESETS, LATE_EVENTS = range(6)
FIRST_STATE = (0, _NEVER, _NEVER, -_NEVER, 0, 0)


@njit(cache=True, nogil=True)
def inspect_block(
    t: np.ndarray, x: np.ndarray, y: np.ndarray, state: np.ndarray
) -> tuple[bool, int, int]:
    """Whether the block carries on in order, and its largest x and y, a negative one being huge.

    If it does, its times are moved onto the line and `state` follows.
    """
    largest_x = largest_y = np.uint32(0)
    for i in range(len(t)):
        largest_x = max(largest_x, np.uint32(x[i]))
        largest_y = max(largest_y, np.uint32(y[i]))
    steps_back = 0
    for i in range(len(t) - 1):
        steps_back += t[i + 1] < t[i]
    shift = state[SHIFT]
    in_order = (
        steps_back == 0
        and len(t) > 1
        and -MAX_TIME_US < t[0] < state[RESET_FROM]
        and t[-1] < MAX_TIME_US - shift
        and t[0] + shift >= state[LAST]
    )
    if in_order:
        if shift:
            for i in range(len(t)):
                t[i] += shift
        state[LAST], state[BEFORE_LAST], state[RESET_FROM] = t[-1], t[-2], -_NEVER
    return in_order, int(largest_x), int(largest_y)


@njit(cache=True, nogil=True)
def repair_times(
    t: np.ndarray, state: np.ndarray, period_us: int, max_jitter_us: int, may_reset: bool
) -> int:
    """Undo wraps, lateness and resets as far as allowed. Returns the number of valid times.

    A late event takes the time of the one before it, and after a reset the line carries on from
    where it stood. One time far from both of its neighbours is damage.
    """
    for i in range(len(t)):
        stored, last = t[i], state[LAST]
        if not -MAX_TIME_US < stored < MAX_TIME_US - state[SHIFT]:
            return i
        if stored >= state[RESET_FROM]:
            return max(i - 1, 0)
        state[RESET_FROM] = -_NEVER
        back = last - (stored + state[SHIFT])
        if period_us and back > period_us - period_us // 4:
            state[SHIFT] += period_us
        elif period_us and last > _NEVER and 0 <= back + period_us <= max_jitter_us:
            stored -= period_us  # late across a wrap
        back = last - (stored + state[SHIFT])
        if back > max_jitter_us and not may_reset:
            return i
        if back > max_jitter_us:
            if _NEVER < state[BEFORE_LAST] <= stored + state[SHIFT]:
                return max(i - 1, 0)
            state[RESET_FROM] = last - state[SHIFT]
            state[SHIFT] += back + 1
            state[RESETS] += 1
        elif back > 0:
            state[LATE_EVENTS] += 1
        t[i] = max(stored + state[SHIFT], last)
        state[LAST], state[BEFORE_LAST] = t[i], last
    return len(t)
