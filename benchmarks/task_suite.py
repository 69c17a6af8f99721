"""Small tasks that are unlike N-MNIST. The digits are real recordings, and all else is simulated.

Each task is a method of `Scene`, which makes one clip of the class `label`.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import spiking

CLIPS_PER_CLASS = 25
TAU = 2 * np.pi


@dataclass
class Scene:
    """Points are complex numbers, `x + iy`, and times are in seconds."""

    random: np.random.Generator
    digits: Path
    label: int
    index: int

    def angle(self):
        """bars 10° apart"""
        direction = np.exp(1j * np.radians(10 * self.label + self.random.normal()))
        points = 32 + 32j + self._uniform(-24, 24, 3000) * direction + self._blur(0.7, 3000)
        return self._clip(self._uniform(0, 0.2, 3000), points)

    def position(self):
        """a ring at places 4 pixels apart"""
        centre = self.random.normal(26 + 4 * self.label, 0.3) + 32j
        return self._clip(self._uniform(0, 0.2, 3000), centre + self._circle(4, 3000))

    def rate(self):
        """a ring at event rates 1.4 times apart"""
        count, centre = round(2000 * 1.4**self.label), self.random.normal(32, 2) + 32j
        return self._clip(self._uniform(0, 0.2, count), centre + self._circle(10, count))

    def flicker(self):
        """a ring that flickers at 40 to 200 Hz"""
        t = self._uniform(0, 0.2, 8000)
        t = t[((40, 70, 120, 200)[self.label] * t + self.random.random()) % 1 < 0.5]
        return self._clip(t, 32 + 32j + self._circle(10, len(t)))

    def circling(self):
        """4 to 8 s of a spot that circles either way"""
        seconds = self._uniform(4, 8)
        t = self._uniform(0, seconds, round(5000 * seconds))
        is_on = self.random.random(len(t)) < 0.5
        phase = TAU * self._uniform(1, 1.8) * t + np.where(is_on, 0.25, -0.25)
        path = np.exp(1j * (self._uniform(0, TAU) + phase * (-1) ** self.label))
        points = self._place(54, 74, 54, 74) + self._uniform(20, 30) * path
        return self._clip(t, points + self._blur(2.5, len(t)), is_on, (128, 128))

    def small(self):
        """a digit of 34 pixels on a 1280x720 sensor"""
        t, points, is_on = self._digit()
        return self._clip(t, points + 620 + 340j, is_on, (1280, 720))

    def anywhere(self):
        """a digit of 100 pixels anywhere on that sensor"""
        t, points, is_on = self._digit()
        return self._clip(t, 3 * points + self._place(100, 1100, 50, 550), is_on, (1280, 720))

    def hot_pixels(self):
        """digits with five pixels at 5 kHz"""
        pixels = self.random.choice([4 + 5j, 13 + 24j, 16 + 11j, 25 + 19j, 29 + 30j], 7500)
        hot = self._uniform(0, 0.3, 7500), pixels, np.ones(7500, bool)
        return self._clip(*np.hstack([self._digit(), hot]), (34, 34))

    def untrimmed(self):
        """test digits with up to 1 s of noise on each side"""
        is_test = self.index >= CLIPS_PER_CLASS
        before, after = self._uniform(0, 1, 2) * is_test
        noise = self._noise(-before, 0.3 + after, 150 * is_test, (34, 34))
        return self._clip(*np.hstack([self._digit(), noise]), (34, 34))

    def ovals(self):
        """ovals of four proportions, turned any way"""
        outline, stretch = self._circle(self._uniform(9, 13), 3000), 1.25**self.label
        oval = outline.real * stretch**0.5 + 1j * outline.imag / stretch**0.5
        points = self._place(30, 98, 30, 98) + oval * np.exp(1j * self._uniform(0, TAU))
        return self._clip(self._uniform(0, 0.1, 3000), points, None, (128, 128))

    def looming(self):
        """a ring that grows, shrinks, or does one and then the other"""
        u = self._uniform(0, 1, 4000)
        size = (u, 1 - u, abs(2 * u - 1), 1 - abs(2 * u - 1))[self.label]
        points = self._place(50, 190, 50, 130) + self._circle(8 + 22 * size, 4000)
        return self._clip(u * self._uniform(0.6, 1.2), points, None, (240, 180))

    def knocks(self):
        """four rhythms of knocks on any of 4x4 taxels"""
        gaps = ((1, 1, 3), (1, 3, 1), (3, 1, 1), (2, 1, 2))[self.label]
        onsets = np.cumsum([0, *gaps]) * self._uniform(0.09, 0.11)
        t = self.random.choice(onsets, 120) + self.random.exponential(0.01, 120)
        return self._clip(t, self._place(0, 3, 0, 3) + self._blur(0.5, 120), None, (4, 4))

    def spots(self):
        """one to four spots, with as many events in all"""
        corners = self.random.choice(16, self.label + 1, replace=False)
        centres = (
            14 + 14j + 12 * (corners % 4 + 1j * (corners // 4)) + self._blur(1.5, len(corners))
        )
        points = self.random.choice(centres, 2000) + self._blur(1.5, 2000)
        return self._clip(self._uniform(0, 0.2, 2000), points)

    def vowels(self):
        """two formants on a 64-channel cochlea, within seconds of hiss"""
        formants = ((14, 44), (20, 36), (26, 44), (14, 30))[self.label]
        channels = (
            self.random.choice(formants, 900) + self._blur(2, 900).real + self._uniform(-3, 3)
        )
        voice = self._uniform(0, 0.25, 900) + self._uniform(0, 2), channels, np.ones(900, bool)
        return self._clip(*np.hstack([voice, self._noise(0, 2.5, 300, (64, 1))]), (64, 1))

    def rotor(self):
        """a blade that spins either way, 15 or 30 times a second"""
        t, turns = self._uniform(0, 0.4, 8000), (15, -15, 30, -30)[self.label]
        blade = np.exp(1j * TAU * (turns * self._uniform(0.93, 1.07) * t + self.random.random()))
        points = self._place(60, 280, 60, 200) + self._uniform(3, 25, 8000) * blade
        return self._clip(t, points, None, (346, 260))

    def neglected(self):
        """a digit anywhere, at any time, with noise and a hot column"""
        t, points, is_on = self._digit()
        digit = t + self._uniform(0, 2), points + self._place(0, 310, 0, 225), is_on
        column = self._uniform(0, 2.4, 24_000), 200 + 1j * self.random.integers(90, 130, 24_000)
        parts = digit, (*column, np.ones(24_000, bool)), self._noise(0, 2.4, 4000, (346, 260))
        return self._clip(*np.hstack(parts), (346, 260))

    def _uniform(self, low, high, count=None):
        return self.random.uniform(low, high, count)

    def _place(self, left, right, top, bottom):
        return np.round(self._uniform(left, right) + 1j * self._uniform(top, bottom))

    def _blur(self, deviation, count):
        return self.random.normal(0, deviation, (count, 2)) @ [1, 1j]

    def _circle(self, radius, count):
        return self.random.normal(radius, 0.6, count) * np.exp(1j * self._uniform(0, TAU, count))

    def _noise(self, start, end, hertz, size):
        count = round(hertz * (end - start))
        points = self.random.integers(0, size, (count, 2)) @ [1, 1j]
        return self._uniform(start, end, count), points, self.random.random(count) < 0.5

    def _digit(self):
        events = spiking.read(sorted((self.digits / str(self.label)).iterdir())[self.index])
        return events.t / 1e6, events.x + 1j * events.y, events.p

    def _clip(self, t, points, is_on=None, size=(64, 64)):
        is_on = self.random.random(len(t)) < 0.5 if is_on is None else np.real(is_on)
        t, x, y = np.real(t), np.rint(points.real), np.rint(points.imag)
        rows = np.argsort(t)
        rows = rows[((x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1]))[rows]]
        return spiking.Events(t[rows], x[rows], y[rows], is_on[rows], *size, time_unit="s")


TASKS = [name for name, value in vars(Scene).items() if callable(value) and name[0] != "_"]


def clips_and_labels(task, digits, is_test):
    random = np.random.default_rng([TASKS.index(task), is_test])
    indices = range(CLIPS_PER_CLASS * is_test, CLIPS_PER_CLASS * (is_test + 1))
    labels = range(2 if task == "circling" else 4)
    scenes = [Scene(random, Path(digits), label, index) for label in labels for index in indices]
    return [getattr(scene, task)() for scene in scenes], [scene.label for scene in scenes]
