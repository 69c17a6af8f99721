"""One pixel's neurons through time, as machine code that is generated from their traced step.

The chain's kernel calls these functions by address, so a new neuron does not compile it again.
Each takes a vector of channels at a time through all the steps, with the state in registers.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from llvmlite import ir

from spiking.nn.cpu.job import BIAS, FIRST_CONSTANT, OUTPUT_SCALE, STAGE
from spiking.nn.cpu.lane_math import LaneMath
from spiking.nn.cpu.machine_code import MachineCode
from spiking.nn.cpu.vectors import emit_load, emit_store, nonzero_bits, prefetch
from spiking.nn.symbolic.expressions import (
    ZERO,
    Expression,
    apply,
    evaluate,
    in_order,
    leaf,
    where,
)
from spiking.nn.symbolic.program import GRAD_ACTIVITY, GRAD_OUTPUT, INPUT, Backward, Program
from spiking.utils.simd import LANES, emit_splat

_INT, _FLOAT = ir.IntType(64), ir.FloatType()
_FLOATS, _VECTOR = _FLOAT.as_pointer(), ir.VectorType(_FLOAT, LANES)
_SCALE = leaf("constant", OUTPUT_SCALE - FIRST_CONSTANT)
_BIAS = leaf("constant", BIAS - FIRST_CONSTANT)


class Variant(NamedTuple):
    """What a stage's code depends on. `learned` is None where there is no backward pass."""

    program: Program
    has_bias: bool
    pools: bool
    learned: tuple[bool, ...] | None


@lru_cache(maxsize=1024)
def compile_forward(variant: Variant) -> MachineCode:
    """`(stage, scratch, steps, drive, saved, state, output, accumulates)` to any output's bits.

    It advances `state`, and writes or adds the scaled output to `output` and its size to the
    stage's activity. For a backward pass it also fills `saved`, which may begin at `drive`.
    """
    program = variant.program
    saved = () if variant.learned is None else program.backward(variant.learned).saved
    function = _Function(program, _FLOATS, _FLOATS, _FLOATS, _FLOATS, _INT)
    builder, (drive, history, state, output, accumulates) = function.builder, function.arguments
    scaled = program.output * _SCALE
    if not (scaled.operation == "where" and scaled.operands[1:] == (_SCALE, ZERO)):
        scaled = where(_SCALE > 0, scaled, 0)  # padding channels stay 0, even if they diverge
    size = scaled if program.kind == "spikes" else apply("abs", scaled)
    results = scaled, size, *program.next_state, *saved

    def each_column(column: Any, totals: list[Any]) -> list[Any]:
        fixed = function.fixed_values([*results, *[_BIAS] * variant.has_bias], column)
        places = function.planes(state, column, function.state_size, program.variables)

        def each_step(at: Any, carried: list[Any]) -> list[Any]:
            prefetch(builder, function.planes(drive, at, function.pixel_size, 2)[1])
            x = function.load(builder.gep(drive, [at]))
            x = builder.fadd(x, fixed[_BIAS]) if variant.has_bias else x
            known = fixed | {INPUT: x} | _numbered("state", carried[1:])
            result, magnitude, *others = evaluate(results, known, function.math)
            targets = function.planes(history, at, function.pixel_size, len(saved))
            function.store_all(targets, others[program.variables :])
            target = builder.gep(output, [at])
            emit_store(
                builder, target, function.added_if(accumulates, variant.pools, target, result)
            )
            return [builder.fadd(carried[0], magnitude), *others[: program.variables]]

        first = [*totals, *map(function.load, places)]
        total, *last = function.loop(column, function.length, function.pitch, first, each_step)
        function.store_all(places, last)
        return [total]

    (total,) = function.loop(_INT(0), function.pitch, _INT(LANES), [_VECTOR(None)], each_column)
    function.add_to(function.in_scratch("activity_at"), total)
    builder.ret(nonzero_bits(builder, total))
    return MachineCode(builder.function)


@lru_cache(maxsize=1024)
def compile_backward(variant: Variant) -> MachineCode:
    """`(stage, scratch, steps, saved, grad_output, grad_state, grad_constants, unused)`.

    It takes `grad_state` from the last step to the first, replaces the first of the `saved` values
    with the drive's gradient, and adds to `grad_constants`. The stage's activity holds the
    gradient of each output's size.
    """
    assert variant.learned is not None
    program, backward = variant.program, variant.program.backward(variant.learned)
    function = _Function(program, _FLOATS, _FLOATS, _FLOATS, _FLOATS, _INT)
    builder, (history, grad_output, grad_state, grad_constants, _) = (
        function.builder,
        function.arguments,
    )
    summed = _summed_by_row(backward, variant.has_bias)
    sums = [leaf("sum", index) + gradient for index, gradient in enumerate(summed.values())]
    results = backward.grad_input, *backward.grad_state, *sums

    def each_column(column: Any, _: list[Any]) -> list[Any]:
        fixed = function.fixed_values([*results, _SCALE], column)
        fixed[GRAD_ACTIVITY] = function.load(function.in_scratch("activity_at"))
        places = function.planes(grad_state, column, function.state_size, program.variables)

        def each_step(at: Any, carried: list[Any]) -> list[Any]:
            sources = function.planes(history, at, function.pixel_size, len(backward.saved) + 1)
            prefetch(builder, sources.pop())
            incoming = function.load(builder.gep(grad_output, [at]))
            known = fixed | dict(zip(backward.saved, map(function.load, sources), strict=True))
            known[GRAD_OUTPUT] = builder.fmul(incoming, fixed[_SCALE], flags=("contract",))
            known |= _numbered("grad_state", carried) | _numbered("sum", carried[len(places) :])
            grad_drive, *others = evaluate(results, known, function.math)
            emit_store(builder, builder.gep(history, [at]), grad_drive)
            return others

        first = [*map(function.load, places), *[_VECTOR(None)] * len(sums)]
        start = builder.add(builder.sub(function.length, function.pitch), column)
        last = function.loop(start, None, builder.neg(function.pitch), first, each_step)
        function.store_all(places, last[: len(places)])
        for row, total in zip(summed, last[len(places) :], strict=True):
            function.add_to(function.row(grad_constants, row, column), total)
        return []

    function.loop(_INT(0), function.pitch, _INT(LANES), [], each_column)
    builder.ret(_INT(0))
    return MachineCode(builder.function)


