"""A fitted model as a file for another runtime."""

from pathlib import Path

from spiking.errors import SpikingError
from spiking.interop.nir import write_nir
from spiking.interop.onnx import to_onnx
from spiking.models import Classifier
from spiking.utils.files import PathLike, replacing


def export(model: Classifier, path: PathLike, *, step: bool = False) -> None:
    """Write a fitted model as ONNX or NIR, with its encoder's settings and its classes.

    Parameters
    ----------
    model : Classifier
    path : path
        Its suffix, .onnx or .nir, is the format.
    step : bool
        Whether an ONNX file takes one step at a time, and not whole windows.

    Examples
    --------
    >>> spiking.export(spiking.load("snn.safetensors"), "snn.onnx")
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        content = to_onnx(model, step=step).SerializeToString()
        with replacing(path) as draft:
            draft.write_bytes(content)
    elif suffix != ".nir":
        raise SpikingError(f"{path} names no format. End it with .onnx or .nir.")
    elif step:
        raise SpikingError("Only ONNX has a form for one step. Leave step out for NIR.")
    elif model.is_spiking and hasattr(model, "network"):
        write_nir(path, model.network())
    else:
        raise SpikingError(f"NIR holds spiking networks, and not a {type(model).__name__}.")
