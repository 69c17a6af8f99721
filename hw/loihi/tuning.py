"""Fine-tuning a network whose weights are rounded to Loihi's even integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from hw.common.merging import NO_DELAY
from hw.common.topology import Chain
from hw.common.tuning import round_in_training, tune
from hw.loihi.chip import MAX_WEIGHT, ChipNetwork
from hw.loihi.lowering import Block, lower
from hw.loihi.quantisation import rounded
from hw.loihi.split import Split
from spiking.nn import Neuron, Recurrent
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Flatten, Part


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
        round_in_training(layer, 2 * input_scale / on_chip.model.vth, MAX_WEIGHT // 2)
        if loop is not None:
            round_in_training(loop, 2 / on_chip.model.vth, MAX_WEIGHT // 2)
    tune(module, windows, targets, classes, epochs, split.augmentation, seed)
    layers = []
    for block, layer, loop, on_chip, input_scale in rows:
        trained = replace(block.synapses, weight=layer.weight.detach().numpy())
        feedback = None if loop is None else loop.weight.detach().numpy()
        block = replace(block, synapses=trained, feedback=feedback).with_input_scale(input_scale)
        layers.append(rounded(block, on_chip.model, network.steps))
    return replace(chip, layers=tuple(layers))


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
