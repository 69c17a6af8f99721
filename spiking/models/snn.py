"""Convolutional LIF networks, trained with surrogate gradients."""

import math
from collections import OrderedDict
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from spiking import nn
from spiking.encoders.lif import THRESHOLD
from spiking.events import Clip
from spiking.models.parameters import Count, Positive, Share
from spiking.models.spiking_classifier import SpikingClassifier
from spiking.models.strided import DeepSettings, StridedClassifier
from spiking.nn.encoder import Fired
from spiking.nn.normalise import normalised_weights
from spiking.nn.surrogates import USUAL_SHARPNESS


@dataclass(kw_only=True, eq=False, repr=False)
class SNN(StridedClassifier, SpikingClassifier):
    """Strided convolutions and a dense layer, all of LIF neurons that reset to zero.

    Each class has `voters` output neurons, and the class whose neurons fire most wins. There are no
    biases, so no events means no spikes, no work and no label. `surrogate_width` stretches the
    surrogate, as a multiple of its usual width.

    `lif_encoder` first puts NeuroIV's neuron at each pixel: "stepped" is learned and runs on Loihi,
    and "per-event" is the paper's own and runs on the host.
    """

    voters: Count = 8
    decay: Share = 0.5
    surrogate: Literal["atan", "fast_sigmoid", "triangle", "boxcar", "sigmoid"] = "atan"
    surrogate_width: Positive = 1.0
    lif_encoder: Literal["stepped", "per-event"] | None = None
    learning_rate: Positive = 0.02
    logit_scale: Positive = 15.0

    def _layers(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        if self.lif_encoder == "stepped":
            # A pooled pixel gathers many events, so the threshold starts in proportion to them.
            threshold = max(THRESHOLD, self.adapted_["ceiling"] / 4)
            step_us = self.adapted_["step_us"]
            layers["encoder"] = nn.SteppedLIFEncoder(step_us, threshold, learn=True)
        surrogate = nn.Surrogate(
            self.surrogate, USUAL_SHARPNESS[self.surrogate] / self.surrogate_width
        )
        convolutions, features = self._convolutions(inputs=1 if layers else 2)
        for index, shape in enumerate(convolutions, 1):
            layers[f"conv{index}"] = nn.Conv2d(*shape, bias=False)
            layers[f"lif{index}"] = nn.LIF(self.decay, surrogate=surrogate)
        layers["flatten"] = nn.Flatten()
        layers["dense"] = nn.Linear(features, len(self.classes_) * self.voters, bias=False)
        layers["output"] = nn.LIF(self.decay, surrogate=surrogate)
        return nn.Sequential(layers)

    def _sensed(self, clip: Clip) -> Clip:
        return Fired(clip) if self.lif_encoder == "per-event" else clip

    def _while_training(self, batch: Tensor) -> AbstractContextManager[None]:
        return normalised_weights(self.network_, batch)


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSNN(DeepSettings, SNN):
    """`snn` for natural scenes. It still trains on a CPU and suits Loihi."""

    # On busy scenes voltages spread widely, and a narrow surrogate passes mostly noise down.
    surrogate_width: Positive = 4.0
    logit_scale: Positive = 6.0

    _before_parameters = DeepSettings._before_parameters | {"surrogate_width": 1.0}


@dataclass(kw_only=True, eq=False, repr=False)
class VGGSNN(SpikingClassifier):
    """VGGSNN (Deng et al. 2022): pairs of convolution, batch norm and LIF, each pair then pooled.

    The readout is a dense layer with no spikes. It is meant for a GPU.
    """

    channels: tuple[Count, ...] = (64, 128, 256, 256, 512, 512, 512, 512)
    steps: Count = 10
    epochs: Count | None = 100
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    mixing: Share = 0.5
    tet: Share = 1.0
    logit_scale: Positive = 1.0

    @property
    def _input_size(self) -> tuple[int, int]:
        """Padded with empty pixels, so that no pooling leaves an edge out."""
        block = 2 ** (len(self.channels) // 2)
        height, width = (math.ceil(side / block) * block for side in super()._input_size)
        return height, width

    def _layers(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        channels, pixels = 2, math.prod(self._input_size)
        for index, outputs in enumerate(self.channels, 1):
            layers[f"conv{index}"] = nn.Conv2d(channels, outputs, 3, padding=1)
            layers[f"norm{index}"] = nn.BatchNorm2d(outputs)
            layers[f"lif{index}"] = nn.LIF(0.5, surrogate="triangle")
            channels = outputs
            if index % 2 == 0:
                layers[f"pool{index}"], pixels = nn.AvgPool2d(2), pixels // 4
        layers["flatten"] = nn.Flatten()
        layers["dense"] = nn.Linear(channels * pixels, len(self.classes_))
        return nn.Sequential(layers)
