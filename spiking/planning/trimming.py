"""Measuring the action within the training clips, and the idle time around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spiking.events import Events
from spiking.planning.scales import window_us
from spiking.transforms.idle import EventRate, IdleTrim

_BINS_PER_ACTION = 16
# The action's length sets the bins that measure it, so the search starts from these fractions.
_FIRST_GUESSES, _ROUNDS = (1 / 8, 1 / 128), 4
_SEARCH_CLIPS = 32
_LONGEST_MARGIN = 1.1


class Actions(NamedTuple):
    """For each clip, the idle time before its action, the action's length and the time after."""

    leads_us: np.ndarray
    lengths_us: np.ndarray
    tails_us: np.ndarray
    bin_us: int
    peak: int

    @classmethod
    def of(cls, clips: Sequence[Events]) -> "Actions":
        whole_us = float(np.median([clip.duration_us for clip in clips]))
        few, found = clips[:: math.ceil(len(clips) / _SEARCH_CLIPS)], []
        for fraction in _FIRST_GUESSES:
            guess_us = fraction * whole_us
            for _ in range(_ROUNDS):
                guess_us = cls._measured(few, guess_us).median_us
            found.append(guess_us)
        return cls._measured(clips, min(found))

    @classmethod
    def _measured(cls, clips: Sequence[Events], guess_us: float) -> "Actions":
        bin_us, rows = rounded(guess_us / _BINS_PER_ACTION), []
        for clip in clips:
            rate = EventRate.of([clip], bin_us)
            spans = rate.active_spans(int(guess_us)) or [(clip.start_us, clip.end_us)]
            length = sum(end - start for start, end in spans)
            rows.append(
                (spans[0][0] - clip.start_us, length, clip.end_us - spans[-1][1], rate.peak)
            )
        leads, lengths, tails, peaks = np.transpose(rows)
        return cls(leads, lengths, tails, bin_us, rounded(np.median(peaks)))

    @property
    def median_us(self) -> float:
        return float(np.median(self.lengths_us))

    def tight_trim(self) -> IdleTrim:
        """One that leaves only the action."""
        longest_us, margin_us = (
            rounded(_LONGEST_MARGIN * window_us(self.lengths_us)),
            self.bin_us // 2,
        )
        return IdleTrim(longest_us, self.bin_us, self.peak, margin_us, margin_us)

    def loose_trim(self, durations_us: np.ndarray) -> IdleTrim:
        """One that leaves the training clips alone, and makes longer clips like them."""
        lead_us, tail_us = (
            round(np.median(idle) / self.bin_us) * self.bin_us
            for idle in (self.leads_us, self.tails_us)
        )
        longest_us = rounded(_LONGEST_MARGIN * window_us(durations_us))
        return IdleTrim(longest_us, self.bin_us, self.peak, lead_us, tail_us)


def rounded(value: float) -> int:
    """Rounded up to one of eight values an octave, so that folds tend to share cached encodings."""
    return math.ceil(2 ** (math.ceil(8 * math.log2(max(value, 1))) / 8))
