"""A pixel model of a dynamic vision sensor (DVS), driven by a sequence of frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE, Events, Sensor

MIN_THRESHOLD = 0.01
# An event is sorted as one integer: time, then y, x and polarity.
_X_SHIFT, _Y_SHIFT, _TIME_SHIFT = 1, 14, 27
_MAX_DURATION_US = 2 ** (63 - _TIME_SHIFT)

Seed = int | tuple[int, ...]


class _PixelState(NamedTuple):
    """The state of each pixel, as `(height, width)` arrays."""

    level: np.ndarray  # log light after the low-pass filter
    contrast: np.ndarray  # its change since the last crossing
    ready_us: np.ndarray  # the end of the refractory time


@dataclass(frozen=True)
class DVS:
    """A simulated event camera of any size.

    Each pixel low-pass filters `L = ln(light + dark)`, which is interpolated linearly between
    frames, and emits an event whenever `L` has changed by a threshold.

    Parameters
    ----------
    threshold_on, threshold_off : float, default 0.2
        The contrast thresholds: the rise of `L` for an ON event, and its fall for an OFF event.
    mismatch : float, default 0.15
        Relative standard deviation of the thresholds and leak between pixels.
    refractory_us : int, default 500
        A pixel emits no event for this many microseconds after its last.
    leak_hz : float, default 0.1
        ON events per pixel and second in a still scene.
    shot_hz : float, default 0.5
        Shot noise events per pixel and second in the dark. Full light has a quarter of that.
    response_us : int, default 0
        The time constant of the low-pass filter, in microseconds.
    dark : float, default 0.02
        The light that a black pixel still receives, where white is 1.
    serial : int, default 0
        Seeds the mismatch pattern, which all recordings of one camera share.
    """

    threshold_on: float = 0.2
    threshold_off: float = 0.2
    mismatch: float = 0.15
    refractory_us: int = 500
    leak_hz: float = 0.1
    shot_hz: float = 0.5
    response_us: int = 0
    dark: float = 0.02
    serial: int = 0

    def __post_init__(self) -> None:
        lowest = {"threshold_on": MIN_THRESHOLD, "threshold_off": MIN_THRESHOLD, "dark": 1e-6}
        highest = {"leak_hz": 1000, "shot_hz": 1000, "refractory_us": 10**9, "mismatch": 1}
        for name in (field.name for field in fields(self)):
            low, high = lowest.get(name, 0), highest.get(name, 2**32)
            if not low <= getattr(self, name) <= high:
                raise SpikingError(f"{name} must be {low} to {high}, not {getattr(self, name)}.")

    def film(
        self,
        frames: ArrayLike,
        times_us: ArrayLike,
        *,
        shown: ArrayLike | None = None,
        seed: Seed = 0,
    ) -> Events:
        """Convert frames to events.

        Parameters
        ----------
        frames : float array of shape (frame, height, width)
            Linear light, 0 for black and 1 for white. `light` converts pictures.
        times_us : int array of shape (time,)
            Increasing timestamps in microseconds, by default one for each frame.
        shown : int array of shape (time,), optional
            The index of the frame at each time, so that a repeated frame is stored only once.
        seed : int or tuple of int, default 0
            Seeds the noise.

        Returns
        -------
        Events
            The events in `[times_us[0], times_us[-1])`.
        """
        levels, times = self._log_light(frames), _checked_times(times_us)
        order = np.arange(len(levels)) if shown is None else np.asarray(shown, np.int64)
        if order.shape != times.shape or order.min() < 0 or order.max() >= len(levels):
            raise SpikingError(f"Each of the {len(times)} times needs one of the frames.")
        random = np.random.default_rng(seed)
        return self._advance(
            self._initial_state(levels[order[0]], random), levels, order, times, random
        )

    def stream(
        self, timed_frames: Iterable[tuple[int, ArrayLike]], *, seed: Seed = 0
    ) -> Iterator[Events]:
        """Like `film`, for any number of `(time_us, frame)` pairs. Yields a chunk per interval."""
        random = np.random.default_rng(seed)
        timed_levels = (
            (time, self._log_light(np.asarray(frame)[None])) for time, frame in timed_frames
        )
        if (first := next(timed_levels, None)) is None:
            return
        pixels = self._initial_state(first[1][0], random)
        for (start_us, _), (end_us, levels) in pairwise(chain([first], timed_levels)):
            if levels.shape[1:] != pixels.level.shape:
                raise SpikingError(f"The frame at {end_us} us differs in size from the first.")
            times = _checked_times([start_us, end_us])
            yield self._advance(pixels, levels, np.zeros(2, np.int64), times, random)

    def _log_light(self, frames: ArrayLike) -> np.ndarray:
        light = np.asarray(frames)
        if light.ndim != 3 or light.dtype.kind != "f" or not light.size:
            raise SpikingError(
                f"Frames must be (frame, height, width) floats, not {light.dtype} of shape "
                f"{light.shape}. spiking.simulate.light converts pictures."
            )
        if max(light.shape[1:]) > MAX_SENSOR_SIDE:
            raise SpikingError(f"A frame's side is at most {MAX_SENSOR_SIDE} pixels. Shrink it.")
        if not (light.min() >= 0 and light.max() < 1e30):
            raise SpikingError("Light must be finite and not negative. Clip the frames.")
        levels = np.add(light, self.dark, dtype=np.float32, order="C")
        return np.log(levels, out=levels)

    def _initial_state(self, level: np.ndarray, random: np.random.Generator) -> _PixelState:
        """The steady state at `level`, with each pixel at a random phase of its leak."""
        phase = random.random(level.shape, np.float32) * (self.leak_hz > 0)
        contrast = phase * _pixel_parameters(self, level.shape)[0]
        return _PixelState(level.copy(), contrast, np.full(level.shape, np.iinfo(np.int64).min))

    def _advance(
        self,
        pixels: _PixelState,
        levels: np.ndarray,
        shown: np.ndarray,
        times: np.ndarray,
        random: np.random.Generator,
    ) -> Events:
        height, width = pixels.level.shape
        elapsed = times - times[0]
        steps = np.diff(elapsed)
        gains = -np.expm1(-steps / self.response_us) if self.response_us else np.ones(len(steps))
        noise = self._shot_noise(levels, shown, elapsed, random)
        on, off, leak = _pixel_parameters(self, (height, width))
        keys = _threshold_crossings(
            levels, shown, elapsed, gains, pixels.level, pixels.contrast, on, off, leak, noise
        )
        keys.sort()
        columns = _apply_refractory(keys, times[0], int(self.refractory_us), pixels.ready_us)
        return Events.trusted(*columns, Sensor(width, height), times[0], times[-1])

    def _shot_noise(
        self,
        levels: np.ndarray,
        shown: np.ndarray,
        elapsed: np.ndarray,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Sorted keys of noise events: drawn at the rate of the dark, then thinned by the light."""
        _, height, width = levels.shape
        count = random.poisson(self.shot_hz * height * width * elapsed[-1] / 1e6)
        draws = random.random((5, count))
        t, y, x, p = (draws[:4] * [[elapsed[-1]], [height], [width], [2]]).astype(np.int64)
        t.sort()
        light = np.exp(levels[shown[elapsed.searchsorted(t, "right")], y, x]) - self.dark
        keys = t << _TIME_SHIFT | y << _Y_SHIFT | x << _X_SHIFT | p
        return keys[draws[4] >= 0.75 * np.minimum(light, 1)]


