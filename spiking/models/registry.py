"""Finding models by name, through the `spiking.models` entry points.

An entry point names a model's class, or a preset: a `functools.partial` of the class.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any

import numpy as np

from spiking.errors import SpikingError, unknown
from spiking.models.base import Classifier
from spiking.models.file import KERNEL_FORM, SavedModel, read_model
from spiking.models.parameters import check_parameters
from spiking.utils.files import PathLike

_RUNS_KERNEL_FORMS = "spiking.models.torch_classifier:TorchClassifier"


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
    untrained: Classifier = _registered()[name].load()()
    known = untrained.get_params(deep=False)
    for parameter in parameters.keys() - known.keys():
        raise unknown(f"{name} parameter", parameter, known)
    check_parameters(untrained.set_params(**parameters))
    return untrained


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
    try:
        return _loaded(path, saved, overrides)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        if KERNEL_FORM in saved.state.metadata and not overrides.keys() - {"background"}:
            return _for_prediction(saved, overrides)
        raise SpikingError(
            f"{path} needs torch, which is not installed. A spiking network of this release does "
            "not: where torch is installed, load it and save it again."
        ) from error


def load_for_prediction(path: PathLike) -> Classifier:
    """As `load`, but any spiking network that can is only run, which imports no torch."""
    saved = read_model(path)
    return _for_prediction(saved, {}) if KERNEL_FORM in saved.state.metadata else load(path)


def _for_prediction(saved: SavedModel, overrides: dict[str, Any]) -> Classifier:
    runner: type[Classifier] = resolve_name(_RUNS_KERNEL_FORMS)
    kept = {"background": saved.parameters.get("background")}
    return runner.from_saved(saved._replace(parameters=kept), **overrides)


def _loaded(path: PathLike, saved: SavedModel, overrides: dict[str, Any]) -> Classifier:
    if (name := model_name(saved)) is None:
        raise SpikingError(
            f"{path} holds a {saved.model_class} model, which is not among the installed "
            "`spiking.models` entry points. Install the package that provides it."
        )
    untrained = model(name, **overrides)  # so that a wrong override is not blamed on the file
    try:
        return untrained.from_saved(saved, **overrides)
    except (KeyError, TypeError, RuntimeError) as error:
        raise SpikingError(f"{path} does not match its model: {error}. Save it again.") from error


def model_name(saved: SavedModel) -> str | None:
    return preset_name(saved.model_class, saved.parameters)


def preset_name(model_class: str, parameters: dict[str, Any]) -> str | None:
    """The installed name of a `module:class`, or of the preset that `parameters` most resemble."""
    module, _, class_name = model_class.partition(":")
    agreement = {}
    for point in _registered().values():
        entry = point.load() if point.module == module else object
        if getattr(entry, "func", entry).__qualname__ == class_name:
            # A value in common says more than a difference, since users change a preset's values.
            agreement[point.name] = sum(
                4 if np.array_equal(parameters.get(key, ()), value) else -1
                for key, value in getattr(entry, "keywords", {}).items()
            )
    return max(agreement, key=agreement.__getitem__, default=None)
