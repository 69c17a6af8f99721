"""The frame CNN that `snn` is compared with."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spiking.models.counts import CountClassifier
from spiking.models.parameters import Count, Share


class StackSteps(nn.Module):
    """From `(batch, height, width, time, channel)` to a picture with a channel for each."""

    def forward(self, batch: Tensor) -> Tensor:
        return batch.flatten(3).permute(0, 3, 1, 2)


@dataclass(kw_only=True, eq=False, repr=False)
class CNN(CountClassifier):
    """Strided convolutions with batch norm and ReLU, on a clip's count frames stacked as channels."""

    channels: tuple[Count, ...] = (32, 64, 128)
    dropout: Share = 0.0
    first: int = 5
    strides: tuple[Count, ...] = (2,)
    pool: bool = False
    gap: bool = False

    def _build(self) -> nn.Module:
        layers: list[nn.Module] = [StackSteps()]
        channels, (height, width) = 2 * self.steps, self._input_size
        for index, outputs in enumerate(self.channels, 1):
            kernel = self.first if index == 1 else 3
            stride = self.strides[min(index, len(self.strides)) - 1]
            layers.append(
                nn.Conv2d(
                    channels,
                    outputs,
                    kernel,
                    1 if self.pool and index > 1 else stride,
                    kernel // 2,
                    bias=False,
                )
            )
            if self.pool and index > 1 and stride > 1:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            channels, height, width = outputs, math.ceil(height / stride), math.ceil(width / stride)
        if self.gap:
            layers.append(nn.AdaptiveAvgPool2d(1))
            height = width = 1
        layers += [nn.Flatten(), nn.Dropout(self.dropout)]
        layers.append(nn.Linear(channels * height * width, len(self.classes_)))
        return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
