"""The model file: arrays in safetensors, with one JSON document in its metadata."""

import json
from typing import Any, NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from spiking.analysis.motion import ClipStats
from spiking.errors import SpikingError
from spiking.models.migration import from_version_1
from spiking.planning import Choice, Plan
from spiking.streaming.calibration import Calibration
from spiking.transforms.preprocessing import Preprocessing
from spiking.utils.files import PathLike, replacing
from spiking.utils.hashing import to_json

FORMAT_VERSION = 2
# The key, in a state's metadata, of what runs a spiking network without torch.
KERNEL_FORM = "kernel_form"
_METADATA_KEY = "spiking"


class State(NamedTuple):
    """What a model has learned: named arrays, and JSON values."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]


class SavedModel(NamedTuple):
    """What a model file holds."""

    model_class: str
    parameters: dict[str, Any]
    classes: list[Any]
    preprocessing: Preprocessing
    clip_stats: ClipStats
    history: list[dict[str, float]]
    state: State
    plan: Plan
    failure: str | None
    training_digests: bytes = b""
    calibration: Calibration = Calibration()

    def document(self) -> dict[str, Any]:
        """All but the arrays, as JSON values. Code, such as a user's torch module, is left out."""
        parameters = json.dumps(self.parameters, default=_json_or_null)
        fields = self._asdict() | {"parameters": json.loads(parameters)}
        fields["metadata"] = fields.pop("state").metadata
        try:
            document: dict[str, Any] = msgspec.to_builtins(fields, enc_hook=to_json)
        except TypeError as error:
            raise SpikingError(
                f"A model file holds only arrays and JSON values, and {error}. Convert it in the "
                "model's get_state."
            ) from error
        return document

    @classmethod
    def of(cls, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> "SavedModel":
        """The inverse of `document`."""
        fields: dict[str, Any] = document | {
            "preprocessing": msgspec.convert(document["preprocessing"], Preprocessing),
            "clip_stats": ClipStats(*document["clip_stats"]),
            "plan": Plan({name: Choice(*choice) for name, choice in document["plan"].items()}),
            "training_digests": msgspec.convert(document.get("training_digests", ""), bytes),
            "calibration": msgspec.convert(document.get("calibration", {}), Calibration),
        }
        state = State(arrays, fields.pop("metadata"))
        return cls(**fields, state=state)


def write_model(path: PathLike, saved: SavedModel) -> None:
    document = saved.document()
    arrays = {name: np.asarray(array, order="C") for name, array in saved.state.arrays.items()}
    document |= {"format_version": FORMAT_VERSION, "checksum": _checksum(document, arrays)}
    content = save(arrays, {_METADATA_KEY: json.dumps(document)})
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_model(path: PathLike) -> SavedModel:
    try:
        with safe_open(path, framework="numpy") as file:
            document = json.loads((file.metadata() or {})[_METADATA_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (version := document.pop("format_version")) == 1:
            return SavedModel.of(*from_version_1(document, arrays))
        if version == FORMAT_VERSION and document.pop("checksum") == _checksum(document, arrays):
            return SavedModel.of(document, arrays)
    except FileNotFoundError as error:
        raise SpikingError(f"{path} does not exist. Check the model's path.") from error
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SpikingError(
            f"{path} is not a whole model file. Give a .safetensors file that `spiking train`, "
            "`spiking compare` or `model.save` wrote."
        ) from error
    if version == FORMAT_VERSION:
        raise SpikingError(f"{path} is damaged: it fails its checksum. Copy it again, or retrain.")
    raise SpikingError(
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade spiking-vision."
    )


def _checksum(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> int:
    checksum = crc32(json.dumps(document).encode())
    for name, array in sorted(arrays.items()):
        checksum = crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data, checksum)
    return checksum


def _json_or_null(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else None
