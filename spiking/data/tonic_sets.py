"""An adapter for tonic's data sets. tonic is imported only to open one by name."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_data_path

from spiking.data.datasets import Dataset
from spiking.data.heidelberg import heidelberg_dataset
from spiking.data.origins import Generated, SharedSensor
from spiking.data.recording import Recording
from spiking.errors import SpikingError, import_optional, unknown
from spiking.events import Events, Sensor
from spiking.io import EventFile, ReadOptions, as_clip

# Its sets that have one class for each sample.
TONIC_NAMES = (
    "ASLDVS",
    "CIFAR10DVS",
    "DVSGesture",
    "DVSLip",
    "NCALTECH101",
    "NMNIST",
    "POKERDVS",
    "SHD",
    "SSC",
)
_READS_TO_SEE_RANDOMNESS = 20


@dataclass(frozen=True)
class _Sample:
    samples: Any
    index: int
    size: tuple[int, int] | None

    def __call__(self) -> Events:
        try:
            import_module("numpy.lib.recfunctions")  # tonic uses it without importing it
            events = self.samples[self.index][0]
        except ModuleNotFoundError as error:
            raise SpikingError(
                f"tonic needs {error.name} to read this data set. Run: pip install {error.name}"
            ) from error
        if isinstance(events, np.ndarray) and "t" in (events.dtype.names or ()):
            events = events.ravel()  # ASLDVS gives a column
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
    parameters = inspect.signature(make).parameters
    choices: list[dict[str, Any]] = [{}]
    if "train" in parameters:
        choices = [{"train": True}, {"train": False}]
    elif "split" in parameters:
        choices = [{"split": split} for split in ("train", "valid", "test")]
    try:
        parts = [make(folder, **choice) for choice in choices]
    except (OSError, RuntimeError, SystemExit) as error:
        if known == "POKERDVS":
            raise SpikingError(
                "tonic does not download POKERDVS, and its package lacks the archives. Put "
                f"pips_train.tar.gz and pips_test.tar.gz in {os.path.join(folder, known)}, and "
                "unpack them there."
            ) from error
        raise SpikingError(
            f"tonic could not fetch {known} into {folder} ({error}). Check the network, or set "
            "SPIKING_TONIC_FOLDER to the save_to folder of a copy."
        ) from error
    return tonic_dataset(parts, size)


def tonic_dataset(parts: list[Any], size: tuple[int, int] | None) -> Dataset:
    """One or more sequences of `(events, target)`, such as tonic's train and test objects."""
    name = type(parts[0]).__name__
    if str(getattr(parts[0], "data_filename", "")).endswith(".h5"):
        return _heidelberg_parts(parts, name, size)
    recordings, labels, subjects, splits = [], [], [], []
    for part in parts:
        if not len(part):
            raise SpikingError(f"This {name} has no samples. Check its folder.")
        is_changed = _is_transformed(part)
        # A transform may crop or pool, so then the class's size no longer holds.
        own_size = size or (not is_changed and tuple(getattr(part, "sensor_size", None) or ())[:2])
        if is_changed or not hasattr(part, "targets"):
            _refuse_randomness(_Sample(part, 0, None), name)
        split = {True: "train", False: "test"}.get(getattr(part, "train", None), "")  # type: ignore[arg-type]
        paths, order = _paths(part), _stable_order(part)
        for number, index in enumerate(order):
            title = " ".join(filter(None, (name, split, str(number))))
            origin: EventFile | Generated = Generated(_Sample(part, index, own_size or None))
            if paths and paths[index].endswith(".aedat4") and not is_changed:
                origin = EventFile(paths[index], ReadOptions(size))  # tonic would need `aedat`
            source = paths[index] if paths else f"{title} of {id(part):x}"
            recordings.append(Recording.of(origin, paths[index] if paths else title, source))
        own_labels, users = _labels(part), list(getattr(part, "users", ()))
        labels += [own_labels[index] for index in order]
        subjects += [users[index] for index in order] if users else []
        splits += [split] * len(part)
    sensor = (
        Sensor(*own_size) if own_size else SharedSensor([(r.name, r.origin) for r in recordings])
    )
    for recording in recordings:
        recording.share_sensor(sensor)
    return Dataset(recordings, labels, subjects or None, splits if all(splits) else None, name=name)


def _heidelberg_parts(parts: list[Any], name: str, size: tuple[int, int] | None) -> Dataset:
    """tonic's SHD and SSC hide their labels, split and file, so the files are read directly."""
    paths = [os.path.join(part.location_on_system, part.data_filename) for part in parts]
    data = heidelberg_dataset(paths, name, size)
    if _is_transformed(parts[0]):  # only a single object can have a transform
        _refuse_randomness(_Sample(parts[0], 0, None), name)
        for row, recording in enumerate(data.recordings):
            recording.origin = Generated(_Sample(parts[0], row, recording.sensor[:2]))
    if parts[0].target_transform:
        data.labels = np.array(_labels(parts[0]))
    return data


def _is_transformed(part: Any) -> bool:
    return any(getattr(part, kind, None) for kind in ("transform", "transforms"))


def _paths(part: Any) -> list[str]:
    """The real path of each sample's file, if the samples are files."""
    stored = getattr(part, "data", None)
    if not isinstance(stored, list) or len(stored) != len(part):
        return []
    return list(map(os.path.realpath, stored)) if isinstance(stored[0], str | os.PathLike) else []


def _stable_order(part: Any) -> list[int]:
    """tonic lists samples in the order of `os.walk`, which differs between disks."""
    stored, indices = getattr(part, "data", None), range(len(part))
    if isinstance(stored, list) and len(stored) == len(part):
        if isinstance(stored[0], str | os.PathLike):
            return sorted(indices, key=lambda index: Path(stored[index]).parts)
        if type(part).__name__ == "POKERDVS":  # it keeps the arrays, and not their paths
            return sorted(indices, key=lambda index: (part.targets[index], stored[index].tobytes()))
    return list(indices)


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
