"""Recording the torch operations of a neuron's step.

The step is called on empty placeholders, within a torch mode that computes nothing.
"""

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spiking.errors import SpikingError
from spiking.nn.surrogates import Surrogate
from spiking.nn.symbolic import recipes
from spiking.nn.symbolic.graph import MASKS, OF_PARAMETERS, Node, StepGraph, operands
from spiking.nn.symbolic.recipes import Untraceable
from spiking.nn.symbolic.tape import Call, Tape

_MAX_OPERATIONS = 1000
_PROPERTIES = {"dtype": torch.float32, "device": torch.device("cpu")}
_SCALAR_MAKERS = torch.tensor, torch.as_tensor, torch.scalar_tensor


def named_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Parameters, buffers, and tensors that are ordinary attributes."""
    for prefix, owner in module.named_modules():
        for name, value in (vars(owner) | owner._parameters | owner._buffers).items():
            if isinstance(value, Tensor):
                yield f"{prefix}.{name}" if prefix else name, value


def trace(neuron: nn.Module, step: Callable[..., Any], variables: int) -> tuple[StepGraph, Tape]:
    """The graph of `step(x, *state)`, or else `Untraceable` with the reason."""
    tables = [table for part in neuron.modules() for table in (vars(part), part._buffers)]
    before = list(map(dict, tables))
    with torch.inference_mode(False), torch.enable_grad():
        tracer = _Tracer(neuron)
        leaves = ("input", 0), *(("state", index) for index in range(variables))
        arguments = [tracer.placeholder(tracer.node(leaf)) for leaf in leaves]
        try:
            with tracer:
                results = step(*arguments)
        finally:
            changed = [name for names in map(_restore, tables, before) for name in names]
    if changed:
        raise Untraceable(f"an assignment to self.{changed[0]}")
    results = checked_results(results, variables)
    indices = tuple(tracer.as_float(tracer.index_of(result)) for result in results)
    graph = StepGraph(tuple(tracer.nodes), indices).pruned()
    if len(graph.nodes) > _MAX_OPERATIONS:
        raise Untraceable(f"more than {_MAX_OPERATIONS} operations")
    if not (tape := Tape(arguments, tracer.calls, results)).still_describes(step):
        raise Untraceable("a number that changes from step to step")
    return graph, tape


def _restore(table: dict[str, Any], before: dict[str, Any]) -> list[str]:
    """Undo assignments, which may hold placeholders, and return their names."""
    changed = [name for name, value in table.items() if before.get(name) is not value]
    for name in changed:
        del table[name]
    table.update({name: before[name] for name in before.keys() & changed})
    return changed


def checked_results(results: Any, variables: int) -> tuple[Tensor, ...]:
    results = tuple(results) if isinstance(results, tuple | list) else (results,)
    if len(results) != 1 + variables or not all(isinstance(one, Tensor) for one in results):
        raise SpikingError(
            f"A neuron's step must return {1 + variables} tensors: the output, and then the new "
            f"value of each of its `variables`. It returned {[type(r).__name__ for r in results]}."
        )
    return results


class _Tracer(TorchFunctionMode):
    def __init__(self, neuron: nn.Module) -> None:
        self.nodes: list[Node] = []
        self.calls: list[Call] = []
        self._indices: dict[Node, int] = {}
        self._varies: list[bool] = []
        self._paths = {id(tensor): path for path, tensor in named_tensors(neuron)}
        # Keeping each placeholder alive keeps its id its own.
        self._placeholders: dict[int, tuple[Tensor, int]] = {}
        self._aliased: set[int] = set()

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        count = len(self.calls)
        result = self._record(function, args, kwargs or {})
        # A replay skips the calls within a call, such as those of a surrogate's slope.
        self.calls[count:] = [Call(function, args, kwargs or {}, result)]
        return result

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = function.__name__
        if not torch.is_grad_enabled() or name == "_set_grad_enabled":
            raise Untraceable("torch.no_grad or its own autograd.Function, not detach or self.fire")
        if name == "__get__":
            if (name := function.__self__.__name__) in _PROPERTIES:
                return _PROPERTIES[name]
        elif function is Surrogate.spike:
            surrogate, excess = args
            with self:
                slope = surrogate.slope(excess)
            return self.placeholder(self("spike", self.index_of(excess), self.index_of(slope)))
        elif function in _SCALAR_MAKERS and isinstance(args[0], Real):
            return self.placeholder(self.index_of(args[0]))
        result = recipes.record(self, name, args, kwargs)
        if recipes.is_in_place(name, kwargs):
            if id(args[0]) in self._aliased or id(args[0]) not in self._placeholders:
                raise Untraceable(f"{name} in place on a parameter or a detached tensor")
            self._placeholders[id(args[0])] = args[0], result
            return args[0]
        if recipes.is_cast(name) and self._placeholders.get(id(args[0]), (0, -1))[1] == result:
            return args[0]
        placeholder = self.placeholder(result)
        if name in ("detach", "data"):
            self._aliased |= {id(args[0]), id(placeholder)}
        return placeholder

    def __call__(self, operation: str, *given: int) -> int:
        """Add an operation. Masks become 0 and 1 wherever it takes numbers."""
        masks = {"where": 1, "and": 2, "or": 2, "not": 1}.get(operation, 0)
        inputs = *map(self.as_mask, given[:masks]), *map(self.as_float, given[masks:])
        if operation in OF_PARAMETERS and any(self._varies[index] for index in inputs):
            raise Untraceable(operation)
        return self.node((operation, *inputs))

    def node(self, node: Node) -> int:
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
            varies = any(self._varies[index] for index in operands(node))
            self._varies.append(varies or node[0] in ("input", "state"))
        return self._indices[node]

    def placeholder(self, index: int) -> Tensor:
        tensor = torch.empty(0, device="cpu")
        self._placeholders[id(tensor)] = tensor, index
        return tensor

    def index_of(self, value: Any) -> int:
        if id(value) in self._placeholders:
            return self._placeholders[id(value)][1]
        if isinstance(value, Real):
            return self.node(("number", float(value)))
        if not isinstance(value, Tensor) or (path := self._paths.get(id(value))) is None:
            raise Untraceable("a tensor or an array that is not an attribute of the neuron")
        if sum(size > 1 for size in value.shape) > 1:
            raise Untraceable(f"self.{path}, which has more than one value for each channel")
        index = self.node(("tensor", path))
        return self.as_mask(index) if value.dtype == torch.bool else index

    def is_mask(self, index: int) -> bool:
        return self.nodes[index][0] in MASKS

    def as_float(self, index: int) -> int:
        if self.is_mask(index):
            return self.node(("where", index, self.index_of(1), self.index_of(0)))
        return index

    def as_mask(self, index: int) -> int:
        return index if self.is_mask(index) else self("not", self("eq", index, self.index_of(0)))
