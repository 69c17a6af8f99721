"""Events in other libraries' containers, taken in without importing those libraries."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Events
from spiking.io.columns import named_layout


def as_clip(events: Any, size: tuple[int, int] | None = None) -> Clip:
    """A clip as it is, or Events from a tonic array, a dv-processing store, a DataFrame or a dict.

    None of those has a sensor size, so without `size` it is that of the largest coordinates.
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
    t, x, y, p = (np.asarray(table[names[place]]) for place in layout.places)
    return Events(t, x, y, p, *(size or ()), time_unit=layout.unit)


def as_array(clip: Clip) -> np.ndarray:
    """The clip as tonic's transforms take it: a structured array of x, y, t and p."""
    events = clip.events()
    array = np.empty(len(events), [(name, np.int64) for name in "xytp"])
    for name in "xytp":
        array[name] = getattr(events, name)
    return array
