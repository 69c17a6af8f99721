"""Finding the runs of layers that the kernels can take as one chain."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from spiking.nn import layers as ours
from spiking.nn.neurons import Neurons
from spiking.nn.stage import Stage

# Layers are known by their `forward`, so that a subclass which overrides it is left to run it.
_KNOWN_FORWARDS = {
    kind.forward
    for kind in (
        nn.Conv2d,
        nn.Linear,
        nn.Flatten,
        nn.AvgPool2d,
        nn.BatchNorm2d,
        ours.Linear,
        Neurons,
    )
}


class Chain(NamedTuple):
    """Stages, the index of each one's neurons among the layers, and the first layer after them."""

    stages: list[Stage]
    neuron_indices: list[int | None]
    end: int


def chain_from(layers: Sequence[nn.Module], start: int, has_pixels: bool) -> Chain:
    """The longest chain that starts at `layers[start]`. It may be empty."""
    stages: list[Stage] = []
    indices: list[int | None] = []
    known = [layer if _is_plain(layer) else None for layer in layers[start:]] + [None] * 3
    end = 0
    while True:
        at, stage = end, Stage()
        flattens = bool(stages) and flattens_whole_step(known[at])
        layer = known[at + flattens]
        if isinstance(layer, nn.Linear) and (flattens or not has_pixels):
            at, stage, has_pixels = at + flattens + 1, Stage(layer.weight, layer.bias), False
        elif flattens:
            break
        elif isinstance(layer, nn.Conv2d) and _is_simple(layer):
            assert not isinstance(layer.padding, str)
            at, stage = at + 1, Stage(layer.weight, layer.bias, layer.stride, layer.padding)
        if has_pixels and isinstance(norm := known[at], nn.BatchNorm2d):
            at, stage = at + 1, stage._replace(norm=norm)
        neurons, pool = known[at : at + 2]
        if isinstance(neurons, Neurons):
            indices.append(start + at)
            side, scale = block_pooling(pool) if has_pixels else (1, 1.0)
            stages.append(Stage(*stage[:5], neurons.dynamics(), side, scale))
            end = at + 1 + (side > 1)
        elif stages and stage.weight is not None and not has_pixels:
            indices.append(None)
            stages.append(stage)
            end = at
        else:
            break
    return Chain(stages, indices, start + end)


def has_known_forward(layer: nn.Module) -> bool:
    return type(layer).forward in _KNOWN_FORWARDS


def _is_plain(layer: nn.Module) -> bool:
    """A layer with hooks has to be called, or they would never run."""
    hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return has_known_forward(layer) and not (hooked or layer._backward_pre_hooks)


def flattens_whole_step(layer: nn.Module | None) -> bool:
    return isinstance(layer, nn.Flatten) and (layer.start_dim, layer.end_dim) == (1, -1)


def _is_simple(layer: nn.Conv2d) -> bool:
    usual = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
    return usual and not isinstance(layer.padding, str)


def block_pooling(layer: nn.Module | None) -> tuple[int, float]:
    """The side and the scale of a pooling over whole square blocks; a side of 1 for all else."""
    if not isinstance(layer, nn.AvgPool2d) or layer.ceil_mode or layer.padding not in (0, (0, 0)):
        return 1, 1.0
    side = layer.kernel_size if isinstance(layer.kernel_size, int) else layer.kernel_size[0]
    square = (side, (side, side))
    if side == 1 or layer.kernel_size not in square or layer.stride not in square:
        return 1, 1.0
    return side, 1 / (layer.divisor_override or side * side)
