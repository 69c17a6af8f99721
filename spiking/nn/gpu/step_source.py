"""A traced step and its derivative as Triton functions, which the neuron kernels call."""

import linecache
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl

from spiking.nn.symbolic.expressions import ZERO, Expression, evaluate, in_order, leaf
from spiking.nn.symbolic.program import GRAD_ACTIVITY, GRAD_OUTPUT, INPUT, Program
from spiking.utils.hashing import digest

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "gt": ">", "ge": ">=", "eq": "=="}
_FORMS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (_INFIX | {"and": "&", "or": "|"}).items()},
    **{name: f"tl.{name}({{0}})" for name in ("abs", "floor", "exp", "sigmoid")},
    **{name: f"tl.{name}({{0}}, {{1}})" for name in ("maximum", "minimum")},
    "neg": "-{0}",
    "not": "~{0}",
    "sqrt": "tl.sqrt_rn({0})",
    "tanh": "2 * tl.sigmoid(2 * {0}) - 1",
    "where": "tl.where({0}, {1}, {2})",
    # Adding 1.5 * 2^23 rounds to a whole number.
    "round": "tl.where(tl.abs({0}) < 4194304.0, ({0} + 12582912.0) - 12582912.0, {0})",
    "number": "tl.full((1, 1, 1), {0!r}, tl.float32)",
    "scalar": "tl.full((1, 1, 1), scalars[{0}], tl.float32)",
    **{kind: f"{kind}[{{0}}]" for kind in ("constant", "state", "grad_state", "sum")},
}


@lru_cache(maxsize=256)
def forward_step(program: Program, learned: tuple[bool, ...] | None) -> Any:
    """To the output, the new state and, with `learned`, the values for the backward pass."""
    saved = () if learned is None else program.backward(learned).saved
    groups = [program.output], program.next_state, saved
    return _function(program, "x, state, constant, scalars", {INPUT: "x"}, groups, "x")


@lru_cache(maxsize=256)
def backward_step(program: Program, learned: tuple[bool, ...]) -> Any:
    """To the gradients of the input and the earlier state, and the constants' running sums."""
    backward = program.backward(learned)
    known = {one: f"saved[{index}]" for index, one in enumerate(backward.saved)}
    known |= {GRAD_OUTPUT: "grad_output", GRAD_ACTIVITY: "grad_activity"}
    sums = [leaf("sum", at) + one for at, one in enumerate(backward.grad_constants.values())]
    arguments = "grad_output, grad_activity, grad_state, sum, saved, constant, scalars"
    groups = [backward.grad_input], backward.grad_state, sums
    return _function(program, arguments, known, groups, "grad_output")


def _function(
    program: Program,
    arguments: str,
    known: dict[Expression, str],
    groups: Sequence[Sequence[Expression]],
    tile: str,
) -> Any:
    """It returns a tuple for each group, with a spare last item so that none is empty."""
    lines: list[str] = []
    forward = set(in_order([program.output, *program.next_state]))

    def assign(expression: Expression, given: list[str]) -> str:
        form = _FORMS[expression.operation]
        if expression.operation == "div" and expression in forward:
            form = "tl.div_rn({0}, {1})"  # `/` is approximate, which a `floor` would show
        lines.append(f"v{len(lines)} = {form.format(*given or [expression.value])}")
        return f"v{len(lines) - 1}"

    names = iter(evaluate([one for group in groups for one in (*group, ZERO)], known, assign))
    tiles = (
        "".join(f"tl.broadcast_to({next(names)}, {tile}.shape), " for _ in (*group, ZERO))
        for group in groups
    )
    lines.append(f"return {', '.join(f'({items})' for items in tiles)}")
    source = f"def step({arguments}):\n" + "".join(f"    {line}\n" for line in lines)
    # Triton compiles from a function's source, which it looks up by the file's name.
    name, scope = f"<neuron {digest(source)}>", {"tl": tl, "__name__": __name__}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["step"])
