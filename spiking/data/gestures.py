"""The built-in `gestures` set, which needs no download."""

from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import product

import numpy as np

from spiking.data import Dataset, Recording
from spiking.encoders.windows import whole_number
from spiking.events import Events
from spiking.simulate.gesture import DURATION_US, GESTURES, MODALITIES, SENSOR, Gesture, Subject

_LIGHTS = {"normal": 1.0, "low": 0.15}


def gestures(subjects: int = 10, takes: int = 2, low_takes: int = 1, seed: int = 0) -> Dataset:
    """Six of NeuroIV's hand gestures on a simulated DAVIS346, 600 ms each, with paired frames.

    The classes are three pairs that differ only in the direction of time.

    Parameters
    ----------
    subjects : int, default 10
        Number of subjects. Each has a hand size, a speed and a position.
    takes, low_takes : int, default 2 and 1
        Recordings of each gesture and subject in normal and in low light (the tag `light`).
    seed : int, default 0

    Returns
    -------
    Dataset
    """
    lights = ["normal"] * whole_number("takes", takes) + ["low"] * low_takes
    recordings, rows = [], []
    for number, (index, label), (take, light) in product(
        range(whole_number("subjects", subjects)), enumerate(GESTURES), enumerate(lights)
    ):
        gesture = Gesture(
            label, Subject.drawn((seed, number)), _LIGHTS[light], (seed, number, index, take, 1)
        )
        subject = f"s{number + 1:02}"
        frames: Mapping = {modality: partial(gesture.frames, modality) for modality in MODALITIES}
        name = f"{subject}/{label}/{light}_{take + 1}"
        recordings.append(
            Recording.generated(partial(_events, gesture), name=name, sensor=SENSOR, frames=frames)
        )
        rows.append((label, subject, light))
    labels, names, lit = zip(*rows, strict=True)
    return Dataset(recordings, labels, names, tags={"light": lit}, name="gestures", simulated=True)


def _events(gesture: Gesture) -> Events:
    return Events.trusted(*_simulate(gesture), SENSOR, 0, DURATION_US)


@lru_cache(maxsize=256)
def _simulate(gesture: Gesture) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Simulation is far slower than reading a file, so results are cached, in narrow dtypes."""
    events = gesture.events()
    t, x, y = events.t.astype(np.int32), events.x.astype(np.int16), events.y.astype(np.int16)
    return t, x, y, events.p.copy()
