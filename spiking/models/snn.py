"""Convolutional LIF networks, trained with surrogate gradients."""

import math
from collections import OrderedDict
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from spiking import nn
from spiking.models.base import SizedClip
from spiking.models.counts import CountClassifier
from spiking.models.parameters import Count, NonNegative, Positive, Share
from spiking.models.torch_classifier import short_name
from spiking.nn.normalise import normalised_weights
from spiking.nn.operations import watching_spikes


class Voting(torch.nn.Module):
    """Spiking `layers` whose output neurons fall into equal, consecutive groups, one per class."""

    def __init__(self, layers: nn.Layer, classes: int) -> None:
        super().__init__()
        self.layers, self.classes = layers, classes

    def forward(self, batch: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """From `(batch, height, width, time, channel)` to each class's mean output at each step."""
        output, state = self.layers(batch.permute(0, 3, 4, 1, 2), state)
        return output.float().unflatten(2, (self.classes, -1)).mean(3), state


@dataclass(kw_only=True, eq=False, repr=False)
class SNN(CountClassifier):
    """Strided convolutions and a dense layer, all of LIF neurons that reset to zero.

    Each class has `voters` output neurons, and the class whose neurons fire most wins. There are no
    biases, so no events means no spikes, no work and no label.
    """

    channels: tuple[Count, ...] = (16, 32, 64)
    voters: Count = 8
    decay: Share = 0.5
    surrogate: Literal["atan", "fast_sigmoid", "triangle", "boxcar", "sigmoid"] = "atan"
    tet: Share = 0.0
    rate_penalty: NonNegative = 0.0
    drive: Positive = 0.7
    gain: Positive = 10.0
    centres: bool = True
    bias: bool = False
    norm: Positive = 1.0
    first: int = 5
    dropout: Share = 0.0
    strides: tuple[Count, ...] = (2,)
    out_decay: Share = 0.5

    is_spiking = True

    def _layers(self) -> nn.Layer:
        layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
        channels, (height, width) = 2, self._input_size
        for index, outputs in enumerate(self.channels, 1):
            kernel = self.first if index == 1 else 3
            stride = self.strides[min(index, len(self.strides)) - 1]
            layers[f"conv{index}"] = nn.Conv2d(
                channels, outputs, kernel, stride, kernel // 2, bias=self.bias
            )
            layers[f"lif{index}"] = nn.LIF(self.decay, surrogate=self.surrogate)
            channels, height, width = outputs, math.ceil(height / stride), math.ceil(width / stride)
        if self.dropout:
            layers["dropout"] = nn.Dropout(self.dropout)
        layers["flatten"] = nn.Flatten()
        outputs = len(self.classes_) * self.voters
        layers["dense"] = nn.Linear(channels * height * width, outputs, bias=self.bias)
        layers["output"] = nn.LIF(self.out_decay, surrogate=self.surrogate)
        return nn.Sequential(layers)

    def _build(self) -> torch.nn.Module:
        return Voting(self._layers(), len(self.classes_))

    def _while_training(self, batch: Tensor) -> AbstractContextManager[None]:
        return normalised_weights(self.network_, batch, self.drive, self.centres, self.norm)

    def _objective(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        votes, state = self.network_(batch)
        by_step = self.gain * votes
        logits = by_step.mean(1)
        loss = self._cross_entropy(logits, targets)
        if self.tet:
            at_each_step = targets.repeat_interleave(self.steps, 0)
            loss = loss.lerp(self._cross_entropy(by_step.flatten(0, 1), at_each_step), self.tet)
        if self.rate_penalty:
            loss = loss + self.rate_penalty * torch.stack(nn.firing_rates(state)[:-1]).mean()
        return loss, logits

    def _scores(self, batch: Tensor) -> Tensor:
        votes: Tensor = self.network_(batch)[0]
        return votes.mean(1)

    def _evidence_from(self, scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
        rates = scores.sum(0, dtype=float) / max(shares.sum(), 1)
        return np.exp(self.gain * (rates - rates.max())) * rates.any()

    def _spikes(self, clip: SizedClip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        found = {}

        def record(name: str, spikes: Tensor) -> None:
            steps, neurons = spikes.flatten(0, 1).flatten(1).nonzero().cpu().numpy().T
            found[short_name(name)] = steps * self.adapted_["step_us"], neurons

        with torch.inference_mode(), watching_spikes(self.network_, record):
            self.network_(self._as_batch(self._windows(clip).samples))
        return found
