"""Single layers to plain data, and back."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from spiking.errors import SpikingError
from spiking.nn import delays, layers, neurons
from spiking.nn.fusion import block_pooling, flattens_whole_step
from spiking.nn.neuron import Neuron
from spiking.nn.overrides import has_known_forward
from spiking.nn.parts import (
    Convolution,
    Delay,
    Dense,
    Flatten,
    MaxPooling,
    Part,
    Pooling,
    Population,
    Sum,
    TracedPopulation,
)
from spiking.nn.sequential import Sequential
from spiking.nn.stage import Stage
from spiking.nn.stored import Definition, StoredNeuron
from spiking.nn.symbolic.recipes import Untraceable

INACTIVE_IN_EVALUATION = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Identity


def describe_layer(name: str, layer: nn.Module) -> Part:
    """One of our layers, or one of torch's, as plain data."""
    if has_known_forward(layer):
        if isinstance(layer, Neuron):
            return _population(name, layer)
        if isinstance(layer, nn.Linear):
            return Dense(as_array(layer.weight), as_array(layer.bias))
        if isinstance(layer, nn.Conv2d) and (padding := _even_zero_padding(layer)):
            geometry: Any = layer.stride, padding, layer.dilation, layer.groups
            return Convolution(as_array(layer.weight), as_array(layer.bias), *geometry)
        if isinstance(layer, delays.Delay):
            return Delay(layer.steps)
        if flattens_whole_step(layer):
            return Flatten()
        if (pooling := block_pooling(layer))[0] > 1:
            return Pooling(*pooling)
    if side := _max_pooling_side(layer):
        return MaxPooling(side)
    raise SpikingError(
        f"The layer {name!r}, a {type(layer).__name__}, cannot be converted. Use "
        "zero-padded convolutions, dense layers, batch norm, pooling over square blocks, "
        "flattening, delays and neurons, in Sequential, Residual and Recurrent layers."
    )


def _population(name: str, layer: Any) -> Population | TracedPopulation:
    if any(_changes_the_step(layer, method) for method in ("step", "integrate", "fire")):
        try:
            return TracedPopulation(Definition.of(layer))
        except Untraceable as reason:
            cause = f"its step uses {reason}, which has no form as data"
            raise SpikingError(f"The layer {name!r} cannot be converted: {cause}.") from reason
    current = layer.current_decay and layer.current_decay.value
    fires = isinstance(layer, neurons.LIF)
    firing = (layer.firing_threshold, layer.subtracted) if fires else (None, None)
    decay, current, threshold, drop = map(as_array, (layer.decay.value, current, *firing))
    return Population(decay, current, threshold, drop, layer.surrogate)


def _changes_the_step(layer: Neuron, method: str) -> bool:
    """Whether the layer's method is other than that of our leaky neurons."""
    own = getattr(getattr(layer, method, None), "__func__", None)
    return own not in (getattr(kind, method) for kind in (neurons.LIF, neurons.LeakyReadout))


def leaves(
    module: nn.Module, chains: tuple[Any, ...] = (), name: str = ""
) -> Iterator[tuple[str, nn.Module]]:
    """The layers of nested Sequentials, or of other `chains` that call their children in order."""
    if type(module).forward not in (kind.forward for kind in (Sequential, nn.Sequential, *chains)):
        yield name or "0", module
        return
    # Unlike `named_children`, this lists a layer each time that it is used.
    for child_name, child in module._modules.items():
        assert child is not None
        yield from leaves(child, chains, f"{name}_{child_name}" if name else child_name)


def as_array(tensor: Any) -> Any:
    """A float32 copy that shares nothing with the tensor."""
    return None if tensor is None else tensor.detach().float().cpu().numpy().copy()


def _max_pooling_side(layer: Any) -> int | None:
    is_plain = type(layer).forward in (nn.MaxPool2d.forward, layers.MaxPool2d.forward)
    if not (is_plain and isinstance(layer, nn.MaxPool2d)) or layer.ceil_mode:
        return None
    sides = np.unique(np.append(layer.kernel_size, layer.stride))
    is_blocks = len(sides) == 1 and not np.any(layer.padding) and np.max(layer.dilation) == 1
    return int(sides[0]) if is_blocks else None


def _even_zero_padding(layer: nn.Conv2d) -> tuple[int, int] | None:
    both_sides = np.multiply(layer.dilation, np.subtract(layer.kernel_size, 1))
    named = {"valid": 0 * both_sides, "same": both_sides / 2}
    top, left = named[layer.padding] if isinstance(layer.padding, str) else layer.padding
    is_even = top % 1 == left % 1 == 0 and layer.padding_mode == "zeros"
    return (int(top), int(left)) if is_even else None


def with_norm(name: str, synapses: Part | None, norm: Any) -> Part:
    if not isinstance(synapses, Convolution | Dense) or norm.running_mean is None:
        raise SpikingError(
            f"The batch norm {name!r} can be converted only if it keeps running statistics and "
            "directly follows a convolution or a dense layer."
        )
    bias = None if synapses.bias is None else norm.running_mean.new_tensor(synapses.bias)
    scale, shift = map(as_array, Stage(bias=bias, norm=norm).fixed_scale_and_shift())
    return replace(synapses, weight=(synapses.weight.T * scale).T.copy(), bias=shift)


def build_layer(part: Part, kinds: ModuleType = layers) -> nn.Module:
    """A part as a module. Those without memory come from `kinds`, which may be `torch.nn`."""
    match part:
        case Flatten():
            return kinds.Flatten()
        case Sum():
            return nn.Identity()
        case TracedPopulation(definition):
            return StoredNeuron(definition)
        case Delay(steps):
            return delays.Delay(steps)
        case MaxPooling(side):
            return kinds.MaxPool2d(side)
        case Pooling(side, scale):
            divisor = round(1 / scale)
            return kinds.AvgPool2d(side, divisor_override=None if divisor == side**2 else divisor)
        case Population(decay, current_decay, None):
            return neurons.LeakyReadout(decay, current_decay=current_decay)
        case Population(decay, current_decay, threshold, drop, surrogate):
            assert threshold is not None
            return neurons.LIF(
                decay,
                threshold,
                current_decay=current_decay,
                reset="zero" if drop is None else "subtract",
                reset_drop=drop,
                surrogate=surrogate,
            )
    outputs, inputs, *kernel = part.weight.shape
    has_bias = part.bias is not None
    with torch.random.fork_rng([]):
        if isinstance(part, Convolution):
            geometry = tuple(kernel), part.stride, part.padding, part.dilation, part.groups
            layer = kinds.Conv2d(inputs * part.groups, outputs, *geometry, has_bias)
        else:
            layer = kinds.Linear(inputs, outputs, has_bias)
    arrays = {"weight": part.weight, "bias": part.bias}
    layer.load_state_dict({k: torch.tensor(v) for k, v in arrays.items() if v is not None})
    return layer
