"""Cutting the idle time out of a clip."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spiking.events import Events

# A bin is active above the idle rate by this fraction of the peak, and by this many deviations.
_PEAK_FRACTION, _DEVIATIONS = 0.1, 4
_IDLE_FRACTION = 0.25
_PEAK_RANK = 3

Span = tuple[int, int]


class EventRate(NamedTuple):
    """A clip's events in bins of `bin_us`. Only the `bins` that hold events are listed."""

    bins: np.ndarray
    counts: np.ndarray
    bin_us: int
    start_us: int
    end_us: int

    @classmethod
    def of(cls, chunks: Iterable[Events], bin_us: int) -> "EventRate":
        bins, counts, spans = [], [], []
        for chunk in chunks:
            spans.append((chunk.start_us, chunk.end_us))
            indices = (chunk.t - spans[0][0]) // bin_us
            firsts = np.flatnonzero(np.diff(indices, prepend=-1))
            bins.append(indices[firsts])
            counts.append(np.diff(firsts, append=len(indices)))
        filled, positions = np.unique(np.concatenate(bins), return_inverse=True)
        totals = np.bincount(positions, np.concatenate(counts))
        return cls(filled, totals, bin_us, spans[0][0], spans[-1][1])

    @property
    def peak(self) -> float:
        """The count of one of the busiest bins. The very busiest may be a flash."""
        return float(np.sort(self.counts)[-_PEAK_RANK:][0]) if len(self.counts) else 0.0

    def active_spans(self, pause_us: int, usual_peak: float = math.inf) -> list[Span]:
        """The times at which the rate stands out from the idle rate, joined over short pauses.

        A clip with a steady rate has none. `usual_peak` keeps a long burst from hiding the action.
        """
        empty = max((self.end_us - self.start_us) // self.bin_us - len(self.bins), 0)
        lowest = 0 if empty else self.counts.min(initial=self.peak)
        ceiling = lowest + _IDLE_FRACTION * min(self.peak - lowest, usual_peak)
        quiet = np.sort(self.counts[self.counts <= ceiling])
        middle = (len(quiet) + empty) // 2 - empty
        idle = quiet[middle] if 0 <= middle < len(quiet) else 0
        rise = min(self.peak - idle, usual_peak)
        is_active = self.counts - idle > max(_PEAK_FRACTION * rise, _DEVIATIONS * math.sqrt(idle))
        if rise < idle / 2 or not is_active.any():
            return []
        bins, excess = self.bins[is_active], self.counts[is_active] - idle
        firsts = np.flatnonzero(np.diff(bins, prepend=-np.inf) > 1 + pause_us / self.bin_us)
        starts, ends = bins[firsts], np.maximum.reduceat(bins, firsts) + 1
        sizes = np.add.reduceat(excess, firsts)
        is_action = sizes >= min(2 * rise, sizes.max())
        edges = self.start_us + self.bin_us * np.stack([starts, ends], 1)[is_action]
        return [(start, min(end, self.end_us)) for start, end in edges.tolist()]


@dataclass(frozen=True)
class IdleTrim:
    """Keeps only the action of a clip that is longer than the training clips' actions.

    Parameters
    ----------
    longest_us : int
        A clip up to this long is left as it is. A longer pause is shortened.
    bin_us : int
        The resolution at which the event rate is measured.
    peak : int
        The events in a busy bin of a training clip.
    lead_us, tail_us : int
        The idle time that is kept before and after the action.
    """

    longest_us: int
    bin_us: int
    peak: int
    lead_us: int = 0
    tail_us: int = 0

    def __call__(self, chunks: Iterable[Events], again: Iterable[Events]) -> Iterator[Events]:
        """The chunks of the trimmed clip, from two passes over its chunks."""
        if not (spans := self._kept_spans(EventRate.of(chunks, self.bin_us))):
            yield from again
            return
        # After a pause, time resumes as if the pause had been a bin long.
        lengths = [end - start + self.bin_us for start, end in spans]
        moved_starts = (spans[0][0] + np.cumsum([0, *lengths])).tolist()
        at, reached_us = 0, spans[0][0]
        for chunk in again:
            while at < len(spans) and spans[at][0] < chunk.end_us:
                start, end = spans[at]
                part = chunk.between(max(start, chunk.start_us), min(end, chunk.end_us))
                shift = moved_starts[at] - start
                span = reached_us, (reached_us := part.end_us + shift)
                yield Events.trusted(part.t + shift, part.x, part.y, part.p, part.sensor, *span)
                if end > chunk.end_us:
                    break
                at += 1

    def _kept_spans(self, rate: EventRate) -> list[Span]:
        if rate.end_us - rate.start_us <= self.longest_us:
            return []
        pause_us = max(self.longest_us, self.lead_us + self.tail_us)
        return [
            (max(start - self.lead_us, rate.start_us), min(end + self.tail_us, rate.end_us))
            for start, end in rate.active_spans(pause_us, self.peak)
        ]
