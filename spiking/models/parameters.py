"""Checking a model's parameters against the annotations of its `__init__`."""

import math
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from sklearn.base import BaseEstimator

from spiking.errors import SpikingError


@dataclass(frozen=True)
class Range:
    """Limits on a number, for use in `Annotated`. They are included, unless `above` is set."""

    low: float
    high: float = math.inf
    above: bool = False

    def __contains__(self, value: float) -> bool:
        is_above = value > self.low if self.above else value >= self.low
        return is_above and value <= self.high and value < math.inf

    def __str__(self) -> str:
        upper = "" if self.high == math.inf else f" and at most {self.high:,}"
        return f"{'above' if self.above else 'of at least'} {self.low:,}{upper}"


Count = Annotated[int, Range(1)]
Seed = Annotated[int, Range(0, 2**32 - 1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]
Degrees = Annotated[float, Range(0, 180)]

_PLAIN_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    NoneType: "none",
}


def check_parameters(model: BaseEstimator) -> None:
    """Refuse a parameter that is not what its annotation says."""
    model_class: type = type(model)
    for name, hint in _hints(model_class).items():
        if not _matches(getattr(model, name), hint):
            raise SpikingError(
                f"The parameter {name} of {type(model).__name__} must be {_describe(hint)}, "
                f"not {getattr(model, name)!r}."
            )


@cache
def _hints(model_class: type) -> dict[str, Any]:
    hints = get_type_hints(model_class.__init__, include_extras=True)  # type: ignore[misc]
    return {name: hint for name, hint in hints.items() if name != "return"}


def _matches(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _matches(value, arguments[0]) and value in arguments[1]
    if origin in (Union, UnionType):
        return any(_matches(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is tuple:  # a model file gives a tuple back as a list
        is_filled = isinstance(value, tuple | list) and len(value) > 0
        return is_filled and all(_matches(item, arguments[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, Integral if hint is int else Real) and not isinstance(value, bool)
    return hint is Any or isinstance(value, origin or hint)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return f"{_describe(arguments[0])} {arguments[1]}"
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin is tuple:
        return f"a list in which each item is {_describe(arguments[0])}"
    return _PLAIN_NAMES.get(hint, f"a {(origin or hint).__name__}")
