"""SPA's feature layer: leaky Gabor maps whose 2x2 blocks spike."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit

from spiking.events import Events
from spiking.models.features import Extractor, Features, check_fits, pooled
from spiking.models.sfnn.gabor import gabor_bank
from spiking.models.sfnn.s1 import filters_in_lanes
from spiking.utils.simd import LANES, aligned_zeros, bits, load, maximum, splat, store, where

_FILTERS = filters_in_lanes(gabor_bank(smooth=False))
_SIDE = len(_FILTERS)
_MOST_SPIKES_PER_EVENT = _FILTERS.size
_RESCALE_AFTER_TAUS = 20


@dataclass
class GaborState:
    """Instead of decaying every cell, inputs and the threshold grow as `exp((t - origin) / τ)`.

    `spikes` holds the `(addresses, times_us)` of each chunk. A stream takes them out as they come.
    """

    maps: np.ndarray
    start_us: int | None = None
    origin_us: int = 0
    events: int = 0
    spikes: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)


@dataclass(frozen=True)
class GaborSpikes(Extractor[GaborState]):
    """Every event, ON or OFF, adds the 16 Gabor filters to maps that decay with `tau_us`.

    When a cell exceeds `threshold`, its 2x2 block spikes and is cleared in that map. A spike's
    address is `(block row * block columns + block column) * 16 + map`, and its time counts from
    the clip's start.
    """

    width: int
    height: int
    downsample: int = 1
    tau_us: int = 20_000
    threshold: float = 2.0

    taps = int(np.count_nonzero(_FILTERS))

    @property
    def cells(self) -> tuple[int, int]:
        return pooled(self.height, self.downsample), pooled(self.width, self.downsample)

    @property
    def outputs(self) -> int:
        return LANES * pooled(self.cells[0], 2) * pooled(self.cells[1], 2)

    def start(self) -> GaborState:
        return GaborState(aligned_zeros((*self.cells, LANES)))

    def push(self, events: Events, state: GaborState) -> GaborState:
        check_fits(events, self.width, self.height)
        if state.start_us is None:
            state.start_us = state.origin_us = events.start_us
        state.events += len(events)
        settings = self.downsample, float(self.tau_us), float(self.threshold), _FILTERS, state.maps
        done = 0
        while done < len(events):
            addresses, times = np.empty(2**14, np.int32), np.empty(2**14, np.int64)
            t, x, y = events.t[done:], events.x[done:], events.y[done:]
            taken, count, state.origin_us = _fire(
                t, x, y, *settings, state.origin_us, addresses, times
            )
            state.spikes.append((addresses[:count].copy(), times[:count] - state.start_us))
            done += taken
        return state

    def finish(self, state: GaborState) -> Features:
        nothing = np.zeros(0, np.int32), np.zeros(0, np.int64)
        addresses, times = map(np.concatenate, zip(nothing, *state.spikes, strict=True))
        return {"addresses": addresses, "times_us": times, "events": np.array(state.events)}


@njit(cache=True, nogil=True, error_model="numpy")
def _fire(
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    downsample: int,
    tau_us: float,
    threshold: float,
    filters: np.ndarray,
    maps: np.ndarray,
    origin_us: int,
    addresses: np.ndarray,
    times: np.ndarray,
) -> tuple[int, int, int]:
    """Take events until the outputs may overflow. Returns events taken, spikes and the origin."""
    height, width, _ = maps.shape
    count, zero = 0, splat(0)
    for event in range(len(t)):
        if count + _MOST_SPIKES_PER_EVENT > len(addresses):
            return event, count, origin_us
        age = (t[event] - origin_us) / tau_us
        if age > _RESCALE_AFTER_TAUS:
            shrink = splat(np.exp(-age))
            for place in range(0, maps.size, LANES):
                store(maps, place, load(maps, place) * shrink)
            origin_us, age = t[event], 0.0
        growth = np.exp(age)
        gain, limit, highest = splat(growth), splat(threshold * growth), zero
        left: Any = np.int64(np.uint32(x[event]) // np.uint32(downsample)) - _SIDE // 2
        top: Any = np.int64(np.uint32(y[event]) // np.uint32(downsample)) - _SIDE // 2
        rows = range(max(top, 0), min(top + _SIDE, height))
        columns = range(max(left, 0), min(left + _SIDE, width))
        for row in rows:
            row_highest = zero
            for column in columns:
                place, tap = (
                    (row * width + column) * LANES,
                    ((row - top) * _SIDE + column - left) * LANES,
                )
                values = load(maps, place) + gain * load(filters, tap)
                store(maps, place, values)
                row_highest = maximum(row_highest, values)
            highest = maximum(highest, row_highest)
        if not bits(highest > limit):
            continue
        for row in rows:
            for column in columns:
                over = load(maps, (row * width + column) * LANES) > limit
                if not bits(over):
                    continue
                for block_row in range(row & ~1, min((row | 1) + 1, height)):
                    for block_column in range(column & ~1, min((column | 1) + 1, width)):
                        place = (block_row * width + block_column) * LANES
                        store(maps, place, where(over, zero, load(maps, place)))
                block = (row // 2 * ((width + 1) // 2) + column // 2) * LANES
                for lane in range(LANES):
                    addresses[count], times[count] = block + lane, t[event]
                    count += bits(over) >> lane & 1
    return len(t), count, origin_us
