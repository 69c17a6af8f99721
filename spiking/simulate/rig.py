"""The CIFAR10-DVS rig: a DVS films a picture in repeated closed-loop smooth movement."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.simulate.pixel import DVS, Seed
from spiking.simulate.screen import fitted, light

LEG_US, MOVES_PER_LEG = 50_000, 5
LOOP_US = 4 * LEG_US
SCREEN_PIXELS_PER_PIXEL = 4
MAX_SIDE = 1024
_CORNERS = np.array([(0, 0), (1, -1), (2, 0), (1, 1), (0, 0)])
_SAMPLES_PER_REFRESH = 3

# The thresholds give Table 3's event counts on CIFAR-10. The response time stands for both the
# screen and the photoreceptor.
CALIBRATED = DVS(threshold_on=0.277, threshold_off=0.187, response_us=8000)


@dataclass(frozen=True)
class Rig:
    """A DVS facing a screen on which a picture moves along a diamond, as for CIFAR10-DVS.

    The picture is resized bicubically to four screen pixels per sensor pixel. The screen shows the
    current position at each refresh, and its phase is random. The defaults are the paper's.

    Parameters
    ----------
    size : (width, height), default (128, 128)
        The sensor size.
    loops : int, default 6
        Number of loops. Each has four legs of 50 ms.
    travel : int, default 10
        Screen pixels that a leg moves along each axis, in five jumps.
    refresh_hz : float, default 60
    dvs : DVS
        The camera. The default is calibrated to the event counts of CIFAR10-DVS.

    Examples
    --------
    >>> Rig((32, 32), loops=1).record(np.eye(8, dtype=np.uint8) * 255).duration_us
    200000
    """

    size: tuple[int, int] = (128, 128)
    loops: int = 6
    travel: int = 10
    refresh_hz: float = 60.0
    dvs: DVS = CALIBRATED

    def __post_init__(self) -> None:
        if np.shape(self.size) != (2,) or not 2 <= min(self.size) <= max(self.size) <= MAX_SIDE:
            raise SpikingError(f"size must be (width, height), 2 to {MAX_SIDE}, not {self.size}.")
        limits = {"loops": (1, 300), "travel": (1, 500), "refresh_hz": (10, 500)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise SpikingError(f"{name} must be {low} to {high}, not {getattr(self, name)}.")

    @property
    def sensor(self) -> Sensor:
        return Sensor(*self.size)

    def offsets(self, times_us: ArrayLike) -> np.ndarray:
        """The picture's `(x, y)` offset in screen pixels at each time, with y downwards."""
        moves = np.maximum(times_us, 0).astype(np.int64) % LOOP_US * MOVES_PER_LEG // LEG_US
        leg, move = np.divmod(moves, MOVES_PER_LEG)
        path = (
            _CORNERS[leg] + (_CORNERS[leg + 1] - _CORNERS[leg]) * (move / MOVES_PER_LEG)[..., None]
        )
        return np.rint(path * self.travel).astype(np.int64)

    def record(self, picture: ArrayLike, *, seed: Seed = 0) -> Events:
        """Simulate a recording of one picture.

        Parameters
        ----------
        picture : uint8 array of shape (height, width) or (height, width, 3)
        seed : int or tuple of int, default 0
            Seeds the screen's phase and the noise.

        Returns
        -------
        Events
        """
        phase_seed, noise_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
        times, refreshed = self._schedule(phase_seed / 2**32)
        offsets = self.offsets(refreshed)
        _, first_rows, shown = np.unique(
            offsets @ (1, 1 << 16), return_index=True, return_inverse=True
        )
        # The view is centred on the diamond, not on its first corner.
        views = self._views(picture, offsets[first_rows] - (self.travel, 0))
        return self.dvs.film(views, times, shown=shown, seed=noise_seed)

    def _schedule(self, phase: float) -> tuple[np.ndarray, np.ndarray]:
        """The times at which the light is sampled, and the last refresh before each."""
        duration, period = self.loops * LOOP_US, 1e6 / self.refresh_hz
        samples = np.arange(int((duration / period + 2) * _SAMPLES_PER_REFRESH))
        times = np.rint((samples / _SAMPLES_PER_REFRESH - phase) * period).astype(np.int64)
        refreshed = times[np.maximum(samples - 1, 0) // _SAMPLES_PER_REFRESH * _SAMPLES_PER_REFRESH]
        inside = slice(times.searchsorted(0, "right") - 1, times.searchsorted(duration) + 1)
        return times[inside].clip(0, duration), refreshed[inside]

    def _views(self, picture: ArrayLike, offsets: np.ndarray) -> np.ndarray:
        """The light on each sensor pixel at each offset. The picture's edge pixels are repeated."""
        width, height = self.size
        zoom = SCREEN_PIXELS_PER_PIXEL
        screen = light(fitted(picture, (width * zoom, height * zoom)))
        # A box filter of one sensor pixel, which each view samples at its own offset.
        sums = np.pad(screen, self.travel, "edge")
        for axis in (0, 1):
            sums = reduce(np.add, np.moveaxis(sliding_window_view(sums, zoom, axis), -1, 0))
        views = [sums[y::zoom, x::zoom][:height, :width] for x, y in self.travel - offsets]
        return np.array(views) / zoom**2
