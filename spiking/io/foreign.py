"""Converting to and from other libraries' containers, without importing those libraries."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.events import Clip, Events
from spiking.io.coding import count_values, polarity_coding, usual_coding
from spiking.io.columns import named_layout
from spiking.io.decoder import RecordingWarning


def as_clip(events: Any, size: tuple[int, int] | None = None) -> Clip:
    """Convert another library's events to a clip. A clip is returned unchanged.

    Parameters
    ----------
    events : Clip, structured array, dv-processing EventStore, DataFrame or dict of columns
        With columns t, x, y and p. A 1-D sensor has no y, and gives events of height 1. If it has
        no p either, every event is ON.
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
            "array with fields t, x, y and p, or only t, x and perhaps p for a 1-D sensor. Open "
            "files with spiking.read or spiking.dataset."
        )
    used = {index: _column(table[names[index]]) for index in layout.indices if index is not None}
    t, x, y, p = layout.select([used.get(index, np.empty(0)) for index in range(len(names))])
    if p.dtype.kind in "iuf" and len(t) == len(x) == len(y) == len(p) and p.ndim == 1:
        coding = usual_coding(p[:1000]) or polarity_coding(count_values(p))
        t, x, y, p, _, skipped = coding.block((t, x, y, p), None)
        for what, count in skipped.items():
            warnings.warn(f"Dropped {count:,} {what}.", RecordingWarning, stacklevel=2)
    return Events(t, x, y, p, *(size or ()), time_unit=layout.unit)


def _column(values: Any) -> np.ndarray:
    """Flatten the (N, 1) and (1, N) columns that come from MATLAB files."""
    column = np.atleast_1d(values)
    return column.ravel() if column.ndim == 2 and 1 in column.shape else column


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
