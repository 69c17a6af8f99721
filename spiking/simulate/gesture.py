"""A driver's hand gesture, seen by a simulated DAVIS346 and a depth camera.

The hand enters and leaves the view, and the gestures come in pairs that are time reversals of each
other. Both give a pixel the same ON and OFF counts, so only the order of events separates them.
"""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from spiking.encoders import evenly_chosen
from spiking.errors import SpikingError, unknown
from spiking.events import Events, Sensor
from spiking.simulate.pixel import DVS
from spiking.simulate.screen import GAMMA

SENSOR = Sensor(346, 260)
DURATION_US = 600_000
FRAME_US = 25_000
PAIRS = (("MoveRight", "MoveLeft"), ("MoveUp", "MoveDown"), ("Expand", "Pinch"))
GESTURES = tuple(name for pair in PAIRS for name in pair)
MODALITIES = ("grey", "rgb", "depth", "infrared")

_LIGHT_SAMPLE_US = 10_000
_EDGE_PIXELS = 3.0
_FINGER_ANGLES = np.array([-1.25, -0.5, -0.1, 0.3, 0.75])
_FINGER_LENGTHS = np.array([44.0, 58, 62, 58, 48])
# The distance beyond the edge at which the hand's centre hides all of it, in pixels at size 1.
_OUT_OF_VIEW = 75
_SKIN = np.array([1.25, 0.95, 0.75])


class Subject(NamedTuple):
    """`size` and `speed` are about 1. `across` and `down` are pixels from the view's centre."""

    size: float = 1.0
    speed: float = 1.0
    across: float = 0.0
    down: float = 0.0
    skin: float = 0.5

    @classmethod
    def drawn(cls, seed: tuple[int, ...]) -> "Subject":
        low, high = (0.8, 0.85, -40, -25, 0.42), (1.2, 1.15, 40, 25, 0.58)
        return cls(*np.random.default_rng(seed).uniform(low, high).tolist())


@dataclass(frozen=True)
class Gesture:
    """One recording. `light` is 1 for daylight and less for dusk; `seed` seeds all variation."""

    name: str
    subject: Subject = field(default_factory=Subject)
    light: float = 1.0
    seed: tuple[int, ...] = (0,)

    def __post_init__(self) -> None:
        if self.name not in GESTURES:
            raise unknown("gesture", self.name, GESTURES)
        if not 0 < self.light <= 1:
            raise SpikingError(f"light must be above 0 and at most 1, not {self.light}.")

    def events(self) -> Events:
        times = np.arange(0, DURATION_US + 1, _LIGHT_SAMPLE_US)
        # In dim light a pixel is slower and noisier.
        dimness = 1 - self.light
        dvs = DVS(0.4, 0.4, response_us=round(1000 + 5000 * dimness), shot_hz=0.1 + dimness)
        scene = _cabin(self.subject)["light"].mean(0, keepdims=True) * self.light
        frames = self._render(scene, [self.subject.skin * self.light], times)
        return dvs.film(frames[:, 0], times, seed=self.seed)

    def frames(self, modality: str, count: int | None = None) -> np.ndarray:
        """`(time, channel, height, width)` at 40 frames a second, or `count` of them.

        Depth is uint16 millimetres, and the others are uint8. Depth and infrared bring their own
        light, so only grey and RGB darken with `light`.
        """
        if modality not in MODALITIES:
            raise unknown("modality", modality, MODALITIES)
        total = DURATION_US // FRAME_US
        times = (evenly_chosen(total, count or total) + 0.5) * FRAME_US
        cabin, (size, *_, skin) = _cabin(self.subject), self.subject
        if modality == "depth":
            scene, hand, noise = cabin["depth"], np.array([450 / size]), 6
        elif modality == "infrared":
            scene, hand, noise = 5e7 / cabin["depth"] ** 2, np.array([170 * size]), 3
        else:
            scene, hand = (
                255 * (self.light * one) ** (1 / GAMMA) for one in (cabin["light"], skin * _SKIN)
            )
            if modality == "grey":
                scene, hand = scene.mean(0, keepdims=True), hand.mean(keepdims=True)
            noise = 4
        frames = self._render(scene, hand, times)
        starts = np.random.default_rng(self.seed).integers(scene.size, size=total)
        for frame, start in zip(frames, starts[evenly_chosen(total, len(frames))], strict=True):
            frame += noise * _noise_pool()[start : start + frame.size].reshape(frame.shape)
        kind = np.uint16 if modality == "depth" else np.uint8
        return frames.clip(0, np.iinfo(kind).max, out=frames).astype(kind)

    def _render(
        self, scene: np.ndarray, hand: np.ndarray | list[float], times_us: np.ndarray
    ) -> np.ndarray:
        frames = np.empty((len(times_us), *scene.shape), np.float32)
        frames[:] = scene
        _draw_capsules(frames, self._bones(times_us), np.asarray(hand, np.float32))
        return frames

    def _bones(self, times_us: np.ndarray) -> np.ndarray:
        """Capsules of shape `(time, bone, 5)`: the x and y of both ends, and the radius."""
        size, speed, across, down, _ = self.subject
        speed_jitter, onset, tilt, *offset = np.random.default_rng(self.seed).uniform(-1, 1, 5)
        length_us = 0.78 * DURATION_US / (speed * (1 + 0.05 * speed_jitter))
        middle_us = (DURATION_US + 0.5 * onset * max(DURATION_US - length_us, 0)) / 2
        progress = np.clip((times_us - middle_us) / length_us + 0.5, 0, 1)
        pair, is_reversed = divmod(GESTURES.index(self.name), 2)
        progress = 1 - progress if is_reversed else progress

        width, height = SENSOR[:2]
        x = np.full_like(progress, width / 2 + across + 10 * offset[0])
        y = np.full_like(progress, height / 2 + down + 10 * offset[1])
        spread, margin = np.full_like(progress, 0.55), _OUT_OF_VIEW * size
        if pair == 0:
            x = progress * (width + 2 * margin) - margin
            y += 20 * np.cos(2 * np.pi * progress)
        elif pair == 1:
            y = (1 - progress) * (height + 2 * margin) - margin
        else:
            spread = np.interp(progress, (0.3, 0.7), (0, 1.3))
            below = np.interp(progress, (0, 0.25, 0.75, 1), (1, 0, 0, 1)) ** 2
            y += below * (height + 1.3 * margin - y)

        angles = 0.2 * tilt + _FINGER_ANGLES * (0.3 + 0.7 * spread[:, None])
        reach = _FINGER_LENGTHS * (0.5 + 0.6 * spread[:, None])
        bones = np.zeros((len(progress), 1 + len(_FINGER_ANGLES), 5))
        bones[:, 0] = 0, 0, -4 * tilt, 22, 21
        bones[:, 1:, 2], bones[:, 1:, 3] = reach * np.sin(angles), -reach * np.cos(angles)
        bones[:, 1:, :2], bones[:, 1:, 4] = 0.3 * bones[:, 1:, 2:4], 6
        bones *= size
        bones[..., :4] += np.stack([x, y, x, y], 1)[:, None]
        return bones.astype(np.float32)


