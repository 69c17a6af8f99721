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
    """Concatenated spike patterns: pattern `i` is the spikes `offsets[i]` to `offsets[i + 1]`.

    Attributes
    ----------
    addresses : int32 array of shape (spike,)
        The input that each spike arrives on.
    times : float32 array of shape (spike,)
        In [0, 1], ascending within a pattern.
    offsets : integer array of shape (pattern + 1,)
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
    """Select the strongest responses.

    Parameters
    ----------
    maps : array of shape (map, row, column)
        The result of `compete`.
    count : int
        The maximum number of responses. Zeros are left out, and ties go to the lower address.

    Returns
    -------
    AddressTable
    """
    cells = maps.transpose(1, 2, 0).ravel()  # the order in which C1 stores them
    indices = np.flatnonzero(cells > 0)
    if len(indices) > count:
        indices = indices[cells[indices] >= np.partition(cells[indices], -count)[-count]]
    pixels, map_indices = np.divmod(indices, len(maps))
    addresses = map_indices * maps[0].size + pixels
    order = np.lexsort((addresses, -cells[indices]))[:count]
    return AddressTable(addresses[order].astype(np.int32), cells[indices[order]])


def first_spike_times(responses: ArrayLike, strongest: ArrayLike) -> np.ndarray:
    """Code responses as spike times, `1 - min(r, r_max) / r_max`: stronger fires earlier.

    Parameters
    ----------
    responses : array
    strongest : float or array
        r_max, the response that fires at time 0.

    Returns
    -------
    ndarray
        Times in [0, 1], in the shape of `responses`.
    """
    return 1 - np.minimum(responses, strongest) / strongest
