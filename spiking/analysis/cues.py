"""Features of event counts for the probe, one set for each kind of cue that may tell a class.

Counts are `(clip, height, width, time, polarity)`, and images the same without time.
"""

import math

import numpy as np

from spiking.analysis.probe import Probe

_FRAME_SIDE, _COARSE_SIDE, _COARSE_CELLS = 12, 10, 25
_COURSE_BINS, _BANDS = 12, 24
_TEXTURE_POOLINGS = 1, 2, 4
_TRACE_STEPS = 1, 4
_RHYTHM_RATIO = 15
_PATCH_SIDE, _PATTERNS, _CONTRAST_FLOOR = 11, 192, 0.2
_MOTION_STEPS, _MOTION_PIXELS = 8, 2


def outline_cues(probe: Probe, images: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from the pictures themselves, sharp and blurred."""
    roots = np.sqrt(images)
    return [probe.predictions(blurred(roots, side)) for side in (None, _COARSE_SIDE)]


def shape_cues(probe: Probe, images: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from all that a still picture shows: also place, size and rate."""
    summaries = (probe.discriminating(cue) for cue in (moments(images), _texture(images)))
    return [*outline_cues(probe, images), *map(probe.predictions, summaries)]


def template_cues(probe: Probe, images: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from where the pictures are bright, whatever their contrast."""
    roots = np.sqrt(images)
    roots -= roots.mean((1, 2, 3), keepdims=True)
    pictures = (blurred(roots, side) for side in (None, _COARSE_SIDE))
    return [probe.predictions(_unit(one, 2)) for one in pictures]


def placeless_cues(probe: Probe, images: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from the number of events and from how densely they lie."""
    contrast = np.log((_unit(images, 1) ** 2).sum((1, 2)) + 1e-9)
    summaries = moments(images)[:, :2], _texture(images), contrast
    return [probe.predictions(probe.discriminating(cue)) for cue in summaries]


def local_cues(probe: Probe, images: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from small patterns, wherever they are: their best and mean match."""
    pictures = blurred(np.sqrt(images.sum(3)), overlap=0.5)
    padded = np.pad(pictures, [(0, 0), *[(_PATCH_SIDE // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (_PATCH_SIDE,) * 2, (1, 2))
    chances = pictures.ravel().astype(float) + 1e-12
    chosen = np.random.default_rng(0).choice(len(chances), _PATTERNS, p=chances / chances.sum())
    patterns = windows[np.unravel_index(chosen, pictures.shape)].reshape(_PATTERNS, -1)
    patterns = _unit(patterns - patterns.mean(1, keepdims=True), 2)
    best, mean = np.empty((2, len(images), _PATTERNS), np.float32)
    for index, own in enumerate(windows):
        patches = own.reshape(-1, _PATCH_SIDE**2)
        contrasts = patches.std(1, keepdims=True) * _PATCH_SIDE
        matches = patches @ patterns.T / (contrasts + _CONTRAST_FLOOR * contrasts.max() + 1e-9)
        best[index], mean[index] = matches.max(0), (matches * matches).mean(0)
    return [probe.predictions(probe.discriminating(cue)) for cue in (best, np.sqrt(mean))]


def frame_cue(probe: Probe, counts: np.ndarray) -> np.ndarray:
    """The probe's predictions from what a network with no memory sees: frames in no order."""
    return probe.unordered(np.moveaxis(np.sqrt(blurred(counts, _FRAME_SIDE, overlap=0.5)), 3, 1))


def timing_cues(probe: Probe, counts: np.ndarray) -> list[np.ndarray]:
    """The probe's predictions from how activity changes: its course, order, rhythm and motion."""
    clips, height, width, steps, _ = counts.shape
    side = _COARSE_CELLS // min(height, width, math.isqrt(_COARSE_CELLS))
    cells = np.sqrt(blurred(counts, side, overlap=0.4)).reshape(clips, -1, steps, 2)
    series = cells.swapaxes(2, 3).reshape(clips, -1, steps)
    changes = series - series.mean(2, keepdims=True)
    course = series @ _smoothing(steps, _COURSE_BINS).T
    cues = [course, course.sum(1), _rhythm(changes), *_order(changes)]
    return [probe.predictions(cue) for cue in (*cues, probe.discriminating(_motion(counts)))]


def strongest_rhythms(counts: np.ndarray) -> np.ndarray:
    """Each clip's cycles of its strongest rhythm, or 0 where none stands out from the noise."""
    from scipy.fft import rfft

    power = (np.abs(rfft(counts, axis=3)) ** 2).sum((1, 2, 4))
    power[:, 0] = 0
    # Random event times give a flat spectrum, at the number of events.
    return power.argmax(1) * (power.max(1) > _RHYTHM_RATIO * counts.sum((1, 2, 3, 4)))


def blurred(values: np.ndarray, side: int | None = None, overlap: float = 0.7) -> np.ndarray:
    """`(clip, height, width, ...)` values on a smooth grid of at most `side` cells a side."""
    clips, height, width = values.shape[:3]
    down, across = (_smoothing(size, side or size, overlap) for size in (height, width))
    rows = down @ values.reshape(clips, height, -1)
    cells = across @ rows.reshape(clips * len(down), width, -1)
    return cells.reshape(clips, len(down), len(across), *values.shape[3:])


def moments(images: np.ndarray) -> np.ndarray:
    """The number of events, their polarity, centre, spread and slant."""
    totals = images.sum((1, 2)) + 1
    mass = images.sum(3) / totals.sum(1)[:, None, None]
    y, x = np.indices(mass.shape[1:])
    mean_x, mean_y, xx, yy, xy = (np.tensordot(mass, one, 2) for one in (x, y, x * x, y * y, x * y))
    xx, yy, xy = xx - mean_x**2 + 0.1, yy - mean_y**2 + 0.1, xy - mean_x * mean_y
    rates = np.log(totals.sum(1)), np.log(totals[:, 0] / totals[:, 1])
    slant = (xx - yy) / (xx + yy), 2 * xy / (xx + yy)
    return np.stack([*rates, mean_x, mean_y, np.log(xx + yy), *slant, np.hypot(*slant)], 1)


def _texture(images: np.ndarray) -> np.ndarray:
    """How densely the events lie, at a few scales."""
    mass = _unit(images.sum(3), 1)
    sides = (max(mass.shape[1:]) // pooling or 1 for pooling in _TEXTURE_POOLINGS)
    return np.stack([np.log((blurred(mass, side) ** 2).sum((1, 2)) + 1e-9) for side in sides], 1)


def _smoothing(size: int, cells: int, overlap: float = 0.7) -> np.ndarray:
    """`(cell, size)` Gaussian weights."""
    cells = min(size, cells)
    offsets = (np.arange(size) + 0.5) * cells / size - (np.arange(cells)[:, None] + 0.5)
    return np.exp(-0.5 * (offsets / overlap) ** 2).astype(np.float32)


def _rhythm(changes: np.ndarray) -> np.ndarray:
    """The spectrum of the cells, and of the balance of ON and OFF, in any phase."""
    from scipy.fft import rfft

    spectra = rfft(changes)[..., 1:]
    parts = np.abs(spectra) ** 2, np.abs(spectra[:, ::2] - spectra[:, 1::2]) ** 2
    power = np.stack([part.sum(1) for part in parts], 1)
    return np.sqrt(_unit(power @ _smoothing(power.shape[2], _BANDS).T, 1))


def _order(changes: np.ndarray) -> list[np.ndarray]:
    """Which cells are active before which, and which together, whenever that is."""
    lags = np.subtract.outer(*[np.arange(changes.shape[2])] * 2)
    traces = [np.exp(-np.abs(lags) / tau, dtype=np.float32) * (lags > 0) for tau in _TRACE_STEPS]
    scaled = _unit(changes, 2)
    pairs = np.stack(
        [scaled @ (trace / trace[-1].sum()) @ scaled.swapaxes(1, 2) for trace in traces], 1
    )
    return [pairs - pairs.swapaxes(2, 3), pairs + pairs.swapaxes(2, 3)]


def _motion(counts: np.ndarray) -> np.ndarray:
    """Correlations of nearby pixels a step apart, wherever they are."""
    steps, reach = counts.shape[3], range(-_MOTION_PIXELS, _MOTION_PIXELS + 1)
    first = max(steps - _MOTION_STEPS, 0) // 2
    part = _unit(np.sqrt(counts[:, :, :, first : first + _MOTION_STEPS]), 2)
    before, after = (np.ascontiguousarray(one) for one in (part[..., :-1, :], part[..., 1:, :]))
    found = []
    for axis in (1, 2):
        by_offset = [np.einsum("ijklm,ijklm->i", np.roll(before, by, axis), after) for by in reach]
        for offset in range(1, _MOTION_PIXELS + 1):
            forward, backward = (by_offset[_MOTION_PIXELS + by] for by in (offset, -offset))
            found += [forward - backward, forward + backward]
    return np.stack([*found, by_offset[_MOTION_PIXELS]], 1)


def _unit(values: np.ndarray, order: int) -> np.ndarray:
    lengths = np.linalg.norm(values.reshape(len(values), -1), order, axis=1)
    return values / (lengths + 1e-9).reshape(-1, *[1] * (values.ndim - 1))
