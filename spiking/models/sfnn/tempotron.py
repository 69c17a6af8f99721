"""The tempotron (Gütig and Sompolinsky 2006): a neuron that learns which patterns to fire for."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.models.sfnn.coding import Patterns
from spiking.models.sfnn.psp import PEAK_SCALE
from spiking.utils.parallel import parallel_map
from spiking.utils.simd import LANES, aligned_zeros, load, maximum, splat, store, where

# Voltages are compared as (V / V₀)³, because a peak between two inputs then needs no cube root.
_FIRING_CUBE = np.float32(PEAK_SCALE**-3)
_NEGLIGIBLE = 1e-8  # smaller traces are dropped before they become slow subnormal numbers
_PARALLEL_SPIKES = 20_000


class PreparedPatterns(NamedTuple):
    """Checked patterns, with the slow trace's decay from each spike to the next or to the end."""

    addresses: np.ndarray
    times: np.ndarray
    offsets: np.ndarray
    decays: np.ndarray


class Tempotrons:
    """Independent tempotrons, with `V(t) = Σ wᵢ K(t - tᵢ)` for `t` in `[0, 1]`.

    A neuron fires if `V` reaches 1, and then ignores later input. Its peak is the exact maximum of
    the resulting voltage.

    Parameters
    ----------
    weights : array of shape (neuron, input)
        The initial weights, which are copied.
    tau : float, default=0.1
        The membrane time constant, as a fraction of the window. The synaptic one is a quarter of
        it.
    """

    def __init__(self, weights: ArrayLike, tau: float = 0.1) -> None:
        matrix = np.asarray(weights)
        if matrix.ndim != 2 or tau <= 0:
            raise SpikingError("Tempotrons need (neuron, input) weights and a positive tau.")
        self.neurons, self.inputs, self.tau = len(matrix), matrix.shape[1], float(tau)
        # As `(block, input, 16)`, so that one spike reads one vector for each block.
        self._blocks = aligned_zeros((-(-self.neurons // LANES), self.inputs, LANES))
        for index, block in enumerate(self._blocks):
            part = matrix[index * LANES : (index + 1) * LANES]
            block[:, : len(part)] = part.T

    @property
    def weights(self) -> np.ndarray:
        """A copy of the `(neuron, input)` weights."""
        return np.concatenate(self._blocks.transpose(0, 2, 1))[: self.neurons]

    def prepare(self, patterns: Patterns | PreparedPatterns) -> PreparedPatterns:
        """Validate patterns and precompute their decays, to reuse them over many epochs."""
        if isinstance(patterns, PreparedPatterns):
            return patterns
        addresses = np.ascontiguousarray(patterns.addresses, np.int32)
        times = np.ascontiguousarray(patterns.times, np.float32)
        offsets = np.ascontiguousarray(patterns.offsets, np.int64)
        lengths = np.diff(offsets)
        if (
            not (offsets[0] == 0 and offsets[-1] == len(times) == len(addresses))
            or (lengths < 0).any()
        ):
            raise SpikingError("The offsets must rise from 0 to the number of spikes.")
        gaps = np.roll(times, -1)
        gaps[offsets[1:][lengths > 0] - 1] = 1
        gaps -= times
        if len(times) and not (times.min() >= 0 and gaps.min() >= 0):
            raise SpikingError("Each pattern's times must ascend, within 0 to 1.")
        if len(times) and not 0 <= addresses.min() <= addresses.max() < self.inputs:
            raise SpikingError(f"Addresses must be 0 to {self.inputs - 1}.")
        gaps /= -self.tau
        return PreparedPatterns(addresses, times, offsets, np.exp(gaps, out=gaps))

    def peaks(self, patterns: Patterns | PreparedPatterns) -> np.ndarray:
        """`(pattern, neuron)` peak voltages. A neuron has fired where its peak is 1 or more."""
        return self._run_epoch(self.prepare(patterns), None, 0.0, None)

    def train(
        self,
        patterns: Patterns | PreparedPatterns,
        should_fire: ArrayLike,
        learning_rate: float,
        order: ArrayLike | None = None,
    ) -> np.ndarray:
        """One epoch of the online rule. Returns the peaks, each from before its own update.

        `should_fire` is `(pattern, neuron)`. After an error, `Δwᵢ = ±η K(t_peak - tᵢ)`, with + for
        a miss and - for a false alarm. A neuron whose voltage never rose takes the last input's
        time as its peak. `order` is a permutation of the patterns.
        """
        return self._run_epoch(self.prepare(patterns), should_fire, learning_rate, order)

    def _run_epoch(
        self,
        patterns: PreparedPatterns,
        should_fire: ArrayLike | None,
        rate: float,
        order: ArrayLike | None,
    ) -> np.ndarray:
        count = len(patterns.offsets) - 1
        sequence = np.arange(count) if order is None else np.asarray(order, np.int64)
        desired = np.zeros((count, self.neurons), bool) if should_fire is None else should_fire
        desired = np.asarray(desired, bool)
        if desired.shape != (count, self.neurons) or not np.array_equal(
            np.sort(sequence), np.arange(count)
        ):
            raise SpikingError(
                f"should_fire must be {count} x {self.neurons}, with each pattern once in order."
            )

        def run(block: int) -> np.ndarray:
            targets = np.ascontiguousarray(desired[:, block * LANES : (block + 1) * LANES])
            cubes = np.empty((count, LANES), np.float32)
            _run(self._blocks[block], *patterns, sequence, targets, self.tau, float(rate), cubes)
            return cubes

        mapper = parallel_map if len(patterns.times) > _PARALLEL_SPIKES else map
        cubes = np.hstack(list(mapper(run, range(len(self._blocks)))))[:, : self.neurons]
        return np.cbrt(cubes / _FIRING_CUBE)


@njit(cache=True, nogil=True, error_model="numpy")
def _run(
    weights: np.ndarray,
    addresses: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    decays: np.ndarray,
    order: np.ndarray,
    should_fire: np.ndarray,
    tau: float,
    rate: float,
    cubes: np.ndarray,
) -> None:
    """Present each pattern to a block of 16 neurons, and update those that make an error."""
    slow, fast = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    spike = np.empty(LANES, np.float32)
    steps, trace = np.zeros(LANES, np.float32), np.zeros(LANES, np.float32)
    for pattern in order:
        rows = slice(offsets[pattern], offsets[pattern + 1])
        pattern_times, peak_cubes = times[rows], cubes[pattern]
        _find_peak_intervals(weights, addresses[rows], decays[rows], peak_cubes, slow, fast, spike)
        latest = -1
        for lane in range(should_fire.shape[1]):
            fired, index = peak_cubes[lane] >= _FIRING_CUBE, int(spike[lane])
            is_error = rate > 0 and fired != should_fire[pattern, lane] and index >= 0
            steps[lane] = (-rate if fired else rate) * PEAK_SCALE if is_error else 0
            if not (fired or is_error):
                continue
            # A neuron that has fired ignores later input, so its voltage evolves until t = 1.
            end = 1.0 if fired or index + 1 == len(pattern_times) else pattern_times[index + 1]
            decay = 1.0
            if slow[lane] > 0 and 4 * fast[lane] > slow[lane]:
                at_end = np.exp((pattern_times[index] - end) / tau)
                decay = max(np.cbrt(slow[lane] / (4 * fast[lane])), at_end)
            if fired:
                peak = slow[lane] * decay - fast[lane] * (decay * decay) ** 2
                peak_cubes[lane] = max(peak * peak * peak, peak_cubes[lane])
            if is_error:
                trace[lane], latest = decay, max(latest, index)
        _update_weights(weights, addresses[rows], decays[rows], latest, spike, trace, steps)


@njit(cache=True, nogil=True)
def _find_peak_intervals(
    weights: np.ndarray,
    addresses: np.ndarray,
    decays: np.ndarray,
    cubes: np.ndarray,
    peak_slow: np.ndarray,
    peak_fast: np.ndarray,
    peak_spike: np.ndarray,
) -> None:
    """Each neuron's highest voltage until it fires, the spike before it, and the traces there.

    After a spike `V / V₀ = A d - B d⁴`, where `d` decays from 1. If it peaks before the next
    spike, its cube there is `27 A⁴ / 256 B`.
    """
    zero, four = splat(0), splat(4)
    slow = fast = best = best_slow = best_fast = zero
    best_spike = splat(len(addresses) - 1)
    for index in range(len(addresses)):
        weight, decay = load(weights, addresses[index] * LANES), splat(decays[index])
        slow_start, fast_start = slow + weight, fast + weight
        slow, fast = slow_start * decay, fast_start * ((decay * decay) * (decay * decay))
        has_peak = (four * fast_start > slow_start) & (slow > four * fast)
        square, at_end = slow_start * slow_start, slow - fast
        cube = where(
            has_peak, splat(27 / 256) * square * square / fast_start, at_end * at_end * at_end
        )
        higher = (cube > best) & (splat(_FIRING_CUBE) > best)
        best, best_spike = where(higher, cube, best), where(higher, splat(index), best_spike)
        best_slow = where(higher, slow_start, best_slow)
        best_fast = where(higher, fast_start, best_fast)
    store(cubes, 0, maximum(best, zero))
    store(peak_slow, 0, best_slow)
    store(peak_fast, 0, best_fast)
    store(peak_spike, 0, best_spike)


@njit(cache=True, nogil=True)
def _update_weights(
    weights: np.ndarray,
    addresses: np.ndarray,
    decays: np.ndarray,
    latest: int,
    peak_spike: np.ndarray,
    peak_decay: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Walk back from each neuron's peak, adding `step (d - d⁴)` to the weight of every spike."""
    peak, first_decay, step = load(peak_spike, 0), load(peak_decay, 0), load(steps, 0)
    decay = zero = splat(0)
    for index in range(latest, -1, -1):
        here = splat(index)
        decay = where((peak >= here) & (here >= peak), first_decay, decay * splat(decays[index]))
        trace = where(decay > splat(_NEGLIGIBLE), decay, zero)
        offset = addresses[index] * LANES
        change = step * (trace - (trace * trace) * (trace * trace))
        store(weights, offset, load(weights, offset) + change)