def _summed_by_row(backward: Backward, has_bias: bool) -> dict[int, Expression]:
    rows = {FIRST_CONSTANT + index: one for index, one in backward.grad_constants.items()}
    return rows | ({BIAS: backward.grad_input} if has_bias else {})


def _numbered(kind: str, values: Sequence[Any]) -> dict[Expression, Any]:
    return {leaf(kind, index): value for index, value in enumerate(values)}


class _Function:
    """A function of a stage's record, the scratch space, a number of steps and other arguments."""

    def __init__(self, program: Program, *others: Any) -> None:
        signature = ir.FunctionType(_INT, [_INT.as_pointer(), _FLOATS, _INT, *others])
        function = ir.Function(ir.Module(), signature, "neurons")
        self._stage, self._scratch, steps, *self.arguments = function.args
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.math = LaneMath(builder, _VECTOR, set(in_order([program.output, *program.next_state])))
        self.pitch, self.state_size = self._field("pitch"), self._field("variable_size")
        self.length = builder.mul(steps, self.pitch)
        self.pixel_size = builder.mul(self._field("steps"), self.pitch)

    def fixed_values(self, results: Sequence[Expression], column: Any) -> dict[Expression, Any]:
        """Load the constants and the scalars that `results` use."""
        builder, values = self.builder, {}
        for one in in_order(results):
            if one.operation == "constant":
                table = self.in_scratch("constants_at")
                values[one] = self.load(self.row(table, FIRST_CONSTANT + one.value, column))
            elif one.operation == "scalar":
                scalars = builder.inttoptr(self._field("scalars"), _FLOATS)
                values[one] = emit_splat(
                    builder, builder.load(builder.gep(scalars, [_INT(one.value)]))
                )
        return values

    def loop(
        self, start: Any, end: Any, step: Any, first: list[Any], body: Callable[..., list[Any]]
    ) -> list[Any]:
        """Carry values through `body` at least once, up to `end` or, if that is None, down to 0."""
        builder, before = self.builder, self.builder.block
        builder.branch(top := builder.append_basic_block())
        builder.position_at_end(top)
        index, *carried = nodes = [builder.phi(value.type) for value in (start, *first)]
        results, following = body(index, carried), builder.add(index, step)
        for node, initial, later in zip(nodes, (start, *first), (following, *results), strict=True):
            node.add_incoming(initial, before)
            node.add_incoming(later, builder.block)
        test = (">=", following, _INT(0)) if end is None else ("<", following, end)
        builder.cbranch(builder.icmp_signed(*test), top, after := builder.append_basic_block())
        builder.position_at_end(after)
        return results

    def added_if(self, flag: Any, may_be_set: bool, pointer: Any, value: Any) -> Any:
        if not may_be_set:
            return value
        builder = self.builder
        is_set = builder.icmp_signed("!=", flag, _INT(0))
        return builder.select(is_set, builder.fadd(self.load(pointer), value), value)

    def in_scratch(self, offset: str) -> Any:
        return self.builder.gep(self._scratch, [self._field(offset)])

    def row(self, table: Any, row: int, column: Any) -> Any:
        return self.planes(table, column, self.pitch, row + 1)[row]

    def planes(self, base: Any, at: Any, stride: Any, count: int) -> list[Any]:
        first = self.builder.gep(base, [at])
        return [self.builder.gep(first, [self.builder.mul(stride, _INT(k))]) for k in range(count)]

    def load(self, pointer: Any) -> Any:
        return emit_load(self.builder, pointer, LANES)

    def store_all(self, pointers: Sequence[Any], values: Sequence[Any]) -> None:
        for pointer, value in zip(pointers, values, strict=True):
            emit_store(self.builder, pointer, value)

    def add_to(self, pointer: Any, value: Any) -> None:
        emit_store(self.builder, pointer, self.builder.fadd(self.load(pointer), value))

    def _field(self, name: str) -> Any:
        index = _INT(STAGE.names.index(name))  # type: ignore[union-attr]
        return self.builder.load(self.builder.gep(self._stage, [index]))
