"""Loading cached kernels without Numba's compiler, whose set-up is a third of a short command."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def skip_compiler_set_up() -> None:
    """For this process, and only for our kernels, which need no more than Numba's runtime."""
    FunctionCache.load_overload = _load_overload  # type: ignore[method-assign]


def _load_overload(cache: Any, signature: Any, context: Any) -> Any:
    if not cache._py_func.__module__.startswith("spiking."):
        return super(FunctionCache, cache).load_overload(signature, context)
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)
