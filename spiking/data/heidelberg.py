"""The Spiking Heidelberg Digits (SHD) and Spiking Speech Commands (SSC): a split per HDF5 file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spiking.data.datasets import Dataset, split_of
from spiking.data.listing import suffix_of
from spiking.data.origins import Generated
from spiking.data.recording import Recording
from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.io.file import file_stamp

COCHLEA = Sensor(700, 1)
_REQUIRED = ("spikes/times", "spikes/units", "labels")


def is_heidelberg_file(path: str) -> bool:
    if suffix_of(path) not in (".h5", ".hdf5"):
        return False
    try:
        with _opened(path) as file:
            return all(name in file for name in _REQUIRED)
    except SpikingError:
        return False


def heidelberg_dataset(paths: Sequence[str], name: str, size: tuple[int, int] | None) -> Dataset:
    """The clips of these files. Speakers are the subjects, and file names give the split."""
    sensor = Sensor(*size) if size else COCHLEA
    splits = {path: split_of(Path(path).stem) for path in paths}
    if len(paths) > 1 and len(set(splits.values()) - {None}) < len(paths):
        raise SpikingError(
            f"{', '.join(paths)} are not one file for each split. Keep one set's _train, _valid "
            "and _test files in a folder of their own, or give one file."
        )
    recordings, labels, speakers, parts = [], [], [], []
    for path, split in splits.items():
        real_path = os.path.realpath(path)
        with _opened(path) as file:
            targets = _labels(file)
            speakers += _texts(file["extra/speaker"]) if "extra/speaker" in file else []
        for row in range(len(targets)):
            origin, source = Generated(_Sample(real_path, row, sensor)), f"{real_path}#{row}"
            recordings.append(Recording.of(origin, f"{path}#{row}", source, _sensor=sensor))
        labels += targets
        parts += [split or ""] * len(targets)
    data = Dataset(recordings, labels, speakers or None, parts if all(parts) else None, name=name)
    # SHD's official test set has two new speakers, and also trials of the training speakers.
    data.shared_subjects = frozenset(speakers)
    return data


@dataclass(frozen=True)
class _Sample:
    path: str
    row: int
    sensor: Sensor

    @property
    def identity(self) -> str:
        return repr((self, file_stamp(self.path)))

    def __call__(self) -> Events:
        with _opened(self.path, f"#{self.row}") as file:
            seconds, units = file["spikes/times"][self.row], file["spikes/units"][self.row]
            if len(seconds) != len(units):
                raise SpikingError(f"It has {len(seconds)} times but {len(units)} units.")
            order, zeros = seconds.argsort(kind="stable"), np.zeros(len(units), np.int8)
            # The times are float16, which cannot hold microseconds.
            columns = seconds[order].astype(np.float64), units[order], zeros, zeros + 1
            return Events(*columns, *self.sensor[:2], start_us=0, time_unit="s")


@contextmanager
def _opened(path: str, row: str = "") -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, locking=False) as file:
            yield file
    except SpikingError as error:
        raise SpikingError(f"{path}{row}: {error}") from error
    except (OSError, KeyError, IndexError, RuntimeError) as error:
        raise SpikingError(f"Cannot read {path}{row}: {error}. Copy the file again.") from error


def _texts(column: Any) -> list[str]:
    values = np.ravel(column).tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]


def _labels(file: Any) -> list[str]:
    targets = _texts(file["labels"])
    if {len(file[name]) for name in _REQUIRED} != {len(targets)} or not targets:
        raise SpikingError(f"{', '.join(_REQUIRED)} must have one row for each clip.")
    if "extra/keys" not in file:
        return targets
    names = {str(number): name for number, name in enumerate(_texts(file["extra/keys"]))}
    if unnamed := set(targets) - names.keys():
        raise SpikingError(f"The label {min(unnamed)} has no name in extra/keys.")
    return [names[target] for target in targets]
