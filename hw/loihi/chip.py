"""A network in Loihi 2's integers. One that is outside the chip's ranges cannot be made."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.nn.network import Convolution, Dense, NetworkBuilder

Synapses = Convolution | Dense

DECAY_UNIT = 4096
# Weights are even, and -256 is left out: Lava would clip it in a layer with no positive weight.
MAX_WEIGHT = 254
MAX_BIAS = 4095
MAX_THRESHOLD = 2**17 - 1
MAX_DRIVE = 2**15 - 1
MAX_INPUT = 2**15 - 1
# Current and voltage have 24 bits, of which this many are below a weight's unit.
FRACTION_BITS = 6
MAX_STATE = 2**23 - 1
_MAX_GEOMETRY = 127  # Lava holds a convolution's sizes in 8 bits


@dataclass(frozen=True, eq=False)
class ChipLayer:
    """Synapses with integer weights and biases, and their neurons, whose `shape` is the output's.

    With `D(x, d) = x (4096 - d) / 4096`, rounded toward zero, each step is

        u = D(u, du + 1) + 64 (weights x input)     which wraps at 24 bits
        v = D(v, dv) + u + 64 bias                  which saturates at 24 bits
        spike = v > 64 vth, and then v = 0
    """

    name: str
    synapses: Synapses
    shape: tuple[int, ...]
    du: int
    dv: int
    vth: int

    def __post_init__(self) -> None:
        self._check("du", self.du, 0, DECAY_UNIT - 1)
        self._check("dv", self.dv, 0, DECAY_UNIT - 1)
        self._check("threshold", self.vth, 0, MAX_THRESHOLD)
        self._check("weights", self.synapses.weight, -MAX_WEIGHT, MAX_WEIGHT, step=2)
        self._check("biases", self.bias, -MAX_BIAS, MAX_BIAS)
        if isinstance(conv := self.synapses, Convolution):
            sizes = *conv.weight.shape[2:], *conv.stride, *conv.padding, *conv.dilation, conv.groups
            self._check("kernel size, stride, padding and groups", sizes, 0, _MAX_GEOMETRY)

    @property
    def neurons(self) -> int:
        return math.prod(self.shape)

    @property
    def bias(self) -> np.ndarray:
        """One for each channel."""
        given = self.synapses.bias
        return np.zeros(self.shape[0], np.int32) if given is None else given

    def _check(self, what: str, values: ArrayLike, low: int, high: int, step: int = 1) -> None:
        given = np.atleast_1d(values)
        if len(wrong := given[(given < low) | (given > high) | (given % step != 0)]):
            kind = "whole" if step == 1 else "even"
            raise SpikingError(
                f"On Loihi, the {what} of the layer {self.name!r} must be {kind} numbers from "
                f"{low} to {high}, not {wrong[0]}."
            )


@dataclass(frozen=True, eq=False)
class ChipNetwork:
    """A chain of layers that takes windows of `steps` steps of `input_shape`, each from rest."""

    layers: tuple[ChipLayer, ...]
    input_shape: tuple[int, ...]
    steps: int

    def __post_init__(self) -> None:
        for layer, source in zip(self.layers, self.input_shapes, strict=True):
            if layer.shape != output_shape(layer.synapses, source, layer.name):
                raise SpikingError(
                    f"The layer {layer.name!r} cannot make the shape {layer.shape} from {source}."
                )

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        """What each layer takes."""
        return [self.input_shape, *(layer.shape for layer in self.layers[:-1])]

    @property
    def reset_interval(self) -> int:
        """The chip resets only every power of two steps, so empty steps fill a window up to one."""
        return 1 << (self.steps - 1).bit_length()

    def checked(self, windows: ArrayLike) -> np.ndarray:
        """`(window, time, *input_shape)` input that the chip can take, as integers."""
        given = np.asarray(windows)
        if given.shape[1:] != (self.steps, *self.input_shape):
            raise SpikingError(
                f"This network takes windows of shape {(self.steps, *self.input_shape)}, "
                f"stacked along a first axis, not an array of shape {given.shape}."
            )
        if given.dtype in (np.uint8, np.int8, np.bool_):
            return given
        if not ((given == np.rint(given)) & (given <= MAX_INPUT) & (given >= -MAX_INPUT)).all():
            raise SpikingError(
                f"Loihi's input must be whole numbers of at most {MAX_INPUT}, such as event "
                "counts. Train the network on those."
            )
        return given.astype(np.int16, copy=False)


def output_shape(synapses: Synapses, source: tuple[int, ...], name: str = "") -> tuple[int, ...]:
    """What `synapses` make of a step of shape `source`. On the chip, a dense layer flattens it."""
    builder = NetworkBuilder((math.prod(source),) if isinstance(synapses, Dense) else source)
    builder.add(name, synapses)
    return builder.shape
