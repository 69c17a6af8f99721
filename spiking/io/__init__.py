"""Reading and writing event files."""

import os

from spiking.events import Events
from spiking.io.decoder import DamagedFile, ReadOptions
from spiking.io.file import EventFile, RecordingWarning
from spiking.io.foreign import as_array, as_clip
from spiking.io.writing import write
from spiking.utils.files import PathLike

__all__ = [
    "DamagedFile",
    "EventFile",
    "ReadOptions",
    "RecordingWarning",
    "as_array",
    "as_clip",
    "read",
    "write",
]


def read(
    path: PathLike,
    size: tuple[int, int] | None = None,
    *,
    start_us: int | None = None,
    end_us: int | None = None,
    time_unit: str | None = None,
    columns: str | None = None,
    sort: bool = False,
    salvage: bool = False,
) -> Events:
    """Read an event file of any supported format into memory.

    To read a large file in chunks, use `spiking.Recording(path).chunks()`.

    Parameters
    ----------
    path : str or path-like
    size : (width, height), optional
        The sensor size in pixels, for a file that stores none.
    start_us, end_us : int, optional
        Read only `[start_us, end_us)`, in microseconds on the file's own clock.
    time_unit : {"s", "ms", "us", "ns"}, optional
        The unit of a table's times, if its headings do not give it.
    columns : str, optional
        The order of a table's columns, such as "t,x,y,p", with "_" for a column to skip.
    sort : bool, default False
        Sort a table's rows by time.
    salvage : bool, default False
        Read a damaged file up to the first corrupt event, with a warning.

    Returns
    -------
    Events

    Examples
    --------
    >>> events = spiking.read("clip.aedat4", start_us=0, end_us=500_000)  # doctest: +SKIP
    """
    options = ReadOptions(size, time_unit, columns, sort, salvage)
    return EventFile(os.fspath(path), options).read(start_us, end_us)
