"""experiment.toml: a comparison as a file from which it is run again. Reading it runs no code."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from spiking.data import Dataset, dataset
from spiking.data.opening import split_source
from spiking.energy import DEFAULT_HARDWARE
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import versions
from spiking.evaluate.request import USUAL_TRIALS, Request
from spiking.evaluate.settings import configure, targets
from spiking.evaluate.trained import opened_models
from spiking.evaluate.tuning import stored_settings
from spiking.models import Classifier, model
from spiking.models.registry import preset_name
from spiking.utils.files import PathLike
from spiking.utils.hashing import to_json

CONFIG = "experiment.toml"
FORMAT_VERSION = 1
_HEADING = f"# To run this again: spiking compare --config {CONFIG}\n"
_HEADING += "# Paths count from this file's folder. Other settings have their defaults.\n"
_OPTIONS = "folds", "seed", "seeds", "trials", "costs", "hardware"
# TOML has no null, and a file cannot hold an object such as a torch module.
_NONE, _OBJECT = "none", "<a Python object>"
_FILE_PARAMETERS = "teacher", "pretrained", "source", "weights"


class _Config(msgspec.Struct, forbid_unknown_fields=True):
    models: dict[str, dict[str, Any]]
    format_version: int = FORMAT_VERSION
    data: dict[str, Any] = {}
    test: dict[str, Any] | None = None
    folds: int | None = None
    seed: int = 0
    seeds: int = 1
    tune: dict[str, Any] = {}
    trials: int = USUAL_TRIALS
    costs: bool = True
    hardware: str = DEFAULT_HARDWARE
    data_digest: str | None = None
    versions: dict[str, str] = {}


def config_text(request: Request, data_digest: str, folder: Path) -> str:
    """The file's contents, with paths that count from `folder`."""
    options = {name: value for name in _OPTIONS if (value := getattr(request, name)) is not None}
    document = {"format_version": FORMAT_VERSION, **options, "data_digest": data_digest}
    for key, data in (("data", request.data), ("test", request.test)):
        if data is not None:
            document[key] = _data_table(data, folder)
    document["models"] = {name: _model_table(request, name, folder) for name in request.models}
    if request.tune:
        document["tune"] = {key: _tuned_values(request, key) for key in request.tune}
    document["versions"] = versions()
    return _HEADING + tomli_w.dumps(_to_toml(json.loads(json.dumps(document, default=_to_json))))


def read_config(path: PathLike, data: Dataset | PathLike | None = None, **changes: Any) -> Request:
    """The request in a file or a comparison's folder. `data` and `changes` replace its values."""
    file = Path(path) / CONFIG if Path(path).is_dir() else Path(path)
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
        version = document.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError("it is from a later release, so upgrade spiking-vision")
        config = msgspec.convert(_from_toml(document), _Config)
        test = changes.pop("test", None)
        options = {name: getattr(config, name) for name in _OPTIONS} | changes
        options["tune"] = _flattened(config.tune) | changes.get("tune", {})
        options |= _models(config, file.parent, options["seed"])
        opened = _open(config.data, data, file.parent, "DATA")
        if config.test is not None or test is not None:
            options["test"] = _open(config.test or {}, test, file.parent, "--test")
        return Request(opened, **options, data_digest=config.data_digest)
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).removesuffix(".")
        raise SpikingError(f"Cannot run {file}: {cause}.") from error


def _data_table(data: Dataset, folder: Path) -> dict[str, Any]:
    if data.opened_with is None:
        return {"source": _OBJECT}
    prefix, path = split_source(data.opened_with["source"])
    if path is None:
        return data.opened_with
    return data.opened_with | {"source": prefix + _relative(path, folder), "was_at": path}


