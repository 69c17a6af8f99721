"""A network in Loihi 2's integers. Construction checks every value against the chip's ranges."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from hw.common.merging import NO_DELAY, Synapses
from hw.loihi.neurons import DECAY_UNIT, LIF, ChipNeurons, message_scale
from spiking.errors import SpikingError
from spiking.nn.network import NetworkBuilder
from spiking.nn.parts import Convolution, Delay, Dense

# Weights are even, and -256 is left out: Lava would clip it in a layer with no positive weight.
MAX_WEIGHT = 254
MAX_INPUT = 2**15 - 1
MAX_DELAY = 62
_MAX_GEOMETRY = 127  # Lava holds a convolution's sizes in 8 bits

WITHOUT_DELAYS = "memory=0 gives an snn without delays"


@dataclass(frozen=True, eq=False)
class ChipLayer:
    """Synapses with integer weights and biases, and their neurons, whose `shape` is the output's.

    The input is the output of `delay`, so there is a weight for each source and each of its taps.
    `feedback` has the `(out, in)` weights on the layer's own spikes of the step before.
    """

    name: str
    synapses: Synapses
    shape: tuple[int, ...]
    model: ChipNeurons
    delay: Delay = NO_DELAY
    feedback: np.ndarray | None = None

    def __post_init__(self) -> None:
        for constant in fields(self.model):
            what = "threshold" if constant.name == "vth" else constant.name
            self._check(what, getattr(self.model, constant.name), *constant.metadata["range"])
        self._check("weights", self.synapses.weight, -MAX_WEIGHT, MAX_WEIGHT, step=2)
        self._check("biases", self.bias, -self.model.max_bias, self.model.max_bias)
        if self.feedback is not None:
            self._check("recurrent weights", self.feedback, -MAX_WEIGHT, MAX_WEIGHT, step=2)
            if self.feedback.shape != self.shape * 2:
                raise SpikingError(
                    f"The recurrent layer {self.name!r} needs dense synapses before its neurons, "
                    "and a recurrent weight for each pair of them."
                )
        if isinstance(conv := self.synapses, Convolution):
            sizes = *conv.weight.shape[2:], *conv.stride, *conv.padding, *conv.dilation, conv.groups
            self._check("kernel size, stride, padding and groups", sizes, 0, _MAX_GEOMETRY)

    @property
    def neurons(self) -> int:
        return math.prod(self.shape)

    @property
    def bias(self) -> np.ndarray:
        """One bias per channel."""
        array = self.synapses.bias
        return np.zeros(self.shape[0], np.int32) if array is None else array

    @property
    def spike_type(self) -> np.dtype:
        return np.dtype(np.int32 if self.model.is_graded else bool)

    @property
    def recurrent_weights(self) -> int:
        return 0 if self.feedback is None else self.feedback.size

    def _check(self, what: str, values: ArrayLike, low: int, high: int, step: int = 1) -> None:
        array = np.atleast_1d(values)
        if len(invalid := array[(array < low) | (array > high) | (array % step != 0)]):
            kind = "whole" if step == 1 else "even"
            raise SpikingError(
                f"On Loihi, the {what} of the layer {self.name!r} must be {kind} numbers from "
                f"{low} to {high}, not {invalid[0]}."
            )


@dataclass(frozen=True, eq=False)
class ChipNetwork:
    """A chain of layers that takes windows of `steps` steps of `input_shape`, each from rest.

    The host applies the first layer's delays. Those of other layers are synaptic delays.
    """

    layers: tuple[ChipLayer, ...]
    input_shape: tuple[int, ...]
    steps: int

    def __post_init__(self) -> None:
        for layer, source in zip(self.layers, self.input_shapes, strict=True):
            if layer.shape != output_shape(layer.synapses, source, layer.name):
                raise SpikingError(
                    f"The layer {layer.name!r} cannot make the shape {layer.shape} from {source}."
                )
        for index, layer in enumerate(self.layers[1:], 1):
            if layer.delay != NO_DELAY:
                _check_synaptic_delays(layer, self.layers[:index] if self.resets_itself else ())

    @property
    def resets_itself(self) -> bool:
        """Whether `LIFReset` is enough. If not, `Reset` processes clear neurons and synapses."""
        return all(isinstance(one.model, LIF) and one.feedback is None for one in self.layers)

    @property
    def input_scales(self) -> list[float]:
        """For each layer, the integer that stands for an input of 1."""
        return [1, *(message_scale(layer.model) for layer in self.layers[:-1])]

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one step of each layer's input, delayed copies included."""
        sources = self.input_shape, *(layer.shape for layer in self.layers)
        pairs = zip(self.layers, sources, strict=False)
        return [layer.delay.output_shape(source) for layer, source in pairs]

    @property
    def drain_steps(self) -> int:
        """The empty steps that a window needs after it, so that no delayed spike outlives it."""
        longest = sum(max(layer.delay.steps) for layer in self.layers[1:])
        # A `Reset` also clears the spikes due in the next step, so that one must be empty.
        return longest if self.resets_itself else min(longest, 1)

    @property
    def reset_interval(self) -> int:
        """For `LIFReset` alone it is a power of two, as the chip requires."""
        steps = self.steps + self.drain_steps
        return 1 << (steps - 1).bit_length() if self.resets_itself else steps

    def checked(self, windows: ArrayLike) -> np.ndarray:
        """Validate `(window, time, *input_shape)` input, and return it as integers."""
        array = np.asarray(windows)
        if array.shape[1:] != (self.steps, *self.input_shape):
            raise SpikingError(
                f"This network takes windows of shape {(self.steps, *self.input_shape)}, "
                f"stacked along a first axis, not an array of shape {array.shape}."
            )
        if array.dtype in (np.uint8, np.int8, np.bool_):
            return array
        if not ((array == np.rint(array)) & (array <= MAX_INPUT) & (array >= -MAX_INPUT)).all():
            raise SpikingError(
                f"Loihi's input must be whole numbers of at most {MAX_INPUT}, such as event "
                "counts. Train the network on those."
            )
        return array.astype(np.int16, copy=False)


