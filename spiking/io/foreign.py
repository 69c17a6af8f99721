"""Converting to and from other libraries' containers, without importing those libraries."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Events
from spiking.io.columns import named_layout


def as_clip(events: Any, size: tuple[int, int] | None = None) -> Clip:
    """Convert another library's events to a clip. A clip is returned unchanged.

    Parameters
    ----------
    events : Clip, structured array, dv-processing EventStore, DataFrame or dict of columns
    size : (width, height), optional
        The sensor size in pixels. By default, the smallest that holds the events.

    Returns
    -------
    Clip
    """
    if hasattr(events, "chunks") and hasattr(events, "events"):
        return events
    table = events.numpy() if type(events).__module__.startswith("dv_processing") else events
    if isinstance(table, np.ndarray):
        names = list(table.dtype.names or ())
    else:
        names = list(table) if isinstance(table, Mapping) or hasattr(table, "columns") else []
    layout = named_layout([str(name) for name in names])
    if layout is None:
        raise SpikingError(
            f"Events are needed here, not {type(events).__name__}: a Recording, Events, or an "
            "array with fields t, x, y and p. Open files with spiking.read or spiking.dataset."
        )
    t, x, y, p = (np.asarray(table[names[index]]) for index in layout.indices)
    return Events(t, x, y, p, *(size or ()), time_unit=layout.unit)


def as_array(clip: Clip) -> np.ndarray:
    """Convert a clip to the structured array that tonic's transforms take.

    Parameters
    ----------
    clip : Events or Recording

    Returns
    -------
    ndarray of shape (events,)
        With the int64 fields x, y, t (microseconds) and p (1 for ON).
    """
    events = clip.events()
    array = np.empty(len(events), [(name, np.int64) for name in "xytp"])
    for name in "xytp":
        array[name] = getattr(events, name)
    return array
