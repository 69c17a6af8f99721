"""Checking the clips, labels and groups that a model is given."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.io import as_clip


def clip_list(clips: Iterable[Clip]) -> list[Clip]:
    if not isinstance(clips, Iterable):
        raise SpikingError("A model takes a list of Recordings or Events. For one, pass [clip].")
    return [as_clip(clip) for clip in clips]


def paired(clips: Iterable[Clip], values: ArrayLike) -> tuple[list[Clip], np.ndarray]:
    listed, column = clip_list(clips), np.asarray(values)
    if column.shape != (len(listed),):
        raise SpikingError(
            f"{len(listed)} clips need as many labels and groups, not shape {column.shape}."
        )
    return listed, np.array(column.tolist()) if column.dtype.kind in "OT" else column


def with_labels(clips: Iterable[Clip], labels: ArrayLike) -> tuple[list[Clip], np.ndarray]:
    listed, column = paired(clips, labels)
    given = np.asarray(labels, object)  # among text, a NaN would become the class "nan"
    if column.dtype.kind not in "biufU" or (given != given).any() or (given == "").any():
        raise SpikingError(
            "Every label must be text or a number. Leave out the clips whose label is empty, None "
            "or NaN, and decode any bytes."
        )
    return listed, column
