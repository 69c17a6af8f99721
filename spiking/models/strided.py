"""The geometry and the presets that `snn` and `cnn` share, which make them a fair pair."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spiking.errors import SpikingError

_FIRST_KERNEL, _LATER_KERNEL = 5, 3

# For thousands of clips of natural scenes: finer input, more layers and milder augmentation.
DEEP: dict[str, Any] = {
    "strides": (2, 2, 1, 2, 2),
    "side": 64,
    "steps": 4,
    "epochs": 70,
    "muon_rate": 0.015,
    "learning_rate": 0.006,
    "zoom": 0.15,
    "rotation": 5.0,
    "warp": 0.0,
    "gain": 0.2,
    "blanking": 0.0,
}


class ConvolutionShape(NamedTuple):
    """The first arguments of a `Conv2d`."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int


def strided_convolutions(
    input_shape: Sequence[int], channels: Sequence[int], strides: Sequence[int] | None
) -> tuple[list[ConvolutionShape], int]:
    """Each convolution's shape, and the number of values that the last one gives."""
    (inputs, *sides), strides = input_shape, strides or (2,)
    if len(strides) == 1:
        strides = tuple(strides) * len(channels)
    if len(strides) != len(channels):
        raise SpikingError(
            f"There are {len(channels)} channels but {len(strides)} strides. "
            "Give one stride for all the convolutions, or one for each."
        )
    shapes: list[ConvolutionShape] = []
    for outputs, stride in zip(channels, strides, strict=True):
        kernel = _LATER_KERNEL if shapes else _FIRST_KERNEL
        shapes.append(ConvolutionShape(inputs, outputs, kernel, stride, kernel // 2))
        inputs = outputs
    return shapes, inputs * math.prod(math.ceil(side / math.prod(strides)) for side in sides)
