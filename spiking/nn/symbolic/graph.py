"""A traced step as plain data: a list of elementwise operations."""

from functools import lru_cache
from typing import Any, NamedTuple

# A leaf is its kind and a value. Any other node is its operation and the indices of its operands.
Node = tuple[Any, ...]

LEAVES = {"input", "state", "tensor", "number", "constant", "scalar"}
MASKS = {"gt": 2, "ge": 2, "eq": 2, "and": 2, "or": 2, "not": 1}
# The number of operands of each operation. A spike's are its excess and its surrogate's slope.
OPERATIONS = {
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum", "spike"), 2),
    **dict.fromkeys(("neg", "abs", "floor", "round", "sqrt", "exp", "tanh", "sigmoid"), 1),
    **MASKS,
    "where": 3,
    "detach": 1,
}
# No kernel has these. torch computes them once a call, so they may only take parameters.
OF_PARAMETERS = {"pow": 2, **dict.fromkeys(("log", "log1p", "expm1", "softplus", "sin", "cos"), 1)}
# Only these numbers are compiled in, so that changing any other needs no new kernel.
_LITERALS = {0, 1}


class StepGraph(NamedTuple):
    """Nodes in the order of their computation. `results` are the output and the new state."""

    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    def reachable(self, roots: tuple[int, ...]) -> list[int]:
        """The sorted indices of `roots` and of all that they are computed from."""
        found = set(roots)
        for index in range(max(roots, default=0), 0, -1):
            if index in found:
                found.update(operands(self.nodes[index]))
        return sorted(found)

    def pruned(self) -> "StepGraph":
        """The same step without the nodes that no result needs."""
        new_index = {old: new for new, old in enumerate(self.reachable(self.results))}
        nodes = (_renumbered(self.nodes[old], new_index) for old in new_index)
        return StepGraph(tuple(nodes), tuple(new_index[old] for old in self.results))

    @property
    def output_is_discrete(self) -> bool:
        """Whether the output passes through a threshold or a rounding."""
        used = {self.nodes[index][0] for index in self.reachable(self.results[:1])}
        return not used.isdisjoint({"spike", "floor", "round", *MASKS})

    @property
    def output_is_never_negative(self) -> bool:
        known: list[bool] = []
        for operation, *given in self.nodes:
            if operation == "number":
                known.append(given[0] >= 0)
            elif operation == "sub":
                known.append(
                    self.nodes[given[0]] == ("number", 1) and self.nodes[given[1]][0] == "spike"
                )
            elif operation in ("where", "add", "mul", "minimum", "floor", "round", "detach"):
                known.append(all(known[index] for index in given[-2:]))
            else:
                known.append(operation in ("spike", "abs", "exp", "sigmoid"))
        return known[self.results[0]]


class Split(NamedTuple):
    """A step as the part that a kernel runs, and the values that stay the same during a call.

    `core` has leaves `("constant", k)` for the results of `constants`, a graph of parameters that
    torch computes, and `("scalar", k)` for `scalars`.
    """

    core: StepGraph
    constants: StepGraph
    scalars: tuple[float, ...]


def operands(node: Node) -> tuple[int, ...]:
    return () if node[0] in LEAVES else node[1:]


@lru_cache(maxsize=256)
def split(graph: StepGraph) -> Split:
    stays: list[bool] = []
    nodes = list(graph.nodes)
    for index, node in enumerate(graph.nodes):
        is_fixed = node[0] not in ("input", "state") and all(stays[at] for at in operands(node))
        stays.append(is_fixed)
        if is_fixed and node[0] not in ("number", *MASKS):
            nodes[index] = "constant", index
    core = StepGraph(tuple(nodes), graph.results).pruned()
    nodes = list(core.nodes)
    sources: list[int] = []
    scalars: list[float] = []
    for index, (kind, value, *_) in enumerate(core.nodes):
        if kind == "constant":
            nodes[index] = kind, len(sources)
            sources.append(value)
        elif kind == "number" and value not in _LITERALS:
            nodes[index] = "scalar", len(scalars)
            scalars.append(value)
    constants = StepGraph(graph.nodes, tuple(sources)).pruned()
    return Split(StepGraph(tuple(nodes), core.results), constants, tuple(scalars))


def _renumbered(node: Node, new_index: dict[int, int]) -> Node:
    return node if node[0] in LEAVES else (node[0], *(new_index[old] for old in node[1:]))
