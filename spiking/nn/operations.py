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
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from spiking.energy import FLOAT_BITS, LayerWork
from spiking.nn.containers import Recurrent
from spiking.nn.layers import Layer
from spiking.nn.matrix_products import matrix_products
from spiking.nn.neuron import Neuron

_SYNAPSES = (nn.functional.linear, torch.conv1d, torch.conv2d, torch.conv3d)
_TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED_ARGUMENTS = (*_ARGUMENTS[:5], "output_padding", "groups", "dilation")


@dataclass
class OperationCounts:
    """Totals over all samples and time steps. Each is keyed by layer name.

    A product counts if its input and its weight are both non-zero. It is an accumulate if all of
    that sample's inputs to the layer at that step are -1, 0 or 1, and otherwise a
    multiply-accumulate.
    """

    layers: dict[str, LayerWork] = field(default_factory=dict)
    spikes: Counter[str] = field(default_factory=Counter)
    neuron_steps: Counter[str] = field(default_factory=Counter)
    spikes_by_neuron: dict[str, Tensor] = field(default_factory=dict)
    # Neurons are booked with the synapses that ran last.
    _latest: str | None = None

    @property
    def accumulates(self) -> float:
        return sum(work.accumulates for work in self.layers.values())

    @property
    def multiply_accumulates(self) -> float:
        return sum(work.multiply_accumulates for work in self.layers.values())

    def add_synapses(
        self, name: str, product: Callable[..., Tensor], arguments: dict[str, Any], outputs: int
    ) -> None:
        """Count one call of a linear or convolution function."""
        x, weight = arguments.pop("input"), arguments.pop("weight")
        x = x.to_dense().reshape(-1, *x.shape[1 - weight.ndim :])
        fan_out, is_nonzero = (weight.to_dense() != 0).float(), (x != 0).float()
        if product not in _TRANSPOSED:
            fan_out = fan_out.unflatten(0, (arguments.get("groups", 1), -1)).sum(1)
        with torch.autocast(x.device.type, enabled=False):
            nonzero_products = product(is_nonzero, fan_out, **arguments | {"bias": None})
        products = nonzero_products.round().flatten(1).sum(1, dtype=torch.float64)
        is_spikes = _is_spike(x).flatten(1).all(1)
        work = self._work(name, 1 if is_spikes.all() else _bits(x))
        work.accumulates += products[is_spikes].sum().item()
        work.multiply_accumulates += products[~is_spikes].sum().item()
        work.inputs += is_nonzero.sum().item()
        work.neuron_updates += outputs

    def add_product(
        self,
        name: str,
        product: Callable[..., Tensor],
        operands: list[Tensor],
        are_weights: list[bool],
    ) -> None:
        """Count one matrix product. A sum accumulates if either side's vector is only spikes."""
        operands = [operand.to_dense() for operand in operands]
        with torch.autocast(operands[0].device.type, enabled=False):
            counts = product(*((operand != 0).float() for operand in operands)).round().double()
            multiplies = torch.ones_like(counts, dtype=torch.bool)
            for index, operand in enumerate(operands):
                if not are_weights[index]:
                    masks = [other.new_ones(other.shape, dtype=torch.float32) for other in operands]
                    masks[index] = (~_is_spike(operand)).float()
                    multiplies &= product(*masks) > 0
        work = self._work(name)
        work.accumulates += counts[~multiplies].sum().item()
        work.multiply_accumulates += counts[multiplies].sum().item()
        work.neuron_updates += counts.numel()

    def add_recurrence(
        self, name: str, layer: nn.Module, inputs: tuple[Tensor, ...], _: Any
    ) -> None:
        """An LSTM's or GRU's inner products are not visible, so every non-zero weight counts."""
        weights = sum(p.count_nonzero().item() for p in layer.parameters() if p.ndim == 2)
        self._work(name).multiply_accumulates += weights * inputs[0].data.shape[:-1].numel()

    def add_state(self, name: str, layer: nn.Module, _: Any, output: Any) -> None:
        """Count one call of a layer of neurons. Another library's have one variable."""
        values = output[0] if isinstance(output, tuple) else output
        work = self._work(name) if self._latest is None else self.layers[self._latest]
        work.state_updates += values.numel() * (
            len(layer.variables) if isinstance(layer, Neuron) else 1
        )
        work.spikes += int(values.count_nonzero()) if fires(layer) else 0

    def add_spikes(self, name: str, spikes: Tensor, has_time_axis: bool = False) -> None:
        self.spikes[name] += int(spikes.count_nonzero())
        self.neuron_steps[name] += spikes.numel()
        if has_time_axis:
            fired = spikes.count_nonzero((0, 1)).flatten()
            self.spikes_by_neuron[name] = self.spikes_by_neuron.get(name, 0) + fired

    def _work(self, name: str, input_bits: int = FLOAT_BITS) -> LayerWork:
        work, self._latest = self.layers.setdefault(name, LayerWork(input_bits=1)), name
        work.input_bits = max(work.input_bits, input_bits)
        return work


