"""Convolutional LIF networks, trained with surrogate gradients."""

import math
from collections import OrderedDict
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from spiking import nn
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.encoders.lif import THRESHOLD
from spiking.models.parameters import (
    Count,
    Counts,
    Degrees,
    Fraction,
    NonNegative,
    Positive,
    Steps,
)
from spiking.models.readouts import as_sequence
from spiking.models.strided import DEEP, strided_convolutions
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn.normalise import normalised_weights
from spiking.nn.surrogates import USUAL_SHARPNESS
from spiking.planning import plan_counts


class SNN(TorchClassifier):
    """Strided convolutions and a dense layer, all of LIF neurons that reset to zero.

    The class whose output neurons fire most wins. There are no biases, so no events means no
    spikes, no work and no label. It also takes the parameters of `TorchClassifier`.

    Parameters
    ----------
    steps, step_us : int
        The number of time steps in a window, and their length. By default they span a clip.
    side : int
        Pixels are pooled until no side exceeds this.
    channels, strides : tuple of int
        For each convolution. One stride stands for all.
    voters : int
        The number of output neurons per class.
    decay : float
        The fraction of its voltage that a neuron keeps from step to step.
    surrogate, surrogate_width
        The shape of the surrogate gradient, and its width as a multiple of the usual one.
    lif_encoder : {"stepped", "per-event"}, optional
        Puts NeuroIV's neuron at each pixel first. "stepped" is learned and runs on Loihi.
        "per-event" is the paper's own, and runs on the host.
    muon_rate : float
        Above 0, the convolutions learn by Muon at this rate.
    logit_scale, tet, rate_penalty : float
        See `spiking.models.readouts.SpikeReadout`.
    """

    steps: Steps = 8
    step_us: Count | None = None
    side: Count = 48
    channels: Counts = (32, 64, 64)
    strides: Counts | None = None
    voters: Count = 8
    decay: Fraction = 0.5
    surrogate: Literal["atan", "fast_sigmoid", "triangle", "boxcar", "sigmoid"] = "atan"
    surrogate_width: Positive = 1.0
    lif_encoder: Literal["stepped", "per-event"] | None = None
    learning_rate: Positive = 0.02
    muon_rate: Fraction = 0.0
    logit_scale: Positive = 15.0
    tet: Fraction = 0.0
    rate_penalty: NonNegative = 0.0
    zoom: Fraction = 0.25
    rotation: Degrees = 25.0
    warp: Fraction = 0.05
    gain: Fraction = 0.6
    blanking: Fraction = 0.1

    is_spiking = True
    default_samples = 60_000

    def make_encoder(self, profile: DataProfile) -> CountEncoder:
        is_per_event = self.lif_encoder == "per-event"
        return plan_counts(profile, self.steps, self.step_us, self.side, is_per_event)

    def build_network(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        shape = self.encoder_.shape
        if self.lif_encoder == "stepped":
            # A pooled pixel gathers many events, so the threshold starts in proportion to them.
            threshold = max(THRESHOLD, self.encoder_.ceiling / 4)
            layers["encoder"] = nn.SteppedLIFEncoder(self.encoder_.step_us, threshold, learn=True)
            shape = 1, *shape[1:]
        sharpness = USUAL_SHARPNESS[self.surrogate] / self.surrogate_width
        neurons = partial(nn.LIF, self.decay, surrogate=nn.Surrogate(self.surrogate, sharpness))
        convolutions, features = strided_convolutions(shape, self.channels, self.strides)
        for index, convolution in enumerate(convolutions, 1):
            layers[f"conv{index}"] = nn.Conv2d(*convolution, bias=False)
            layers[f"lif{index}"] = neurons()
        layers["flatten"] = nn.Flatten()
        layers["dense"] = nn.Linear(features, len(self.classes_) * self.voters, bias=False)
        layers["output"] = neurons()
        return nn.Sequential(layers)

    def training_context(self, batch: Tensor) -> AbstractContextManager[None]:
        return normalised_weights(self.network_, as_sequence(batch))


# On busy scenes voltages spread widely, and a narrow surrogate passes down mostly noise.
DEEP_SNN = partial(
    SNN, **DEEP, channels=(32, 64, 64, 128, 128), surrogate_width=4.0, logit_scale=6.0
)


class VGGSNN(TorchClassifier):
    """VGGSNN (Deng et al. 2022): pairs of convolution, batch norm and LIF, each pair then pooled.

    The readout is a dense layer that does not spike. It is meant for a GPU. The parameters mean
    what they do for `SNN`.
    """

    steps: Steps = 10
    step_us: Count | None = None
    side: Count = 48
    channels: Counts = (64, 128, 256, 256, 512, 512, 512, 512)
    epochs: Count | None = 100
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    mixing: Fraction = 0.5
    logit_scale: Positive = 1.0
    tet: Fraction = 1.0
    rate_penalty: NonNegative = 0.0

    is_spiking = True

    def make_encoder(self, profile: DataProfile) -> CountEncoder:
        """The input is padded, so that no pooling leaves out an edge."""
        return replace(super().make_encoder(profile), pad_to=2 ** (len(self.channels) // 2))

    def build_network(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        channels, pixels = 2, math.prod(self.encoder_.shape[1:])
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
