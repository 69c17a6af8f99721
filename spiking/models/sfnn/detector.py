"""The motion symbol detector, which picks the moments at which C1 is read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from spiking.errors import SpikingError
from spiking.models.sfnn.psp import PEAK_SCALE


class Peaks(NamedTuple):
    """Events, by their index in the whole stream, and the detector's voltage at each."""

    indices: np.ndarray
    voltages: np.ndarray


class DetectorState(NamedTuple):
    """The neuron's two traces, and a ring buffer of candidates for the sliding maximum."""

    traces: np.ndarray
    counters: np.ndarray  # events seen, the last one's time, and the ring's head and tail
    candidates: np.ndarray
    candidate_voltages: np.ndarray


@dataclass(frozen=True)
class MotionDetector:
    """A leaky neuron, `V(t) = Σ K(t - tⱼ)` over all events, and a search for its peaks.

    Parameters
    ----------
    search_events : int
        A peak is the earliest maximum of `V` among this many events on each side, so it is detected
        that many events later.
    tau_us : float, default=20000
        The time constant of `K`, in microseconds.
    threshold : float, default=0
        The smallest voltage of a peak.
    """

    search_events: int
    tau_us: float = 20_000
    threshold: float = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.search_events <= 2**26 or self.tau_us <= 0:
            raise SpikingError(f"{self} needs 1 to {2**26:,} search_events and a positive tau_us.")

    def start(self) -> DetectorState:
        capacity = 1 << (2 * int(self.search_events) + 1).bit_length()
        candidates = np.empty(capacity, np.int64)
        return DetectorState(np.zeros(2), np.zeros(4, np.int64), candidates, np.empty(capacity))

    def push(
        self, t: np.ndarray, state: DetectorState | None = None
    ) -> tuple[Peaks, DetectorState]:
        """The peaks that the events at the times `t` confirm. The state is updated in place."""
        state = state or self.start()
        voltages = np.empty(len(t))
        _integrate(np.asarray(t, np.int64), float(self.tau_us), *state[:2], voltages)
        return self._search(voltages, state), state

    def finish(self, state: DetectorState) -> Peaks:
        """The peak, if any, among the last events of a stream that has ended."""
        return self._search(np.full(self.search_events, -np.inf), state)

    def _search(self, voltages: np.ndarray, state: DetectorState) -> Peaks:
        max_peaks = len(voltages) // self.search_events + 1
        indices, heights = np.empty(max_peaks, np.int64), np.empty(max_peaks)
        count = _find_peaks(voltages, self.search_events, *state[1:], indices, heights)
        strong = heights[:count] >= self.threshold
        return Peaks(indices[:count][strong], heights[:count][strong])


@njit(cache=True, nogil=True, error_model="numpy")
def _integrate(
    t: np.ndarray, tau_us: float, traces: np.ndarray, counters: np.ndarray, voltages: np.ndarray
) -> None:
    # V itself is a trace, so that events at one instant, which add nothing to it yet, tie exactly.
    voltage, fast, previous = traces[0], traces[1], counters[1]
    for event in range(len(t)):
        decay = np.exp(min(previous - t[event], 0) / tau_us)
        fast_decay = (decay * decay) ** 2
        voltage = voltage * decay + fast * (decay - fast_decay)
        fast, previous = fast * fast_decay + PEAK_SCALE, t[event]
        voltages[event] = voltage
    traces[0], traces[1], counters[1] = voltage, fast, previous


@njit(cache=True, nogil=True)
def _find_peaks(
    voltages: np.ndarray,
    radius: int,
    counters: np.ndarray,
    candidates: np.ndarray,
    candidate_voltages: np.ndarray,
    indices: np.ndarray,
    heights: np.ndarray,
) -> int:
    """A sliding maximum over a monotonic queue, whose first entry is the window's peak."""
    seen, first, end, mask, count = counters[0], counters[2], counters[3], len(candidates) - 1, 0
    for voltage in voltages:
        while end > first and candidate_voltages[(end - 1) & mask] < voltage:
            end -= 1
        candidates[end & mask], candidate_voltages[end & mask] = seen, voltage
        end += 1
        if candidates[first & mask] < seen - 2 * radius:
            first += 1
        if candidates[first & mask] == seen - radius:
            indices[count], heights[count] = seen - radius, candidate_voltages[first & mask]
            count += 1
        seen += 1
    counters[0], counters[2], counters[3] = seen, first, end
    return count
