"""Spiking classification of event-camera recordings, fairly compared with frame CNNs."""

from typing import TYPE_CHECKING

from spiking.utils.kernel_cache import ensure_kernel_cache
from spiking.utils.lazy import lazy_names

if TYPE_CHECKING:
    from spiking.data import Dataset, Recording, dataset
    from spiking.encoders import Encoder, encode
    from spiking.errors import SpikingError
    from spiking.evaluate import Results, cluster, compare, evaluate_models, rerun, sweep
    from spiking.events import Events
    from spiking.interop.exporting import export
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
    "export",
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
    "data": "Dataset Recording dataset",
    "encoders": "Encoder encode",
    "errors": "SpikingError",
    "evaluate": "Results cluster compare evaluate_models rerun sweep",
    "events": "Events",
    "interop.exporting": "export",
    "io": "read write",
    "models": "load model",
    "models.fine_tuning": "fine_tune",
    "report.comparison": "write_report",
    "utils.epochs": "CSVLog TensorBoardLog",
}
__getattr__ = lazy_names(globals(), _HOMES)

ensure_kernel_cache()


def __dir__() -> list[str]:
    return __all__
