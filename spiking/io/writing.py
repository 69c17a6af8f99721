"""Writing a clip, chunk by chunk, in the format that the suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.files import PathLike, replacing
from spiking.io.aedat2_writer import write_aedat2
from spiking.io.foreign import as_clip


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


def _write_csv(path: Path, clip: Clip, simulated: bool) -> int:
    count, rows_at_once = 0, 2**16
    with path.open("w", newline="") as file:
        file.write("t,x,y,p\n")
        for chunk in clip.chunks():
            for at in range(0, len(chunk), rows_at_once):
                table = np.stack(
                    [getattr(chunk, c)[at : at + rows_at_once] for c in "txyp"], axis=1
                )
                file.write("%d,%d,%d,%d\n" * len(table) % tuple(table.ravel().tolist()))
            count += len(chunk)
    return count


WRITERS: dict[str, Callable[[Path, Clip, bool], int]] = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".csv": _write_csv,
    ".aedat4": _write_aedat4,
    ".aedat": lambda path, clip, simulated: write_aedat2(path, clip, simulated=simulated),
}
