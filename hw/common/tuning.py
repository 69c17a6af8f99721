"""Quantisation-aware fine-tuning, with a straight-through estimator for the rounding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from spiking.training import Augmentation, Recipe, train

_BATCH_SIZE = 32
_LEARNING_RATE = 0.03  # relative to a layer's RMS weight
_LOGIT_SPREAD = 2.0
_SMOOTHING = 0.1


class _FakeQuantise(nn.Module):
    """Maps parameters of unit RMS to weights, which are up to `most` whole steps."""

    def __init__(self, rms: float, step: float, most: int) -> None:
        super().__init__()
        self.rms, self.step, self.most = rms, step, most

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.rms

    def forward(self, trained: Tensor) -> Tensor:
        steps = trained * (self.rms / self.step)
        levels = steps.round().clamp(-self.most, self.most)
        return (steps + (levels - steps).detach()) * self.step


def round_in_training(layer: nn.Conv2d | nn.Linear, step: float, most: int) -> None:
    """From now on each weight is a multiple of `step`, up to `most`, and the bias is fixed."""
    rms = max(float(layer.weight.detach().square().mean().sqrt()), step / 2)
    parametrize.register_parametrization(layer, "weight", _FakeQuantise(rms, step, most))
    if layer.bias is not None:
        layer.bias.requires_grad_(False)


def tune(
    module: nn.Module,
    windows: Sequence[np.ndarray],
    targets: np.ndarray,
    classes: int,
    epochs: int,
    augmentation: Augmentation,
    seed: int,
) -> None:
    """Train spiking layers on `(time, channel, ...)` windows, for a vote of their outputs."""

    def objective(batch: Tensor, soft_targets: Tensor) -> tuple[Tensor, Tensor]:
        output = module(batch.movedim((-2, -1), (1, 2)))[0]
        votes = output.flatten(2).unflatten(2, (classes, -1)).mean((1, 3))
        # Firing rates vary widely between networks, so logits are scaled by the batch's deviation.
        logits = votes * (_LOGIT_SPREAD / votes.detach().std().clamp(min=1e-3))
        return nn.functional.cross_entropy(logits, soft_targets, label_smoothing=_SMOOTHING), logits

    # Augmentation takes time and channel last.
    samples = [np.moveaxis(window, (0, 1), (-2, -1)) for window in windows]
    recipe = Recipe(epochs, _BATCH_SIZE, _LEARNING_RATE, augmentation=augmentation, seed=seed)
    with torch.random.fork_rng([]):
        train(module, objective, samples, targets, classes, recipe)
