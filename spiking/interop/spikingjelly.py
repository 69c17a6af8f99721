"""Networks from SpikingJelly, whose neurons also fire exactly at their threshold.

Its classes are known by name, so it is never imported.
"""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from spiking.interop.converting import Converter, check_is_used_once
from spiking.interop.foreign import own_class_name
from spiking.interop.wiring import refusal
from spiking.nn.conversion import as_array, leaves
from spiking.nn.network import Network
from spiking.nn.parts import Delay, Dense, Pooling
from spiking.nn.surrogates import Surrogate

_NEURONS = "IFNode", "LIFNode", "ParametricLIFNode"
_CHAINS = "SeqToANNContainer", "MultiStepContainer", "StepModeContainer"
# These only add a time axis to torch's layers of the same names.
_WRAPPERS = "Conv2d", "Linear", "Flatten", "AvgPool2d", "MaxPool2d", "BatchNorm1d", "BatchNorm2d"
_SURROGATES = {"Sigmoid": "sigmoid", "ATan": "atan"}
_kind = partial(own_class_name, "spikingjelly.activation_based")


def from_spikingjelly(
    module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
) -> Network:
    """Convert a SpikingJelly network, as it is when evaluating.

    Parameters
    ----------
    module : torch.nn.Module
        A Sequential, in either step mode, whose neurons are `IFNode`, `LIFNode` or
        `ParametricLIFNode`.
    input_shape : tuple of int
        One step of one sample: `(channel, height, width)` or `(feature,)`.
    step_us : int
        The length of a step in microseconds.
    steps : int
        The neurons return to rest after this many steps.

    Returns
    -------
    Network
        A last `VotingLayer` is left out, since a model already averages each class's outputs.

    Examples
    --------
    >>> network = from_spikingjelly(net.conv_fc, (2, 128, 128), step_us=100_000, steps=16)
    """
    converter, layers = Converter(input_shape), _layers(module, "")
    stateful = [
        (name.replace(".", "_"), layer)
        for name, layer in module.named_modules(remove_duplicate=False)
        if _kind(layer) in (*_NEURONS, "Delay")
    ]
    check_is_used_once(stateful)
    for number, (name, layer) in enumerate(layers, 1):
        is_last_vote = number == len(layers) and _kind(layer) == "VotingLayer"
        if not is_last_vote or converter.shape[0] % layer.voting_size:
            _add_layer(converter, name, layer)
    return converter.network(step_us, steps)


def _layers(module: nn.Module, name: str) -> list[tuple[str, Any]]:
    chains = tuple({type(layer) for layer in module.modules() if _kind(layer) in _CHAINS})
    return list(leaves(module, chains, name))


def _add_layer(converter: Converter, name: str, layer: Any) -> None:
    match kind := _kind(layer):
        case "Dropout" | "Dropout2d":
            pass
        case "Delay":
            converter.add(name, Delay((layer.delay_steps,)))
        case "VotingLayer":
            size, inputs = layer.voting_size, converter.shape[0]
            is_voter = np.arange(inputs) // size == np.arange(inputs // size)[:, None]
            converter.add(name, Dense((is_voter / size).astype(np.float32)))
        case "AdaptiveAvgPool2d":
            _add_adaptive_pooling(converter, name, layer.output_size)
        case "LinearRecurrentContainer":
            _add_loop(converter, name, layer)
        case _ if kind in _NEURONS:
            _add_neurons(converter, name, layer)
        case _ if kind in _WRAPPERS:
            plain = copy(layer)
            plain.__class__ = getattr(nn, kind)
            converter.add_module(name, plain)
        case _:
            converter.add_module(name, layer)


def _add_adaptive_pooling(converter: Converter, name: str, output_size: Any) -> None:
    sizes = zip(converter.shape[1:], np.broadcast_to(output_size, 2), strict=False)
    sides = {size / (wanted or size) for size, wanted in sizes}
    if len(sides) != 1 or (side := sides.pop()) % 1:
        raise refusal(name, "pooling must be over whole square blocks")
    if side > 1:
        converter.add(name, Pooling(int(side), side**-2))


def _add_loop(converter: Converter, name: str, loop: Any) -> None:
    """Its one dense layer takes the input and the last output side by side."""
    forward, feedback = np.hsplit(as_array(loop.rc.weight), [loop.rc.out_features])
    converter.add(f"{name}_weights", Dense(forward.copy(), as_array(loop.rc.bias)))
    start = len(converter.parts)
    for path, layer in _layers(loop.sub_module, name):
        _add_layer(converter, path, layer)
    if len(converter.parts) == start:
        raise refusal(name, "its sub_module must hold neurons")
    converter.feed_back(f"{name}_feedback", Dense(feedback.copy()), list(converter.parts)[start])


def _add_neurons(converter: Converter, name: str, layer: Any) -> None:
    spike = layer.surrogate_function
    if spike(torch.tensor([-1, -1e-6, 0, 2])).tolist() != [0, 0, 1, 1]:
        raise refusal(name, "its surrogate_function does not give 1 from the threshold up, else 0")
    shape = _SURROGATES.get(_kind(spike))
    surrogate = Surrogate(shape, float(spike.alpha)) if shape else Surrogate()
    leak = np.zeros(1)
    if _kind(layer) != "IFNode":
        leak = converter.by_channel(
            name, layer.w.sigmoid() if hasattr(layer, "w") else 1 / layer.tau
        )
    # With a hard reset, v_reset is also the resting voltage.
    level = converter.by_channel(name, layer.v_threshold - (layer.v_reset or 0)).astype(np.float32)
    # To be above the next lower number is to be at or above the level.
    threshold = np.minimum(np.nextafter(level, -np.inf), level - np.finfo(np.float32).tiny)
    drop = level if layer.v_reset is None else None
    gain = leak if getattr(layer, "decay_input", False) else 1.0
    converter.add_neurons(name, 1 - leak, None, threshold, drop, surrogate, gain)
