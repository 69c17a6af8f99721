"""Describing a data set in one pass, which also checks that every clip can be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from spiking.analysis.pictures import (
    event_counts,
    is_one_dimensional,
    picture,
    png_uri,
    raster_counts,
)
from spiking.data import Dataset
from spiking.data.copies import EventDigest
from spiking.evaluate.statistics import Statistics, StatisticsAccumulator
from spiking.evaluate.timing import (
    SPECTRUM_US,
    RateCurve,
    RateTrace,
    Spectrum,
    excerpt,
    mean_rate,
    spectrum,
)
from spiking.events import Clip, Events, Sensor, common_sensor
from spiking.transforms.refresh import remove_refresh
from spiking.utils.formatting import natural_order
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

SAMPLE_US = 100_000
_MAX_EVENTS_TO_RETIME = 4_000_000
_SAMPLES_PER_CLASS = 12
_MAX_SAMPLES = 120
_SAMPLE_SIDE = 128
# A sample with fewer events is too sparse to see at full size, so it is pooled to half the side.
_EVENTS_FOR_FULL_SIDE = 8000


class Scan(NamedTuple):
    """The result of reading one clip. `digest` hashes its events regardless of their clock."""

    statistics: Statistics
    rate: RateTrace
    digest: str
    first_event_us: int
    start_us: int

    @property
    def identity(self) -> str:
        """Identifies the events, their timestamps and the span."""
        return f"{self.digest} {self.first_event_us} {self.start_us} {self.statistics.duration_us}"


def scan(clip: Clip) -> Scan:
    accumulator, rate, digest, start_us = StatisticsAccumulator(), RateTrace(), EventDigest(), None
    for chunk in clip.chunks():
        start_us = chunk.start_us if start_us is None else start_us
        accumulator.add(chunk)
        rate.add(chunk)
        digest.add(chunk)
    return Scan(accumulator.statistics(), rate, digest.text(), digest.first_us, start_us or 0)


def scan_all(clips: Sequence[Clip]) -> list[Scan]:
    return list(track(parallel_map(scan, clips), "Reading", len(clips)))


@dataclass(frozen=True)
class Summary:
    """A set of clips: their count, the mean and deviation of each statistic, and the event rate."""

    clips: int
    mean: dict[str, float]
    deviation: dict[str, float]
    rate: RateCurve
    samples: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, scans: Sequence[Scan], samples: Sequence[str] = ()) -> "Summary":
        values = np.array([scanned.statistics for scanned in scans], float)
        mean, deviation = (
            dict(zip(Statistics._fields, column.tolist(), strict=True))
            for column in (values.mean(axis=0), values.std(axis=0))
        )
        rate = mean_rate([scanned.rate for scanned in scans])
        return cls(len(scans), mean, deviation, rate, list(samples))


@dataclass(frozen=True)
class Refresh:
    """One clip's spectrum and event rate, as recorded and after `remove_refresh`."""

    clip: str
    spectra: tuple[Spectrum, Spectrum]
    rates: tuple[RateCurve, RateCurve]

    @classmethod
    def of(cls, clip: Clip, name: str) -> "Refresh":
        chunks, remaining = [], _MAX_EVENTS_TO_RETIME
        for chunk in excerpt(clip, SPECTRUM_US):
            if len(chunk) > remaining:
                chunks.append(chunk.between(chunk.start_us, int(chunk.t[remaining])))
                break
            chunks.append(chunk)
            remaining -= len(chunk)
        recorded = Events.join(chunks)
        retimed = remove_refresh(recorded)
        # Half a second is short enough for the bins to resolve the refresh period.
        before, after = (
            mean_rate([scan(Events.join(excerpt(events, 500_000))).rate])
            for events in (recorded, retimed)
        )
        return cls(name, (spectrum(recorded), spectrum(retimed)), (before, after))


@dataclass(frozen=True)
class Survey:
    """Statistics of a data set. Each class's `samples` are PNG data URIs of random clips."""

    name: str
    simulated: bool
    sensor: Sensor
    subjects: int | None
    overall: Summary
    classes: dict[str, Summary]
    refresh: Refresh


def survey(data: Dataset, *, seed: int = 0, scans: Sequence[Scan] | None = None) -> Survey:
    """Compute a data set's statistics, event rates, spectrum and sample images.

    Parameters
    ----------
    data : Dataset
    seed : int
        Seeds the choice of sample clips.
    scans : sequence of Scan, optional
        The result of `scan_all(data.recordings)`, to avoid reading the data again.

    Returns
    -------
    Survey
        `overall` summarises all clips, and `classes[name]` those of one class.

    Examples
    --------
    >>> survey(spiking.dataset("digits")).classes["3"].mean["on_events"]
    """
    sensor = common_sensor(data.recordings)
    scans = scan_all(data.recordings) if scans is None else scans
    names, targets = np.unique(data.labels, return_inverse=True)
    per_class = int(np.clip(_MAX_SAMPLES // len(names), 1, _SAMPLES_PER_CLASS))
    random = np.random.default_rng(seed)
    overall = Summary.of(scans)
    events = overall.mean["events"] * SAMPLE_US / max(overall.mean["duration_us"], SAMPLE_US)
    side = _SAMPLE_SIDE if events >= _EVENTS_FOR_FULL_SIDE else _SAMPLE_SIDE // 2
    classes = {}
    for target in natural_order(names.tolist()):
        members = np.flatnonzero(targets == target).tolist()
        samples = [
            sample_image(data.recordings[member], scans[member], sensor, side)
            for member in random.permutation(members)[:per_class]
        ]
        classes[str(names[target])] = Summary.of([scans[member] for member in members], samples)
    by_events = np.argsort([scanned.statistics.events for scanned in scans], kind="stable")
    median_clip = data.recordings[by_events[len(scans) // 2]]
    subjects = None if data.subjects is None else len(set(data.subjects))
    refresh = Refresh.of(median_clip, "/".join(Path(str(median_clip)).parts[-2:]))
    return Survey(data.name, data.simulated, sensor, subjects, overall, classes, refresh)


def sample_image(clip: Clip, scanned: Scan, sensor: Sensor, side: int) -> str:
    """Render the busiest 100 ms, since the start may be empty, or a 1-D sensor's whole raster."""
    if is_one_dimensional(sensor):
        span_us = scanned.start_us, scanned.start_us + scanned.statistics.duration_us
        raster = picture(raster_counts(clip.chunks(), sensor, span_us, side, side))
        return png_uri(raster.resize((side, side), Image.Resampling.NEAREST))
    rate = scanned.rate
    bins = max(SAMPLE_US // rate.bin_us, 1)
    counts = rate.totals[bins:] - rate.totals[:-bins]
    offset_us = int(counts.argmax()) * rate.bin_us if len(counts) else 0
    chunks = excerpt(clip, SAMPLE_US, offset_us)
    return png_uri(picture(event_counts(chunks, sensor, side)))
