"""The frame CNN that `snn` is compared with."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spiking.models.parameters import Count, Positive
from spiking.models.strided import DeepSettings, StridedClassifier


class StackSteps(nn.Module):
    """From `(batch, height, width, time, channel)` to a picture with a channel for each."""

    def forward(self, batch: Tensor) -> Tensor:
        return batch.flatten(3).permute(0, 3, 1, 2)


@dataclass(kw_only=True, eq=False, repr=False)
class CNN(StridedClassifier):
    """Convolutions with batch norm and ReLU, on a clip's count frames stacked as channels.

    It is wider than `snn`, whose larger output layer brings the two to about the same size.
    """

    channels: tuple[Count, ...] = (32, 96, 128)
    learning_rate: Positive = 0.01

    def _build(self) -> nn.Module:
        convolutions, features = self._convolutions(inputs=2 * self.steps)
        network = nn.Sequential(StackSteps())
        for shape in convolutions:
            network.append(nn.Conv2d(*shape, bias=False))
            network.extend([nn.BatchNorm2d(shape.outputs), nn.ReLU(inplace=True)])
        network.extend([nn.Flatten(), nn.Linear(features, len(self.classes_))])
        return network.to(memory_format=torch.channels_last)


@dataclass(kw_only=True, eq=False, repr=False)
class DeepCNN(DeepSettings, CNN):
    """The CNN that `snn-deep` is compared with."""

    channels: tuple[Count, ...] = (32, 64, 128, 128, 160)
