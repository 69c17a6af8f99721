"""The model file: arrays in safetensors, with one JSON document in its metadata."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from spiking.errors import SpikingError
from spiking.utils.files import PathLike, replacing

FORMAT_VERSION = 1
_METADATA_KEY = "spiking"


class Stored(NamedTuple):
    """What a model file holds."""

    model_class: str
    parameters: dict[str, Any]
    classes: list[Any]
    sensor: Sequence[Any]
    history: list[dict[str, float]]
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_model(path: PathLike, stored: Stored) -> None:
    document: dict[str, Any] = stored._asdict()
    document["format_version"] = FORMAT_VERSION
    # Code among the parameters, such as a user's torch module, is left out.
    parameters = json.dumps(stored.parameters, default=lambda value: _plain(value, lenient=True))
    document["parameters"] = json.loads(parameters)
    arrays = {name: np.asarray(array, order="C") for name, array in document.pop("arrays").items()}
    content = save(arrays, {_METADATA_KEY: json.dumps(document, default=_plain)})
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_model(path: PathLike) -> Stored:
    try:
        with safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_METADATA_KEY])
            if (version := document.pop("format_version")) > FORMAT_VERSION:
                raise SpikingError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade spiking-vision."
                )
            names = file.keys()
            return Stored(**document, arrays={name: file.get_tensor(name) for name in names})
    except FileNotFoundError as error:
        raise SpikingError(f"{path} does not exist. Check the model's path.") from error
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise SpikingError(
            f"{path} is not a whole model file. Give a .safetensors file that `spiking train`, "
            "`spiking compare` or `model.save` wrote."
        ) from error


def _plain(value: Any, lenient: bool = False) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if lenient:
        return None
    raise SpikingError(
        f"A model file cannot hold a {type(value).__name__}. Have the model's _state give arrays "
        "and JSON values."
    )
