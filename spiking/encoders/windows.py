"""Half-open time windows."""

from collections.abc import Iterator
from numbers import Real

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Events

MAX_WINDOWS = 10_000_000


def whole_number(name: str, value: object) -> int:
    """Validate that `value` is a positive integer, and return it as an int."""
    if type(value) is int and 1 <= value < 2**61:
        return value
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 1 <= number < 2**61 and number.is_integer():
            return int(number)
    raise SpikingError(f"{name} must be a whole number of 1 or more, not {value!r}.")


def window_count(duration_us: int, window_us: int, stride_us: int) -> int:
    """The number of windows until one reaches the end, or the next would start after it."""
    return min(-(-duration_us // stride_us), -(-max(duration_us - window_us, 0) // stride_us) + 1)


def check_window_count(count: int, duration_us: int) -> None:
    if count > MAX_WINDOWS:
        raise SpikingError(
            f"{duration_us / 1e6:,.6g} s would make {count:,} windows; the limit is "
            f"{MAX_WINDOWS:,}. Check the times and their unit, or use longer windows."
        )


def evenly_chosen(total: int, count: int) -> np.ndarray:
    """Choose `count` evenly spaced indices from `range(total)`.

    Returns
    -------
    ndarray of shape (count,)
        The middle index of each of `count` equal parts. Indices repeat if `count > total`.
    """
    return np.minimum((np.arange(count) + 0.5) * total / count, max(total - 1, 0)).astype(np.int64)


def bin_edges(start_us: int, end_us: int, bins: int) -> np.ndarray:
    """Edges that put the time t in bin floor((t - start) * bins / duration)."""
    whole, rest = divmod(end_us - start_us, bins)
    steps = np.arange(bins + 1)
    return start_us + steps * whole + (steps * rest + (bins - 1)) // bins


def sliding(clip: Clip, window_us: int, stride_us: int | None = None) -> Iterator[Events]:
    """Iterate over a clip's sliding windows, holding little more than one in memory.

    Parameters
    ----------
    clip : Recording or Events
    window_us : int
        Window length in microseconds. The last window may be shorter.
    stride_us : int, default `window_us`
        Microseconds between the starts of windows.

    Yields
    ------
    Events
        A view of each window. Events are copied only to join chunks.
    """
    window_us = whole_number("window_us", window_us)
    stride_us = window_us if stride_us is None else whole_number("stride_us", stride_us)
    parts: list[Events] = []
    origin_us, done = None, 0
    chunks = clip.chunks()
    chunk: Events | None = next(chunks)
    while chunk is not None:
        origin_us = chunk.start_us if origin_us is None else origin_us
        end_us, following = chunk.end_us, next(chunks, None)
        parts.append(chunk)
        total = window_count(end_us - origin_us, window_us, stride_us)
        check_window_count(total, end_us - origin_us)
        # Waiting for two windows' worth means that each event is joined only about twice.
        if following is None or end_us - (origin_us + done * stride_us) >= 2 * window_us:
            held = Events.join(parts)
            ready = (
                total if following is None else (end_us - origin_us - window_us) // stride_us + 1
            )
            for k in range(done, ready):
                start_us = origin_us + k * stride_us
                yield held.between(start_us, min(start_us + window_us, end_us))
            done = ready
            parts = [held.between(min(origin_us + done * stride_us, end_us), end_us)]
        chunk = following
