"""Writing a clip, chunk by chunk, in the format that the suffix names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.io.aedat2_writer import write_aedat2
from spiking.io.chunking import column_batches
from spiking.io.foreign import as_clip
from spiking.utils.files import PathLike, replacing


def write(path: PathLike, clip: Any, *, simulated: bool | None = None) -> int:
    """Write a clip to a file, which appears only once it is complete.

    Parameters
    ----------
    path : str or path-like
        Its suffix selects the format: `.h5`, `.hdf5`, `.csv`, `.aedat4` or `.aedat`.
    clip : Events, Recording, or anything that `spiking.io.as_clip` accepts
    simulated : bool, optional
        Mark the file as simulated, if the format can store that. By default a simulated
        Recording keeps its mark.

    Returns
    -------
    int
        The number of events written.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in WRITERS:
        raise SpikingError(f"Cannot write {path}: its name must end in {', '.join(WRITERS)}.")
    if simulated is None:
        simulated = getattr(clip, "simulated", False)
    with replacing(path) as draft:
        return WRITERS[suffix](draft, as_clip(clip), simulated)


def _write_csv(path: Path, clip: Clip, simulated: bool) -> int:
    count = 0
    with path.open("wb") as file:
        file.write(b"t,x,y,p\n")
        for columns in column_batches(clip, 2**15):
            # np.savetxt formats row by row, which makes a conversion five times slower.
            rows = np.column_stack(columns)
            file.write(b"%d,%d,%d,%d\n" * len(rows) % tuple(rows.ravel().tolist()))
            count += len(rows)
    return count


def _write_hdf5(path: Path, clip: Clip, simulated: bool) -> int:
    from spiking.io.hdf5 import write_hdf5

    return write_hdf5(path, clip, simulated)


def _write_aedat4(path: Path, clip: Clip, simulated: bool) -> int:
    from spiking.io.aedat4_writer import write_aedat4

    return write_aedat4(path, clip, simulated)


WRITERS: dict[str, Callable[[Path, Clip, bool], int]] = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".csv": _write_csv,
    ".aedat4": _write_aedat4,
    ".aedat": lambda path, clip, simulated: write_aedat2(path, clip, simulated=simulated),
}
