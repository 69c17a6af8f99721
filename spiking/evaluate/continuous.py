"""Scoring a model's detections in continuous recordings, event by event."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from spiking.data.gaps import segments_by_recording
from spiking.events import Clip

if TYPE_CHECKING:
    from spiking.models import Classifier

_US_PER_HOUR = 3.6e9


class Labelled(NamedTuple):
    start_us: int
    end_us: int
    label: str


class Detected(NamedTuple):
    """`match` is the index of the labelled segment that it found. A false alarm has none."""

    start_us: int
    end_us: int
    label: str
    confidence: float
    decided_us: int
    match: int | None


@dataclass(frozen=True, repr=False)
class Timeline:
    """One recording's labelled segments, and what a model detected in it."""

    recording: str
    start_us: int
    end_us: int
    labelled: list[Labelled]
    detected: list[Detected]

    @property
    def missed(self) -> list[Labelled]:
        found = {one.match for one in self.detected}
        return [one for index, one in enumerate(self.labelled) if index not in found]

    @property
    def delays_us(self) -> list[int]:
        """From the onset to the decision, for each right detection."""
        pairs = ((one.decided_us, one.match) for one in self.detected)
        return [time_us - self.labelled[at].start_us for time_us, at in pairs if at is not None]


@dataclass(frozen=True)
class DetectionScores:
    """By event. A value is None if there is nothing to take it over."""

    precision: float | None
    recall: float | None
    f1: float | None
    false_alarms_per_hour: float
    median_delay_us: float | None

    @classmethod
    def of(cls, timelines: Sequence[Timeline]) -> Self:
        hits = [delay_us for one in timelines for delay_us in one.delays_us]
        detected = sum(len(one.detected) for one in timelines)
        labelled = sum(len(one.labelled) for one in timelines)
        hours = sum(one.end_us - one.start_us for one in timelines) / _US_PER_HOUR
        return cls(
            precision=len(hits) / detected if detected else None,
            recall=len(hits) / labelled if labelled else None,
            f1=2 * len(hits) / (labelled + detected) if labelled or detected else None,
            false_alarms_per_hour=(detected - len(hits)) / hours,
            median_delay_us=float(np.median(hits)) if hits else None,
        )


def timelines(model: "Classifier", clips: Sequence[Clip], labels: np.ndarray) -> Iterator[Timeline]:
    """One for each file of which `clips` are segments. All of the file is searched."""
    for indices in segments_by_recording(clips):
        parts: list[Any] = [clips[index] for index in indices]
        pairs = zip(parts, labels[indices], strict=True)
        labelled = _joined([Labelled(one.start_us, one.end_us, str(label)) for one, label in pairs])
        if len(labelled) == 1 < len(parts):  # one action, cut into equal clips
            continue
        whole = parts[0].uncut()
        start_us, end_us = whole.span
        start_us, end_us = min(start_us, labelled[0].start_us), max(end_us, labelled[-1].end_us)
        gestures = [one for one in labelled if one.label != str(model.background)]
        detected = matched(gestures, model.detect(whole))
        yield Timeline(whole.name, start_us, end_us, gestures, detected)


def matched(labelled: Sequence[Labelled], segments: Sequence[Any]) -> list[Detected]:
    """A detection is right if it overlaps a segment of its class that no earlier one has found."""
    starts, ends = (np.array([one[end] for one in labelled], np.int64) for end in (0, 1))
    reached, found, detected = np.maximum.accumulate(ends), set(), []
    for one in segments:
        near = range(reached.searchsorted(one.start_us, "right"), starts.searchsorted(one.end_us))
        overlaps = {
            at: min(one.end_us, ends[at]) - max(one.start_us, starts[at])
            for at in near
            if at not in found and labelled[at].label == str(one.label) and ends[at] > one.start_us
        }
        found.add(best := max(overlaps, key=overlaps.__getitem__, default=None))
        fields = one.start_us, one.end_us, str(one.label), one.confidence, one.decided_us
        detected.append(Detected(*fields, best))
    return detected


def _joined(spans: Sequence[Labelled]) -> list[Labelled]:
    """Spans of one class that touch are one action."""
    joined = list(spans[:1])
    for one in spans[1:]:
        if one.label == (last := joined[-1]).label and one.start_us <= last.end_us:
            joined[-1] = last._replace(end_us=max(one.end_us, last.end_us))
        else:
            joined.append(one)
    return joined
