"""Whether a network fits Speck's nine cores.

The limits and the memory formulas are from the overview of Speck in sinabs 3.1's manual.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from hw.speck.lowering import Block

# The words of memory on each core.
KERNEL_MEMORY = tuple(1024 * size for size in (16, 16, 16, 32, 32, 64, 64, 16, 16))
NEURON_MEMORY = tuple(1024 * size for size in (64, 64, 64, 32, 32, 16, 16, 16, 16))
READOUT_CLASSES = 15
SENSOR_SIDE, SENSOR_POOLING = 128, (1, 2, 4)
_POOLING, _STRIDES = (1, 2, 4), (1, 2, 4, 8)


class Usage(NamedTuple):
    """A layer's memory in words. `core` is None if none is left that holds it."""

    kernel_memory: int
    neuron_memory: int
    core: int | None


def placed(blocks: Sequence[Block]) -> list[Usage]:
    """Each layer takes a core of its own."""
    needs = np.array(list(map(_memory, blocks)))
    is_short = (needs[:, :1] > KERNEL_MEMORY) | (needs[:, 1:] > NEURON_MEMORY)
    pairs = zip(*linear_sum_assignment(is_short), strict=True)
    cores = {layer: int(core) for layer, core in pairs if not is_short[layer, core]}
    return [Usage(*_memory(block), cores.get(layer)) for layer, block in enumerate(blocks)]


def problems(blocks: Sequence[Block]) -> Iterator[str]:
    """A sentence for each limit that is passed."""
    for block, usage in zip(blocks, placed(blocks), strict=True):
        convolution, layer = block.convolution, f"The layer {block.name!r}"
        for what, value, most in (
            ("input side", max(block.input_shape[1:]), 128),
            ("output side", max(block.shape[1:]), 64),
            ("number of channels", max(block.input_shape[0], block.shape[0]), 1024),
            ("kernel side", max(convolution.weight.shape[2:]), 16),
            ("padding", max(convolution.padding), 7),
        ):
            if value > most:
                yield f"{layer} has {value:,} for its {what}, and the limit is {most:,}."
        if not set(convolution.stride) <= set(_STRIDES):
            yield f"{layer} has the stride {convolution.stride}, and not one of {_STRIDES}."
        if block.pool not in _POOLING:
            yield f"{layer} pools by {block.pool}, and not by one of {_POOLING}."
        if usage.core is None:
            yield (
                f"{layer} needs a core with {usage.kernel_memory:,} words for weights and "
                f"{usage.neuron_memory:,} for neurons, and none is left."
            )


def _memory(block: Block) -> tuple[int, int]:
    outputs, inputs, *kernel = block.convolution.weight.shape
    _, height, width = block.shape
    weights = inputs * _padded(math.prod(kernel)) * _padded(outputs)
    return weights, outputs * _padded(height) * _padded(width)


def _padded(size: int) -> int:
    return 1 << (size - 1).bit_length()