@lru_cache(maxsize=4)
def _cabin(subject: Subject) -> dict[str, np.ndarray]:
    """The still scene behind the hand: linear RGB light in daylight, and depth."""
    width, height = SENSOR[:2]
    x, y, size = width / 2 + subject.across / 2, 95 + subject.down / 2, subject.size
    scene = np.empty((1, 4, height, width), np.float32)
    scene[0, :3] = np.multiply.outer([0.9, 1, 1.2], np.linspace(0.2, 0.14, width))[:, None]
    scene[0, 3] = 1500
    for capsule, colour, depth in (
        ((x, y, x, height, 68 * size), (0.12, 0.12, 0.12), 1050),
        ((x - 35, y + 130 * size, x + 35, y + 130 * size, 75 * size), (0.1, 0.16, 0.26), 850),
        ((x, y - 8, x, y + 14, 36 * size), 0.45 * subject.skin * _SKIN, 800),
    ):
        _draw_capsules(
            scene, np.array([[capsule]], np.float32), np.array([*colour, depth], np.float32)
        )
    return {"light": scene[0, :3], "depth": scene[0, 3:]}


@cache
def _noise_pool() -> np.ndarray:
    """Sensor noise. Each frame takes a slice of it, which is far quicker than drawing new noise."""
    return np.random.default_rng(0).standard_normal(6 * SENSOR.width * SENSOR.height, np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _draw_capsules(frames: np.ndarray, bones: np.ndarray, colour: np.ndarray) -> None:
    """Draw each frame's capsules into it, with soft edges."""
    _, channels, height, width = frames.shape
    for index in range(len(frames)):
        for bone in bones[index]:
            x0, y0, x1, y1, radius = bone[0], bone[1], bone[2], bone[3], bone[4]
            dx, dy, reach = x1 - x0, y1 - y0, radius + _EDGE_PIXELS
            per_length = 1 / max(dx * dx + dy * dy, 1e-6)
            left, right = max(int(min(x0, x1) - reach), 0), min(int(max(x0, x1) + reach), width)
            for y in range(max(int(min(y0, y1) - reach), 0), min(int(max(y0, y1) + reach), height)):
                for x in range(left, right):
                    along = min(max(((x - x0) * dx + (y - y0) * dy) * per_length, 0), 1)
                    distance = np.sqrt((x - x0 - along * dx) ** 2 + (y - y0 - along * dy) ** 2)
                    cover = min((radius - distance) / _EDGE_PIXELS + 0.5, 1)
                    for channel in range(channels if cover > 0 else 0):
                        behind = frames[index, channel, y, x]
                        frames[index, channel, y, x] = behind + cover * (colour[channel] - behind)
