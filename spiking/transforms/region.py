"""Finding where a clip's activity is, and moving a region of the sensor with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spiking.events import Events, Sensor

_CELLS_PER_SIDE = 48
# A cell is active if it has this many deviations more events than noise gives, and a few besides.
_DEVIATIONS, _MARGIN_EVENTS = 4, 1
_MIN_EVENTS, _MIN_FRACTION = 8, 0.02
_CENTRING_ROUNDS, _NEARLY_ALL = 3, 0.9


def above_noise(events: Events) -> np.ndarray:
    """A mask of the events in those parts of the sensor that are busier than its background."""
    cells, is_busy = _busy_cells(events)
    return is_busy.ravel()[cells]


def ever_busy_pixels(clips: Sequence[Events], sensor: Sensor) -> np.ndarray:
    """A `(height, width)` mask of the areas that are above the noise in nearly all the clips."""
    from scipy.ndimage import binary_dilation

    if not clips:
        return np.zeros((sensor.height, sensor.width), bool)
    cores = np.mean([_busy_cells(clip)[1] for clip in clips], axis=0) >= _NEARLY_ALL
    side, areas = _cell_side(sensor), binary_dilation(cores, np.ones((3, 3), bool))
    return areas.repeat(side, 0).repeat(side, 1)[: sensor.height, : sensor.width]


def _cell_side(sensor: Sensor) -> int:
    return math.ceil(max(sensor[:2]) / _CELLS_PER_SIDE)


def _busy_cells(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Each event's cell in a coarse grid, and a `(row, column)` mask of those above the noise."""
    side = _cell_side(events.sensor)
    columns, rows = -(-events.width // side), -(-events.height // side)
    cells = events.y // side * columns + events.x // side
    counts = np.bincount(cells, minlength=rows * columns).reshape(rows, columns)
    # The median alone is 0 for sparse noise, so it only chooses the cells to average.
    median = np.median(counts)
    noise = counts[counts <= median + _DEVIATIONS * math.sqrt(median) + _MARGIN_EVENTS].mean()
    return cells, counts > noise + _DEVIATIONS * math.sqrt(noise) + _MARGIN_EVENTS


def active_pixels(events: Events) -> np.ndarray:
    """The `(2, event)` x and y of the events above the noise, or of all if hardly any are."""
    mask, pixels = above_noise(events), np.stack([events.x, events.y])
    is_enough = np.count_nonzero(mask) >= max(_MIN_EVENTS, _MIN_FRACTION * len(events))
    return pixels[:, mask] if is_enough else pixels


@dataclass(frozen=True)
class Follow:
    """A region that is centred on the activity, and becomes the sensor.

    Parameters
    ----------
    width, height : int
    every_us : int
        The centre is found about this often, and the region glides from one centre to the next.
    leeway : int
        The activity is set off from the region's centre in proportion to its place on the sensor,
        over this many pixels. That shows both its place and its outline.
    """

    width: int
    height: int
    every_us: int
    leeway: int = 0

    @property
    def sensor(self) -> Sensor:
        return Sensor(self.width, self.height)

    def __call__(self, events: Events) -> Events:
        span = events.start_us, events.end_us
        if not len(events):
            return Events.trusted(events.t, events.x, events.y, events.p, self.sensor, *span)
        slices = max(round(events.duration_us / self.every_us), 1)
        slice_us = -(-events.duration_us // slices)
        starts = events.start_us + slice_us * np.unique((events.t - events.start_us) // slice_us)
        centres = np.array([self._centre(events.between(at, at + slice_us)) for at in starts])
        centres -= self.leeway * (centres / events.sensor[:2] - 0.5)
        x, y = (
            column - np.rint(np.interp(events.t, starts + slice_us / 2, path) - (side - 1) / 2)
            for column, path, side in zip(
                (events.x, events.y), centres.T, self.sensor, strict=False
            )
        )
        inside = (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)
        columns = (column[inside] for column in (events.t, x, y, events.p))
        return Events.trusted(*columns, self.sensor, *span)  # type: ignore[call-arg]

    def _centre(self, events: Events) -> np.ndarray:
        """Mean shift from the median, so that activity elsewhere does not pull the region away."""
        pixels, reach = active_pixels(events), np.array([[self.width], [self.height]]) / 2
        centre = np.percentile(pixels, 50, axis=1, keepdims=True, method="nearest")
        for _ in range(_CENTRING_ROUNDS):
            if (near := (np.abs(pixels - centre) <= reach).all(0)).any():
                centre = pixels[:, near].mean(1, keepdims=True)
        return centre[:, 0]
