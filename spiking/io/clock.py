"""Repairing stored timestamps, so that they ascend across wraps, jitter and clock resets."""

import numpy as np
from numba import njit

# Cameras deliver events this far out of order. A longer step is an outlier or a clock reset.
MAX_JITTER_US = 10_000
MAX_TIME_US = 2**61
# The longest run of outliers. A clock that stays away for longer has really moved.
LOOKAHEAD_EVENTS = 4096
_SHORT_RUN = 16
# The time of a dropped event, and the last time before the first event.
NO_TIME = -(2**62)

# The state: the offset added to stored times, the last output time, the number of outliers still
# to drop, and counts of the repairs.
SHIFT, LAST, TO_DROP, RESETS, LATE_EVENTS, OUTLIERS = range(6)
FIRST_STATE = (0, NO_TIME, 0, 0, 0, 0)


@njit(cache=True, nogil=True)
def inspect_block(
    t: np.ndarray, x: np.ndarray, y: np.ndarray, state: np.ndarray, may_continue: bool
) -> tuple[bool, int, int]:
    """Return whether the times need no repair, and the largest x and y (huge if negative).

    If they need none, they are shifted in place and `state` is updated. `may_continue` says that a
    run of outliers could start in this block and end in the next.
    """
    largest_x = largest_y = np.uint32(0)
    for i in range(len(t)):
        largest_x = max(largest_x, np.uint32(x[i]))
        largest_y = max(largest_y, np.uint32(y[i]))
    suspects = 0
    for i in range(len(t) - 1):
        suspects += t[i + 1] < t[i]
    if may_continue:
        tail = t[-LOOKAHEAD_EVENTS:]
        for i in range(len(tail) - 1):
            suspects += tail[i + 1] - tail[i] > MAX_JITTER_US
    shift = state[SHIFT]
    in_order = (
        suspects == state[TO_DROP] == 0
        and len(t) > 0
        and -MAX_TIME_US < t[0] <= t[-1] < MAX_TIME_US - shift
        and (state[LAST] == NO_TIME or 0 <= t[0] + shift - state[LAST] <= MAX_JITTER_US)
    )
    if in_order:
        if shift:
            for i in range(len(t)):
                t[i] += shift
        state[LAST] = t[-1]
    return in_order, int(largest_x), int(largest_y)


@njit(cache=True, nogil=True)
def repair_times(
    t: np.ndarray, count: int, state: np.ndarray, period_us: int, is_strict: bool, may_reset: bool
) -> int:
    """Repair the first `count` times in place, and return how many of them could be repaired.

    The times after them are only looked at. Outliers become NO_TIME, a late event takes the time
    of the one before it, and after a reset time continues from where it stood. `is_strict` allows
    only outliers.
    """
    for i in range(count):
        stored = t[i]
        if not -MAX_TIME_US < stored < MAX_TIME_US - state[SHIFT]:
            return i
        if state[LAST] == NO_TIME:
            state[LAST] = stored
        previous = state[LAST] - state[SHIFT]
        step = _step(previous, stored, period_us)
        if not state[TO_DROP] and abs(step) > MAX_JITTER_US:
            state[TO_DROP] = _outlier_run(t[i : i + LOOKAHEAD_EVENTS], previous, period_us)
        if state[TO_DROP]:
            state[TO_DROP] -= 1
            state[OUTLIERS] += 1
            t[i] = NO_TIME
            continue
        if is_strict and step < 0:
            return i
        if step < -MAX_JITTER_US:
            if not may_reset or not _is_steady(t[i : i + _SHORT_RUN], period_us):
                return i
            state[RESETS] += 1
            step = 1
        if step < 0:
            state[LATE_EVENTS] += 1
        else:
            state[LAST] += step
            state[SHIFT] = state[LAST] - stored
        t[i] = state[LAST]
    return count


@njit(cache=True, nogil=True)
def _step(previous: int, stored: int, period_us: int) -> int:
    """The interval between two stored times, allowing for a wrap and for jitter across one."""
    step = stored - previous
    if period_us and step < period_us // 4 - period_us:
        return step + period_us
    return step - period_us if period_us and 0 <= period_us - step <= MAX_JITTER_US else step


@njit(cache=True, nogil=True)
def _outlier_run(t: np.ndarray, previous: int, period_us: int) -> int:
    """The number of events before time jumps back to about `previous`, or 0 if it does not."""
    jump = before = _step(previous, t[0], period_us)
    sign, half = np.sign(jump), abs(jump) // 2
    for run in range(1, len(t)):
        offset = _step(previous, t[run], period_us)
        if sign * offset < half:
            # A clock that was reset reaches its old value too, but gradually.
            has_returned = offset >= -MAX_JITTER_US and abs(offset - before) > half
            # After a real pause, it is the events that step back that are the outliers.
            later = _step(previous, t[min(2 * run + _SHORT_RUN, len(t) - 1)], period_us)
            return run if has_returned and (jump < 0 or later < half) else 0
        if run > _SHORT_RUN and offset > 2 * jump > 0:
            break
        before = offset
    return 0


@njit(cache=True, nogil=True)
def _is_steady(t: np.ndarray, period_us: int) -> bool:
    """Whether times ascend, as they do after a reset but not in corrupt data."""
    for i in range(len(t) - 1):  # noqa: SIM110
        if _step(t[i], t[i + 1], period_us) < -MAX_JITTER_US:
            return False
    return True
