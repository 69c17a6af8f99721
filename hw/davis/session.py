"""Models running side by side on one source."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

import numpy as np

from hw.davis.sources import Packet, Source
from spiking.events import Events
from spiking.streaming import Prediction, Stream

PICTURE_US = 40_000

_MAX_PREDICTIONS, _MAX_LATENCIES, _MAX_PACKETS = 64, 4096, 256
_RATE_S = 0.5
# A sliding window that is this far behind skips steps, but predicts at least this often.
_BEHIND_S, _MAX_SKIP_S = 0.1, 1.0
_MIN_SILENCE_S = 0.5


class Result(NamedTuple):
    """A prediction. `latency_s` counts from the arrival of the packet that completed its step."""

    model: str
    prediction: Prediction
    latency_s: float | None = None


@dataclass
class Track:
    """One model's stream and its recent past. `predictions` are numbered from 1."""

    stream: Stream
    predictions: deque[tuple[int, Prediction]] = field(
        default_factory=lambda: deque(maxlen=_MAX_PREDICTIONS)
    )
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_LATENCIES))
    count: int = 0
    predicted_at: float = 0.0

    @property
    def latest(self) -> Prediction | None:
        return self.predictions[-1][1] if self.predictions else None

    def latency_ms(self) -> list[float] | None:
        """The median and the 99th percentile of the recent latencies."""
        latencies = list(self.latencies_s)
        return (1e3 * np.percentile(latencies, (50, 99))).tolist() if latencies else None


class Session:
    """Runs several streams on one source. Iterating yields a `Result` for every prediction.

    Other threads may read its attributes at any time. It takes no lock, so they cannot block it.

    Parameters
    ----------
    streams : mapping of str to Stream
        The result of `model.stream()` for each model, by name.
    source : Source
        The result of `open_source`.

    Examples
    --------
    >>> with open_source("davis") as source:
    ...     for result in Session({"snn": model.stream()}, source):
    ...         print(result.prediction.label)
    """

    def __init__(self, streams: Mapping[str, Stream], source: Source) -> None:
        self.source = source
        self.tracks = {name: Track(stream) for name, stream in streams.items()}
        self.recent: deque[Events] = deque(maxlen=_MAX_PACKETS)
        self.events_per_s = 0.0
        self.start_us: int | None = None

    def __iter__(self) -> Iterator[Result]:
        last_event_at = counted_at = perf_counter()
        counted = end_us = 0
        for packet in self.source:
            events = packet.events
            if events.duration_us:
                self.start_us = events.start_us if self.start_us is None else self.start_us
                yield from self._push(packet)
                last_event_at, end_us = packet.arrived, events.end_us
                self._add_recent(events)
            else:
                yield from self._expire_labels(packet.arrived - last_event_at, end_us)
            if (elapsed := perf_counter() - counted_at) > _RATE_S:
                total = self.source.received + self.source.dropped
                self.events_per_s = (total - counted) / elapsed
                counted, counted_at = total, counted_at + elapsed
        for name, track in self.tracks.items():
            yield from (self._record(name, prediction) for prediction in track.stream.finish())

    def _push(self, packet: Packet) -> Iterator[Result]:
        can_lag = self.source.is_live
        for name, track in self.tracks.items():
            now = perf_counter()
            is_behind = can_lag and now - packet.arrived > _BEHIND_S
            hurry = is_behind and now - track.predicted_at < _MAX_SKIP_S
            if predictions := track.stream.push(packet.events, hurry=hurry):
                track.predicted_at = perf_counter()
                latency_s = track.predicted_at - packet.arrived if can_lag else None
                yield from (self._record(name, one, latency_s) for one in predictions)

    def _add_recent(self, events: Events) -> None:
        if self.recent and events.start_us < self.recent[-1].end_us - 1:  # the clock was reset
            self.recent.clear()
        self.recent.append(events)
        while events.end_us - self.recent[0].end_us >= PICTURE_US:
            self.recent.popleft()

    def _expire_labels(self, silent_s: float, end_us: int) -> Iterator[Result]:
        """A static scene gives no events, so stale labels expire by the computer's clock."""
        if silent_s > _MIN_SILENCE_S:
            self.recent.clear()
        for name, track in self.tracks.items():
            is_stale = silent_s > max(track.stream.window_us / 1e6, _MIN_SILENCE_S)
            if is_stale and track.latest and track.latest.label is not None:
                yield self._record(
                    name, Prediction(end_us, None, 0, (0,) * len(track.stream.classes))
                )

    def _record(self, name: str, prediction: Prediction, latency_s: float | None = None) -> Result:
        track = self.tracks[name]
        track.count += 1
        track.predictions.append((track.count, prediction))
        if latency_s is not None:
            track.latencies_s.append(latency_s)
        return Result(name, prediction, latency_s)
