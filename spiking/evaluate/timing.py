"""Event rate over time, and the power spectrum of the timestamps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spiking.events import Clip, Events

SPECTRUM_US = 4_000_000
_MAX_HZ = 300
_SPECTRUM_BIN_US = 250
_MIN_RATE_BIN_US = 125
_MAX_RATE_BINS = 256
# Below this frequency, power comes from the scene's motion rather than from a screen or lamp.
_MIN_PEAK_HZ = 45
# Poisson events exceed this multiple of the median power at one frequency in a million.
_MIN_PROMINENCE = 20


def excerpt(clip: Clip, duration_us: int, skip_us: int = 0) -> Iterator[Events]:
    """Yield the chunks of `duration_us` that start `skip_us` into the clip, and read no further."""
    start_us = None
    for chunk in clip.chunks():
        if start_us is None:
            start_us = chunk.start_us + skip_us
        span = np.clip((start_us, start_us + duration_us), chunk.start_us, chunk.end_us)
        if chunk.end_us >= start_us:
            yield chunk.between(*span)
        if chunk.end_us >= start_us + duration_us:
            return


class RateTrace:
    """The cumulative event count at each multiple of `bin_us`, which doubles as the clip grows."""

    def __init__(self) -> None:
        self.bin_us = _MIN_RATE_BIN_US
        self.totals = np.zeros(1, np.int64)
        self._events = self._elapsed_us = 0

    def add(self, chunk: Events) -> None:
        origin_us = chunk.start_us - self._elapsed_us
        self._elapsed_us += chunk.duration_us
        while self._elapsed_us > _MAX_RATE_BINS * self.bin_us:
            self.bin_us, self.totals = 2 * self.bin_us, self.totals[::2]
        edges = np.arange(len(self.totals), self._elapsed_us // self.bin_us + 1) * self.bin_us
        reached = self._events + chunk.t.searchsorted(origin_us + edges)
        self.totals = np.concatenate([self.totals, reached])
        self._events += len(chunk)

    def rates_hz(self, edges_us: np.ndarray) -> np.ndarray:
        """Events per second between `edges_us`; NaN where the clip has ended."""
        own_edges = np.arange(len(self.totals)) * self.bin_us
        totals = np.interp(edges_us, own_edges, self.totals, right=np.nan)
        return np.diff(totals) / np.diff(edges_us) * 1e6


class RateCurve(NamedTuple):
    """Events per second in each time bin, as the mean and deviation over clips."""

    bin_us: int
    mean_hz: list[float]
    deviation_hz: list[float]


def mean_rate(traces: Sequence[RateTrace]) -> RateCurve:
    """Average the clips' event rates, up to the median clip's duration."""
    by_length = sorted(traces, key=lambda trace: trace.bin_us * (len(trace.totals) - 1))
    middle = by_length[len(traces) // 2]
    edges_us = np.arange(len(middle.totals)) * middle.bin_us
    rates = np.array([trace.rates_hz(edges_us) for trace in traces])
    mean, deviation = np.nanmean(rates, axis=0), np.nanstd(rates, axis=0)
    return RateCurve(middle.bin_us, mean.round(2).tolist(), deviation.round(2).tolist())


class Spectrum(NamedTuple):
    """Power at `step_hz`, `2 * step_hz` and so on, normalised so that Poisson events average 1."""

    step_hz: float
    power: list[float]

    @property
    def frequencies_hz(self) -> np.ndarray:
        return np.arange(1, len(self.power) + 1) * self.step_hz

    def line(self) -> tuple[float, float] | None:
        """Find the strongest narrow peak above 45 Hz, as caused by screen refresh or flicker.

        Returns
        -------
        tuple of (float, float), or None
            The frequency in hertz and the power relative to the local median, if there is a peak.
        """
        if not self.power:
            return None
        power, radius = np.array(self.power), max(round(15 / self.step_hz), 8)
        windows = sliding_window_view(np.pad(power, radius, "reflect"), 2 * radius + 1)
        prominence = power / np.maximum(np.median(windows, axis=1), np.log(2))
        is_peak = (prominence > _MIN_PROMINENCE) & (self.frequencies_hz > _MIN_PEAK_HZ)
        if not is_peak.any():
            return None
        strongest = np.argmax(power * is_peak)
        return float(self.frequencies_hz[strongest]), float(prominence[strongest])


def spectrum(clip: Clip) -> Spectrum:
    """Compute the power spectrum of a clip's timestamps, over its first 4 s and up to 300 Hz.

    Parameters
    ----------
    clip : Events or Recording

    Returns
    -------
    Spectrum
        Its `power` is empty if the clip has no events or is shorter than 750 µs.
    """
    parts, origin_us, end_us = [], None, 0
    edges_us = np.arange(0, SPECTRUM_US + 1, _SPECTRUM_BIN_US)
    for chunk in excerpt(clip, SPECTRUM_US):
        origin_us = chunk.start_us if origin_us is None else origin_us
        parts.append(np.diff(chunk.t.searchsorted(origin_us + edges_us)))
        end_us = chunk.end_us - origin_us
    counts = np.sum(parts, axis=0)[: end_us // _SPECTRUM_BIN_US]
    if len(counts) < 3 or not counts.any():
        return Spectrum(1.0, [])
    window = np.hanning(len(counts))
    power = np.abs(np.fft.rfft((counts - counts.mean()) * window)) ** 2
    power /= counts.mean() * (window @ window)
    step_hz = 1e6 / (len(counts) * _SPECTRUM_BIN_US)
    return Spectrum(step_hz, power[1 : int(_MAX_HZ / step_hz) + 1].round(3).tolist())
