"""Small tasks that are unlike N-MNIST. The digits are real recordings, and all else is simulated.

Each task is a method of `Scene`, which makes one clip of the class `label`.
"""

from dataclasses import dataclass, replace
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

    def pinch(self):
        """two fingers that close, open or slide either way, beside a waving arm"""
        u, side = self._uniform(0, 1, 6000), self.random.choice([-1, 1], 6000)
        gap, slide = ((1 - u, 0), (u, 0), (0.5, u - 0.5), (0.5, 0.5 - u))[self.label]
        across = (side * (4 + 14 * gap) + 28 * slide) * np.exp(1j * self.random.normal(0, 0.2))
        fingers = self._place(40, 88, 25, 60) + across + self._blur(2, 6000)
        arm = self._uniform(30, 98) + 8 * np.sin(TAU * (2 * u + self.random.random()))
        arm = arm + 1j * self._uniform(85, 127, 6000) + self._blur(2, 6000)
        points = np.where(self.random.random(6000) < 0.6, fingers, arm)
        return self._clip(u * self._uniform(0.7, 1.5), points, None, (128, 128))

    def beacon(self):
        """a small light anywhere on a noisy 640x480 sensor that blinks one of four codes"""
        lit = np.flatnonzero(
            [int(bit) for bit in ("101011", "110101", "101101", "111001")[self.label]]
        )
        t = (self.random.choice(lit, 1200) + self._uniform(0, 0.8, 1200)) * 0.04
        light = t + self._uniform(0, 0.5), self._place(20, 620, 20, 460) + self._blur(1.5, 1200)
        parts = (*light, self.random.random(1200) < 0.5), self._noise(0, 0.8, 3000, (640, 480))
        return self._clip(*np.hstack(parts), (640, 480))

    def slip(self):
        """a touch that slips one of four ways on 10x10 taxels, in 60 events"""
        u, way = self._uniform(0, 1, 60), 1j**self.label * np.exp(1j * self.random.normal(0, 0.2))
        points = self._place(3, 6, 3, 6) + self._uniform(3, 5) * (u - 0.5) * way
        return self._clip(u * self._uniform(0.3, 0.9), points + self._blur(0.6, 60), None, (10, 10))

    def syllables(self):
        """three glides in one of four orders, at any pitch and pace, on 700 channels"""
        glides = np.array(((1, -1, 0), (-1, 1, 0), (0, 1, -1), (1, 0, -1))[self.label])
        which, u = self.random.integers(0, 3, 6000), self._uniform(0, 1, 6000)
        formants = self.random.choice([150, 330, 480], 6000) + self._uniform(-70, 70)
        channels = formants + 110 * glides[which] * (u - 0.5) + self._blur(18, 6000).real
        voice = (which + 0.85 * u) * self._uniform(0.15, 0.3), channels, np.ones(6000, bool)
        return self._clip(*np.hstack([voice, self._noise(0, 1, 1500, (700, 1))]), (700, 1))

    def lamp(self):
        """a digit anywhere, and a lamp elsewhere that flickers with five times its events"""
        t, points, is_on = self._digit()
        times = self._uniform(0, 0.3, 20_000)
        lamp = times, 300 + 40j + self._blur(5, 20_000), (100 * times) % 1 < 0.5
        digit = t, points + self._place(10, 230, 60, 215), is_on
        return self._clip(*np.hstack([digit, lamp]), (346, 260))

    def storm(self):
        """digits under noise of up to ten times their events"""
        noise = self._noise(0, 0.3, self._uniform(10_000, 130_000), (34, 34))
        return self._clip(*np.hstack([self._digit(), noise]), (34, 34))

    def lanes(self):
        """one of two digits, on the left or the right of a 640x480 sensor"""
        t, points, is_on = replace(self, label=3 + self.label % 2)._digit()
        left = (20, 400)[self.label // 2]
        return self._clip(t, points + self._place(left, left + 180, 20, 420), is_on, (640, 480))

    def tilt(self):
        """the digit 7, tilted in steps of 25°, at any size"""
        t, points, is_on = replace(self, label=7)._digit()
        turn = self._uniform(1.5, 3) * np.exp(1j * np.radians(25 * self.label))
        points = self._place(50, 78, 50, 78) + (points + self._blur(0.3, len(t)) - 17 - 17j) * turn
        return self._clip(t, points, is_on, (128, 128))

    def shot(self):
        """a pellet that crosses the sensor in 2 ms, at one of four slopes, within 100 ms"""
        u = self._uniform(0, 1, 900)
        path = self._place(0, 40, 90, 150) + 280 * u * np.exp(0.15j * (self.label - 1.5))
        pellet = self._uniform(0.01, 0.09) + 0.002 * u, path + self._blur(1, 900), u * 50 % 1 < 0.5
        return self._clip(*np.hstack([pellet, self._noise(0, 0.1, 8000, (320, 240))]), (320, 240))

    def breathing(self):
        """40 s of an edge that rises and falls 8 to 27 times a minute"""
        t = self._uniform(0, 40, 30_000)
        phase = TAU * (
            8 * 1.5**self.label * self._uniform(0.92, 1.08) * t / 60 + self.random.random()
        )
        moves = self.random.random(len(t)) < abs(np.cos(phase))
        edge = self._place(40, 88, 40, 88) + self._uniform(-25, 25, len(t)) + 3j * np.sin(phase)
        points = edge + self._blur(0.7, len(t))
        return self._clip(t[moves], points[moves], np.cos(phase[moves]) > 0, (128, 128))

    def clutter(self):
        """a digit among six moving strokes"""
        t, points, is_on = self._digit()
        which, times = self.random.integers(0, 6, 3000), self._uniform(0, 0.3, 3000)
        starts, ways = 48 + 48j + self._blur(25, 6), np.exp(1j * self._uniform(0, TAU, 6))
        strokes = starts[which] + ways[which] * (self._uniform(-9, 9, 3000) + 20j * times)
        digit = t, points + self._place(10, 52, 10, 52), is_on
        return self._clip(*np.hstack([digit, (times, strokes, which % 2)]), (96, 96))

    def texture(self):
        """stripes 5 to 11 pixels apart that drift any way over the whole sensor"""
        t, points, _ = self._noise(0, 0.1, 1_200_000, (240, 180))
        along = (points * np.exp(1j * self._uniform(0, TAU))).real - 30 * t
        phase = (along / (5 * 1.3**self.label) + self.random.random()) % 1
        edges = phase % 0.5 < 0.1
        return self._clip(t[edges], points[edges], phase[edges] < 0.5, (240, 180))

    def hands(self):
        """two clock hands 40° to 160° apart, turned any way, anywhere"""
        ways = np.exp(1j * (self._uniform(0, TAU) + np.radians([0, 40 + 40 * self.label])))
        points = self._uniform(0, self._uniform(18, 30), 2500) * self.random.choice(ways, 2500)
        points += self._place(40, 600, 40, 440) + self._blur(0.8, 2500)
        return self._clip(self._uniform(0, 0.15, 2500), points, None, (640, 480))

    def waving(self):
        """a hand that waves along one of four lines for seconds, beside a restless body"""
        t, body = self._uniform(0, self._uniform(2, 4), 15_000), self._place(130, 210, 140, 170)
        swing = self._uniform(18, 32) * np.sin(
            TAU * (self._uniform(1, 2.5) * t + self.random.random())
        )
        line = np.exp(1j * (TAU / 8 * self.label + self.random.normal(0, 0.1)))
        hand = body + self.random.choice([-70, 70]) - 60j + swing * line + self._circle(9, len(t))
        points = np.where(self.random.random(len(t)) < 0.6, hand, body + self._circle(50, len(t)))
        return self._clip(t, points, None, (346, 260))

    def typing(self):
        """three of 32 keys in one of four orders, with pauses of any length"""
        keys = np.array(((5, 16, 27), (27, 16, 5), (16, 5, 27), (5, 27, 16))[self.label])
        which, onsets = self.random.integers(0, 3, 90), np.cumsum(self._uniform(0.08, 0.6, 3))
        t = onsets[which] + self._uniform(0, 0.05, 90)
        presses = t, keys[which] + self._blur(0.7, 90).real, self.random.random(90) < 0.5
        return self._clip(*np.hstack([presses, self._noise(0, 2, 8, (32, 1))]), (32, 1))

    def dashes(self):
        """a ring of 3, 4, 6 or 9 dashes, of any size, turned any way"""
        count = (3, 4, 6, 9)[self.label]
        angles = (self.random.integers(0, count, 3000) + self._uniform(0, 0.5, 3000)) / count
        ring = self._uniform(14, 28) * np.exp(1j * TAU * (angles + self.random.random()))
        points = self._place(35, 205, 35, 145) + ring + self._blur(0.6, 3000)
        return self._clip(self._uniform(0, 0.1, 3000), points, None, (240, 180))

    def falling(self):
        """a ball that falls at speeds 1.35 times apart, at any time in a second"""
        u = self._uniform(0, 1, 3000)
        seconds = 0.3 / 1.35**self.label * self._uniform(0.95, 1.05)
        ball = self._place(15, 113, 0, 0) + 128j * u + self._circle(self._uniform(4, 8), 3000)
        fall = self._uniform(0, 0.7) + seconds * u, ball, self.random.random(3000) < 0.5
        return self._clip(*np.hstack([fall, self._noise(0, 1, 1000, (128, 128))]), (128, 128))

    def phases(self):
        """two lights at 25 Hz, 0° to 270° out of step"""
        t, second = self._uniform(0, 0.5, 10_000), self.random.integers(0, 2, 10_000)
        is_lit = (25 * t + self.random.random() + second * self.label / 4) % 1 < 0.4
        points = self._place(15, 25, 20, 44) + 24 * second + self._blur(2, 10_000)
        return self._clip(t[is_lit], points[is_lit])

    def worn(self):
        """digits with dead rows, and other hot pixels in each clip"""
        t, points, is_on = self._digit()
        alive = ~np.isin(points.imag, self.random.choice(34, 5))
        pixels = self.random.choice(self._noise(0, 1, 12, (34, 34))[1], 9000)
        hot = self._uniform(0, 0.3, 9000), pixels, np.ones(9000, bool)
        return self._clip(*np.hstack([(t[alive], points[alive], is_on[alive]), hot]), (34, 34))

    def mirrors(self):
        """the digit 2 as it is, mirrored, with its polarity swapped, or backwards in time"""
        t, points, is_on = replace(self, label=2)._digit()
        points = 33 - points.conj() if self.label == 1 else points
        t = t.max() - t if self.label == 3 else t
        return self._clip(t, points, is_on ^ (self.label == 2), (34, 34))

    def beats(self):
        """a screen whose 60 Hz flicker swells 2 to 9 times a second"""
        t, phase = self._uniform(0, 1.5, 30_000), self.random.random()
        swell = (1 + np.sin(TAU * ((2, 3.3, 5.5, 9)[self.label] * t + phase))) / 2
        t = t[(self.random.random(len(t)) < swell) & (60 * t % 1 < 0.5)]
        corner = self._place(10, 150, 10, 110)
        points = corner + self._uniform(0, 70, len(t)) + 1j * self._uniform(0, 50, len(t))
        return self._clip(t, points, 60 * t % 1 < 0.25, (240, 180))

    def writing(self):
        """a pen tip that draws Z, N, U or C, of any size, anywhere, in seconds"""
        corners = ((0, 1, 1j, 1 + 1j), (1j, 0, 1 + 1j, 1), (0, 1j, 1 + 1j, 1), (1, 0, 1j, 1 + 1j))
        u, stroke = self._uniform(0, 3, 4000), corners[self.label] + self._blur(0.07, 4)
        points = self._place(20, 1000, 20, 450) + self._uniform(80, 240) * np.interp(
            u, range(4), stroke
        )
        pen = (
            self._uniform(0, 1) + u * self._uniform(0.3, 0.9),
            points + self._blur(2, 4000),
            u * 99 % 1 < 0.5,
        )
        return self._clip(*np.hstack([pen, self._noise(0, 4, 1500, (1280, 720))]), (1280, 720))

    def traffic(self):
        """a short or a long vehicle that passes either way"""
        t, length = self._uniform(0, 2, 20_000), (30, 60)[self.label // 2] * self._uniform(0.9, 1.1)
        is_front = self.random.random(len(t)) < 0.5
        along = self._uniform(170, 260) * t - self._uniform(0, 60) - length * ~is_front
        across = self._uniform(60, 120) + self._uniform(0, 20, len(t))
        points = (along, 303 - along)[self.label % 2] + 1j * across + self._blur(0.8, len(t))
        return self._clip(t, points, is_front, (304, 240))

    def clicks(self):
        """clicks that reach two ears of 16 channels up to 3 ms apart"""
        ear, onsets = self.random.integers(0, 2, 400), self._uniform(0.005, 0.09, 5)
        t = self.random.choice(onsets, 400) + ear * 0.002 * (self.label - 1.5)
        points = self._uniform(0, 15, 400) + 1j * ear
        return self._clip(t + self.random.exponential(0.0005, 400), points, None, (16, 2))

    def grip(self):
        """a flat, round, edged or double contact anywhere on 16x16 taxels"""
        across, is_on = self._uniform(-3, 3, 150), self.random.random(150) < 0.5
        shapes = (
            across + 1j * self._uniform(-3, 3, 150),
            self._circle(2.5, 150),
            across,
            2.5 * np.sign(across),
        )
        points = self._place(5, 10, 5, 10) + shapes[self.label] * np.exp(1j * self._uniform(0, TAU))
        t = self._uniform(0, 0.05, 150) + ~is_on * self._uniform(0.3, 1.2)
        return self._clip(t, points + self._blur(0.4, 150), is_on, (16, 16))

    def distance(self):
        """a digit of 30 to 150 pixels anywhere on a 640x480 sensor"""
        t, points, is_on = self._digit()
        points = (points + self._blur(0.3, len(t))) * 5 ** self.random.random() * 0.9
        return self._clip(t, points + self._place(0, 480, 0, 320), is_on, (640, 480))

    def pace(self):
        """digits that are shown for 0.1 to 1.2 s"""
        t, points, is_on = self._digit()
        return self._clip(t * 12 ** self.random.random() / 3, points, is_on, (34, 34))

    def flashes(self):
        """digits between which the whole scene flashes"""
        t, points, is_on = self._digit()
        starts = self._uniform(0, 1.5, 3)
        flashes = (self._noise(start, start + 0.01, 200_000, (34, 34)) for start in starts)
        return self._clip(
            *np.hstack([(t + self._uniform(0, 1.2), points, is_on), *flashes]), (34, 34)
        )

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
