"""Opening the argument of `info` and `show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from spiking.errors import SpikingError

if TYPE_CHECKING:
    from spiking.data import Dataset, Recording


def open_source(source: str, clip_us: int | None, reading: dict[str, Any]) -> "Dataset | Recording":
    from spiking.data import Recording, dataset, is_dataset

    if is_dataset(source):
        return dataset(source, clip_us=clip_us, **reading)
    if clip_us is not None:
        raise SpikingError(f"--clip is for a data set, and {source} is one recording.")
    return Recording(source, **reading)


def is_model_file(path: str) -> bool:
    """Detect a safetensors file by its suffix or its header: an 8-byte length, then JSON."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(10)
    except OSError:
        start = b""
    return path.lower().endswith(".safetensors") or start[4:] == b'\0\0\0\0{"'