def _checked_times(times_us: ArrayLike) -> np.ndarray:
    times = np.asarray(times_us)
    if times.ndim != 1 or len(times) < 2 or times.dtype.kind not in "iu":
        raise SpikingError("times_us needs two times or more, as whole microseconds.")
    times = times.astype(np.int64)
    if (times[1:] <= times[:-1]).any() or times[-1] - times[0] >= _MAX_DURATION_US:
        raise SpikingError("The frames' timestamps must increase, and span less than 19 hours.")
    return times


@lru_cache(maxsize=4)
def _pixel_parameters(dvs: DVS, shape: tuple[int, int]) -> np.ndarray:
    """Each pixel's ON threshold, OFF threshold, and leak in contrast per microsecond."""
    spread = dvs.mismatch * np.random.default_rng(dvs.serial).standard_normal((3, *shape))
    on = np.maximum(dvs.threshold_on * (1 + spread[0]), MIN_THRESHOLD)
    off = np.maximum(dvs.threshold_off * (1 + spread[1]), MIN_THRESHOLD)
    return np.array([on, off, on * dvs.leak_hz / 1e6 * np.exp(spread[2])], np.float32)


@njit(cache=True, nogil=True, error_model="numpy")
def _threshold_crossings(
    levels: np.ndarray,
    shown: np.ndarray,
    elapsed: np.ndarray,
    gains: np.ndarray,
    level: np.ndarray,
    contrast: np.ndarray,
    on: np.ndarray,
    off: np.ndarray,
    leak: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Advance `level` and `contrast` through the frames, and return the unsorted event keys."""
    height, width = level.shape
    keys = np.empty(max(4 * level.size, 1024) + len(noise), np.int64)
    for count in range(len(noise)):
        keys[count] = noise[count]
    count, next_noise = len(noise), 0
    change, crossed = np.empty(width, np.float32), np.empty(width, np.int32)
    firing = np.empty(width + 1, np.uint32)
    for step in range(len(gains)):
        start, duration = elapsed[step], elapsed[step + 1] - elapsed[step]
        frame, gain, span = shown[step + 1], np.float32(gains[step]), np.float32(duration)
        for y in range(height):
            total = 0
            for x in range(width):
                rise = gain * (levels[frame, y, x] - level[y, x])
                level[y, x] += rise
                change[x] = rise + leak[y, x] * span
            for x in range(width):
                now = contrast[y, x] + change[x]
                contrast[y, x] = now
                crossed[x] = np.int32(max(now / on[y, x], -now / off[y, x]))
                total += crossed[x]
            if total == 0:
                continue
            if count + total > len(keys):
                grown = np.empty(2 * (count + total), np.int64)
                for index in range(count):
                    grown[index] = keys[index]
                keys = grown
            found = 0
            for x in range(width):  # without a branch, which would be mispredicted
                firing[found] = x
                found += crossed[x] > 0
            for index in range(found):
                x = firing[index]
                now = contrast[y, x]
                threshold = on[y, x] if now > 0 else -off[y, x]
                address = y << _Y_SHIFT | np.int64(x) << _X_SHIFT | (now > 0)
                for _ in range(crossed[x]):
                    now -= threshold
                    early = min(max(now / change[x], 0.0), 1.0) if change[x] else 0.0
                    time = start + min(np.int64((1 - early) * duration), duration - 1)
                    keys[count] = time << _TIME_SHIFT | address
                    count += 1
                contrast[y, x] = now
        while next_noise < len(noise) and noise[next_noise] >> _TIME_SHIFT < start + duration:
            y, x = _key_pixel(noise[next_noise])
            contrast[y, x] = 0
            next_noise += 1
    return keys[:count]


@njit(cache=True, nogil=True, inline="always")
def _key_pixel(key: int) -> tuple[int, int]:
    return (key >> _Y_SHIFT) & (MAX_SENSOR_SIDE - 1), (key >> _X_SHIFT) & (MAX_SENSOR_SIDE - 1)


@njit(cache=True, nogil=True)
def _apply_refractory(
    keys: np.ndarray, start_us: int, refractory_us: int, ready_us: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The t, x, y and p of the events that fall outside their pixel's refractory period."""
    t, p = np.empty_like(keys), np.empty(len(keys), np.int8)
    x, y = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    count = 0
    for key in keys:
        time = start_us + (key >> _TIME_SHIFT)
        row, column = _key_pixel(key)
        if time >= ready_us[row, column]:
            ready_us[row, column] = time + refractory_us
            t[count], x[count], y[count], p[count] = time, column, row, key & 1
            count += 1
    return t[:count], x[:count], y[:count], p[:count]
