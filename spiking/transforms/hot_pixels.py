"""Hot pixel detection."""

from collections.abc import Sequence

import numpy as np

from spiking.events import Clip, common_sensor
from spiking.utils.parallel import parallel_map

_NEIGHBOUR_RATIO, _MARGIN_EVENTS = 5, 20
_MIN_HZ = 5


def find_hot_pixels(clips: Sequence[Clip]) -> list[tuple[int, int]]:
    """Find the pixels that fire regardless of the scene.

    A hot pixel fires at over 5 Hz, and has 20 events more than five times those of its second
    busiest neighbour. So two adjacent hot pixels are found, but a line in the scene is not.

    Parameters
    ----------
    clips : sequence of Recording or Events

    Returns
    -------
    list of (x, y)
    """
    from scipy.ndimage import rank_filter

    width, height, _ = common_sensor(clips)

    def count_events(clip: Clip) -> tuple[np.ndarray, int]:
        counts, duration_us = np.zeros(width * height, np.int64), 0
        for chunk in clip.chunks():
            counts += np.bincount(chunk.y * width + chunk.x, minlength=len(counts))
            duration_us += chunk.duration_us
        return counts.reshape(height, width), duration_us

    counts, seconds = np.zeros((height, width), np.int64), 0.0
    for clip_counts, duration_us in parallel_map(count_events, clips):
        counts, seconds = counts + clip_counts, seconds + duration_us / 1e6
    around = rank_filter(counts, -2, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="constant")
    is_hot = counts > np.maximum(_NEIGHBOUR_RATIO * around + _MARGIN_EVENTS, _MIN_HZ * seconds)
    return [(x, y) for y, x in np.argwhere(is_hot).tolist()]
