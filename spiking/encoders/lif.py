"""NeuroIV's leaky integrate-and-fire neurons, one for each pixel."""

from typing import NamedTuple

import numpy as np

from spiking.encoders.kernels import Neuron, fire_lif
from spiking.errors import SpikingError
from spiking.events import Events

THRESHOLD = 1.2
LEAK_PER_MS = 0.02


class LIFState(NamedTuple):
    """For each pixel, the time since `origin_us` at which its potential will have drained."""

    origin_us: int
    drained_at: np.ndarray


def neuron_constants(origin_us: int, threshold: float, leak_per_ms: float) -> Neuron:
    if not (0 <= threshold < np.inf and 0 <= leak_per_ms < np.inf):
        raise SpikingError(
            f"The threshold and the leak must be 0 or more, not {threshold} and {leak_per_ms}."
        )
    # Rounded to a picosecond, so that decimal constants such as 1.2 and 0.02 come out whole.
    charge_us = round(1e9 / max(float(leak_per_ms), 1e-12)) / 1e6
    return origin_us, charge_us, round(float(threshold) * charge_us * 1e6) / 1e6


def lif_spikes(
    events: Events,
    state: LIFState | None = None,
    threshold: float = THRESHOLD,
    leak_per_ms: float = LEAK_PER_MS,
) -> tuple[Events, LIFState]:
    """The neurons' spikes, as ON events, and the state for the next chunk, updated in place.

    At each event of either polarity, V = max(V - leak * dt, 0) + 1. If V > threshold, the neuron
    fires and V = 0.
    """
    shape = events.height, events.width
    state = state or LIFState(events.start_us, np.zeros(shape))
    if state.drained_at.shape != shape or events.start_us < state.origin_us:
        raise SpikingError("This state is from another sensor or a later time. Start from None.")
    neuron = neuron_constants(state.origin_us, threshold, leak_per_ms)
    t, x, y = np.empty_like(events.t), np.empty_like(events.x), np.empty_like(events.y)
    count = fire_lif(events.t, events.x, events.y, neuron, state.drained_at, t, x, y)
    columns = t[:count], x[:count], y[:count], np.ones(count, np.int8)
    return Events.trusted(*columns, events.sensor, events.start_us, events.end_us), state
