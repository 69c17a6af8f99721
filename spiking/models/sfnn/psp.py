"""The postsynaptic potential that the detector, the tempotron and SPA share."""

import numpy as np
from numpy.typing import ArrayLike

PEAK_TIME = np.log(4) / 3  # in units of tau
PEAK_SCALE = 1 / (np.exp(-PEAK_TIME) - np.exp(-4 * PEAK_TIME))


def psp(elapsed: ArrayLike, tau: float) -> np.ndarray:
    """The postsynaptic potential `K(t) = V₀ (exp(-t/τ) - exp(-4t/τ))`, normalised to peak at 1.

    Parameters
    ----------
    elapsed : array
        Time since the spike. `K` is 0 for negative times.
    tau : float
        The membrane time constant, in the same unit.

    Returns
    -------
    ndarray
    """
    slow = np.exp(-np.maximum(elapsed, 0) / tau)
    return PEAK_SCALE * (slow - slow**4)
