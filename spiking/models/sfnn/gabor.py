"""The bank of 16 Gabor filters (Zhao et al. 2015, after Serre et al. 2007)."""

import numpy as np
from scipy.ndimage import uniform_filter

SIZES = (3, 5, 7, 9)
ANGLES_DEGREES = (0, 45, 90, 135)
FILTER_SIZES = tuple(size for size in SIZES for _ in ANGLES_DEGREES)
_ASPECT = 0.3


def gabor(size: int, angle_degrees: float, *, smooth: bool = True) -> np.ndarray:
    """One `size` x `size` filter: cut to a disc, with mean 0 and norm 1, then smoothed.

    `g = exp(-(u² + γ²v²) / 2σ²) cos(2πu / λ)`, where `u` runs down the rows at 0°, `γ = 0.3`,
    `λ = 2 size / (4 - 0.025 (size - 7))` and `σ = 0.8 λ`. Smoothing is a 3x3 mean.
    """
    wavelength = 2 * size / (4 - 0.025 * (size - 7))
    rows, columns = np.indices((size, size)) - size // 2
    cos, sin = np.cos(np.radians(angle_degrees)), np.sin(np.radians(angle_degrees))
    u, v = rows * cos + columns * sin, columns * cos - rows * sin
    envelope = np.exp(-(u**2 + (_ASPECT * v) ** 2) / (2 * (0.8 * wavelength) ** 2))
    in_disc = np.hypot(rows, columns) <= size / 2
    weights = envelope * np.cos(2 * np.pi * u / wavelength) * in_disc
    weights -= weights.mean()
    weights /= np.linalg.norm(weights)
    return uniform_filter(weights, 3, mode="constant") if smooth else weights


def gabor_bank(*, smooth: bool = True) -> np.ndarray:
    """`(16, 9, 9)` filters, centred and padded with zeros. Map `4 * scale + angle` has each."""
    return np.array(
        [
            np.pad(gabor(size, angle, smooth=smooth), (max(SIZES) - size) // 2)
            for size in SIZES
            for angle in ANGLES_DEGREES
        ]
    )