def _bits(values: Tensor) -> int:
    """The width that holds these values: that of a float, unless all are whole numbers."""
    if values.frac().any():
        return FLOAT_BITS
    return min(int(values.abs().max()).bit_length() + int(values.min() < 0), FLOAT_BITS)


def _is_spike(values: Tensor) -> Tensor:
    return (values == 0) | (values.abs() == 1)


def _storage(tensor: Tensor) -> int:
    """Identifies a tensor together with its views, such as its transpose."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


class _ProductCounter(TorchFunctionMode):
    """Intercepts torch functions, because other libraries' layers may use bare weights."""

    def __init__(self, counts: OperationCounts, network: nn.Module) -> None:
        self.counts = counts
        weights = (*network.parameters(), *network.buffers())
        self._weights = {_storage(weight) for weight in weights if not is_lazy(weight)}
        self._thread = threading.local()

    def enter_layer(self, name: str, *_: Any) -> None:
        self._thread.names = [*getattr(self._thread, "names", ()), name]
        if len(self._thread.names) == 1:
            self.__enter__()

    def leave_layer(self, *_: Any) -> None:
        self._thread.names.pop()
        if not self._thread.names:
            self.__exit__(None, None, None)

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        with torch.no_grad():
            self._count(function, args, kwargs, result)
        return result

    def _count(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = self._thread.names[-1]
        if function in _SYNAPSES or function in _TRANSPOSED:
            names = _TRANSPOSED_ARGUMENTS if function in _TRANSPOSED else _ARGUMENTS
            arguments = dict(zip(names, args, strict=False)) | kwargs
            if arguments["weight"].ndim > 1:
                self.counts.add_synapses(name, function, arguments, result.numel())
                return
        for product, *operands in matrix_products(function, args, kwargs):
            are_weights = [_storage(operand) in self._weights for operand in operands]
            if not all(are_weights):  # such a product can be computed once, before inference
                self.counts.add_product(name, product, operands, are_weights)


@contextmanager
def counting(network: nn.Module) -> Iterator[OperationCounts]:
    """Count the operations and spikes of every call of `network` within the block."""
    counts = OperationCounts()
    counter = _ProductCounter(counts, network)

    def add_spikes(name: str, spikes: Tensor) -> None:
        counts.add_spikes(name, spikes, isinstance(network.get_submodule(name), Layer))

    with watching_spikes(network, add_spikes), ExitStack() as hooks:
        for name, layer in network.named_modules():
            # Hooks also prevent fusion, so every product goes through a torch function.
            enter = partial(counter.enter_layer, name)
            hooks.enter_context(layer.register_forward_pre_hook(enter, prepend=True))
            hooks.enter_context(layer.register_forward_hook(counter.leave_layer, always_call=True))
            if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
                count = partial(counts.add_recurrence, name)
                hooks.enter_context(layer.register_forward_hook(count))
            elif isinstance(layer, Neuron) or getattr(layer, "gives_spikes", False):
                hooks.enter_context(layer.register_forward_hook(partial(counts.add_state, name)))
        yield counts


@contextmanager
def watching_spikes(network: nn.Module, watch: Callable[[str, Tensor], None]) -> Iterator[None]:
    """Within the block, call `watch` with each spiking layer's name and output.

    A layer from another library is spiking if its `gives_spikes` attribute is true.
    """

    def report(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        watch(name, output[0] if isinstance(output, tuple) else output)

    # A `Recurrent` layer reports its neurons' spikes itself, for all steps at once.
    loops = [layer for layer in network.modules() if isinstance(layer, Recurrent)]
    inner = {layer for loop in loops for layer in loop.neurons.modules()}
    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if fires(layer) and layer not in inner:
                hooks.enter_context(layer.register_forward_hook(partial(report, name)))
        yield


def fires(layer: nn.Module) -> bool:
    if isinstance(layer, Recurrent):
        return any(map(fires, layer.neurons.modules()))
    if isinstance(layer, Neuron):
        return layer.dynamics().kind != "analog"
    return getattr(layer, "gives_spikes", False)
