"""Finding the pixels that fire whatever the scene does."""

from collections.abc import Sequence

import numpy as np

from spiking.events import Clip, common_sensor
from spiking.utils.parallel import parallel_map

_TIMES_NEIGHBOURS, _MARGIN_EVENTS = 5, 20
_LOWEST_HZ = 5


def find_hot_pixels(clips: Sequence[Clip]) -> list[tuple[int, int]]:
    """The `(x, y)` of each pixel that fires at over 5 Hz, and far more than its neighbours.

    It needs 20 events more than five times those of its second busiest neighbour. So a pair of hot
    pixels is found, and a line in the scene is not.
    """
    from scipy.ndimage import rank_filter

    width, height, _ = common_sensor(clips)

    def tally(clip: Clip) -> tuple[np.ndarray, int]:
        counts, duration_us = np.zeros(width * height, np.int64), 0
        for chunk in clip.chunks():
            counts += np.bincount(chunk.y * width + chunk.x, minlength=len(counts))
            duration_us += chunk.duration_us
        return counts.reshape(height, width), duration_us

    counts, seconds = np.zeros((height, width), np.int64), 0.0
    for more, duration_us in parallel_map(tally, clips):
        counts, seconds = counts + more, seconds + duration_us / 1e6
    around = rank_filter(counts, -2, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="constant")
    is_hot = (counts > _TIMES_NEIGHBOURS * around + _MARGIN_EVENTS) & (
        counts > _LOWEST_HZ * seconds
    )
    return [(x, y) for y, x in np.argwhere(is_hot).tolist()]
