"""Running a traced step in torch."""

from collections.abc import Callable, Mapping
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
    graph: StepGraph,
    leaf: Callable[[str, Any], Tensor],
    dtype: torch.dtype = torch.float32,
    replaced: Mapping[str, Callable[..., Tensor]] | None = None,
) -> list[Tensor]:
    """The graph's results. `leaf` gives the tensor for each leaf that is not a number.

    `replaced` has other functions for some of the operations.
    """
    functions = {**_FUNCTIONS, **replaced} if replaced else _FUNCTIONS
    values: list[Tensor] = []
    for node in graph.nodes:
        if node[0] == "number":
            values.append(torch.tensor(node[1], dtype=dtype))
        elif node[0] in LEAVES:
            values.append(leaf(*node))
        else:
            values.append(functions[node[0]](*[values[index] for index in node[1:]]))
    return [values[index] for index in graph.results]
