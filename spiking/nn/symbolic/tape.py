"""Checking cheaply that a step still makes the torch calls that it made when it was traced.

A step may read anything, such as an annealed global, so only running it shows whether it changed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Tape(NamedTuple):
    """A step's placeholder arguments, the calls that it made with them, and what it returned."""

    arguments: list[Tensor]
    calls: list[Call]
    results: tuple[Tensor, ...]

    def still_describes(self, step: Callable[..., Any]) -> bool:
        try:
            with _Replay(self.calls):
                results = step(*self.arguments)
        except _Differs:
            return False
        return _same(results if isinstance(results, tuple | list) else (results,), self.results)


class _Differs(Exception):
    pass


class _Replay(TorchFunctionMode):
    def __init__(self, calls: list[Call]) -> None:
        self._remaining = calls[::-1]

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._remaining:
            expected, old_args, old_kwargs, result = self._remaining.pop()
            kwargs = kwargs or {}
            has_same_names = function == expected and list(kwargs) == list(old_kwargs)
            if has_same_names and _same(
                (*args, *kwargs.values()), (*old_args, *old_kwargs.values())
            ):
                return result
        raise _Differs

    def __exit__(self, kind: Any, *details: Any) -> None:
        super().__exit__(kind, *details)
        if self._remaining and kind is None:
            raise _Differs


def _same(new: Any, old: Any) -> bool:
    if len(new) != len(old):
        return False
    for one, other in zip(new, old, strict=True):
        if one is not other and (
            type(one) is not type(other) or isinstance(one, Tensor) or one != other
        ):
            return False
    return True
