"""Counting a network's effective operations and spikes, as NeuroBench defines them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spiking.nn.containers import Recurrent
from spiking.nn.neurons import LIF

_PRODUCTS = (nn.functional.linear, torch.conv1d, torch.conv2d, torch.conv3d)
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


@dataclass
class OperationCounts:
    """Totals over all samples and time steps. Spikes and neuron steps are keyed by layer name.

    A product counts if its input and its weight are both non-zero. It is an accumulate if all of
    that sample's inputs to the layer at that step are -1, 0 or 1, and otherwise a
    multiply-accumulate.
    """

    accumulates: float = 0.0
    multiply_accumulates: float = 0.0
    spikes: Counter[str] = field(default_factory=Counter)
    neuron_steps: Counter[str] = field(default_factory=Counter)

    def add_synapses(self, product: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        """Count one call of a linear or convolution function."""
        x, weight = arguments.pop("input"), arguments.pop("weight")
        if x.is_sparse:
            x = x.to_dense()
        x = x.reshape(-1, *x.shape[1 - weight.ndim :])
        groups = arguments.get("groups", 1)
        fan_out = (weight != 0).unflatten(0, (groups, -1)).sum(1, dtype=torch.float32)
        with torch.autocast(x.device.type, enabled=False):
            nonzero_products = product((x != 0).float(), fan_out, **arguments | {"bias": None})
        products = nonzero_products.round().flatten(1).sum(1, dtype=torch.float64)
        is_spikes = ((x == 0) | (x.abs() == 1)).flatten(1).all(1)
        self.accumulates += products[is_spikes].sum().item()
        self.multiply_accumulates += products[~is_spikes].sum().item()

    def add_recurrence(self, layer: nn.Module, inputs: tuple[Tensor, ...], _: Any) -> None:
        """An LSTM's or GRU's inner products are not visible, so every non-zero weight counts."""
        weights = sum(p.count_nonzero().item() for p in layer.parameters() if p.ndim == 2)
        self.multiply_accumulates += weights * inputs[0].shape[:-1].numel()

    def add_spikes(self, name: str, spikes: Tensor) -> None:
        self.spikes[name] += int(spikes.count_nonzero())
        self.neuron_steps[name] += spikes.numel()


class _ProductCounter(TorchFunctionMode):
    """Intercepts torch functions, because other libraries' layers may use bare weights."""

    def __init__(self, counts: OperationCounts) -> None:
        self.counts = counts
        self._thread = threading.local()

    def enter_layer(self, *_: Any) -> None:
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        if self._thread.depth == 1:
            self.__enter__()

    def leave_layer(self, *_: Any) -> None:
        self._thread.depth -= 1
        if not self._thread.depth:
            self.__exit__(None, None, None)

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function in _PRODUCTS:
            self.counts.add_synapses(function, dict(zip(_ARGUMENTS, args, strict=False)) | kwargs)
        return result


@contextmanager
def counting(network: nn.Module) -> Iterator[OperationCounts]:
    """Count the operations and spikes of every call of `network` within the block."""
    counts = OperationCounts()
    counter = _ProductCounter(counts)
    with watching_spikes(network, counts.add_spikes), ExitStack() as hooks:
        for layer in network.modules():
            # Hooks also prevent fusion, so every product goes through a torch function.
            hooks.enter_context(layer.register_forward_pre_hook(counter.enter_layer, prepend=True))
            hooks.enter_context(layer.register_forward_hook(counter.leave_layer, always_call=True))
            if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
                hooks.enter_context(layer.register_forward_hook(counts.add_recurrence))
        yield counts


@contextmanager
def watching_spikes(network: nn.Module, watch: Callable[[str, Tensor], None]) -> Iterator[None]:
    """Within the block, call `watch` with each spiking layer's name and output.

    A layer from another library is spiking if its `gives_spikes` attribute is true.
    """

    def report(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        watch(name, output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if fires(layer):
                hooks.enter_context(layer.register_forward_hook(partial(report, name)))
        yield


def fires(layer: nn.Module) -> bool:
    is_ours = isinstance(layer.neurons if isinstance(layer, Recurrent) else layer, LIF)
    return is_ours or getattr(layer, "gives_spikes", False)
