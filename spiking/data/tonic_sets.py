"""An adapter for tonic's data sets. tonic is imported only to open one by name."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from platformdirs import user_data_path

from spiking.data.datasets import Dataset
from spiking.data.origins import Generated, SharedSensor
from spiking.data.recording import Recording
from spiking.errors import SpikingError, import_optional, unknown
from spiking.events import Events, Sensor
from spiking.io import as_clip

# Those of its sets that are from an event camera and have one class for each sample.
TONIC_NAMES = ("ASLDVS", "CIFAR10DVS", "DVSGesture", "DVSLip", "NCALTECH101", "NMNIST", "POKERDVS")
_READS_TO_SEE_RANDOMNESS = 20


@dataclass(frozen=True)
class _Sample:
    samples: Any
    index: int
    size: tuple[int, int] | None

    def __call__(self) -> Events:
        events = self.samples[self.index][0]
        if isinstance(events, np.ndarray) and "t" in (events.dtype.names or ()):
            events = events[events["t"].argsort(kind="stable")]  # tonic promises no order
        return as_clip(events, self.size).events()


def named_tonic_dataset(name: str, size: tuple[int, int] | None) -> Dataset:
    """The set with its own split. tonic downloads it first if it is not in the folder."""
    spellings = {known.lower(): known for known in TONIC_NAMES}
    known = spellings.get(name.lower().replace("-", "").replace("_", ""))
    if known is None:
        raise unknown("tonic data set", name, TONIC_NAMES)
    make = getattr(import_optional("tonic.datasets", "tonic"), known)
    folder = os.environ.get("SPIKING_TONIC_FOLDER") or str(user_data_path("spiking-vision"))
    is_split = "train" in inspect.signature(make).parameters
    try:
        parts = (
            [make(folder, train=train) for train in (True, False)] if is_split else [make(folder)]
        )
    except (OSError, RuntimeError, SystemExit) as error:
        raise SpikingError(
            f"tonic could not fetch {known} into {folder} ({error}). Check the network, or set "
            "SPIKING_TONIC_FOLDER to the save_to folder of a copy."
        ) from error
    return tonic_dataset(parts, size)


def tonic_dataset(parts: list[Any], size: tuple[int, int] | None) -> Dataset:
    """One or more sequences of `(events, target)`, such as tonic's train and test objects."""
    name = type(parts[0]).__name__
    recordings, labels, subjects, splits = [], [], [], []
    for part in parts:
        if not len(part):
            raise SpikingError(f"This {name} has no samples. Check its folder.")
        is_changed = any(getattr(part, kind, None) for kind in ("transform", "transforms"))
        # A transform may crop or pool, so then the class's size no longer holds.
        own_size = size or (not is_changed and tuple(getattr(part, "sensor_size", None) or ())[:2])
        if is_changed or not hasattr(part, "targets"):
            _refuse_randomness(_Sample(part, 0, None), name)
        split = {True: "train", False: "test"}.get(getattr(part, "train", None), "")  # type: ignore[arg-type]
        stored = getattr(part, "data", None)
        for index in range(len(part)):
            title = " ".join(filter(None, (name, split, str(index))))
            is_file = isinstance(stored, list) and isinstance(stored[index], str | os.PathLike)
            source = os.path.realpath(stored[index]) if is_file else f"{title} at {id(part):x}"  # type: ignore[index]
            origin = Generated(_Sample(part, index, own_size or None))
            recordings.append(Recording.of(origin, title, source))
        labels += _labels(part)
        subjects += list(getattr(part, "users", ()))
        splits += [split] * len(part)
    sensor = (
        Sensor(*own_size) if own_size else SharedSensor([(r.name, r.origin) for r in recordings])
    )
    for recording in recordings:
        recording.share_sensor(sensor)
    return Dataset(recordings, labels, subjects or None, splits if all(splits) else None, name=name)


def _refuse_randomness(sample: _Sample, name: str) -> None:
    first = sample()
    if any(sample() != first for _ in range(_READS_TO_SEE_RANDOMNESS)):
        raise SpikingError(
            f"This {name} has a random transform, which would change the test clips too. "
            "Remove it: the models augment their training clips themselves."
        )


def _labels(part: Any) -> list[str]:
    is_changed = any(getattr(part, kind, None) for kind in ("target_transform", "transforms"))
    if is_changed or len(getattr(part, "targets", ())) != len(part):
        return [str(part[index][1]) for index in range(len(part))]
    classes = getattr(part, "classes", ())
    names = (
        {v: k for k, v in classes.items()}
        if isinstance(classes, Mapping)
        else dict(enumerate(classes))
    )
    return [str(names.get(target, target)) for target in np.asarray(part.targets).tolist()]
