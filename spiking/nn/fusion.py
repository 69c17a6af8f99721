"""Grouping consecutive layers into stages that the kernels can run as one chain."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules import module as torch_module

from spiking.nn.delays import Delay
from spiking.nn.layers import Linear
from spiking.nn.neurons import Neurons
from spiking.nn.stage import Stage

_KINDS = nn.Conv2d, nn.Linear, nn.Flatten, nn.AvgPool2d, nn.BatchNorm2d, Linear, Neurons, Delay
_KNOWN_FORWARDS = {kind.forward for kind in _KINDS}
_KNOWN_CLASSES = {base for kind in _KINDS for base in kind.__mro__}
# The methods that a call of one of these layers goes through.
_CALL_PATH = {"__call__", "_call_impl", "forward", "_conv_forward"}


class Chain(NamedTuple):
    """Stages, the index of each one's neurons among the layers, and the first layer after them."""

    stages: list[Stage]
    neuron_indices: list[int | None]
    end: int


def chain_from(layers: Sequence[nn.Module], start: int, has_pixels: bool) -> Chain:
    """The longest chain that starts at `layers[start]`. It may be empty."""
    stages: list[Stage] = []
    indices: list[int | None] = []
    fusable = [layer if is_fusable(layer) else None for layer in layers[start:]] + [None] * 3
    end = 0
    while True:
        flattens = bool(stages) and flattens_whole_step(fusable[end])
        index, norm = end + flattens, None
        synapses = fusable[index]
        if isinstance(synapses, nn.Linear) and (flattens or not has_pixels):
            index, has_pixels = index + 1, False
        elif flattens:
            break
        elif isinstance(synapses, nn.Conv2d) and _is_basic_convolution(synapses):
            index += 1
        else:
            synapses = None
        if has_pixels and isinstance(layer := fusable[index], nn.BatchNorm2d):
            index, norm = index + 1, layer
        neurons, pool = fusable[index : index + 2]
        if isinstance(neurons, Neurons):
            indices.append(start + index)
            side, scale = block_pooling(pool) if has_pixels else (1, 1.0)
            stages.append(Stage(*_synapse_fields(synapses), norm, neurons.dynamics(), side, scale))
            end = index + 1 + (side > 1)
        elif stages and synapses is not None and not has_pixels:
            indices.append(None)
            stages.append(Stage(*_synapse_fields(synapses)))
            end = index
        else:
            break
    return Chain(stages, indices, start + end)


def _synapse_fields(layer: Any) -> tuple[Any, Any, Any, Any]:
    """Read the weight only of a layer that is fused: reading it runs its parametrizations."""
    if isinstance(layer, nn.Conv2d):
        return layer.weight, layer.bias, layer.stride, layer.padding
    weight, bias = (None, None) if layer is None else (layer.weight, layer.bias)
    return weight, bias, (1, 1), (0, 0)


def has_known_forward(layer: nn.Module) -> bool:
    """Whether a call runs only torch's code or ours, with no override in class or instance."""
    kind: Any = type(layer)
    return (
        kind.forward in _KNOWN_FORWARDS
        and not _overrides_call(kind)
        and vars(layer).keys().isdisjoint(_CALL_PATH)
    )


@lru_cache(maxsize=256)
def _overrides_call(kind: type) -> bool:
    return any(_CALL_PATH & vars(base).keys() for base in set(kind.__mro__) - _KNOWN_CLASSES)


def is_fusable(layer: nn.Module) -> bool:
    """Fusion bypasses `__call__`, and so any hooks. torch has no public way to list those."""
    return has_known_forward(layer) and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def flattens_whole_step(layer: nn.Module | None) -> bool:
    return isinstance(layer, nn.Flatten) and (layer.start_dim, layer.end_dim) == (1, -1)


def _is_basic_convolution(layer: nn.Conv2d) -> bool:
    is_basic = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
    return is_basic and not isinstance(layer.padding, str)


def block_pooling(layer: nn.Module | None) -> tuple[int, float]:
    """The side and scale of a non-overlapping square average pooling, or `(1, 1.0)`."""
    if not isinstance(layer, nn.AvgPool2d) or layer.ceil_mode or layer.padding not in (0, (0, 0)):
        return 1, 1.0
    side = layer.kernel_size if isinstance(layer.kernel_size, int) else layer.kernel_size[0]
    square = (side, (side, side))
    if side == 1 or layer.kernel_size not in square or layer.stride not in square:
        return 1, 1.0
    return side, 1 / (layer.divisor_override or side * side)