def _open(table: dict[str, Any], given: Any, folder: Path, option: str) -> Dataset:
    options = dict(table)
    source, was_at = options.pop("source", _OBJECT), options.pop("was_at", None)
    options |= {"size": tuple(options["size"])} if "size" in options else {}
    if given is not None:
        return dataset(given, **{} if isinstance(given, Dataset) else options)
    if source == _OBJECT:
        raise SpikingError(f"its data was made in Python. Give the same clips as {option}")
    prefix, path = split_source(source, folder)
    if path is not None:
        places = [one for one in (path, was_at) if one and _fixed_part(one).exists()]
        if not places:
            raise SpikingError(f"its data is not at {path}. Give the data's place as {option}")
        source = prefix + places[0]
    return dataset(source, **options)


def _fixed_part(path: str) -> Path:
    """A path, or the folder before a pattern's first wildcard."""
    whole = Path(path)
    return next(one for one in (whole, *whole.parents) if not set(str(one)) & set("*?{["))


def _relative(path: PathLike, folder: Path) -> str:
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def _model_table(request: Request, name: str, folder: Path) -> dict[str, Any]:
    if request.is_trained:
        file = request.model_files.get(name)
        return {"file": _OBJECT if file is None else _relative(file, folder)}
    own = request.models[name]
    parameters = own.stored_parameters()
    preset = preset_name(f"{type(own).__module__}:{type(own).__qualname__}", parameters)
    if preset is None:
        return {"model": _OBJECT}
    usual = model(preset).get_params(deep=False) | {"seed": request.seed}
    table = {"model": preset}
    for key, value in parameters.items():
        if json.dumps(value, default=_to_json) != json.dumps(usual[key], default=_to_json):
            is_file = key in _FILE_PARAMETERS and isinstance(value, str | os.PathLike)
            table[key] = _relative(value, folder) if is_file and Path(value).exists() else value
    return table


def _models(config: _Config, folder: Path, seed: int) -> dict[str, Any]:
    """The fields of a request that describe its models."""
    for name, table in config.models.items():
        if _OBJECT in json.dumps(table):
            raise SpikingError(f"{name} holds a Python object. Run the script that made it")
    if config.models and all("file" in table for table in config.models.values()):
        files = {name: folder / table["file"] for name, table in config.models.items()}
        return {"models": opened_models(files)[0], "model_files": files, "is_trained": True}
    if not config.models:
        raise SpikingError("it has no model. Add a table such as [models.snn]")
    return {"models": {k: _model(k, table, folder, seed) for k, table in config.models.items()}}


def _model(name: str, table: dict[str, Any], folder: Path, seed: int) -> Classifier:
    untrained, settings = model(table.get("model", name)), dict(table)
    settings.pop("model", None)
    for key in settings.keys() & _FILE_PARAMETERS:
        if isinstance(settings[key], str) and (folder / settings[key]).exists():
            settings[key] = str(folder / settings[key])
    configure(
        {name: untrained}, {"seed": seed} | settings if hasattr(untrained, "seed") else settings
    )
    return untrained


def _tuned_values(request: Request, key: str) -> Any:
    (name, parameter), values = next(targets(request.models, key)), request.tune[key]
    if isinstance(values, str):
        return values
    return [stored_settings(request.models[name], {parameter: one})[parameter] for one in values]


def _flattened(tune: dict[str, Any]) -> dict[str, Any]:
    """TOML reads `snn.epochs` without quotes as a table in a table."""
    flat = {key: values for key, values in tune.items() if not isinstance(values, dict)}
    for name in tune.keys() - flat.keys():
        flat |= {f"{name}.{key}": values for key, values in tune[name].items()}
    return flat


def _to_json(value: Any) -> Any:
    try:
        return os.fspath(value) if isinstance(value, os.PathLike) else to_json(value)
    except TypeError:
        return _OBJECT


def _to_toml(value: Any) -> Any:
    if isinstance(value, Mapping):
        # A neuron's traced step would take hundreds of lines.
        is_step = "nodes" in value and "tensors" in value
        return json.dumps(value) if is_step else {k: _to_toml(one) for k, one in value.items()}
    if isinstance(value, list):
        return list(map(_to_toml, value))
    return _NONE if value is None else value


def _from_toml(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_toml(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_from_toml, value))
    if isinstance(value, str) and value.startswith('{"name":'):
        return json.loads(value)
    return None if value == _NONE else value
