"""Counting a network's effective operations and spikes, as NeuroBench defines them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.containers import Recurrent
from spiking.nn.layers import Layer
from spiking.nn.neurons import LIF

_CONVOLUTIONS = {3: torch.conv1d, 4: torch.conv2d, 5: torch.conv3d}


@dataclass
class Tally:
    """Totals over all samples and steps. Spikes and neuron steps are by layer name.

    A product counts if its input and its weight are both non-zero. It is an accumulate where all
    of that sample's inputs to the layer, at that step, are -1, 0 or 1, whatever the batch holds.
    """

    accumulates: float = 0.0
    multiply_accumulates: float = 0.0
    spikes: Counter[str] = field(default_factory=Counter)
    neuron_steps: Counter[str] = field(default_factory=Counter)

    def add_synapses(self, layer: Any, inputs: tuple[Tensor, ...], _: Any) -> None:
        x = inputs[0].flatten(0, 1) if isinstance(layer, Layer) else inputs[0]
        x = x[None] if x.ndim == 1 else x
        with torch.autocast(x.device.type, enabled=False):
            products = _effective_products(layer, (x != 0).float())
        is_spikes = ((x == 0) | (x.abs() == 1)).flatten(1).all(1)
        self.accumulates += products[is_spikes].sum().item()
        self.multiply_accumulates += products[~is_spikes].sum().item()

    def add_recurrence(self, layer: nn.RNNBase, inputs: tuple[Tensor, ...], _: Any) -> None:
        """The cells of an LSTM or GRU cannot be watched, so every weight counts at every step."""
        weights = sum(p.count_nonzero().item() for p in layer.parameters() if p.ndim == 2)
        self.multiply_accumulates += weights * inputs[0].shape[:-1].numel()

    def add_spikes(self, name: str, spikes: Tensor) -> None:
        self.spikes[name] += int(spikes.count_nonzero())
        self.neuron_steps[name] += spikes.numel()


@contextmanager
def counting(network: nn.Module) -> Iterator[Tally]:
    """Count all that `network` does within the block."""
    tally = Tally()
    with watching_spikes(network, tally.add_spikes), ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                hooks.enter_context(layer.register_forward_hook(tally.add_synapses))
            elif isinstance(layer, nn.RNNBase):
                hooks.enter_context(layer.register_forward_hook(tally.add_recurrence))
        yield tally


@contextmanager
def watching_spikes(network: nn.Module, watch: Callable[[str, Tensor], None]) -> Iterator[None]:
    """Within the block, `watch` gets each spiking layer's name and output."""

    def report(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        watch(name, output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if _fires(layer):
                hooks.enter_context(layer.register_forward_hook(partial(report, name)))
        yield


def _fires(layer: nn.Module) -> bool:
    return isinstance(layer.neurons if isinstance(layer, Recurrent) else layer, LIF)


def _effective_products(layer: Any, active: Tensor) -> Tensor:
    """For each sample, the non-zero weights that its `active` inputs meet."""
    groups = getattr(layer, "groups", 1)
    fan_out = (layer.weight != 0).unflatten(0, (groups, -1)).sum(1, dtype=torch.float32)
    if isinstance(layer, nn.Linear):
        met = active * fan_out[0]
    else:
        convolve: Any = _CONVOLUTIONS[fan_out.ndim]
        met = convolve(active, fan_out, None, layer.stride, layer.padding, layer.dilation, groups)
    return met.round().flatten(1).sum(1, dtype=torch.float64)
