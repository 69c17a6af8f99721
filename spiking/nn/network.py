"""A spiking network as plain data. Loihi and every exchange format start from it."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.nn import delays, layers, neurons
from spiking.nn.containers import Sequential
from spiking.nn.fusion import block_pooling, flattens_whole_step, has_known_forward
from spiking.nn.stage import Stage
from spiking.nn.surrogates import Surrogate

INACTIVE_IN_EVALUATION = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Identity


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
class MaxPooling:
    """The largest value in each whole `side` x `side` block."""

    side: int


@dataclass(frozen=True)
class Flatten:
    """A step as a vector, in channel, row, column order."""


@dataclass(frozen=True)
class Delay:
    """A copy of the input for each of `steps`, that many steps late, side by side as channels."""

    steps: tuple[int, ...]

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return len(self.steps) * shape[0], *shape[1:]


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons that follow `spiking.nn.dynamics.step`. See `Dynamics` for what None means."""

    decay: np.ndarray
    current_decay: np.ndarray | None = None
    threshold: np.ndarray | None = None
    reset_drop: np.ndarray | None = None
    surrogate: Surrogate = Surrogate()  # noqa: RUF009 (it is immutable)


Part = Convolution | Dense | Pooling | MaxPooling | Flatten | Delay | Population


@dataclass(frozen=True, eq=False)
class Network:
    """A chain of spiking layers as plain data, for export and import.

    Parameters
    ----------
    layers : dict of str to layer description
        The layers in order. Only a `Delay` makes its input late.
    input_shape : tuple of int
        One step of one sample: `(channel, height, width)` or `(feature,)`.
    step_us : int
        The length of a step in microseconds.
    steps : int
        The neurons return to rest after this many steps.
    encoder : CountEncoder, optional
        How events become the input. A trained model's network has one, and exports keep it.
    classes : tuple, optional
        The label of each equal, consecutive group of outputs. Exports keep these too.

    Examples
    --------
    >>> network = model.network()
    >>> spikes, state = network.to_module()(torch.tensor(network.encoder(clip)))
    """

    layers: dict[str, Part]
    input_shape: tuple[int, ...]
    step_us: int
    steps: int
    encoder: CountEncoder | None = None
    classes: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise SpikingError("A network needs at least one layer.")
        if len(self.input_shape) not in (1, 3):
            raise SpikingError(
                "input_shape is one step of one sample, (channel, height, width) or (feature,), "
                f"not {self.input_shape}."
            )
        for name in ("step_us", "steps"):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise SpikingError(f"{name} must be a whole number of at least 1, not {value!r}.")

    @classmethod
    def from_module(
        cls, module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
    ) -> "Network":
        """A `Sequential` as it is when evaluating: batch norm is folded in and dropout left out."""
        builder = NetworkBuilder(input_shape)
        for name, layer in leaves(module):
            builder.add_module(name, layer)
        return builder.network(step_us, steps)

    def to_module(self) -> Sequential:
        """The same network, ready to run or to train further."""
        return Sequential(OrderedDict((n, build_layer(part)) for n, part in self.layers.items()))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step of each layer's output."""
        shape, found = self.input_shape, {}
        for name, part in self.layers.items():
            shape = found[name] = _output_shape(name, part, shape)
        return found


class NetworkBuilder:
    """Collects layers in order, checking that each can take `shape`, the output of the last."""

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        self.input_shape = self.shape = tuple(map(int, input_shape))
        self.parts: dict[str, Part] = {}

    def add(self, name: str, part: Part) -> None:
        self.shape = _output_shape(name, part, self.shape)
        # The name has to be free, and to suit a torch module.
        name = name.replace(".", "_")
        while name in self.parts or hasattr(Sequential, name) or name == "training":
            name += "_"
        self.parts[name] = part

    def add_module(self, name: str, layer: nn.Module) -> None:
        """One of our layers or one of torch's, as it is when evaluating."""
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            before = next(reversed(self.parts), "")
            self.parts[before] = _with_norm(name, self.parts.get(before), layer)
        elif not isinstance(layer, INACTIVE_IN_EVALUATION):
            self.add(name, describe_layer(name, layer))

    def network(self, step_us: int, steps: int, *encoder_and_classes: Any) -> Network:
        return Network(self.parts, self.input_shape, step_us, steps, *encoder_and_classes)


def _output_shape(name: str, part: Part, shape: tuple[int, ...]) -> tuple[int, ...]:
    result: tuple[int, ...] = ()
    match part, shape:
        case Flatten(), _:
            result = (math.prod(shape),)
        case Delay(steps), _ if min(steps, default=-1) >= 0:
            result = part.output_shape(shape)
        case Dense(weight), (features,) if weight.shape[1:] == (features,):
            result = (len(weight),)
        case Convolution(weight), (channels, _, _) if channels == weight.shape[1] * part.groups:
            extent = np.multiply(part.dilation, np.subtract(weight.shape[2:], 1)) + 1
            positions = (np.multiply(part.padding, 2) + shape[1:] - extent) // part.stride + 1
            result = (len(weight), *positions.tolist())
        case Pooling(side) | MaxPooling(side), (channels, height, width):
            result = (channels, height // side, width // side)
        case Population(), (channels, *_):
            constants = part.decay, part.current_decay, part.threshold, part.reset_drop
            if {np.size(values) for values in constants if values is not None} <= {1, channels}:
                result = shape
    if min(result, default=0) < 1:
        raise SpikingError(
            f"The layer {name!r} cannot take steps of shape {shape}. Check the layers' sizes and "
            "input_shape, which is (channel, height, width) or (feature,)."
        )
    return result


def describe_layer(name: str, layer: nn.Module) -> Part:
    """One of our layers, or one of torch's, as plain data."""
    if has_known_forward(layer):
        if isinstance(layer, neurons.Neurons):
            dynamics = layer.dynamics()
            constants = Population(*map(as_array, dynamics.constants))
            return replace(constants, surrogate=dynamics.surrogate)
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
        f"The layer {name!r}, a {type(layer).__name__}, cannot be converted. Use a chain of "
        "zero-padded convolutions, dense layers, batch norm, pooling over square blocks, "
        "flattening, delays and leaky integrate-and-fire neurons, in a Sequential."
    )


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


def _with_norm(name: str, synapses: Part | None, norm: Any) -> Part:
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
