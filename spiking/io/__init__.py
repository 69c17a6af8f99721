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
    """Read a recording, or its events in `[start_us, end_us)` on the file's own clock.

    `size` is `(width, height)`, for a file that stores none. For tables and arrays that do not say,
    `time_unit` is "s", "ms", "us" or "ns" and `columns` is their order, such as "t,x,y,p"; `sort`
    puts their rows in time order. `salvage` keeps the sound start of a damaged file, with a
    warning. To read in chunks, use `spiking.Recording(path).chunks()`.
    """
    options = ReadOptions(size, time_unit, columns, sort, salvage)
    return EventFile(os.fspath(path), options).read(start_us, end_us)
