"""A spiking network as plain data. Loihi and every exchange format start from it."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn import layers, neurons
from spiking.nn.containers import Sequential
from spiking.nn.fusion import block_pooling, flattens_whole_step, has_known_forward
from spiking.nn.stage import Stage
from spiking.nn.surrogates import Surrogate


@dataclass(frozen=True, eq=False)
class Convolution:
    """A cross-correlation, as in torch. `weight` is `(out, in / groups, height, width)`.

    Pairs are `(vertical, horizontal)`, and the padding is zeros.
    """

    weight: np.ndarray
    bias: np.ndarray | None = None
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1


@dataclass(frozen=True, eq=False)
class Dense:
    """`weight` is `(out, in)`."""

    weight: np.ndarray
    bias: np.ndarray | None = None


@dataclass(frozen=True)
class Pooling:
    """The sum of each whole `side` x `side` block, times `scale`: 1 or one over a whole number."""

    side: int
    scale: float


@dataclass(frozen=True)
class Flatten:
    """A step as a vector, in channel, row, column order."""


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons that follow `spiking.nn.dynamics.step`. See `Dynamics` for what None means."""

    decay: np.ndarray
    current_decay: np.ndarray | None = None
    threshold: np.ndarray | None = None
    reset_drop: np.ndarray | None = None
    surrogate: Surrogate = Surrogate()  # noqa: RUF009 (it is immutable)


Part = Convolution | Dense | Pooling | Flatten | Population


@dataclass(frozen=True, eq=False)
class Network:
    """Named layers in order, with no delay between them.

    They take steps of `input_shape`, each `step_us` long, and start from rest every `steps` steps.
    """

    layers: dict[str, Part]
    input_shape: tuple[int, ...]
    step_us: int
    steps: int

    @classmethod
    def from_module(
        cls, module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
    ) -> "Network":
        """A `Sequential` as it is when evaluating: batch norm is folded in and dropout left out."""
        parts: dict[str, Part] = {}
        for name, layer in _leaves(module, ""):
            before = next(reversed(parts), "")
            if isinstance(layer, nn.Dropout | nn.Identity):
                continue
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                parts[before] = _with_norm(name, parts.get(before), layer)
            else:
                parts[name] = describe_layer(name, layer)
        return cls(parts, tuple(input_shape), step_us, steps)

    def to_module(self) -> Sequential:
        """The same network, ready to run or to train further."""
        with torch.random.fork_rng([]):
            return Sequential(OrderedDict((n, _build(part)) for n, part in self.layers.items()))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step of each layer's output."""
        x, found = torch.zeros(1, 1, *self.input_shape, dtype=torch.float64), {}
        for name, layer in self.to_module().double().named_children():
            x, _ = layer(x)
            found[name] = tuple(x.shape[2:])
        return found


def describe_layer(name: str, layer: nn.Module) -> Part:
    """One of our layers, or one of torch's, as plain data."""
    if has_known_forward(layer):
        if isinstance(layer, neurons.Neurons):
            dynamics = layer.dynamics()
            return Population(*map(_array, dynamics.constants), dynamics.surrogate)  # type: ignore[arg-type]
        if isinstance(layer, nn.Linear):
            return Dense(_array(layer.weight), _array(layer.bias))
        if isinstance(layer, nn.Conv2d) and (padding := _even_zero_padding(layer)):
            geometry: Any = layer.stride, padding, layer.dilation, layer.groups
            return Convolution(_array(layer.weight), _array(layer.bias), *geometry)
        if flattens_whole_step(layer):
            return Flatten()
        if (pooling := block_pooling(layer))[0] > 1:
            return Pooling(*pooling)
    raise SpikingError(
        f"The layer {name!r}, a {type(layer).__name__}, cannot be converted. Use a chain of "
        "zero-padded convolutions, dense layers, batch norm, average pooling over square blocks, "
        "flattening and neurons."
    )


def _leaves(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    if type(module).forward not in (Sequential.forward, nn.Sequential.forward):
        yield name or "0", module
        return
    # Unlike `named_children`, this lists a layer each time that it is used.
    for child_name, child in module._modules.items():
        assert child is not None
        yield from _leaves(child, f"{name}_{child_name}" if name else child_name)


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().float().cpu().numpy().copy()


def _even_zero_padding(layer: nn.Conv2d) -> tuple[int, int] | None:
    left, right, top, bottom = layer._reversed_padding_repeated_twice
    is_even = (left, top, layer.padding_mode) == (right, bottom, "zeros")
    return (top, left) if is_even else None


def _with_norm(name: str, synapses: Part | None, norm: Any) -> Part:
    if not isinstance(synapses, Convolution | Dense) or norm.running_mean is None:
        raise SpikingError(
            f"The batch norm {name!r} can be converted only if it keeps running statistics and "
            "directly follows a convolution or a dense layer."
        )
    bias = None if synapses.bias is None else norm.running_mean.new_tensor(synapses.bias)
    scale, shift = map(_array, Stage(bias=bias, norm=norm).fixed_scale_and_shift())
    return replace(synapses, weight=(synapses.weight.T * scale).T.copy(), bias=shift)


def _build(part: Part) -> nn.Module:
    match part:
        case Flatten():
            return layers.Flatten()
        case Pooling(side, scale):
            return layers.AvgPool2d(side, divisor_override=round(1 / scale))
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
    layer: nn.Module = layers.Linear(inputs, outputs, has_bias)
    if isinstance(part, Convolution):
        geometry = tuple(kernel), part.stride, part.padding, part.dilation, part.groups
        layer = layers.Conv2d(inputs * part.groups, outputs, *geometry, has_bias)
    arrays = {"weight": part.weight, "bias": part.bias}
    layer.load_state_dict({k: torch.tensor(v) for k, v in arrays.items() if v is not None})
    return layer
