"""How each torch function is written in the graph's few operations, with torch's gradients."""

from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import Any, Protocol

import torch
from torch import Tensor

from spiking.nn.symbolic.graph import OF_PARAMETERS, OPERATIONS

_ALIASES = {
    **{"subtract": "sub", "multiply": "mul", "truediv": "div", "true_divide": "div"},
    **{"divide": "div", "negative": "neg", "absolute": "abs", "clip": "clamp", "data": "detach"},
    **{"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le"},
    **{
        "spike_with_slope": "spike",
        "not_equal": "ne",
        "invert": "not",
        "max": "maximum",
        "min": "minimum",
    },
}
_CASTS = {"float", "to", "type", "type_as", "contiguous"}
_AUGMENTED = {f"__i{name}__": name for name in ("add", "sub", "mul", "truediv", "pow", "and", "or")}
_REFLECTED = {f"__r{name}__": name for name in ("add", "sub", "mul", "and", "or", "pow")}
_DESCRIPTIONS = {
    "__setitem__": "assignment by index, not where",
    "__getitem__": "indexing",
    "__bool__": "a tensor as the condition of an `if`, not where",
    "__float__": "float() of a tensor",
}
_MAX_POWER = 8


class Untraceable(Exception):
    """The step uses what the message names, which no kernel has."""


class Recorder(Protocol):
    """Adds an operation on nodes to a graph, and returns the new node's index."""

    def __call__(self, operation: str, *given: int) -> int: ...
    def index_of(self, value: Any) -> int: ...
    def is_mask(self, index: int) -> bool: ...
    def as_float(self, index: int) -> int: ...
    def as_mask(self, index: int) -> int: ...


def is_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    has_suffix = name.endswith("_") and not name.endswith("__")
    return has_suffix or name in _AUGMENTED or bool(kwargs.get("inplace"))


def is_cast(name: str) -> bool:
    return name in _CASTS


def record(graph: Recorder, name: str, args: Any, kwargs: dict[str, Any]) -> int:
    """Add a call of the torch function `name` to the graph."""
    if name in _DESCRIPTIONS:
        raise Untraceable(_DESCRIPTIONS[name])
    if name in _REFLECTED:
        args = args[::-1]
    plain = _REFLECTED.get(name) or _AUGMENTED.get(name) or name.strip("_")
    plain = plain.removeprefix("logical_").removeprefix("bitwise_")
    plain = _ALIASES.get(plain, plain)
    if plain in ("maximum", "minimum") and not all(isinstance(one, Tensor) for one in args):
        raise Untraceable(f"{name} along an axis")
    if plain == "where" and args and not graph.is_mask(graph.index_of(args[0])):
        args = args[1], args[0], *args[2:]  # the method takes the condition second
    recipe = _RECIPES.get(plain)
    if recipe is None and (count := (OPERATIONS | OF_PARAMETERS).get(plain)):
        if kwargs or len(args) != count:
            raise Untraceable(f"{name} with these arguments")
        return graph(plain, *map(graph.index_of, args))
    if recipe is None:
        raise Untraceable(name.strip("_"))
    try:
        return recipe(graph, *args, **kwargs)
    except TypeError as error:
        raise Untraceable(f"{name} with these arguments") from error


def _arithmetic(operation: str, on_masks: str, graph: Recorder, *pair: Any, alpha: Any = 1) -> int:
    left, right = map(graph.index_of, pair)
    if graph.is_mask(left) and graph.is_mask(right):
        return graph(on_masks, left, right)
    scaled = right if alpha == 1 else graph("mul", graph.index_of(alpha), right)
    return graph(operation, left, scaled)


def _reciprocal(graph: Recorder, x: Any) -> int:
    return graph("div", graph.index_of(1), graph.index_of(x))


def _power(graph: Recorder, base: Any, exponent: Any) -> int:
    x = graph.index_of(base)
    if isinstance(exponent, Real) and exponent == 0.5:
        return graph("sqrt", x)
    if not isinstance(exponent, Real) or abs(exponent) not in range(1, _MAX_POWER + 1):
        return graph("pow", x, graph.index_of(exponent))
    product = reduce(partial(graph, "mul"), [graph.as_float(x)] * round(abs(float(exponent))))
    return graph("div", graph.index_of(1), product) if exponent < 0 else product


def _clamp(graph: Recorder, x: Any, min: Any = None, max: Any = None) -> int:
    """At a bound, a number takes the whole gradient, and a tensor half of it."""
    result = graph.index_of(x)
    for bound, extreme, order in ((min, "maximum", 1), (max, "minimum", -1)):
        if isinstance(bound, Tensor):
            result = graph(extreme, result, graph.index_of(bound))
        elif bound is not None:
            limit = graph.index_of(bound)
            result = graph("where", graph("ge", *(limit, result)[::order]), limit, result)
    return result


def _sign(graph: Recorder, x: Any) -> int:
    value, zero = graph.index_of(x), graph.index_of(0)
    return graph("sub", graph("gt", value, zero), graph("gt", zero, value))


def _cast(graph: Recorder, x: Any, *targets: Any, **named: Any) -> int:
    for target in (*targets, *named.values()):
        if isinstance(target, Tensor):
            is_float = not graph.is_mask(graph.index_of(target))
        else:
            is_float = target == torch.float32 or isinstance(target, torch.device)
        if not is_float:
            raise Untraceable(f"a conversion to {getattr(target, 'dtype', target)}")
    return graph.as_float(graph.index_of(x))


def _filled(graph: Recorder, like: Any, fill_value: Any, **options: Any) -> int:
    if graph.is_mask(graph.index_of(like)) and "dtype" not in options:
        return graph.as_mask(graph.index_of(fill_value))
    return _cast(graph, fill_value, **options)


def _where(graph: Recorder, condition: Any, input: Any, other: Any) -> int:
    return graph("where", *map(graph.index_of, (condition, input, other)))


def _swapped(operation: str, graph: Recorder, left: Any, right: Any) -> int:
    return graph(operation, graph.index_of(right), graph.index_of(left))


_RECIPES: dict[str, Callable[..., int]] = {
    "add": partial(_arithmetic, "add", "or"),
    "sub": partial(_arithmetic, "sub", "sub"),
    "mul": partial(_arithmetic, "mul", "and"),
    "rsub": partial(_swapped, "sub"),
    "reciprocal": _reciprocal,
    "rdiv": lambda graph, x, top: graph("mul", _reciprocal(graph, x), graph.index_of(top)),
    "pow": _power,
    "square": partial(_power, exponent=2),
    "lt": partial(_swapped, "gt"),
    "le": partial(_swapped, "ge"),
    "ne": lambda graph, left, right: graph("not", _swapped("eq", graph, left, right)),
    "where": _where,
    "masked_fill": lambda graph, x, mask, value: _where(graph, mask, value, x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda graph, x, max: _clamp(graph, x, max=max),
    "relu": lambda graph, x, inplace=False: _clamp(graph, x, 0),
    "sign": _sign,
    "ceil": lambda graph, x: graph("neg", graph("floor", graph("neg", graph.index_of(x)))),
    "full_like": _filled,
    "zeros_like": partial(_filled, fill_value=0),
    "ones_like": partial(_filled, fill_value=1),
    "bool": lambda graph, x: graph.as_mask(graph.index_of(x)),
    **dict.fromkeys(("clone", "pos", "positive"), lambda graph, x: graph.index_of(x)),
    **dict.fromkeys(_CASTS, _cast),
}
_RECIPES["rtruediv"] = _RECIPES["rdiv"]
