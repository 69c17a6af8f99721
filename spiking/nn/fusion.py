"""Grouping consecutive layers into stages that the kernels can run as one chain."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from torch import nn

from spiking.nn.backends import needs_torch_synapses
from spiking.nn.containers import Recurrent, Residual
from spiking.nn.layers import Layer
from spiking.nn.neuron import Neuron
from spiking.nn.overrides import is_fusable
from spiking.nn.stage import Stage


class Chain(NamedTuple):
    """Stages, the layer of neurons in each, and the index of the first layer after them."""

    stages: list[Stage]
    neurons: list[nn.Module | None]
    end: int


class _Group(NamedTuple):
    """The layers of a stage. Weights are read only if it is fused: that runs parametrizations."""

    synapses: Any = None
    norm: Any = None
    neurons: Any = None
    pooling: tuple[int, float] = (1, 1.0)
    source: int = 1
    shortcut: int = 0

    def stage(self) -> Stage:
        synapses, neurons = self.synapses, self.neurons
        weights = (None, None) if synapses is None else (synapses.weight, synapses.bias)
        is_convolution = isinstance(synapses, nn.Conv2d)
        geometry: Any = (synapses.stride, synapses.padding) if is_convolution else ((1, 1), (0, 0))
        dynamics = neurons.dynamics() if isinstance(neurons, Neuron) else None
        by_rate = is_convolution and getattr(synapses, "rate_gradient", False)
        links = *self[4:], None, None
        stage = Stage._make(
            (*weights, *geometry, self.norm, dynamics, *self.pooling, *links, by_rate)
        )
        return stage._replace(**neurons.stage_fields()) if isinstance(neurons, Recurrent) else stage

    def stays_in_kernel(self) -> bool:
        layer, size = self.synapses, 0
        if isinstance(layer, nn.Conv2d):
            size = layer.in_channels * layer.out_channels * prod(layer.kernel_size)
        neurons = self.neurons.neurons if isinstance(self.neurons, Recurrent) else self.neurons
        is_traced = neurons is None or neurons.dynamics().program is not None
        return is_traced and not needs_torch_synapses(size, layer is not None, self.norm)


def chain_from(layers: Sequence[nn.Module], start: int, has_pixels: bool) -> Chain:
    """The longest chain that starts at `layers[start]`. It may be empty."""
    groups, count = _groups(layers[start:], has_pixels, False)
    stages = [group.stage() for group in groups]
    return Chain(stages, [group.neurons for group in groups], start + count)


def _groups(
    layers: Sequence[nn.Module], has_pixels: bool, is_branch: bool
) -> tuple[list[_Group], int]:
    """The groups that the first layers form, and the number of those layers."""
    groups: list[_Group] = []
    fusable, end = [layer if is_fusable(layer) else None for layer in layers] + [None] * 4, 0
    while True:
        flattens = bool(groups) and not is_branch and flattens_whole_step(fusable[end])
        index, synapses, norm = end + flattens, fusable[end + flattens], None
        if (
            isinstance(synapses, Residual)
            and not flattens
            and (block := _block(synapses, has_pixels))
        ):
            last, end = _with_neurons(block[-1], fusable, end + 1, has_pixels)
            if not last.stays_in_kernel():
                last, end = block[-1], index + 1
            groups += *block[:-1], last
            continue
        if isinstance(synapses, nn.Linear) and (flattens or not has_pixels):
            index, has_pixels = index + 1, False
        elif flattens:
            break
        elif isinstance(synapses, nn.Conv2d) and _is_basic_convolution(synapses):
            index += 1
        else:
            synapses = None
        if isinstance(fusable[index], nn.BatchNorm2d if has_pixels else nn.BatchNorm1d):
            index, norm = index + 1, fusable[index]
        group, index = _with_neurons(_Group(synapses, norm), fusable, index, has_pixels)
        # Synapses with no neurons after them are quicker in torch, unless they read a chain.
        is_worthwhile = synapses is not None and (is_branch or (groups and not has_pixels))
        if group.neurons is None and not is_worthwhile:
            break
        groups, end = [*groups, group], index
    return groups, end


def _with_neurons(
    group: _Group, layers: Sequence[nn.Module | None], index: int, has_pixels: bool
) -> tuple[_Group, int]:
    """The group with any neurons and pooling at `index`, and the index after them."""
    neurons = layers[index]
    is_loop = isinstance(neurons, Recurrent) and neurons.fits_a_stage and not has_pixels
    if not (is_loop or isinstance(neurons, Neuron)):
        return group, index
    pooling = block_pooling(layers[index + 1] if has_pixels else None)
    return group._replace(neurons=neurons, pooling=pooling), index + 1 + (pooling[0] > 1)


def _block(residual: Residual, has_pixels: bool) -> list[_Group] | None:
    """A residual block's groups, if all of it fits in one chain. The last has no neurons yet."""
    body, side = (_branch(one, has_pixels) for one in (residual.body, residual.shortcut))
    if not body or side is None or not all(group.stays_in_kernel() for group in body + side):
        return None
    groups = body + [
        group._replace(
            source=group.source + len(body) * (group.source > at),
            shortcut=group.shortcut + len(body) * (group.shortcut > at),
        )
        for at, group in enumerate(side)
    ]
    to_other_branch = len(side or body)
    if groups[-1].neurons is None and not groups[-1].shortcut:
        return [*groups[:-1], groups[-1]._replace(shortcut=to_other_branch)]
    return [*groups, _Group(shortcut=to_other_branch + 1)]


def _branch(module: nn.Module, has_pixels: bool) -> list[_Group] | None:
    if not is_fusable(module):
        return None
    if isinstance(module, nn.Identity):
        return []
    is_sequence = isinstance(module, nn.Sequential) and isinstance(module, Layer)
    layers = list(module) if is_sequence else [module]  # type: ignore[call-overload]
    groups, count = _groups(layers, has_pixels, True)
    return groups if count == len(layers) else None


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
