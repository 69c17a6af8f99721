"""SPA's decision layer: copies of a neuron per class, trained on their peaks in each segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from spiking.errors import SpikingError
from spiking.utils.parallel import parallel_map
from spiking.utils.simd import LANES, aligned_zeros, load, maximum, splat, store, where

_PEAK_SCALE = 2.0  # the authors round V₀
_TEMPOTRON_WEIGHT = 0.1
# While every voltage falls, all peaks are at a segment's start. Advancing by single spikes would
# then take quadratic time, so a segment always advances by at least an eighth.
_MIN_ADVANCE_DIVISOR = 8


class Trains(NamedTuple):
    """Spike trains, end to end, with the slow trace's decay since the spike before."""

    addresses: np.ndarray
    decays: np.ndarray
    segment_ends: np.ndarray  # for each spike, how many of its train lie no more than tau later
    offsets: np.ndarray


class DecisionState(NamedTuple):
    """Each neuron's two traces, spike count and peak voltage, and the last input's time."""

    values: np.ndarray
    classes: int
    last_us: int = -(2**62)

    @property
    def counts(self) -> np.ndarray:
        """`(copy, class)` output spikes so far."""
        return self.values[2, :, : self.classes]

    @property
    def peaks(self) -> np.ndarray:
        """`(copy, class)` highest voltages so far."""
        return self.values[3, :, : self.classes]


