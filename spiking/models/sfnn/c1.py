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
    """The magnitudes of `(map, row, column)` responses where they win, and 0 elsewhere.

    A cell wins if it reaches `threshold` and nothing is larger in the square around it, whose side
    is that map's entry in `windows`. Ties all win.
    """
    given = np.asarray(maps)
    if given.ndim != 3 or len(given) != len(windows) or len(given) > LANES:
        raise SpikingError(
            f"C1 takes (map, row, column) with a window for each of at most {LANES} maps, "
            f"not shape {given.shape} with {len(windows)} windows."
        )
    strengths = aligned_zeros((*given.shape[1:], LANES))
    np.abs(given.transpose(1, 2, 0), out=strengths[..., : len(given)], casting="unsafe")
    reaches = np.zeros(LANES, np.float32)
    reaches[: len(given)] = np.array(windows) // 2
    _keep_maxima(strengths, reaches, int(reaches.max()), threshold, aligned_zeros(strengths.shape))
    return strengths.transpose(2, 0, 1)[: len(given)]


@njit(cache=True, nogil=True)
def _keep_maxima(
    strengths: np.ndarray,
    reaches: np.ndarray,
    longest: int,
    threshold: float,
    row_maxima: np.ndarray,
) -> None:
    height, width, _ = strengths.shape
    reach, zero = load(reaches, 0), splat(0)
    for y in range(height):
        for x in range(width):
            best = zero
            for other in range(max(x - longest, 0), min(x + longest + 1, width)):
                rival = load(strengths, (y * width + other) * LANES)
                best = maximum(best, where(reach >= splat(abs(other - x)), rival, zero))
            store(row_maxima, (y * width + x) * LANES, best)
    for y in range(height):
        for x in range(width):
            best = splat(threshold)
            for other in range(max(y - longest, 0), min(y + longest + 1, height)):
                rival = load(row_maxima, (other * width + x) * LANES)
                best = maximum(best, where(reach >= splat(abs(other - y)), rival, zero))
            own = load(strengths, (y * width + x) * LANES)
            store(strengths, (y * width + x) * LANES, where(own >= best, own, zero))
