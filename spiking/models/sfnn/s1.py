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
    """The responses, `(row, column, 16)`, as they were when each cell was last touched.

    `touched_us` counts from `origin_us`, which moves on before float32 would round a time.
    """

    responses: np.ndarray
    touched_us: np.ndarray
    origin_us: int = -(2**62)


class S1:
    """A map per filter. An event adds its filter, negated for OFF, around its pixel.

    Between events every cell moves towards zero by `forgetting` per second, and stays there.
    `filters` is `(map, side, side)`, with an odd side and at most 16 of each; by default it is the
    Gabor bank. `downsample` pools that many pixels, in each direction, into one cell.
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
        touched_us = np.zeros((rows, columns + LANES), np.float32)  # room for a vector to overhang
        return S1State(aligned_zeros((rows, columns, LANES)), touched_us)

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
        if time_us - state.origin_us < state.touched_us.max():
            raise SpikingError(
                f"S1 has seen events after {time_us} us. Read it before pushing them."
            )
        _forget_until(time_us - state.origin_us, self.forgetting / 1e6, *state[:2], responses)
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
def _forgotten(values: Any, loss: np.float32) -> Any:
    return maximum(values - splat(loss), minimum(values + splat(loss), splat(0)))


@njit(cache=True, nogil=True)
def _forget_until(
    elapsed_us: int,
    loss_per_us: float,
    responses: np.ndarray,
    touched_us: np.ndarray,
    out: np.ndarray,
) -> None:
    height, width, _ = responses.shape
    for row in range(height):
        for column in range(width):
            loss = (np.float32(elapsed_us) - touched_us[row, column]) * np.float32(loss_per_us)
            place = (row * width + column) * LANES
            store(out, place, _forgotten(load(responses, place), loss))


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
    touched_us: np.ndarray,
    origin_us: int,
) -> int:
    height, width, _ = responses.shape
    side, rate, lane = signed_filters.shape[1], splat(loss_per_us), load(_LANE_NUMBERS, 0)
    losses = np.empty(side * LANES, np.float32)
    for event in range(len(t)):
        if t[event] - origin_us >= _EXACT_IN_FLOAT32:
            _forget_until(t[event] - origin_us, loss_per_us, responses, touched_us, responses)
            touched_us.fill(0)
            origin_us = t[event]
        now = splat(t[event] - origin_us)
        left = np.int64(np.uint32(x[event]) // np.uint32(downsample)) - side // 2
        top = np.int64(np.uint32(y[event]) // np.uint32(downsample)) - side // 2
        first, last = max(0, -left), min(side, width - left)
        rows, in_reach = range(max(0, -top), min(side, height - top)), splat(last - first) > lane
        for row in rows:  # the losses of a whole row of cells at once
            place = (top + row) * touched_us.shape[1] + left + first
            touched = load(touched_us, place)
            store(losses, row * LANES, (now - touched) * rate)
            store(touched_us, place, where(in_reach, now, touched))
        for row in rows:
            cells, taps = (top + row) * width + left, (p[event] * side + row) * side
            for column in range(first, last):
                place, loss = (
                    (cells + column) * LANES,
                    losses[np.uint64(row * LANES + column - first)],
                )
                added = load(signed_filters, (taps + column) * LANES)
                store(responses, place, _forgotten(load(responses, place), loss) + added)
    return origin_us
