"""Rendering events as images."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO

import numpy as np
from PIL import Image

from spiking.events import Events, Sensor

# Orange and blue stay apart for colour-blind readers.
_ON, _OFF = np.array([255, 170, 50]), np.array([60, 150, 255])
_BACKGROUND = np.array([16, 20, 28])


def event_counts(chunks: Iterable[Events], sensor: Sensor, longest_side: int) -> np.ndarray:
    """Count events as `(polarity, height, width)`, downsampled to fit `longest_side`."""
    pool = -(-max(sensor.width, sensor.height) // longest_side)
    height, width = -(-sensor.height // pool), -(-sensor.width // pool)
    counts = np.zeros(2 * height * width, np.int64)
    for chunk in chunks:
        cells = (chunk.p.astype(np.int32) * height + chunk.y // pool) * width + chunk.x // pool
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(2, height, width)


def picture(counts: np.ndarray) -> Image.Image:
    """Render counts: brighter with more events, orange for ON and blue for OFF."""
    totals = counts.sum(axis=0)
    # A percentile, so that one hot pixel does not darken the rest.
    full = np.percentile(totals[totals > 0], 97) if totals.any() else 1
    brightness = np.minimum(totals / full, 1)[..., None] ** 0.7
    on_fraction = (counts[1] / np.maximum(totals, 1))[..., None]
    colour = _OFF + on_fraction * (_ON - _OFF)
    return Image.fromarray((_BACKGROUND + brightness * (colour - _BACKGROUND)).astype(np.uint8))


def png_uri(image: Image.Image) -> str:
    """Encode a small PNG as a data URI, for JSON and HTML."""
    content = BytesIO()
    image.quantize(64).save(content, "PNG")
    return "data:image/png;base64," + b64encode(content.getvalue()).decode()
