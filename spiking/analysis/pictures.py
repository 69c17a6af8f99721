"""Rendering events as images."""

import math
from base64 import b64decode, b64encode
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


def is_one_dimensional(sensor: Sensor) -> bool:
    """Whether the sensor is a line of channels, such as a cochlea or a row of taxels."""
    return min(sensor.width, sensor.height) == 1


def raster_counts(
    chunks: Iterable[Events], sensor: Sensor, span_us: tuple[int, int], bins: int, max_rows: int
) -> np.ndarray:
    """Count a 1-D sensor's events as `(polarity, channel, time bin)`, with channel 0 last.

    All events must lie in `span_us`. Channels are pooled to fit `max_rows`.
    """
    channels, (start_us, end_us) = sensor.width * sensor.height, span_us
    pool = -(-channels // max_rows)
    rows = -(-channels // pool)
    counts = np.zeros(2 * rows * bins, np.int64)
    for chunk in chunks:
        row = (chunk.x + chunk.y).astype(np.int64) // pool
        column = (chunk.t - start_us) * bins // max(end_us - start_us, 1)
        cells = (chunk.p.astype(np.int64) * rows + row) * bins + column
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(2, rows, bins)[:, ::-1]


def picture(counts: np.ndarray) -> Image.Image:
    """Render counts: brighter with more events, orange for ON and blue for OFF."""
    totals = counts.sum(axis=0)
    # A percentile, so that one hot pixel does not darken the rest.
    full = np.percentile(totals[totals > 0], 97) if totals.any() else 1
    brightness = np.minimum(totals / full, 1)[..., None] ** 0.7
    on_fraction = (counts[1] / np.where(totals, totals, 1))[..., None]
    colour = _OFF + on_fraction * (_ON - _OFF)
    return Image.fromarray((_BACKGROUND + brightness * (colour - _BACKGROUND)).astype(np.uint8))


def tiled(pictures: np.ndarray) -> Image.Image:
    """Signed `(picture, height, width)` values side by side: orange above 0 and blue below."""
    count, height, width = pictures.shape
    columns = min(2 * math.ceil(math.sqrt(count * height / width) * 0.7), count)
    cells = (0, -count % columns), (0, 1), (0, 1)
    grid, is_gap = (
        np.pad(one, cells, constant_values=fill)
        .reshape(-1, columns, height + 1, width + 1)
        .transpose(0, 2, 1, 3)
        .reshape(-1, columns * (width + 1))[:-1, :-1]
        for one, fill in ((pictures, 0), (np.zeros(pictures.shape, bool), 1))
    )
    pixels = np.array(picture(np.stack([-grid, grid]).clip(min=0)))
    pixels[is_gap] = 255
    return Image.fromarray(pixels)


def from_png_uri(uri: str) -> Image.Image:
    return Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGB")


def png_uri(image: Image.Image) -> str:
    """Encode a small PNG as a data URI, for JSON and HTML."""
    content = BytesIO()
    image.quantize(64).save(content, "PNG")
    return "data:image/png;base64," + b64encode(content.getvalue()).decode()
