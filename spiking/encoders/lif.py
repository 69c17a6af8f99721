"""NeuroIV's encoder: one leaky integrate-and-fire (LIF) neuron for each pixel."""

from typing import NamedTuple

import numpy as np

from spiking.encoders.kernels import Neuron, fire_lif
from spiking.errors import SpikingError
from spiking.events import Events

THRESHOLD = 1.2
LEAK_PER_MS = 0.02


class LIFState(NamedTuple):
    """The state of `lif_spikes` between chunks.

    `drained_at`, of shape (height, width), is the time in microseconds after `origin_us` at which
    each pixel's membrane potential will have leaked to zero.
    """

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
    """Run one LIF neuron for each pixel over a chunk of events.

    At each event of either polarity, V = max(V - leak * dt, 0) + 1. If V > threshold, the neuron
    fires and V = 0.

    Parameters
    ----------
    events : Events
    state : LIFState, optional
        The state after the previous chunk, which is updated in place. None starts at rest.
    threshold : float, default 1.2
    leak_per_ms : float, default 0.02
        The potential lost in each millisecond.

    Returns
    -------
    spikes : Events
        The spikes, as ON events.
    state : LIFState
    """
    shape = events.height, events.width
    state = state or LIFState(events.start_us, np.zeros(shape))
    if state.drained_at.shape != shape or events.start_us < state.origin_us:
        raise SpikingError("This state is from another sensor or a later time. Start from None.")
    neuron = neuron_constants(state.origin_us, threshold, leak_per_ms)
    t, x, y = fire_lif(events.t, events.x, events.y, neuron, state.drained_at)
    columns = t, x, y, np.ones(len(t), np.int8)
    return Events.trusted(*columns, events.sensor, events.start_us, events.end_us), state
