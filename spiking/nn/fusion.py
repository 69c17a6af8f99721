"""Grouping consecutive layers into stages that the kernels can run as one chain."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from spiking.nn.layers import Linear
from spiking.nn.neurons import Neurons
from spiking.nn.stage import Stage

# Layers are recognised by their `forward`, so a subclass that overrides it is not fused.
_KINDS = nn.Conv2d, nn.Linear, nn.Flatten, nn.AvgPool2d, nn.BatchNorm2d, Linear, Neurons
_KNOWN_FORWARDS = {kind.forward for kind in _KINDS}


class Chain(NamedTuple):
    """Stages, the index of each one's neurons among the layers, and the first layer after them."""

    stages: list[Stage]
    neuron_indices: list[int | None]
    end: int


def chain_from(layers: Sequence[nn.Module], start: int, has_pixels: bool) -> Chain:
    """The longest chain that starts at `layers[start]`. It may be empty."""
    stages: list[Stage] = []
    indices: list[int | None] = []
    fusable = [layer if _is_fusable(layer) else None for layer in layers[start:]] + [None] * 3
    end = 0
    while True:
        index, stage = end, Stage()
        flattens = bool(stages) and flattens_whole_step(fusable[index])
        layer = fusable[index + flattens]
        if isinstance(layer, nn.Linear) and (flattens or not has_pixels):
            stage = Stage(layer.weight, layer.bias)
            index, has_pixels = index + flattens + 1, False
        elif flattens:
            break
        elif isinstance(layer, nn.Conv2d) and _is_basic_convolution(layer):
            assert not isinstance(layer.padding, str)
            stage = Stage(layer.weight, layer.bias, layer.stride, layer.padding)
            index += 1
        if has_pixels and isinstance(norm := fusable[index], nn.BatchNorm2d):
            index, stage = index + 1, stage._replace(norm=norm)
        neurons, pool = fusable[index : index + 2]
        if isinstance(neurons, Neurons):
            indices.append(start + index)
            side, scale = block_pooling(pool) if has_pixels else (1, 1.0)
            stages.append(Stage(*stage[:5], neurons.dynamics(), side, scale))
            end = index + 1 + (side > 1)
        elif stages and stage.weight is not None and not has_pixels:
            indices.append(None)
            stages.append(stage)
            end = index
        else:
            break
    return Chain(stages, indices, start + end)


def has_known_forward(layer: nn.Module) -> bool:
    return type(layer).forward in _KNOWN_FORWARDS


def _is_fusable(layer: nn.Module) -> bool:
    """Fusion bypasses `__call__`, so a layer with hooks is not fused."""
    hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return has_known_forward(layer) and not (hooked or layer._backward_pre_hooks)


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
