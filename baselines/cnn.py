"""The frame CNN that `snn` is compared with."""

from functools import partial

import torch
from torch import Tensor, nn

from spiking.models.parameters import Count, Counts, Degrees, Fraction, Positive, Steps
from spiking.models.strided import DEEP, strided_convolutions
from spiking.models.torch_classifier import TorchClassifier


class StackSteps(nn.Module):
    """From `(batch, height, width, time, channel)` to an image with a channel for each."""

    def forward(self, batch: Tensor) -> Tensor:
        return batch.flatten(3).permute(0, 3, 1, 2)


class CNN(TorchClassifier):
    """Convolutions with batch norm and ReLU, on a clip's count frames stacked as channels.

    It is wider than `snn`, whose larger output layer brings the two to about the same size. The
    parameters mean what they do for `spiking.models.snn.SNN`.
    """

    steps: Steps = 8
    step_us: Count | None = None
    side: Count = 48
    channels: Counts = (32, 96, 128)
    strides: Counts | None = None
    learning_rate: Positive = 0.01
    muon_rate: Fraction = 0.0
    zoom: Fraction = 0.25
    rotation: Degrees = 25.0
    warp: Fraction = 0.05
    gain: Fraction = 0.6
    blanking: Fraction = 0.1

    default_samples = 60_000

    def build_network(self) -> nn.Module:
        shape = 2 * self.encoder_.steps, *self.encoder_.shape[1:]
        convolutions, features = strided_convolutions(shape, self.channels, self.strides)
        network = nn.Sequential(StackSteps())
        for convolution in convolutions:
            network.append(nn.Conv2d(*convolution, bias=False))
            network.extend([nn.BatchNorm2d(convolution.outputs), nn.ReLU(inplace=True)])
        network.extend([nn.Flatten(), nn.Linear(features, len(self.classes_))])
        return network.to(memory_format=torch.channels_last)


DEEP_CNN = partial(CNN, **DEEP, channels=(32, 64, 128, 128, 160))
