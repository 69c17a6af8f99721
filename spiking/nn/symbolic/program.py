"""What a kernel computes at each step: forward, and backward through the step's derivative."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from spiking.errors import SpikingError
from spiking.nn.symbolic.expressions import (
    ONE,
    ZERO,
    Expression,
    apply,
    evaluate,
    in_order,
    leaf,
    where,
)
from spiking.nn.symbolic.graph import LEAVES, MASKS, StepGraph, operands

# Spikes are never negative, signed spikes may be, and an analog output has no firing rate.
OutputKind = Literal["spikes", "signed", "analog"]

INPUT, GRAD_OUTPUT, GRAD_ACTIVITY = leaf("input"), leaf("grad_output"), leaf("grad_activity")


class Backward(NamedTuple):
    """One step's gradients, from the values that its forward pass `saved`.

    They also take `GRAD_OUTPUT`, `GRAD_ACTIVITY`, and `("grad_state", i)` for the new state.
    `grad_constants` has only the learned constants, by their index. With `rests`, those
    gradients are zero for a neuron at rest.
    """

    saved: tuple[Expression, ...]
    grad_input: Expression
    grad_state: tuple[Expression, ...]
    grad_constants: dict[int, Expression]
    rests: bool

    @property
    def results(self) -> tuple[Expression, ...]:
        return self.grad_input, *self.grad_state, *self.grad_constants.values()


class Program:
    """A step whose leaves are `INPUT`, and the "state", "constant" and "scalar" with each index."""

    def __init__(self, graph: StepGraph, kind: OutputKind) -> None:
        self.graph, self.kind, self.variables = graph, kind, len(graph.results) - 1
        self._values: list[Expression] = []
        for operation, *given in graph.nodes:
            if operation in LEAVES:
                self._values.append(leaf(operation, *given))
            else:
                self._values.append(_forward(operation, *(self._values[at] for at in given)))
        self.output, *self.next_state = (self._values[index] for index in graph.results)
        self.excesses = {self._values[node[1]] for node in graph.nodes if node[0] == "spike"}
        self.backward: Callable[[tuple[bool, ...]], Backward] = cache(self._backward)

    def _backward(self, learned: tuple[bool, ...]) -> Backward:
        """`learned` tells for each constant whether it needs a gradient."""
        found = self._leaf_gradients()
        grad_state = (found.get(leaf("state", at), ZERO) for at in range(self.variables))
        constants = {at: found[leaf("constant", at)] for at, one in enumerate(learned) if one}
        backward = Backward((), found.get(INPUT, ZERO), tuple(grad_state), constants, True)
        at_rest = dict.fromkeys((*self._inputs(), self.output, *self.next_state), ZERO)
        resting = evaluate(constants.values(), at_rest, _rebuilt)
        rests = all(gradient is ZERO for gradient in resting)
        return backward._replace(saved=self._fewest_values(backward.results), rests=rests)

    def _inputs(self) -> list[Expression]:
        return [INPUT, *(leaf("state", at) for at in range(self.variables))]

    def _leaf_gradients(self) -> dict[Expression, Expression]:
        """Reverse-mode differentiation."""
        nodes, gradients = self.graph.nodes, [ZERO] * len(self._values)
        slope = {"spikes": ONE, "signed": _sign(self.output), "analog": ZERO}[self.kind]
        seeds = [GRAD_OUTPUT + GRAD_ACTIVITY * slope]
        seeds += [leaf("grad_state", at) for at in range(self.variables)]
        for index, seed in zip(self.graph.results, seeds, strict=True):
            gradients[index] += seed
        for index in reversed(range(len(nodes))):
            if nodes[index][0] in _DERIVATIVES and gradients[index] is not ZERO:
                given = [self._values[at] for at in operands(nodes[index])]
                parts = _DERIVATIVES[nodes[index][0]](gradients[index], self._values[index], *given)
                for at, part in zip(operands(nodes[index]), parts, strict=True):
                    gradients[at] += part
        return {self._values[at]: gradients[at] for at, one in enumerate(nodes) if one[0] in LEAVES}

    def _fewest_values(self, results: Sequence[Expression]) -> tuple[Expression, ...]:
        """Cut the forward pass where the fewest values cross. The rest is computed again."""
        early = dict.fromkeys(self._inputs())
        best, needed = _crossing(results, early), set(in_order(results))
        for value in in_order([self.output, *self.next_state], early):
            if not early.keys().isdisjoint(value.operands):
                early[value] = None
                crossing = _crossing(results, early) if value in needed else best
                if len(crossing) <= len(best) and all(v.operation not in MASKS for v in crossing):
                    best = crossing
        return best


@lru_cache(maxsize=1024)
def program_for(graph: StepGraph, kind: OutputKind) -> Program:
    return Program(graph, kind)


def check_constant_sizes(sizes: Iterable[int], channels: int) -> None:
    if wrong := sorted(set(sizes) - {0, 1, channels}):
        raise SpikingError(
            f"A layer of {channels} channels needs 1 or {channels} values of each constant, "
            f"not {wrong[0]}."
        )


def _crossing(
    results: Sequence[Expression], early: dict[Expression, None]
) -> tuple[Expression, ...]:
    """Those of the `early` values from which all the others that `results` need can be computed."""
    used = {*results, *(one for late in in_order(results, early) for one in late.operands)}
    kept: list[Expression] = []
    unknown: set[Expression] = set()
    for value in early:
        if not value.operands or not unknown.isdisjoint(value.operands):
            (kept.append if value in used else unknown.add)(value)
    return tuple(kept)


def _forward(operation: str, *given: Expression) -> Expression:
    if operation == "spike":
        return where(given[0] > 0, 1, 0)
    return given[0] if operation == "detach" else apply(operation, *given)


def _rebuilt(expression: Expression, given: list[Expression]) -> Expression:
    return apply(expression.operation, *given) if given else expression


def _sign(x: Expression) -> Expression:
    return where(x > 0, 1, where(x < 0, -1, 0))


def _to_larger(grad: Expression, left: Expression, right: Expression) -> Expression:
    return where(apply("eq", left, right), grad * 0.5, where(left > right, grad, 0))


# From the gradient of a result, that result and its operands, to the operands' gradients.
_DERIVATIVES: dict[str, Any] = {
    "add": lambda grad, *_: (grad, grad),
    "sub": lambda grad, *_: (grad, -grad),
    "mul": lambda grad, _, left, right: (grad * right, grad * left),
    "div": lambda grad, result, _, right: (grad / right, -(grad / right * result)),
    "neg": lambda grad, *_: (-grad,),
    "abs": lambda grad, _, x: (grad * _sign(x),),
    "sqrt": lambda grad, result, _: (grad / (result + result),),
    "exp": lambda grad, result, _: (grad * result,),
    "tanh": lambda grad, result, _: (grad * (1 - result * result),),
    "sigmoid": lambda grad, result, _: (grad * (result * (1 - result)),),
    "maximum": lambda grad, _, a, b: (_to_larger(grad, a, b), _to_larger(grad, b, a)),
    "minimum": lambda grad, _, a, b: (_to_larger(grad, b, a), _to_larger(grad, a, b)),
    "where": lambda grad, _, mask, *__: (ZERO, where(mask, grad, 0), where(mask, 0, grad)),
    "spike": lambda grad, _, __, slope: (grad * slope, ZERO),
}
