"""What makes `snn` and `cnn` a fair pair: one geometry, one augmentation and one budget."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from spiking.errors import SpikingError
from spiking.models.counts import CountClassifier
from spiking.models.parameters import Count, Degrees, Positive, Share
from spiking.training import Recipe

_FIRST_KERNEL, _LATER_KERNEL = 5, 3


class ConvolutionShape(NamedTuple):
    """The first arguments of a `Conv2d`."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int


@dataclass(kw_only=True, eq=False, repr=False)
class StridedClassifier(CountClassifier):
    """A convolution for each of `channels`, then a dense layer. `strides` are 2 unless given.

    With a `muon_rate`, the convolutions learn by Muon, and only the rest by AdamW.
    """

    channels: tuple[Count, ...] = (32, 64, 64)
    strides: tuple[Count, ...] | None = None
    muon_rate: Share = 0.0
    zoom: Share = 0.25
    rotation: Degrees = 25.0
    warp: Share = 0.05
    gain: Share = 0.6
    blanking: Share = 0.1

    _samples_seen = 60_000

    def _recipe(self, sample_count: int, data_mark: bytes) -> Recipe:
        return replace(super()._recipe(sample_count, data_mark), muon_rate=self.muon_rate)

    def _convolutions(self, inputs: int) -> tuple[list[ConvolutionShape], int]:
        """Each convolution's shape, and how many values the last one gives out."""
        strides = self.strides or (2,)
        if len(strides) == 1:
            strides = tuple(strides) * len(self.channels)
        if len(strides) != len(self.channels):
            raise SpikingError(
                f"There are {len(self.channels)} channels but {len(strides)} strides. "
                "Give one stride for all the convolutions, or one for each."
            )
        shapes: list[ConvolutionShape] = []
        for outputs, stride in zip(self.channels, strides, strict=True):
            kernel = _LATER_KERNEL if shapes else _FIRST_KERNEL
            shapes.append(ConvolutionShape(inputs, outputs, kernel, stride, kernel // 2))
            inputs = outputs
        height, width = (math.ceil(side / math.prod(strides)) for side in self._input_size)
        return shapes, inputs * height * width


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSettings:
    """For thousands of clips of natural scenes: finer input, more layers and milder changes."""

    channels: tuple[Count, ...] = (32, 64, 64, 128, 128)
    strides: tuple[Count, ...] | None = (2, 2, 1, 2, 2)
    side: Count = 64
    steps: Count = 4
    epochs: Count | None = 70
    muon_rate: Share = 0.015
    learning_rate: Positive = 0.006
    zoom: Share = 0.15
    rotation: Degrees = 5.0
    warp: Share = 0.0
    gain: Share = 0.2
    blanking: Share = 0.0

    _before_parameters: ClassVar[dict[str, Any]] = {"muon_rate": 0.0}
