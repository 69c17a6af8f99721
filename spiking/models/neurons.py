"""A model's `neuron` setting: building the layers that it stands for, and storing it in a file."""

import inspect
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import torch

from spiking.errors import SpikingError, unknown
from spiking.nn import Neuron, Surrogate
from spiking.nn.stored import Definition, StoredNeuron
from spiking.nn.symbolic.recipes import Untraceable
from spiking.nn.zoo import NAMED

_TRIAL_CHANNELS = 16


@dataclass(frozen=True)
class NeuronChoice:
    """Builds layers of `neuron`: a name, a class or other factory, a layer, or a stored definition.

    `given` are the arguments that the user set, which the neuron has to take. The `usual` ones go
    only to a named neuron, since any other has its own defaults.
    """

    neuron: Any
    given: dict[str, Any]
    usual: dict[str, Any]
    surrogate: str | None = None
    surrogate_width: float = 1

    def __call__(self, channels: int) -> Neuron:
        if isinstance(self.neuron, dict) and "surrogate" not in self.neuron:
            return StoredNeuron(self._stored_definition(), channels)
        layer = self._new_layer(channels)
        if not isinstance(layer, Neuron):
            raise SpikingError(
                f"neuron must be a subclass of spiking.nn.Neuron or one of {', '.join(NAMED)}, "
                f"not {self.neuron!r}."
            )
        surrogate = Surrogate(self.surrogate) if self.surrogate else layer.surrogate
        layer.surrogate = replace(surrogate, sharpness=surrogate.k / self.surrogate_width)
        return layer

    def stored(self, layers: list[Neuron]) -> Any:
        """The JSON form. If that cannot describe all of `layers`, the code stays in it."""
        if isinstance(self.neuron, str | dict):
            return self.neuron
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            trial = self(_TRIAL_CHANNELS).eval()
        try:
            if all(layer.graph() == trial.graph() for layer in layers):
                stored = msgspec.to_builtins(Definition.of(trial))
                return stored if layers else self._with_open_width(stored, trial)
        except Untraceable:
            pass
        return {"name": type(trial).__name__, "code": self.neuron}

    def _with_open_width(self, stored: dict[str, Any], trial: Neuron) -> dict[str, Any]:
        """Before training, the plan has yet to choose the surrogate's width."""
        with torch.random.fork_rng([]):
            own = self._new_layer(_TRIAL_CHANNELS).surrogate
        is_same = StoredNeuron(Definition.of(trial), None, trial.surrogate).graph() == trial.graph()
        return stored | {"surrogate": [own.shape, own.k]} if is_same else stored

    def _new_layer(self, channels: int) -> Any:
        if isinstance(self.neuron, dict):
            surrogate = Surrogate(*self.neuron["surrogate"])
            return StoredNeuron(self._stored_definition(), channels, surrogate)
        is_named = isinstance(self.neuron, str)
        if is_named and self.neuron.lower() not in NAMED:
            raise unknown("neuron", self.neuron, NAMED)
        make = NAMED[self.neuron.lower()] if is_named else self.neuron
        is_factory = callable(make) and not isinstance(make, torch.nn.Module)
        takes = inspect.signature(make).parameters.values() if is_factory else ()
        names = {one.name for one in takes}
        if any(one.kind == one.VAR_KEYWORD for one in takes):
            names |= self.given.keys() | self.usual.keys()
        for name in self.given.keys() - names:
            raise SpikingError(
                f"The neuron {neuron_name(self.neuron)} takes no {name}. Leave that setting out, "
                "or give the neuron's __init__ a parameter of that name."
            )
        options = (self.usual if is_named else {}) | self.given | {"channels": channels}
        return (
            make(**{k: options[k] for k in options.keys() & names})
            if is_factory
            else deepcopy(make)
        )

    def _stored_definition(self) -> Definition:
        if "code" in self.neuron:
            name = neuron_name(self.neuron)
            raise SpikingError(
                f"A file cannot hold the step of the neuron {name}. Open the model in Python, with "
                f"spiking.load(path, neuron={name})."
            )
        try:
            return msgspec.convert(self.neuron, Definition)
        except msgspec.ValidationError as error:
            raise SpikingError(f"The stored neuron is not valid: {error}.") from error


def neuron_name(neuron: Any) -> str:
    if isinstance(neuron, dict):
        return str(neuron.get("name"))
    maker = getattr(neuron, "func", neuron)
    return neuron if isinstance(neuron, str) else getattr(maker, "__name__", type(maker).__name__)
