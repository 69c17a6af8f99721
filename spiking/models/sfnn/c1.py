"""C1: each S1 cell competes with its neighbours in the same map."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.models.sfnn.gabor import FILTER_SIZES
from spiking.utils.simd import LANES, aligned_zeros, load, maximum, splat, store, where


def compete(
    maps: ArrayLike, windows: Sequence[int] = FILTER_SIZES, threshold: float = 0.2
) -> np.ndarray:
    """Suppress every response that is not a local maximum of its map.

    A cell wins if its magnitude reaches `threshold` and none in its window is larger. Ties all win.

    Parameters
    ----------
    maps : array of shape (map, row, column)
        S1 responses, with at most 16 maps.
    windows : sequence of int
        The side of each map's square window, in cells. The default is the Gabor filters' sizes.
    threshold : float, default=0.2
        The smallest magnitude that can win.

    Returns
    -------
    ndarray of shape (map, row, column)
        The winners' magnitudes, and 0 elsewhere.
    """
    responses = np.asarray(maps)
    if responses.ndim != 3 or len(responses) != len(windows) or len(responses) > LANES:
        raise SpikingError(
            f"C1 takes (map, row, column) with a window for each of at most {LANES} maps, "
            f"not shape {responses.shape} with {len(windows)} windows."
        )
    magnitudes = aligned_zeros((*responses.shape[1:], LANES))
    np.abs(responses.transpose(1, 2, 0), out=magnitudes[..., : len(responses)], casting="unsafe")
    radii = np.zeros(LANES, np.float32)
    radii[: len(responses)] = np.array(windows) // 2
    _keep_maxima(magnitudes, radii, int(radii.max()), threshold, aligned_zeros(magnitudes.shape))
    return magnitudes.transpose(2, 0, 1)[: len(responses)]


@njit(cache=True, nogil=True)
def _keep_maxima(
    magnitudes: np.ndarray,
    radii: np.ndarray,
    max_radius: int,
    threshold: float,
    row_maxima: np.ndarray,
) -> None:
    height, width, _ = magnitudes.shape
    radius, zero = load(radii, 0), splat(0)
    for y in range(height):
        for x in range(width):
            best = zero
            for other in range(max(x - max_radius, 0), min(x + max_radius + 1, width)):
                neighbour = load(magnitudes, (y * width + other) * LANES)
                best = maximum(best, where(radius >= splat(abs(other - x)), neighbour, zero))
            store(row_maxima, (y * width + x) * LANES, best)
    for y in range(height):
        for x in range(width):
            best = splat(threshold)
            for other in range(max(y - max_radius, 0), min(y + max_radius + 1, height)):
                neighbour = load(row_maxima, (other * width + x) * LANES)
                best = maximum(best, where(radius >= splat(abs(other - y)), neighbour, zero))
            own = load(magnitudes, (y * width + x) * LANES)
            store(magnitudes, (y * width + x) * LANES, where(own >= best, own, zero))
