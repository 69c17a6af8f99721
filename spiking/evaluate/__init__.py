"""Model comparison on shared splits, and statistics of the data."""

from typing import TYPE_CHECKING

from spiking.utils.lazy import lazy_names

if TYPE_CHECKING:
    from spiking.evaluate.comparison import compare, evaluate_models, rerun
    from spiking.evaluate.results import Results
    from spiking.evaluate.sweeps import sweep
    from spiking.evaluate.workers import cluster

__all__ = ["Results", "cluster", "compare", "evaluate_models", "rerun", "sweep"]

# Imports are lazy, so that `spiking info FILE` does not load scikit-learn.
_HOMES = {"comparison": "compare evaluate_models rerun", "results": "Results"}
__getattr__ = lazy_names(globals(), _HOMES | {"sweeps": "sweep", "workers": "cluster"})
