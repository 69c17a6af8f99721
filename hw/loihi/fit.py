"""An estimate of the cores that a network takes, and of its energy.

Intel's compiler is not public. These rules follow the reports that it printed in lava-dl's
tutorials, and are tighter than the chip's advertised maxima.
"""

import math
from typing import NamedTuple

from hw.common.merging import NO_DELAY
from hw.loihi.chip import WITHOUT_DELAYS, ChipLayer, ChipNetwork
from spiking.errors import SpikingError
from spiking.nn.parts import Dense

CORES_PER_CHIP = 120
NEURONS_PER_CORE = 4096
AXONS_PER_CORE = 16_000
WORDS_PER_CORE = 12_000  # of synapse memory
DENSE_WEIGHTS_PER_WORD = 4
KERNEL_WEIGHTS_PER_WORD = 8
# Every input of a dense layer takes an axon and at least a word on each of the layer's cores.
MAX_DENSE_INPUTS = min(AXONS_PER_CORE, WORDS_PER_CORE)


class Placement(NamedTuple):
    """A layer's core count, and the load of its fullest core. Only dense layers count axons."""

    cores: int
    neurons_per_core: int
    words_per_core: int
    axons_per_core: int | None


def place(network: ChipNetwork, chips: int = 1) -> list[Placement]:
    """Estimate how many cores each layer needs.

    Parameters
    ----------
    network : ChipNetwork
    chips : int, default=1
        The number of chips available. `SpikingError` is raised if the network needs more.

    Returns
    -------
    list of Placement
        One per layer.
    """
    placements = [
        _place_dense(layer) if isinstance(layer.synapses, Dense) else _place_convolution(layer)
        for layer in network.layers
    ]
    cores = [placement.cores for placement in placements]
    if sum(cores) > chips * CORES_PER_CHIP:
        largest = network.layers[cores.index(max(cores))]
        raise SpikingError(
            f"The network needs about {sum(cores):,} cores, and has {chips * CORES_PER_CHIP:,}. "
            f"The layer {largest.name!r} takes the most, {max(cores):,}. Give it fewer neurons or "
            f"a smaller input, or pass --chips {chips_for(sum(cores))}."
        )
    return placements


def chips_for(cores: int) -> int:
    return math.ceil(cores / CORES_PER_CHIP)


def _place_dense(layer: ChipLayer) -> Placement:
    neurons, inputs = layer.synapses.weight.shape
    inputs += layer.recurrent_weights // neurons
    if inputs > MAX_DENSE_INPUTS:
        taps = f" Each delay of an input counts as one, and {WITHOUT_DELAYS}."
        raise SpikingError(
            f"The dense layer {layer.name!r} has {inputs:,} inputs, and a core takes about "
            f"{MAX_DENSE_INPUTS:,}. Put a strided convolution before it, or shrink the input "
            "(for snn, add to `channels` or lower `side`)."
            + ("" if layer.delay == NO_DELAY else taps)
        )
    max_neurons = min(WORDS_PER_CORE // inputs * DENSE_WEIGHTS_PER_WORD, NEURONS_PER_CORE)
    cores = math.ceil(neurons / max_neurons)
    per_core = math.ceil(neurons / cores)
    return Placement(cores, per_core, inputs * math.ceil(per_core / DENSE_WEIGHTS_PER_WORD), inputs)


def _place_convolution(layer: ChipLayer) -> Placement:
    """A core holds the kernels once, and a slab of columns that is a power of two wide."""
    channels, height, width = layer.shape
    kernel = layer.synapses.weight[0].size
    max_channels = min(WORDS_PER_CORE * KERNEL_WEIGHTS_PER_WORD // kernel, NEURONS_PER_CORE - 1)
    if not max_channels:
        raise SpikingError(
            f"One kernel of the layer {layer.name!r} has {kernel:,} weights, more than a core "
            "holds. Give it a smaller kernel or fewer input channels."
        )
    channel_parts = math.ceil(channels / max_channels)
    channels = math.ceil(channels / channel_parts)
    row_parts = math.ceil(height / ((NEURONS_PER_CORE - 1) // channels))
    column = math.ceil(height / row_parts) * channels
    slab = 1 << ((NEURONS_PER_CORE - 1) // column).bit_length() - 1
    return Placement(
        channel_parts * row_parts * math.ceil(width / slab),
        min(slab, width) * column,
        math.ceil(channels * kernel / KERNEL_WEIGHTS_PER_WORD),
        None,
    )
