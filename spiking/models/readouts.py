"""How a network's outputs become a training loss and evidence for each class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spiking import nn
from spiking.utils.lazy import LazyModule

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from spiking.training import loop
else:
    torch = LazyModule("torch")
    loop = LazyModule("spiking.training.loop")

# From logits and `(batch, class)` target probabilities to the loss.
Criterion = Callable[["Tensor", "Tensor"], "Tensor"]


@dataclass(frozen=True)
class SoftmaxReadout:
    """For a network from a batch of samples to `(batch, class)` logits.

    With `abstains`, a window whose logits are all zero casts no vote.
    """

    abstains: bool = False

    def loss(
        self, network: torch.nn.Module, batch: Tensor, targets: Tensor, criterion: Criterion
    ) -> tuple[Tensor, Tensor]:
        """The loss and the logits."""
        logits = network(batch)
        return criterion(logits, targets), logits

    def scores(self, network: torch.nn.Module, batch: Tensor) -> Tensor:
        """A row for each window."""
        with loop.mixed_precision(batch.device):
            logits = network(batch).float()
        return logits.softmax(1) * (logits.any(1, keepdim=True) if self.abstains else 1)

    def evidence(self, scores: np.ndarray, coverage: np.ndarray) -> np.ndarray:
        """One clip's evidence, from its windows' scores."""
        return coverage @ scores


@dataclass(frozen=True)
class SpikeReadout:
    """For `spiking.nn` layers whose outputs fall into equal, consecutive groups, one per class.

    Parameters
    ----------
    classes : int
    logit_scale : float
        A class's logit is its group's mean output times this.
    tet : float
        The fraction of the loss that is taken at each step, instead of on the mean over time
        (temporal efficient training, Deng et al. 2022).
    rate_penalty : float
        The weight of the mean firing rate in the loss.
    """

    classes: int
    logit_scale: float = 10.0
    tet: float = 0.0
    rate_penalty: float = 0.0

    def loss(
        self, network: torch.nn.Module, batch: Tensor, targets: Tensor, criterion: Criterion
    ) -> tuple[Tensor, Tensor]:
        output, state = network(as_sequence(batch))
        by_step = self.logit_scale * output.float().unflatten(2, (self.classes, -1)).mean(3)
        logits = by_step.mean(1)
        loss = criterion(logits, targets)
        if self.tet:
            step_targets = targets.repeat_interleave(by_step.shape[1], 0)
            loss = loss.lerp(criterion(by_step.flatten(0, 1), step_targets), self.tet)
        if self.rate_penalty:
            loss = loss + self.rate_penalty * torch.stack(nn.firing_rates(state)).mean()
        return loss, logits

    def scores(self, network: torch.nn.Module, batch: Tensor) -> Tensor:
        """The outputs at each step. They are only summed, so that equal spike counts tie."""
        output: Tensor = network(as_sequence(batch))[0]
        return output.float()

    def evidence(self, scores: np.ndarray, coverage: np.ndarray) -> np.ndarray:
        steps = scores.shape[1] * max(coverage.sum(), 1)
        totals = np.maximum(coverage, 1) @ scores.sum(1, dtype=float)
        return self.vote(totals, steps) * coverage.any()  # a bias fires even with no events

    def vote(self, totals: np.ndarray, steps: float) -> np.ndarray:
        """The evidence from each output neuron's sum over `steps` steps."""
        rates = totals.reshape(self.classes, -1).sum(1) * (self.classes / (totals.size * steps))
        return np.exp(self.logit_scale * (rates - rates.max())) * rates.any()


Readout = SoftmaxReadout | SpikeReadout


def as_sequence(batch: Tensor) -> Tensor:
    """From `(batch, height, width, time, channel)` to `(batch, time, channel, height, width)`."""
    return batch.permute(0, 3, 4, 1, 2)
