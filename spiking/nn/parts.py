"""The layers of a `Network`, each as plain data."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.stored import Definition
from spiking.nn.surrogates import Surrogate


def _brief(part: Any) -> str:
    """A repr without defaults, in which an array of several values is only its shape."""

    def text(value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return repr(value)
        return f"{value.item():.3g}" if value.size == 1 else f"<{'x'.join(map(str, value.shape))}>"

    values = ((one.name, text(getattr(part, one.name)), repr(one.default)) for one in fields(part))
    shown = (f"{name}={value}" for name, value, default in values if value != default)
    return f"{type(part).__name__}({', '.join(shown)})"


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

    __repr__ = _brief


@dataclass(frozen=True, eq=False)
class Dense:
    """`weight` is `(out, in)`."""

    weight: np.ndarray
    bias: np.ndarray | None = None

    __repr__ = _brief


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
    """Leaky neurons, whose constants have one value or one for each channel.

    Without `current_decay`, the input is the current. Without `threshold`, the neurons never fire
    and output their voltage. Without `reset_drop`, a spike resets the voltage to zero.
    """

    decay: np.ndarray
    current_decay: np.ndarray | None = None
    threshold: np.ndarray | None = None
    reset_drop: np.ndarray | None = None
    surrogate: Surrogate = Surrogate()  # noqa: RUF009 (it is immutable)

    __repr__ = _brief


@dataclass(frozen=True, eq=False)
class TracedPopulation:
    """Neurons of any other kind, with their step and the present values of their tensors."""

    definition: Definition

    def __repr__(self) -> str:
        return f"TracedPopulation({self.definition.name})"


@dataclass(frozen=True)
class Sum:
    """Passes on its input, which is the sum of its sources."""


Part = (
    Convolution
    | Dense
    | Pooling
    | MaxPooling
    | Flatten
    | Delay
    | Population
    | TracedPopulation
    | Sum
)


def output_shape(name: str, part: Part, shape: tuple[int, ...]) -> tuple[int, ...]:
    result: tuple[int, ...] = ()
    match part, shape:
        case Flatten(), _:
            result = (math.prod(shape),)
        case Sum(), _:
            result = shape
        case TracedPopulation(definition), (channels, *_):
            used = (
                one
                for path, one in definition.tensors.items()
                if ("tensor", path) in definition.nodes
            )
            if {len(tensor.values) for tensor in used} <= {1, channels}:
                result = shape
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
