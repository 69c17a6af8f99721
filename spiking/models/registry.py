"""Finding models by name, through the `spiking.models` entry points.

An entry point names a model's class, or a preset: a `functools.partial` of the class.
"""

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
    """Make an untrained model.

    Parameters
    ----------
    name : str
        One of `model_names()`, such as "snn" or "cnn".
    **parameters
        The model's parameters, which `spiking info NAME` lists.

    Returns
    -------
    Classifier

    Examples
    --------
    >>> spiking.model("snn", epochs=20).fit(data.recordings, data.labels)
    """
    if name not in _registered():
        raise unknown("model", name, _registered())
    return _configured(_registered()[name].load()(), name, parameters)


def load(path: PathLike, **overrides: Any) -> Classifier:
    """Open a saved model. This unpickles nothing, and imports only installed entry points.

    Parameters
    ----------
    path : path
        A file that `model.save`, `spiking train` or `spiking compare` wrote.
    **overrides
        Parameters to replace, such as `device`, or the `module` of a "torch" model.

    Returns
    -------
    Classifier

    Examples
    --------
    >>> spiking.load("snn.safetensors", device="cpu").predict([events])
    """
    saved = read_model(path)
    module, _, class_name = saved.model_class.partition(":")
    entries = (point.load() for point in _registered().values() if point.module == module)
    classes = (getattr(entry, "func", entry) for entry in entries)
    model_class = next((one for one in classes if one.__qualname__ == class_name), None)
    if model_class is None:
        raise SpikingError(
            f"{path} holds a {saved.model_class} model, which is not among the installed "
            "`spiking.models` entry points. Install the package that provides it."
        )
    if overrides:  # checked first, so that a mistake here is not blamed on the file
        _configured(model_class(), class_name, overrides)
    try:
        restored: Classifier = model_class.from_saved(saved, **overrides)
    except (KeyError, TypeError, RuntimeError) as error:
        raise SpikingError(f"{path} does not match its model: {error}. Save it again.") from error
    return restored


def _configured(untrained: Classifier, name: str, parameters: dict[str, Any]) -> Classifier:
    known = untrained.get_params(deep=False)
    for parameter in parameters.keys() - known.keys():
        raise unknown(f"{name} parameter", parameter, known)
    check_parameters(untrained.set_params(**parameters))
    return untrained
