"""S1: event-driven convolution with linear forgetting."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Events
from spiking.lanes import LANES, aligned_zeros, load, maximum, minimum, splat, store
from spiking.models.features import check_fits, pooled
from spiking.models.sfnn.gabor import gabor_bank

_GABOR_BANK = gabor_bank()


class S1State(NamedTuple):
    """The responses, `(row, column, 16)`, as they were when each cell was last touched."""

    responses: np.ndarray
    touched_us: np.ndarray


class S1:
    """A map per filter. An event adds its filter, negated for OFF, around its pixel.

    Between events every cell moves towards zero by `forgetting` per second, and stays there.
    `filters` is `(map, side, side)`, with an odd side and at most 16 maps; by default it is the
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
        self.width, self.height, self.downsample = width, height, downsample
        self.cells = pooled(height, downsample), pooled(width, downsample)
        self.forgetting = forgetting
        self.filters = np.asarray(filters)
        self._signed = aligned_zeros((2, *(lanes := filters_in_lanes(self.filters)).shape))
        self._signed[:] = -lanes, lanes

    def start(self) -> S1State:
        """Maps at rest."""
        return S1State(aligned_zeros((*self.cells, LANES)), np.full(self.cells, -(2**62)))

    def push(
        self, events: Events, state: S1State | None = None, rows: slice = slice(None)
    ) -> S1State:
        """The state after `events`, or after those `rows` of them. It is updated in place."""
        check_fits(events, self.width, self.height)
        state = state or self.start()
        columns = events.t[rows], events.x[rows], events.y[rows], events.p[rows]
        _convolve(*columns, self.downsample, self._signed, self.forgetting / 1e6, *state)
        return state

    def maps(self, state: S1State, time_us: int) -> np.ndarray:
        """The `(map, row, column)` responses at a time no earlier than the last event's."""
        responses = aligned_zeros(state.responses.shape)
        _read(*state, time_us, self.forgetting / 1e6, responses)
        return responses.transpose(2, 0, 1)[: len(self.filters)]


def filters_in_lanes(filters: np.ndarray) -> np.ndarray:
    """`(map, side, side)` filters as `(side, side, 16)`, the layout that kernels add."""
    shape = filters.shape
    if len(shape) != 3 or shape[0] > LANES or shape[1] != shape[2] or shape[1] % 2 == 0:
        raise SpikingError(
            f"Filters must be (map, side, side), with an odd side and at most {LANES} maps, "
            f"not {shape}."
        )
    lanes = aligned_zeros((*shape[1:], LANES))
    lanes[..., : len(filters)] = filters.transpose(1, 2, 0)
    return lanes


@njit(cache=True, nogil=True, inline="always")
def _forgotten(responses: np.ndarray, cell: int, loss: np.float32):  # type: ignore[no-untyped-def]
    values = load(responses, cell * LANES)
    return values - maximum(minimum(values, splat(loss)), splat(-loss))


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
) -> None:
    height, width = touched_us.shape
    side, touched, rate = signed_filters.shape[1], touched_us.ravel(), np.float32(loss_per_us)
    for event in range(len(t)):
        now = t[event]
        left = np.int64(np.uint32(x[event]) // np.uint32(downsample)) - side // 2
        top = np.int64(np.uint32(y[event]) // np.uint32(downsample)) - side // 2
        first, last = max(0, -left), min(side, width - left)
        for row in range(max(0, -top), min(side, height - top)):
            cells, taps = (top + row) * width + left, (p[event] * side + row) * side
            for column in range(first, last):
                cell = cells + column
                loss = np.float32(now - touched[np.uint64(cell)]) * rate
                touched[np.uint64(cell)] = now
                added = load(signed_filters, (taps + column) * LANES)
                store(responses, cell * LANES, _forgotten(responses, cell, loss) + added)


@njit(cache=True, nogil=True)
def _read(
    responses: np.ndarray, touched_us: np.ndarray, now: int, loss_per_us: float, out: np.ndarray
) -> None:
    for cell, touched in enumerate(touched_us.ravel()):
        loss = np.float32(max(now - touched, 0)) * np.float32(loss_per_us)
        store(out, cell * LANES, _forgotten(responses, cell, loss))
