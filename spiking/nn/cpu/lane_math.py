"""The operations of a traced step as LLVM instructions on vectors of float32."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from spiking.nn.symbolic.expressions import Expression

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"gt": ">", "ge": ">=", "eq": "=="}
_INTRINSICS = {"abs": "fabs", "floor": "floor", "round": "rint", "sqrt": "sqrt"}
_METHODS = {"and": "and_", "or": "or_", "not": "not_", "where": "select", "neg": "fneg"}
# ln 2 in two parts, the first of which is exact in any product with an exponent (Cody and Waite).
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
# Past these, exp is 0 or infinite in float32.
_EXP_RANGE = -104.0, 89.0
_EXP_SERIES = [1 / math.factorial(power) for power in range(8)]
# Below this size of x, 1 - 2 / (exp(2x) + 1) loses digits, and the series of tanh(x) / x is used.
_TANH_LIMIT, _TANH_SERIES = 0.3, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835]


class LaneMath:
    """Emits expressions. Those in `exact` are rounded as torch rounds, with no multiply-add."""

    def __init__(self, builder: Any, vector: Any, exact: set[Expression]) -> None:
        self._builder, self._vector, self._exact = builder, vector, exact

    def __call__(self, expression: Expression, given: list[Any]) -> Any:
        builder, operation = self._builder, expression.operation
        if operation == "number":
            return self.number(expression.value)
        if operation in _ARITHMETIC:
            flags = () if expression in self._exact else ("contract",)
            return getattr(builder, _ARITHMETIC[operation])(*given, flags=flags)
        if operation in _COMPARISONS:
            left, right = expression.operands
            # Comparing the two sides of a difference takes the subtraction off the critical path.
            is_difference = getattr(given[0], "opname", "") == "fsub" and left in self._exact
            if (
                operation == "gt"
                and is_difference
                and (right.operation, right.value) == ("number", 0)
            ):
                given = list(given[0].operands)
            return builder.fcmp_ordered(_COMPARISONS[operation], *given)
        if operation in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[operation], *given)
        if operation in _METHODS:
            return getattr(builder, _METHODS[operation])(*given)
        return getattr(self, f"_{operation}")(*given)

    def number(self, value: float) -> Any:
        return self._vector([float(value)] * self._vector.count)

    def intrinsic(self, name: str, *given: Any) -> Any:
        signature = ir.FunctionType(self._vector, [self._vector] * len(given))
        name = f"llvm.{name}.v{self._vector.count}f32"
        function = cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, given)

    def _maximum(self, left: Any, right: Any) -> Any:
        return self._builder.select(self._builder.fcmp_ordered(">", right, left), right, left)

    def _minimum(self, left: Any, right: Any) -> Any:
        return self._builder.select(self._builder.fcmp_ordered("<", right, left), right, left)

    def _series(self, x: Any, coefficients: Sequence[float]) -> Any:
        total = self.number(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = self.intrinsic("fmuladd", total, x, self.number(coefficient))
        return total

    def _exp(self, x: Any) -> Any:
        """2^n times the series for what remains of x."""
        builder, number = self._builder, self.number
        x = self._minimum(self._maximum(x, number(_EXP_RANGE[0])), number(_EXP_RANGE[1]))
        power = self.intrinsic("rint", builder.fmul(x, number(1 / math.log(2))))
        for part in (_LN2_HIGH, _LN2_LOW):
            x = self.intrinsic("fmuladd", power, number(-part), x)
        integers = ir.VectorType(ir.IntType(32), self._vector.count)
        one, bias, mantissa_bits = (integers([value] * integers.count) for value in (1, 127, 23))
        power = builder.select(builder.fcmp_ordered("==", power, power), power, number(0))
        result, whole = self._series(x, _EXP_SERIES), builder.fptosi(power, integers)
        # In two halves, since 2^n itself may be out of range where the result is not.
        half = builder.ashr(whole, one)
        for exponent in (half, builder.sub(whole, half)):
            factor = builder.shl(builder.add(exponent, bias), mantissa_bits)
            result = builder.fmul(result, builder.bitcast(factor, self._vector))
        return result

    def _sigmoid(self, x: Any) -> Any:
        builder, one = self._builder, self.number(1)
        return builder.fdiv(one, builder.fadd(one, self._exp(builder.fneg(x))))

    def _tanh(self, x: Any) -> Any:
        builder, one = self._builder, self.number(1)
        divisor = builder.fadd(self._exp(builder.fadd(x, x)), one)
        large = builder.fsub(one, builder.fdiv(self.number(2), divisor))
        small = builder.fmul(x, self._series(builder.fmul(x, x), _TANH_SERIES))
        is_small = builder.fcmp_ordered("<", self.intrinsic("fabs", x), self.number(_TANH_LIMIT))
        return builder.select(is_small, small, large)
