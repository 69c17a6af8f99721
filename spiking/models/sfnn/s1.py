"""S1: event-driven convolution with linear forgetting."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Events
from spiking.models.features import check_fits, pooled
from spiking.models.sfnn.gabor import gabor_bank
from spiking.utils.simd import LANES, aligned_zeros, load, maximum, minimum, splat, store, where

_GABOR_BANK = gabor_bank()
_EXACT_IN_FLOAT32 = 2**24
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class S1State(NamedTuple):
    """The `(row, column, 16)` responses, each as of the cell's last update.

    `updated_us` counts from `origin_us`, which advances before float32 would round a time.
    """

    responses: np.ndarray
    updated_us: np.ndarray
    origin_us: int = -(2**62)


class S1:
    """Event-driven convolution: each event adds every filter, negated for OFF, around its pixel.

    Parameters
    ----------
    width, height : int
        The sensor's size in pixels.
    forgetting : float, default=10
        The linear leak towards zero, per second.
    filters : array of shape (map, side, side)
        At most 16 maps, with an odd side of at most 15. The default is the Gabor bank.
    downsample : int, default=1
        The number of pixels, in each direction, that are pooled into one cell.

    Examples
    --------
    >>> s1 = S1(events.width, events.height)
    >>> maps = s1.maps(s1.push(events), events.end_us)
    """

    def __init__(
        self,
        width: int,
        height: int,
        forgetting: float = 10.0,
        filters: ArrayLike = _GABOR_BANK,
        downsample: int = 1,
    ) -> None:
        if min(width, height, downsample) < 1 or not forgetting >= 0:
            raise SpikingError("S1 needs a positive size and downsample, and forgetting from 0 up.")
        self.width, self.height, self.downsample = width, height, downsample
        self.cells = pooled(height, downsample), pooled(width, downsample)
        self.forgetting = forgetting
        self.filters = np.asarray(filters)
        self._signed = aligned_zeros((2, *(lanes := filters_in_lanes(self.filters)).shape))
        self._signed[:] = -lanes, lanes

    def start(self) -> S1State:
        """Maps at rest."""
        rows, columns = self.cells
        updated_us = np.zeros((rows, columns + LANES), np.float32)  # room for a vector to overhang
        return S1State(aligned_zeros((rows, columns, LANES)), updated_us)

    def push(
        self, events: Events, state: S1State | None = None, rows: slice = slice(None)
    ) -> S1State:
        """The state after `events`, or after those `rows` of them. It is updated in place."""
        check_fits(events, self.width, self.height)
        state = state or self.start()
        columns = events.t[rows], events.x[rows], events.y[rows], events.p[rows]
        origin_us = _convolve(
            *columns, self.downsample, self._signed, self.forgetting / 1e6, *state
        )
        return state._replace(origin_us=origin_us)

    def maps(self, state: S1State, time_us: int) -> np.ndarray:
        """The `(map, row, column)` responses at a time no earlier than the last event's."""
        responses = aligned_zeros(state.responses.shape)
        if time_us - state.origin_us < state.updated_us.max():
            raise SpikingError(
                f"S1 has seen events after {time_us} us. Read it before pushing them."
            )
        _leak_until(time_us - state.origin_us, self.forgetting / 1e6, *state[:2], responses)
        return responses.transpose(2, 0, 1)[: len(self.filters)]


def filters_in_lanes(filters: np.ndarray) -> np.ndarray:
    """`(map, side, side)` filters as `(side, side, 16)`, the layout that kernels add."""
    shape = filters.shape
    if len(shape) != 3 or max(shape) > LANES or shape[1] != shape[2] or shape[1] % 2 == 0:
        raise SpikingError(
            f"Filters must be (map, side, side), with an odd side and at most {LANES} of each, "
            f"not {shape}."
        )
    lanes = aligned_zeros((*shape[1:], LANES))
    lanes[..., : len(filters)] = filters.transpose(1, 2, 0)
    return lanes


@njit(cache=True, nogil=True, inline="always")
def _leak(values: Any, loss: np.float32) -> Any:
    return maximum(values - splat(loss), minimum(values + splat(loss), splat(0)))


@njit(cache=True, nogil=True)
def _leak_until(
    elapsed_us: int,
    loss_per_us: float,
    responses: np.ndarray,
    updated_us: np.ndarray,
    out: np.ndarray,
) -> None:
    height, width, _ = responses.shape
    for row in range(height):
        for column in range(width):
            loss = (np.float32(elapsed_us) - updated_us[row, column]) * np.float32(loss_per_us)
            offset = (row * width + column) * LANES
            store(out, offset, _leak(load(responses, offset), loss))


@njit(cache=True, nogil=True, error_model="numpy")
def _convolve(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    downsample: int,
    signed_filters: np.ndarray,
    loss_per_us: float,
    responses: np.ndarray,
    updated_us: np.ndarray,
    origin_us: int,
) -> int:
    height, width, _ = responses.shape
    side, rate, lane = signed_filters.shape[1], splat(loss_per_us), load(_LANE_NUMBERS, 0)
    losses = np.empty(side * LANES, np.float32)
    for event in range(len(t)):
        if t[event] - origin_us >= _EXACT_IN_FLOAT32:
            _leak_until(t[event] - origin_us, loss_per_us, responses, updated_us, responses)
            updated_us.fill(0)
            origin_us = t[event]
        now = splat(t[event] - origin_us)
        left = np.int64(np.uint32(x[event]) // np.uint32(downsample)) - side // 2
        top = np.int64(np.uint32(y[event]) // np.uint32(downsample)) - side // 2
        first, last = max(0, -left), min(side, width - left)
        rows, is_covered = range(max(0, -top), min(side, height - top)), splat(last - first) > lane
        for row in rows:  # the losses of a whole row of cells at once
            offset = (top + row) * updated_us.shape[1] + left + first
            updated = load(updated_us, offset)
            store(losses, row * LANES, (now - updated) * rate)
            store(updated_us, offset, where(is_covered, now, updated))
        for row in rows:
            cells, taps = (top + row) * width + left, (p[event] * side + row) * side
            for column in range(first, last):
                offset, loss = (
                    (cells + column) * LANES,
                    losses[np.uint64(row * LANES + column - first)],
                )
                added = load(signed_filters, (taps + column) * LANES)
                store(responses, offset, _leak(load(responses, offset), loss) + added)
    return origin_us
