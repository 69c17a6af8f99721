"""A spiking network as plain data. Loihi and every exchange format start from it."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError, unknown
from spiking.nn.assembly import INPUT, assemble
from spiking.nn.containers import Recurrent, Residual
from spiking.nn.conversion import INACTIVE_IN_EVALUATION, describe_layer, leaves, with_norm
from spiking.nn.overrides import has_known_forward
from spiking.nn.parts import Part, Sum, output_shape
from spiking.nn.sequential import Sequential


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A graph of spiking layers as plain data, for export and import.

    Parameters
    ----------
    layers : dict of str to layer description
        The layers in the order in which a step runs them. The last gives the output.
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
    sources : dict of str to tuple of str
        For a layer whose input is not the previous layer's output, the layers whose outputs it
        adds up. "" is the network's input. A source that is not earlier in `layers` gives its
        output of the last step, which makes a loop.
    readout_peak : float, optional
        The largest input that a last layer which does not spike got in training. Loihi needs it,
        and exports keep it.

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
    sources: dict[str, tuple[str, ...]] = field(default_factory=dict)
    readout_peak: float | None = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise SpikingError("A network needs at least one layer.")
        if len(self.input_shape) not in (1, 3):
            raise SpikingError(
                "input_shape is one step of one sample, (channel, height, width) or (feature,), "
                f"not {self.input_shape}."
            )
        named = {one for pair in self.sources.items() for one in (pair[0], *pair[1])}
        for name in named - {INPUT, *self.layers}:
            raise unknown("layer", name, self.layers)
        for name in ("step_us", "steps"):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise SpikingError(f"{name} must be a whole number of at least 1, not {value!r}.")

    def __repr__(self) -> str:
        steps = f"{self.steps} steps of {self.step_us:,} us, each {self.input_shape}"
        rows = [
            f"  {name}: {part}" + (f" from {self.sources[name]}" if name in self.sources else "")
            for name, part in self.layers.items()
        ]
        return "\n".join([f"Network({steps})", *rows])

    @classmethod
    def from_module(
        cls, module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
    ) -> "Network":
        """A module as it is when evaluating: batch norm is folded in and dropout left out."""
        builder = NetworkBuilder(input_shape)
        builder.add_module("", module)
        return builder.network(step_us, steps)

    def to_module(self) -> Sequential:
        """The same network, ready to run or to train further."""
        return assemble(self.layers, self.inputs())

    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The sources of every layer."""
        return _sources(self.layers, self.sources)

    @property
    def is_chain(self) -> bool:
        """Whether each layer takes only the output of the one before it."""
        return self.inputs() == _sources(self.layers, {})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step of each layer's output."""
        found, waiting = {INPUT: self.input_shape}, self.inputs()
        while name := next((one for one in waiting if found.keys() & set(waiting[one])), ""):
            shape = next(found[source] for source in waiting.pop(name) if source in found)
            found[name] = output_shape(name, self.layers[name], shape)
        for name, sources in self.inputs().items():
            if len(shapes := {found.get(source) for source in sources}) != 1 or None in shapes:
                raise SpikingError(
                    f"The sources of the layer {name!r} must follow from the input and have one "
                    f"shape, but they have {[found.get(source) for source in sources]}."
                )
        return {name: found[name] for name in self.layers}


class NetworkBuilder:
    """Collects layers in order. The next one takes the output of `tip`, whose shape is `shape`."""

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        self.input_shape = tuple(map(int, input_shape))
        self.parts: dict[str, Part] = {}
        self.sources: dict[str, tuple[str, ...]] = {}
        self._is_branching = False
        self.tip, self._shapes = INPUT, {INPUT: self.input_shape}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shapes[self.tip]

    def add(self, name: str, part: Part, *other_sources: str) -> None:
        shape = output_shape(name, part, self.shape)
        name = self._free_name(name)
        if other_sources or self.tip != next(reversed(self.parts), INPUT):
            self.sources[name] = self.tip, *other_sources
        self.parts[name], self._shapes[name], self.tip = part, shape, name

    def add_network(self, network: Network) -> None:
        """All of a network's layers, with their connections."""
        names = {INPUT: self.tip}
        for name, shape in network.shapes().items():
            self.tip = names[name] = self._free_name(name)
            self.parts[self.tip], self._shapes[self.tip] = network.layers[name], shape
        for name, sources in network.inputs().items():
            self.sources[names[name]] = tuple(names[source] for source in sources)

    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The sources of every layer so far."""
        return _sources(self.parts, self.sources)

    def add_module(self, name: str, module: nn.Module) -> None:
        """Our layers or torch's, as they are when evaluating."""
        start = len(self.parts)
        for path, layer in leaves(module, name=name):
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and has_known_forward(layer):
                # Within a branch, the layer before the branch also feeds the other one.
                is_own = len(self.parts) > start or not self._is_branching
                self.parts[self.tip] = with_norm(
                    path, self.parts.get(self.tip) if is_own else None, layer
                )
            elif isinstance(layer, Residual) and has_known_forward(layer):
                self._add_residual(path, layer)
            elif isinstance(layer, Recurrent) and has_known_forward(layer):
                self._add_recurrent(path, layer)
            elif not isinstance(layer, INACTIVE_IN_EVALUATION):
                self.add(path, describe_layer(path, layer))

    def network(
        self, step_us: int, steps: int, encoder: Any = None, classes: Any = None, peak: Any = None
    ) -> Network:
        chain = _sources(self.parts, {})
        sources = {name: own for name, own in self.inputs().items() if own != chain[name]}
        return Network(
            self.parts, self.input_shape, step_us, steps, encoder, classes, sources, peak
        )

    def _free_name(self, name: str) -> str:
        """A name that no layer has, and that suits a torch module."""
        name = name.replace(".", "_") or "_"
        while name in self.parts or hasattr(Sequential, name) or name == "training":
            name += "_"
        return name

    def _add_branch(self, name: str, module: nn.Module, start: str) -> str:
        """Add a module that takes the output of `start`, and return the name of its last layer."""
        self.tip, outer, self._is_branching = start, self._is_branching, True
        self.add_module(name, module)
        self._is_branching = outer
        return self.tip

    def _add_residual(self, name: str, block: Residual) -> None:
        fork = self.tip
        ends = [
            self._add_branch(f"{name}_{one}", getattr(block, one), fork)
            for one in ("body", "shortcut")
        ]
        self.tip = ends[0]
        self.add(name, Sum(), ends[1])

    def _add_recurrent(self, name: str, loop: Recurrent) -> None:
        """The feedback comes first, so that the neurons' output stays the last."""
        drive, count = self.tip, len(self.parts)
        if (feedback := self._add_branch(f"{name}_feedback", loop.feedback, drive)) == drive:
            self.add(f"{name}_feedback", Sum())
            feedback = self.tip
        heads, count = list(self.parts)[count:], len(self.parts)
        inputs = self.inputs()
        output = self._add_branch(f"{name}_neurons", loop.neurons, drive)
        for head in heads:
            if drive in inputs[head]:
                self.sources[head] = tuple(output if one == drive else one for one in inputs[head])
        inputs = self.inputs()
        for entry in list(self.parts)[count:]:
            if drive in inputs[entry]:
                self.sources[entry] = *inputs[entry], feedback


def unused(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores added as make it a new one."""
    return unused(f"{name}_", taken) if name in taken else name


def _sources(
    layers: dict[str, Part], given: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    before = zip(layers, [INPUT, *layers], strict=False)
    return {name: tuple(given.get(name, (previous,))) for name, previous in before}
