"""Expressions that simplify as they are built. Equal ones are one object, and so computed once."""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Value = TypeVar("Value")

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_known: "WeakValueDictionary[Any, Expression]" = WeakValueDictionary()


class Expression:
    """An operation on operands, or a leaf, which has a `value` instead."""

    def __init__(self, operation: str, operands: tuple["Expression", ...], value: Any) -> None:
        self.operation, self.operands, self.value = operation, operands, value

    def __add__(self, other: "Operand") -> "Expression":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Expression":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Expression":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Expression":
        return apply("div", self, other)

    def __neg__(self) -> "Expression":
        return apply("neg", self)

    def __gt__(self, other: "Operand") -> "Expression":
        return apply("gt", self, other)

    def __lt__(self, other: "Operand") -> "Expression":
        return apply("gt", other, self)


Operand = Expression | float


def leaf(kind: str, value: Any = 0) -> Expression:
    return _known.setdefault((kind, (), value), Expression(kind, (), value))


ZERO, ONE = leaf("number", 0.0), leaf("number", 1.0)


def apply(operation: str, *given: Operand) -> Expression:
    operands = tuple(x if isinstance(x, Expression) else leaf("number", float(x)) for x in given)
    simpler = _simplified(operation, *operands)
    return simpler or _known.setdefault(
        (operation, operands, None), Expression(operation, operands, None)
    )


def where(mask: Expression, if_true: Operand, if_false: Operand) -> Expression:
    return apply("where", mask, if_true, if_false)


def in_order(results: Iterable[Expression], known: Collection[Expression] = ()) -> list[Expression]:
    """All that has to be computed for `results`, given `known`, each after its operands."""
    order: dict[Expression, None] = {}
    waiting = list(results)[::-1]
    while waiting:
        if waiting[-1] in order or waiting[-1] in known:
            waiting.pop()
        elif missing := [x for x in waiting[-1].operands if x not in order and x not in known]:
            waiting += missing[::-1]
        else:
            order[waiting.pop()] = None
    return list(order)


def evaluate(
    results: Collection[Expression],
    known: dict[Expression, Value],
    compute: Callable[[Expression, list[Value]], Value],
) -> list[Value]:
    """The value of each result, from `known` values and `compute(expression, operand values)`."""
    values = dict(known)
    for expression in in_order(results, known):
        values[expression] = compute(expression, [values[one] for one in expression.operands])
    return [values[result] for result in results]


def _simplified(operation: str, *operands: Expression) -> Expression | None:
    first, last = operands[0], operands[-1]
    if operation == "where":
        return last if operands[1] is last else None
    if operation in ("neg", "abs", "floor", "round", "sqrt", "tanh", "div") and first is ZERO:
        return ZERO
    if operation not in _ARITHMETIC:
        return None
    if first.operation == last.operation == "number":
        return leaf("number", _ARITHMETIC[operation](first.value, last.value))
    if operation == "sub" and first is last:
        return ZERO
    if operation == "sub" and first is ZERO:
        return -last
    neutral = ONE if operation == "mul" else ZERO
    if last is neutral or (first is neutral and operation != "sub"):
        return first if last is neutral else last
    if operation == "mul" and ZERO in operands:
        return ZERO
    # A product with a spike, or with one minus a spike, is a choice, which is quicker.
    for side, (choice, other) in enumerate((operands, operands[::-1])):
        is_spike = choice.operation == "where" and set(choice.operands[1:]) == {ZERO, ONE}
        if is_spike and (operation == "mul" or other.operation == "number"):
            mask, *options = choice.operands
            pairs = ((other, option) if side else (option, other) for option in options)
            return where(mask, *(apply(operation, *pair) for pair in pairs))
    return None
