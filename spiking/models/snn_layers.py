"""The layers of `snn` and `snn-vgg`, from their settings."""

import math
from collections import OrderedDict
from typing import Any

import torch

from spiking import nn
from spiking.encoders.lif import THRESHOLD
from spiking.models.layout import Layout
from spiking.models.neurons import NeuronChoice

_MOVING_DROPOUT, _FLAT_DROPOUT = 0.1, 0.2


def snn_network(model: Any) -> nn.Layer:
    """The untrained network of an `SNN`."""
    layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
    shape = model.encoder_.shape
    if model.lif_encoder == "stepped":
        # A pooled pixel gathers many events, so the threshold starts in proportion to them.
        threshold = max(THRESHOLD, model.encoder_.ceiling / 4)
        layers["encoder"] = nn.SteppedLIFEncoder(model.encoder_.step_us, threshold, learn=True)
        shape = 1, *shape[1:]
    layout = Layout.of(model.setting)
    decay = {} if model.setting("decay") is None else {"decay": model.setting("decay")}
    neurons = neurons_of(model, learn_decay=layout.remembers, **decay)
    if model.lif_encoder == "stepped" and layout.channels:  # Loihi delays only dense synapses
        layout = layout._replace(input_taps=1)
    if layout.remembers:
        layers["delay"] = nn.Delay(range(layout.input_taps))
    convolutions, features = layout.convolutions((layout.input_taps * shape[0], *shape[1:]))
    for index, convolution in enumerate(convolutions, 1):
        layers[f"conv{index}"] = synapses = nn.Conv2d(*convolution, bias=False)
        synapses.rate_gradient = index > 1 and model.setting("rate_gradient", False)
        if model.batch_norm and index == len(convolutions):
            layers["norm"] = nn.BatchNorm2d(convolution.outputs)
        layers[f"lif{index}"] = neurons(convolution.outputs)
    if (side := layout.pooled_block(shape[1:])) > 1:
        layers["pool"] = nn.AvgPool2d(side)
    layers["flatten"] = nn.Flatten()
    for index, (outputs, taps, spacing) in enumerate(layout.dense, len(convolutions) + 1):
        if taps > 1:
            layers[f"delay{index}"] = nn.Delay(range(0, taps * spacing, spacing))
        layers[f"dense{index}"] = nn.Linear(taps * features, outputs, bias=False)
        layers[f"lif{index}"], features = neurons(outputs), outputs
        layers[f"dropout{index}"] = nn.Dropout(_MOVING_DROPOUT if convolutions else _FLAT_DROPOUT)
    voters = len(model.classes_) * model.setting("voters")
    layers["dense"] = nn.Linear(features, voters or len(model.classes_), bias=False)
    layers["output"] = neurons(voters) if voters else nn.LeakyReadout(0.0)
    return nn.Sequential(layers)


def vgg_network(model: Any) -> nn.Layer:
    """The untrained network of a `VGGSNN`."""
    layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
    channels, pixels = 2, math.prod(model.encoder_.shape[1:])
    for index, outputs in enumerate(model.channels, 1):
        layers[f"conv{index}"] = nn.Conv2d(channels, outputs, 3, padding=1)
        layers[f"norm{index}"] = nn.BatchNorm2d(outputs)
        layers[f"lif{index}"] = neurons_of(model, surrogate="triangle")(outputs)
        channels = outputs
        if index % 2 == 0:
            layers[f"pool{index}"], pixels = nn.AvgPool2d(2), pixels // 4
    layers["flatten"] = nn.Flatten()
    layers["dense"] = nn.Linear(channels * pixels, len(model.classes_))
    return nn.Sequential(layers)


def neurons_of(model: Any, **usual: Any) -> NeuronChoice:
    settings = model.get_params(deep=False)
    given = {
        name: settings[name] for name in ("decay", "learn_decay") if settings.get(name) is not None
    }
    shape, width = settings.get("surrogate", "atan"), model.setting("surrogate_width", 1)
    return NeuronChoice(model.neuron, given, usual, None if shape == "atan" else shape, width)


def with_stored_neuron(model: Any) -> dict[str, Any]:
    layers = model.network_.children() if hasattr(model, "network_") else ()
    own = [one for one in layers if isinstance(one, nn.Neuron) and type(one) is not nn.LeakyReadout]
    neuron = neurons_of(model).stored(own)
    return model.get_params(deep=False) | {"neuron": neuron}
