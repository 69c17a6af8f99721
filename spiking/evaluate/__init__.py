"""Model comparison on shared splits, and statistics of the data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spiking.evaluate.comparison import compare, evaluate_models, rerun
    from spiking.evaluate.results import Results
    from spiking.evaluate.sweeps import sweep
    from spiking.evaluate.workers import cluster

__all__ = ["Results", "cluster", "compare", "evaluate_models", "rerun", "sweep"]

# Imports are lazy, so that `spiking info FILE` does not load scikit-learn.
_MODULES = {"Results": "results", "cluster": "workers", "sweep": "sweeps"}
_MODULES |= dict.fromkeys(("compare", "evaluate_models", "rerun"), "comparison")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
