"""A neuron as plain data, so that a file can hold it and opening that runs no code."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.neuron import Neuron
from spiking.nn.surrogates import Surrogate
from spiking.nn.symbolic.graph import StepGraph
from spiking.nn.symbolic.interpreter import interpret
from spiking.nn.symbolic.recipes import Untraceable
from spiking.nn.symbolic.tracer import named_tensors


@dataclass(frozen=True)
class StoredTensor:
    """An "attribute" is a tensor that is not in its module's `state_dict`."""

    role: Literal["learned", "frozen", "buffer", "attribute"]
    shape: tuple[int, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Definition:
    """A neuron's traced step, and its tensors by name. Every field has a JSON form."""

    name: str
    variables: tuple[str, ...]
    gives_spikes: bool | None
    nodes: tuple[tuple[str | int | float, ...], ...]
    results: tuple[int, ...]
    tensors: dict[str, StoredTensor]

    @classmethod
    def of(cls, neuron: Neuron) -> "Definition":
        """It raises `Untraceable` for a step that the kernels cannot run."""
        graph, saved, tensors = neuron.graph(), neuron.state_dict(), {}
        for path, tensor in named_tensors(neuron):
            role: Any = "buffer" if path in saved else "attribute"
            if isinstance(tensor, nn.Parameter):
                role = "learned" if tensor.requires_grad else "frozen"
            values = tuple(tensor.detach().float().flatten().tolist())
            tensors[path] = StoredTensor(role, tuple(tensor.shape), values)
        name = neuron._name if isinstance(neuron, StoredNeuron) else type(neuron).__name__
        return cls(name, tuple(neuron.variables), neuron.gives_spikes, *graph, tensors)


class StoredNeuron(Neuron):
    """The neuron of a `Definition`. With `channels`, per-channel values are repeated to fit.

    With a `surrogate`, its spikes take their gradient from that, and not from the definition.
    """

    def __init__(
        self,
        definition: Definition,
        channels: int | None = None,
        surrogate: Surrogate | None = None,
    ) -> None:
        super().__init__(surrogate or "atan")
        self._has_own_surrogate = surrogate is not None
        self._name, self.variables = definition.name, definition.variables
        self.gives_spikes = definition.gives_spikes
        self._graph = StepGraph(definition.nodes, definition.results)
        self._paths = set(definition.tensors)
        try:
            for path, stored in definition.tensors.items():
                self._register(path, stored, channels)
            self.graph()
        except (Untraceable, LookupError, TypeError, ValueError, AttributeError) as error:
            raise SpikingError(
                f"The stored neuron {self._name!r} is not valid ({error}). Save its model again."
            ) from error

    def step(self, x: Tensor, *state: Tensor) -> list[Tensor]:
        def leaf(kind: str, key: Any) -> Tensor:
            if kind == "tensor" and key in self._paths:
                return self.tensor_at(key)
            return {"input": (x,), "state": state}[kind][key]

        firing = {"spike": lambda excess, _: self.fire(excess)} if self._has_own_surrogate else None
        return interpret(self._graph, leaf, x.dtype, firing)

    def extra_repr(self) -> str:
        return self._name

    def _register(self, path: str, stored: StoredTensor, channels: int | None) -> None:
        *parents, name = path.split(".")
        owner: nn.Module = self
        for parent in parents:
            if parent not in owner._modules:
                owner.add_module(parent, nn.Module())
            owner = owner.get_submodule(parent)
        values = np.reshape(stored.values, stored.shape)
        if channels and ("tensor", path) in self._graph.nodes:
            values = np.resize(values, [channels if size > 1 else size for size in values.shape])
        tensor = torch.tensor(values, dtype=torch.float32)
        if stored.role in ("learned", "frozen"):
            owner.register_parameter(name, nn.Parameter(tensor, stored.role == "learned"))
        else:
            owner.register_buffer(name, tensor, persistent=stored.role == "buffer")
