"""Hot pixel detection."""

from collections.abc import Sequence

import numpy as np

from spiking.events import Clip, Events, common_sensor

_NEIGHBOUR_RATIO, _CLUSTER_RATIO, _MARGIN_EVENTS = 5, 20, 20
_MIN_HZ, _MIN_CLUSTER_HZ = 5, 50
_CLUSTER_CLIPS = 0.9


def find_hot_pixels(clips: Sequence[Clip], *, clusters: bool = False) -> list[tuple[int, int]]:
    """Find the pixels that fire regardless of the scene.

    A hot pixel fires at over 5 Hz, and has 20 events more than five times those of its second
    busiest neighbour. So two adjacent hot pixels are found, but a line in the scene is not.

    Parameters
    ----------
    clips : sequence of Recording or Events
    clusters : bool
        Also find small clusters, rows and columns: pixels over 50 Hz that fire in nearly every
        clip, and have 20 times the median count of the 5x5 pixels around them.

    Returns
    -------
    list of (x, y)
    """
    width, height, _ = common_sensor(clips)
    counts, seconds = np.zeros(height * width, np.int64), 0.0
    clips_with, latest = np.zeros((2, height * width), np.int32)
    for number, clip in enumerate(clips, 1):
        for chunk in clip.chunks():
            np.add.at(counts, pixels := chunk.y * width + chunk.x, 1)
            clips_with[pixels[latest[pixels] != number]] += 1
            latest[pixels] = number
            seconds += chunk.duration_us / 1e6
    image = counts.reshape(height, width)
    y, x = np.nonzero(image > max(_MIN_HZ * seconds, _MARGIN_EVENTS))
    own = image[y, x]
    neighbours = np.delete(_around(image, y, x, 1, "constant"), 4, axis=1)
    is_hot = own > _NEIGHBOUR_RATIO * np.sort(neighbours)[:, -2] + _MARGIN_EVENTS
    if clusters:
        usual = np.median(_around(image, y, x, 2, "reflect"), axis=1)
        is_busy = own > np.maximum(_CLUSTER_RATIO * (usual + 1), _MIN_CLUSTER_HZ * seconds)
        is_hot |= is_busy & (clips_with[y * width + x] >= _CLUSTER_CLIPS * len(clips))
    return list(zip(x[is_hot].tolist(), y[is_hot].tolist(), strict=True))


def without_own_hot_pixels(events: Events) -> Events:
    """The events without those of the pixels that are hot in this clip alone."""
    hot = [y * events.width + x for x, y in find_hot_pixels([events])]
    kept = ~np.isin(events.y * events.width + events.x, hot)
    t, x, y, p = (column[kept] for column in (events.t, events.x, events.y, events.p))
    return Events.trusted(t, x, y, p, events.sensor, events.start_us, events.end_us)


def _around(image: np.ndarray, y: np.ndarray, x: np.ndarray, radius: int, edge: str) -> np.ndarray:
    """The square around each given pixel, as a row."""
    side, padded = 2 * radius + 1, np.pad(image, radius, edge)  # type: ignore[call-overload]
    squares = np.lib.stride_tricks.sliding_window_view(padded, (side, side))
    return squares[y, x].reshape(len(y), side * side)
