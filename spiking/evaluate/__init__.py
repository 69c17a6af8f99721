"""Model comparison on shared splits, and statistics of the data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spiking.evaluate.comparison import compare
    from spiking.evaluate.results import Results
    from spiking.evaluate.sweeps import sweep
    from spiking.evaluate.workers import cluster

__all__ = ["Results", "cluster", "compare", "sweep"]

# Imports are lazy, so that `spiking info FILE` does not load scikit-learn.
_MODULES = {"Results": "results", "cluster": "workers", "compare": "comparison", "sweep": "sweeps"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
