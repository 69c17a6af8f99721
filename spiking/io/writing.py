"""Writing a clip, chunk by chunk, in the format that the suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.io.aedat2_writer import write_aedat2
from spiking.io.csv_writer import write_csv
from spiking.io.foreign import as_clip
from spiking.utils.files import PathLike, replacing


def write(path: PathLike, clip: Any, *, simulated: bool | None = None) -> int:
    """Write `.h5`, `.csv`, `.aedat4` or `.aedat`, and return the number of events.

    The file appears only when it is whole. `simulated` marks it so, where the format can; by
    default a simulated Recording keeps its mark.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in WRITERS:
        raise SpikingError(f"Cannot write {path}: its name must end in {', '.join(WRITERS)}.")
    if simulated is None:
        simulated = getattr(clip, "simulated", False)
    with replacing(path) as draft:
        return WRITERS[suffix](draft, as_clip(clip), simulated)


def _write_hdf5(path: Path, clip: Clip, simulated: bool) -> int:
    from spiking.io.hdf5 import write_hdf5

    return write_hdf5(path, clip, simulated)


def _write_aedat4(path: Path, clip: Clip, simulated: bool) -> int:
    from spiking.io.aedat4_writer import write_aedat4

    return write_aedat4(path, clip, simulated)


WRITERS: dict[str, Callable[[Path, Clip, bool], int]] = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".csv": write_csv,
    ".aedat4": _write_aedat4,
    ".aedat": lambda path, clip, simulated: write_aedat2(path, clip, simulated=simulated),
}
