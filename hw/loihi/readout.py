"""Turning a readout that does not spike into LIF neurons, since a chip outputs only spikes."""

from dataclasses import replace

import numpy as np

from spiking.nn.network import Network
from spiking.nn.parts import Dense, Population

_LEVELS = 24
# The lowest level, as a fraction of the peak. A class that scores less does not win anyway.
_LOWEST = -0.5


def with_spiking_readout(network: Network) -> tuple[Network, list[str]]:
    """Give each memoryless output several neurons with evenly spaced thresholds, and a note.

    The number that fire is then the output, rounded. Other networks are returned as they are.
    """
    (dense_name, dense), (name, last) = [("", None), *network.layers.items()][-2:]
    is_plain = isinstance(last, Population) and last.threshold is last.current_decay is None
    if not (is_plain and isinstance(dense, Dense) and (peak := network.readout_peak)):
        return network, []
    if last.decay.any():  # type: ignore[union-attr]
        return network, []
    levels = np.linspace(_LOWEST * peak, peak, _LEVELS, dtype=np.float32)
    threshold, outputs = levels.mean(keepdims=True), len(dense.weight)
    bias = np.zeros(outputs, np.float32) if dense.bias is None else dense.bias
    copies = Dense(dense.weight.repeat(_LEVELS, 0), (bias[:, None] + threshold - levels).ravel())
    neurons = Population(np.zeros(1, np.float32), threshold=threshold)
    note = (
        f"The readout {name!r} does not spike. On the chip, each of its outputs is {_LEVELS} "
        "neurons that fire at evenly spaced levels."
    )
    return replace(network, layers=network.layers | {dense_name: copies, name: neurons}), [note]


def output_per_spike(network: Network) -> float:
    """What one of the chip's output spikes adds to the network's own output."""
    has_levels = with_spiking_readout(network)[0] is not network
    return (1 - _LOWEST) * (network.readout_peak or 0) / (_LEVELS - 1) if has_levels else 1.0
