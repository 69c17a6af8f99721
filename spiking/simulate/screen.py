"""Converting pixel values to the linear light that a screen emits."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from spiking.errors import SpikingError

GAMMA = 2.2
_LINEAR = ((np.arange(256) / 255) ** GAMMA).astype(np.float32)
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)


def light(picture: ArrayLike) -> np.ndarray:
    """Convert a picture to linear light, with a gamma of 2.2.

    Parameters
    ----------
    picture : uint8 array of shape (height, width) or (height, width, 3)

    Returns
    -------
    float32 array of shape (height, width)
        Luminance, from 0 for black to 1 for white.
    """
    values = _checked(picture)
    if values.ndim == 2:
        return _LINEAR.take(values)
    red, green, blue = ((_LINEAR * _LUMINANCE[c]).take(values[..., c]) for c in range(3))
    return red + green + blue


def fitted(picture: ArrayLike, size: tuple[int, int], border: int | None = None) -> np.ndarray:
    """Resize `picture` bicubically to fit `(width, height)`, keeping its aspect ratio.

    The padding has the grey value `border`, by default the picture's mean.
    """
    values = _checked(picture)
    grey = round(values.mean()) if border is None else border
    colour = grey if values.ndim == 2 else (grey,) * 3
    return np.asarray(ImageOps.pad(Image.fromarray(values), size, Image.Resampling.BICUBIC, colour))


def _checked(picture: ArrayLike) -> np.ndarray:
    values = np.asarray(picture)
    has_picture_shape = values.size and values.ndim >= 2 and values.shape[2:] in ((), (3,))
    if values.dtype != np.uint8 or not has_picture_shape:
        raise SpikingError(
            "A picture must be uint8, (height, width) or (height, width, 3), "
            f"not {values.dtype} of shape {values.shape}."
        )
    return values
