"""What the spiking networks share: votes from an output layer, and the losses on them."""

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spiking import nn
from spiking.models.clips import SizedClip
from spiking.models.counts import CountClassifier
from spiking.models.parameters import NonNegative, Positive, Share
from spiking.models.streams import Follower
from spiking.models.streams.counted import CarriedNeurons
from spiking.models.torch_classifier import short_name
from spiking.nn.operations import watching_spikes


class Voting(torch.nn.Module):
    """Spiking `layers` whose output neurons fall into equal, consecutive groups, one per class."""

    def __init__(self, layers: nn.Layer, classes: int, scale: float = 1.0) -> None:
        super().__init__()
        self.layers, self.classes, self.scale = layers, classes, scale

    def forward(self, batch: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """From `(batch, height, width, time, channel)` to each class's mean output at each step."""
        output, state = self.layers(batch.permute(0, 3, 4, 1, 2), state)
        votes = output.float().unflatten(2, (self.classes, -1)).mean(3)
        return (votes if self.scale == 1 else self.scale * votes), state


@dataclass(kw_only=True, eq=False, repr=False)
class SpikingClassifier(CountClassifier):
    """A spiking network on event counts. A subclass implements `_layers`.

    `tet` is the share of the loss taken at each step rather than on the mean over time (temporal
    efficient training). `rate_penalty` weighs the mean firing rate into the loss.
    """

    tet: Share = 0.0
    rate_penalty: NonNegative = 0.0
    logit_scale: Positive = 10.0

    is_spiking = True

    def network(self) -> nn.Network:
        """The fitted network as plain data, for Loihi, NIR, snnTorch or Norse."""
        check_is_fitted(self)
        shape = 2, *self._input_size
        layers: Any = self.network_.layers
        return nn.Network.from_module(layers, shape, self.adapted_["step_us"], self.steps)

    def peak_drives(self) -> dict[str, float]:
        """The largest input that each layer of neurons got in a step, on some training clips."""
        check_is_fitted(self)
        return dict(self.adapted_["peak_drives"])

    @abstractmethod
    def _layers(self) -> nn.Layer:
        """Untrained layers from counts to the same number of outputs for each class."""

    def _build(self) -> torch.nn.Module:
        return Voting(self._layers(), len(self.classes_))

    def _follower(self) -> Follower:
        return CarriedNeurons(self)

    def _after_training(self, batch: Tensor) -> None:
        peaks = self.adapted_["peak_drives"] = {}

        def record(name: str, _: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
            peaks[short_name(name).replace(".", "_")] = inputs[0].abs().max().item()

        with torch.inference_mode(), ExitStack() as hooks:
            for name, layer in self.network_.named_modules():
                if isinstance(layer, nn.Neurons):
                    hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
            self.network_(batch)

    def _objective(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        votes, state = self.network_(batch)
        by_step = self.logit_scale * votes
        logits = by_step.mean(1)
        loss = self._cross_entropy(logits, targets)
        if self.tet:
            at_each_step = targets.repeat_interleave(self.steps, 0)
            loss = loss.lerp(self._cross_entropy(by_step.flatten(0, 1), at_each_step), self.tet)
        if self.rate_penalty:
            loss = loss + self.rate_penalty * torch.stack(nn.firing_rates(state)).mean()
        return loss, logits

    def _scores(self, batch: Tensor) -> Tensor:
        votes: Tensor = self.network_(batch)[0]
        return votes.mean(1)

    def _evidence_from(self, scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
        rates = scores.sum(0, dtype=float) / max(shares.sum(), 1)
        return np.exp(self.logit_scale * (rates - rates.max())) * rates.any()

    def _spikes(self, clip: SizedClip) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        found = {}

        def record(name: str, spikes: Tensor) -> None:
            steps, neurons = spikes.flatten(0, 1).flatten(1).nonzero().cpu().numpy().T
            found[short_name(name)] = steps * self.adapted_["step_us"], neurons

        with torch.inference_mode(), watching_spikes(self.network_, record):
            self.network_(self._as_batch(self._windows(clip).samples))
        return found
