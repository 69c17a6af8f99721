"""Comparing models fairly, and describing the data that they are compared on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spiking.evaluate.comparison import compare
    from spiking.evaluate.grid import sweep
    from spiking.evaluate.results import Results
    from spiking.evaluate.workers import cluster

__all__ = ["Results", "cluster", "compare", "sweep"]

# Describing a file must not pay for scikit-learn, which comparing needs.
_HOMES = {"Results": "results", "cluster": "workers", "compare": "comparison", "sweep": "grid"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
