"""From the pixel values of a picture to the light that a screen gives off."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from spiking.errors import SpikingError

GAMMA = 2.2
_LINEAR = ((np.arange(256) / 255) ** GAMMA).astype(np.float32)
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)


def light(picture: ArrayLike) -> np.ndarray:
    """Linear light, 0 to 1, of one uint8 picture: `(height, width)` or `(height, width, 3)`."""
    values = _checked(picture)
    if values.ndim == 2:
        return _LINEAR.take(values)
    red, green, blue = ((_LINEAR * _LUMINANCE[c]).take(values[..., c]) for c in range(3))
    return red + green + blue


def fitted(picture: ArrayLike, size: tuple[int, int], border: int | None = None) -> np.ndarray:
    """`picture` resized bicubically to `(width, height)`, with its proportions kept.

    What it leaves free has the grey value `border`, by default the picture's mean.
    """
    values = _checked(picture)
    grey = round(values.mean()) if border is None else border
    colour = grey if values.ndim == 2 else (grey,) * 3
    return np.asarray(ImageOps.pad(Image.fromarray(values), size, Image.Resampling.BICUBIC, colour))


def _checked(picture: ArrayLike) -> np.ndarray:
    values = np.asarray(picture)
    if (
        values.dtype != np.uint8
        or values.ndim < 2
        or values.shape[2:] not in ((), (3,))
        or not values.size
    ):
        raise SpikingError(
            "A picture must be uint8, (height, width) or (height, width, 3), "
            f"not {values.dtype} of shape {values.shape}."
        )
    return values
