"""Time-to-first-spike coding, and the address table that holds its spikes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class AddressTable(NamedTuple):
    """The strongest C1 responses of one slice, strongest first.

    An address is `(map * height + row) * width + column`. A tempotron reads and changes only the
    weights at the listed addresses.
    """

    addresses: np.ndarray
    responses: np.ndarray


class Patterns(NamedTuple):
    """Spike patterns, end to end: pattern `i` is the rows `offsets[i]` to `offsets[i + 1]`.

    Within a pattern, times ascend.
    """

    addresses: np.ndarray
    times: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, spikes: Sequence[tuple[ArrayLike, ArrayLike]]) -> "Patterns":
        """Patterns from the `(addresses, times)` of each, in any order of time."""
        addresses, times = (np.concatenate([[], *(pair[k] for pair in spikes)]) for k in range(2))
        lengths = [np.size(pair[1]) for pair in spikes]
        order = np.lexsort((times, np.repeat(np.arange(len(spikes)), lengths)))
        offsets = np.cumsum([0, *lengths])
        return cls(addresses[order].astype(np.int32), times[order].astype(np.float32), offsets)


def address_table(maps: np.ndarray, count: int) -> AddressTable:
    """The `count` largest non-zero values of `(map, row, column)`; ties go by address."""
    cells = maps.transpose(1, 2, 0).ravel()  # the order in which C1 stores them
    found = np.flatnonzero(cells > 0)
    if len(found) > count:
        found = found[cells[found] >= np.partition(cells[found], -count)[-count]]
    places, map_indices = np.divmod(found, len(maps))
    addresses = map_indices * maps[0].size + places
    order = np.lexsort((addresses, -cells[found]))[:count]
    return AddressTable(addresses[order].astype(np.int32), cells[found[order]])


def first_spike_times(responses: ArrayLike, strongest: ArrayLike) -> np.ndarray:
    """`1 - min(r, r_max) / r_max`: the stronger the response, the earlier in `[0, 1]` its spike."""
    return 1 - np.minimum(responses, strongest) / strongest