def _check_synaptic_delays(layer: ChipLayer, earlier: tuple[ChipLayer, ...]) -> None:
    if isinstance(layer.synapses, Convolution):
        raise SpikingError(
            f"The layer {layer.name!r} delays spikes, and Lava can do that only before a dense "
            f"layer. Put the delay there or on the network's input ({WITHOUT_DELAYS})."
        )
    if (longest := max(layer.delay.steps)) > MAX_DELAY:
        raise SpikingError(
            f"The layer {layer.name!r} has a delay of {longest} steps, and Loihi's longest is "
            f"{MAX_DELAY}. Train it with shorter delays ({WITHOUT_DELAYS})."
        )
    if restless := [one.name for one in earlier if not _needs_input_to_fire(one)]:
        raise SpikingError(
            f"The layer {restless[0]!r} can fire between windows, through its bias or its "
            f"synaptic current, and the delays of {layer.name!r} would carry those spikes past the "
            f"chip's reset. Train it with neither, or with no delays ({WITHOUT_DELAYS})."
        )


def _needs_input_to_fire(layer: ChipLayer) -> bool:
    """Whether it is silent in every step in which no input arrives."""
    lif = layer.model
    if not isinstance(lif, LIF) or lif.du < DECAY_UNIT - 1:
        return False
    return int(layer.bias.max()) * DECAY_UNIT <= lif.vth * lif.dv


def output_shape(synapses: Synapses, source: tuple[int, ...], name: str = "") -> tuple[int, ...]:
    """The output shape for input of shape `source`. A dense layer flattens its input."""
    builder = NetworkBuilder((math.prod(source),) if isinstance(synapses, Dense) else source)
    builder.add(name, synapses)
    return builder.shape
