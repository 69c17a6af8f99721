"""Quantisation-aware fine-tuning, with a straight-through estimator for the rounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from hw.loihi.chip import MAX_WEIGHT, NO_DELAY, ChipNetwork
from hw.loihi.lowering import Block, lower
from hw.loihi.quantisation import rounded
from hw.loihi.split import Split
from hw.loihi.topology import Chain
from spiking.nn import Neuron, Recurrent
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Flatten, Part
from spiking.training import Recipe, train

_BATCH_SIZE = 32
_LEARNING_RATE = 0.03  # relative to a layer's RMS weight
_LOGIT_SPREAD = 2.0
_SMOOTHING = 0.1


class _FakeQuantise(nn.Module):
    """Maps parameters of unit RMS to weights, rounded as when `threshold` scales them."""

    def __init__(self, rms: float, threshold: float) -> None:
        super().__init__()
        self.rms, self.step = rms, 2 / threshold

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.rms

    def forward(self, trained: Tensor) -> Tensor:
        steps = trained * (self.rms / self.step)
        levels = steps.round().clamp(-MAX_WEIGHT // 2, MAX_WEIGHT // 2)
        return (steps + (levels - steps).detach()) * self.step


def fine_tune(
    split: Split,
    chip: ChipNetwork,
    windows: Sequence[np.ndarray],
    targets: np.ndarray,
    classes: int,
    epochs: int,
    seed: int = 0,
) -> ChipNetwork:
    """Fine-tune the weights of `chip`, the quantised `split.network`. Its scales are fixed."""
    network, blocks = split.network, lower(split.network)
    module = _trainable(blocks, network).to_module()
    synapses = [layer for layer in module if isinstance(layer, nn.Conv2d | nn.Linear)]
    populations = [layer for layer in module if isinstance(layer, Neuron | Recurrent)]
    loops = [getattr(layer, "feedback", None) for layer in populations]
    rows = list(zip(blocks, synapses, loops, chip.layers, chip.input_scales, strict=True))
    for _, layer, loop, on_chip, input_scale in rows:
        _round_in_training(layer, on_chip.model.vth / input_scale)
        if loop is not None:
            _round_in_training(loop, on_chip.model.vth)

    def objective(batch: Tensor, soft_targets: Tensor) -> tuple[Tensor, Tensor]:
        output = module(batch.movedim((-2, -1), (1, 2)))[0]
        votes = output.flatten(2).unflatten(2, (classes, -1)).mean((1, 3))
        # Firing rates vary widely between networks, so logits are scaled by the batch's deviation.
        logits = votes * (_LOGIT_SPREAD / votes.detach().std().clamp(min=1e-3))
        return nn.functional.cross_entropy(logits, soft_targets, label_smoothing=_SMOOTHING), logits

    # Augmentation takes time and channel last.
    samples = [np.moveaxis(window, (0, 1), (-2, -1)) for window in windows]
    recipe = Recipe(epochs, _BATCH_SIZE, _LEARNING_RATE, augmentation=split.augmentation, seed=seed)
    with torch.random.fork_rng([]):
        train(module, objective, samples, targets, classes, recipe)
    layers = []
    for block, layer, loop, on_chip, input_scale in rows:
        trained = replace(block.synapses, weight=layer.weight.detach().numpy())
        feedback = None if loop is None else loop.weight.detach().numpy()
        block = replace(block, synapses=trained, feedback=feedback).with_input_scale(input_scale)
        layers.append(rounded(block, on_chip.model, network.steps))
    return replace(chip, layers=tuple(layers))


def _round_in_training(layer: nn.Conv2d | nn.Linear, threshold: float) -> None:
    rms = max(float(layer.weight.detach().square().mean().sqrt()), 1 / threshold)
    parametrize.register_parametrization(layer, "weight", _FakeQuantise(rms, threshold))
    if layer.bias is not None:
        layer.bias.requires_grad_(False)


def _trainable(blocks: Sequence[Block], network: Network) -> Network:
    layers: dict[str, Part] = {}
    feedback: dict[str, Dense] = {}
    for index, block in enumerate(blocks):
        if isinstance(block.synapses, Dense):
            layers[f"flatten{index}"] = Flatten()
        if block.delay != NO_DELAY:
            layers[f"delay{index}"] = block.delay
        layers[f"synapses{index}"] = block.synapses
        layers[f"neurons{index}"] = block.neurons.as_part()
        if block.feedback is not None:
            feedback[f"neurons{index}"] = Dense(block.feedback)
    return Chain(layers, feedback).network(network)
