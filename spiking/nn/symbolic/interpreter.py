"""Running a traced step in torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from spiking.nn.surrogates import spike_with_slope
from spiking.nn.symbolic.graph import LEAVES, OF_PARAMETERS, OPERATIONS, StepGraph

_SPECIAL: dict[str, Any] = {
    "spike": spike_with_slope,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "softplus": torch.nn.functional.softplus,
}
_FUNCTIONS = {
    name: _SPECIAL.get(name) or getattr(torch, name) for name in OPERATIONS | OF_PARAMETERS
}


def interpret(
    graph: StepGraph, leaf: Callable[[str, Any], Tensor], dtype: torch.dtype = torch.float32
) -> list[Tensor]:
    """The graph's results. `leaf` gives the tensor for each leaf that is not a number."""
    values: list[Tensor] = []
    for operation, *given in graph.nodes:
        if operation == "number":
            values.append(torch.tensor(given[0], dtype=dtype))
        elif operation in LEAVES:
            values.append(leaf(operation, given[0]))
        else:
            values.append(_FUNCTIONS[operation](*(values[index] for index in given)))
    return [values[index] for index in graph.results]
