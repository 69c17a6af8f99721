"""Spiking classification of event-camera recordings, fairly compared with frame CNNs."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from spiking.utils.kernel_cache import ensure_kernel_cache

if TYPE_CHECKING:
    from spiking.data import Dataset, Recording, dataset
    from spiking.encoders import Encoder, encode
    from spiking.errors import SpikingError
    from spiking.evaluate import Results, cluster, compare, evaluate_models, rerun, sweep
    from spiking.events import Events
    from spiking.io import read, write
    from spiking.models import load, model
    from spiking.models.fine_tuning import fine_tune
    from spiking.report.comparison import write_report
    from spiking.utils.epochs import CSVLog, TensorBoardLog

__all__ = [
    "CSVLog",
    "Dataset",
    "Encoder",
    "Events",
    "Recording",
    "Results",
    "SpikingError",
    "TensorBoardLog",
    "cluster",
    "compare",
    "dataset",
    "encode",
    "evaluate_models",
    "fine_tune",
    "load",
    "model",
    "read",
    "rerun",
    "sweep",
    "write",
    "write_report",
]

# Names are imported on first use, so that reading a file never pays for torch or scikit-learn.
_HOMES = {
    "CSVLog": "utils.epochs",
    "Dataset": "data",
    "Encoder": "encoders",
    "Events": "events",
    "Recording": "data",
    "Results": "evaluate",
    "SpikingError": "errors",
    "TensorBoardLog": "utils.epochs",
    "cluster": "evaluate",
    "compare": "evaluate",
    "dataset": "data",
    "encode": "encoders",
    "evaluate_models": "evaluate",
    "fine_tune": "models.fine_tuning",
    "load": "models",
    "model": "models",
    "read": "io",
    "rerun": "evaluate",
    "sweep": "evaluate",
    "write": "io",
    "write_report": "report.comparison",
}

ensure_kernel_cache()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"spiking.{_HOMES[name]}"), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("_") and find_spec(f"spiking.{name}"):
        return import_module(f"spiking.{name}")  # so that `spiking.nn` needs no import of its own
    raise AttributeError(f"module 'spiking' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