class DecisionLayer:
    """SPA's decision neurons, with `V(t) = Σ wᵢ K(t - tᵢ)` sampled at the input spikes.

    A neuron fires at 1, which clears both of its traces.

    Parameters
    ----------
    weights : array of shape (copy, class, input)
        The initial weights of each copy of each class's neuron.
    tau_us : float
        The membrane time constant, in microseconds.
    """

    def __init__(self, weights: np.ndarray, tau_us: float) -> None:
        copies, self.classes, inputs = weights.shape
        self.tau_us = tau_us
        self._weights = aligned_zeros((copies, inputs, -(-self.classes // LANES) * LANES))
        self._weights[..., : self.classes] = weights.transpose(0, 2, 1)

    @property
    def weights(self) -> np.ndarray:
        return self._weights[..., : self.classes].transpose(0, 2, 1)

    def push(
        self, addresses: np.ndarray, times_us: np.ndarray, state: DecisionState | None = None
    ) -> DecisionState:
        """The state after more input spikes. Its arrays are updated in place."""
        if state is None:
            state = DecisionState(aligned_zeros((4, *self._weights.shape[::2])), self.classes)
        if not len(addresses):
            return state
        decays = self._decays(times_us, state.last_us)
        _integrate(self._weights, self._checked(addresses, times_us), decays, *state.values)
        return state._replace(last_us=int(times_us[-1]))

    def prepare(self, spikes: Sequence[tuple[np.ndarray, np.ndarray]]) -> Trains:
        """Each clip's `(addresses, times_us)`, in the form that `train` takes."""
        offsets = np.cumsum([0, *(len(times) for _, times in spikes)])
        numbers = np.empty((2, offsets[-1]), np.int32)
        trains = Trains(numbers[0], np.empty(offsets[-1], np.float32), numbers[1], offsets)
        for (addresses, times), start, end in zip(spikes, offsets, offsets[1:], strict=False):
            trains.addresses[start:end] = self._checked(addresses, times)
            trains.decays[start:end] = self._decays(times, -(2**62))
            trains.segment_ends[start:end] = times.searchsorted(times + int(self.tau_us), "right")
        return trains

    def train(
        self, trains: Trains, targets: np.ndarray, learning_rate: float, order: np.ndarray
    ) -> tuple[float, float]:
        """One epoch. Returns the mean loss of a segment, and the fraction of correct segments.

        In a segment of length tau, each class's peak `v` gives `f = ln(1 + exp v)`, and the loss
        is `-ln(f_label / Σ f)`. The step is 0.9 of its gradient plus 0.1 of a tempotron's.
        """
        clips = len(trains.offsets) - 1
        if len(targets) != clips or not np.array_equal(np.sort(order), np.arange(clips)):
            raise SpikingError(f"Each of the {clips} trains needs a target and a place in order.")
        longest, labels = int(np.diff(trains.offsets).max()), np.asarray(targets, np.int64)

        def run(weights: np.ndarray) -> tuple[float, int, int]:
            voltages = aligned_zeros((longest, weights.shape[1]))
            settings = self.classes, float(learning_rate)
            return _train(weights, *trains, labels, order, *settings, voltages)

        loss, correct, segments = np.sum(list(parallel_map(run, self._weights)), axis=0).tolist()
        return loss / max(segments, 1), correct / max(segments, 1)

    def _decays(self, times_us: np.ndarray, last_us: int) -> np.ndarray:
        return np.exp(np.diff(times_us, prepend=last_us) / -self.tau_us).astype(np.float32)

    def _checked(self, addresses: np.ndarray, times_us: np.ndarray) -> np.ndarray:
        inputs = self._weights.shape[1]
        if len(addresses) != len(times_us) or not ((addresses >= 0) & (addresses < inputs)).all():
            raise SpikingError(f"Each spike needs a time, and an address from 0 to {inputs - 1}.")
        return np.ascontiguousarray(addresses, np.int32)


@njit(cache=True, nogil=True)
def _integrate(
    weights: np.ndarray,
    addresses: np.ndarray,
    decays: np.ndarray,
    slow_traces: np.ndarray,
    fast_traces: np.ndarray,
    counts: np.ndarray,
    peaks: np.ndarray,
) -> None:
    copies, inputs, stride = weights.shape
    zero, one = splat(0), splat(1)
    for index in range(len(addresses)):
        decay = splat(decays[index])
        fast_decay = (decay * decay) * (decay * decay)
        for copy in range(copies):
            for block in range(0, stride, LANES):
                offset = copy * stride + block
                slow = load(slow_traces, offset) * decay
                fast = load(fast_traces, offset) * fast_decay
                voltage = splat(_PEAK_SCALE) * (slow - fast)
                fires = voltage >= one
                weight = load(weights, (copy * inputs + addresses[index]) * stride + block)
                store(slow_traces, offset, where(fires, zero, slow) + weight)
                store(fast_traces, offset, where(fires, zero, fast) + weight)
                store(counts, offset, load(counts, offset) + where(fires, one, zero))
                store(peaks, offset, maximum(load(peaks, offset), voltage))


@njit(cache=True, nogil=True)
def _train(
    weights: np.ndarray,
    addresses: np.ndarray,
    decays: np.ndarray,
    segment_ends: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    classes: int,
    rate: float,
    voltages: np.ndarray,
) -> tuple[float, int, int]:
    """One copy's epoch. Returns the summed loss, the correct segments, and all segments."""
    stride = weights.shape[1]
    peaks, peak_spikes = np.empty(stride, np.float32), np.empty(stride, np.float32)
    steps, loss, correct, segments = np.zeros(stride, np.float32), 0.0, 0, 0
    for clip in order:
        rows = slice(offsets[clip], offsets[clip + 1])
        clip_addresses, clip_decays, ends = addresses[rows], decays[rows], segment_ends[rows]
        _fill_voltages(weights, clip_addresses, clip_decays, voltages)
        start = 0
        while start < len(ends):
            _find_peaks(voltages, start, ends[start], peaks, peak_spikes)
            loss += _fill_steps(peaks[:classes], targets[clip], rate, steps)
            latest, winner = 0, 0
            for neuron in range(classes):
                latest = max(latest, int(peak_spikes[neuron]))
                winner = neuron if peaks[neuron] > peaks[winner] else winner
            _update_weights(
                weights, clip_addresses[start:], clip_decays[start:], latest, peak_spikes, steps
            )
            correct, segments = correct + (winner == targets[clip]), segments + 1
            start += max(latest, (ends[start] - start) // _MIN_ADVANCE_DIVISOR) + 1
    return loss, correct, segments


@njit(cache=True, nogil=True)
def _fill_voltages(
    weights: np.ndarray, addresses: np.ndarray, decays: np.ndarray, voltages: np.ndarray
) -> None:
    stride = weights.shape[1]
    for block in range(0, stride, LANES):
        slow = fast = splat(0)
        for index in range(len(addresses)):
            decay = splat(decays[index])
            slow, fast = slow * decay, fast * ((decay * decay) * (decay * decay))
            store(voltages, index * stride + block, splat(_PEAK_SCALE) * (slow - fast))
            weight = load(weights, addresses[index] * stride + block)
            slow, fast = slow + weight, fast + weight


@njit(cache=True, nogil=True)
def _find_peaks(
    voltages: np.ndarray, start: int, end: int, peaks: np.ndarray, peak_spikes: np.ndarray
) -> None:
    """Each neuron's earliest highest voltage in a segment, and its spike counted from `start`."""
    stride = voltages.shape[1]
    for block in range(0, stride, LANES):
        best, best_spike = splat(-np.inf), splat(0)
        for index in range(start, end):
            voltage = load(voltages, index * stride + block)
            best_spike = where(voltage > best, splat(index - start), best_spike)
            best = maximum(voltage, best)
        store(peaks, block, best)
        store(peak_spikes, block, best_spike)


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_steps(peaks: np.ndarray, target: int, rate: float, steps: np.ndarray) -> float:
    """Each neuron's learning step, times V₀. Returns the loss."""
    total = target_rate = 0.0
    for neuron in range(len(peaks)):
        firing_rate = np.logaddexp(0.0, max(peaks[neuron], -50.0))
        total += firing_rate
        target_rate = firing_rate if neuron == target else target_rate
    for neuron in range(len(peaks)):
        slope = 1 / (1 + np.exp(-max(peaks[neuron], -50.0)))
        gradient = slope * ((neuron == target) / target_rate - 1 / total)
        error = int(neuron == target) - int(peaks[neuron] >= 1)
        blend = (1 - _TEMPOTRON_WEIGHT) * gradient + _TEMPOTRON_WEIGHT * error
        steps[neuron] = rate * _PEAK_SCALE * blend
    return np.log(total / target_rate)


@njit(cache=True, nogil=True)
def _update_weights(
    weights: np.ndarray,
    addresses: np.ndarray,
    decays: np.ndarray,
    latest: int,
    peak_spikes: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Walk back from each neuron's peak, adding `step (d - d⁴)` to the weight of every spike."""
    stride, one = weights.shape[1], splat(1)
    for block in range(0, stride, LANES):
        peak_spike, step, decay = load(peak_spikes, block), load(steps, block), one
        for index in range(latest - 1, -1, -1):
            decay = decay * where(peak_spike > splat(index), splat(decays[index + 1]), one)
            offset = addresses[index] * stride + block
            change = step * (decay - (decay * decay) * (decay * decay))
            store(weights, offset, load(weights, offset) + change)
