"""Finding models by name, through the `spiking.models` entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from spiking.errors import SpikingError, unknown
from spiking.models.base import Classifier
from spiking.models.file import read_model
from spiking.models.parameters import check_parameters
from spiking.utils.files import PathLike


@cache
def _registered() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="spiking.models")}


def model_names() -> list[str]:
    """The name of every installed model."""
    return sorted(_registered())


def model(name: str, **parameters: Any) -> Classifier:
    """An untrained model, as in `model("snn", epochs=20)`."""
    if name not in _registered():
        raise unknown("model", name, _registered())
    untrained: Classifier = _registered()[name].load()()
    known = untrained.get_params(deep=False)
    for parameter in parameters.keys() - known.keys():
        raise unknown(f"{name} parameter", parameter, known)
    check_parameters(untrained.set_params(**parameters))
    return untrained


def load(path: PathLike, **supplied: Any) -> Classifier:
    """A saved model. `supplied` replaces parameters, such as `device`, or gives back a module."""
    stored = read_model(path)
    # Only installed entry points are imported, so a file cannot name code to run.
    points = [point for point in _registered().values() if point.value == stored.model_class]
    if not points:
        raise SpikingError(
            f"{path} holds a {stored.model_class} model, which is not among the installed "
            "`spiking.models` entry points. Install the package that provides it."
        )
    if supplied:
        model(points[0].name, **supplied)  # so that a mistake here is not blamed on the file
    try:
        restored: Classifier = points[0].load().restore(stored, **supplied)
    except (KeyError, TypeError, RuntimeError) as error:
        raise SpikingError(f"{path} does not match its model: {error}. Save it again.") from error
    return restored
