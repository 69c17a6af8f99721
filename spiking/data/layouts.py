"""Public data sets whose downloads are not plain class folders."""

import os
import re
from pathlib import Path

from spiking.data.datasets import split_of
from spiking.data.listing import Entry, FileList
from spiking.data.manifest import labelled_spans
from spiking.errors import SpikingError

GESTURE_CLASSES = (
    "hand_clap",
    "right_hand_wave",
    "left_hand_wave",
    "right_arm_clockwise",
    "right_arm_counter_clockwise",
    "left_arm_clockwise",
    "left_arm_counter_clockwise",
    "arm_roll",
    "air_drums",
    "air_guitar",
    "other",
)
_GESTURE_TRIAL = re.compile(r"(user\d+)_(\w+)\.aedat")
_GESTURE_ARRAY = re.compile(r"ibmGesture(Train|Test)/(user\d+)_(\w+)/(\d|10)\.npy")
_MNIST_DVS = re.compile(r"mnist_(\d)_scale(\d+)_(\d+)\.\w+")
_CIFAR10_DVS = re.compile(r"cifar10_([a-z]+)_\d+\.\w+")


def known_layout(folder: str, recordings: FileList, files: FileList) -> list[Entry] | None:
    """The entries of a public data set, or None if the file names match no known layout."""
    if all(_GESTURE_TRIAL.fullmatch(names[-1]) for names, _ in recordings):
        path_of = {names[-1]: path for names, path in files}
        if any(name.endswith("_labels.csv") for name in path_of):
            return _gesture_trials(folder, recordings, path_of)
    entries = []
    for names, path in recordings:
        name = os.path.join(folder, *names)
        if len(names) == 1 and (match := _CIFAR10_DVS.fullmatch(names[0])):
            entries.append(Entry(name, path, match[1]))
        elif match := _MNIST_DVS.fullmatch(names[-1]):
            # Each digit was filmed at three scales, which must stay on one side of a split.
            source = f"MNIST-DVS digit {match[1]} number {int(match[3])}"
            split = next(filter(None, map(split_of, names[:-1])), None)
            tags = {"scale": str(int(match[2]))}
            entries.append(Entry(name, path, match[1], None, split, tags=tags, source=source))
        elif match := _GESTURE_ARRAY.fullmatch("/".join(Path(path).parts[-3:])):
            known = GESTURE_CLASSES[int(match[4])], match[2], match[1]
            reading = {"size": (128, 128), "time_unit": "ms", "columns": "x,y,p,t"}
            entries.append(Entry(name, path, *known, tags={"light": match[3]}, reading=reading))
        else:
            return None
    return entries


def _gesture_trials(folder: str, recordings: FileList, path_of: dict[str, str]) -> list[Entry]:
    """DVS128 Gesture: a clip for each row of a trial's label file, in the official split."""
    splits = {
        trial: split
        for split in ("train", "test")
        if (listing := path_of.get(f"trials_to_{split}.txt"))
        for trial in Path(listing).read_text(encoding="utf-8-sig", errors="replace").split()
    }
    if absent := sorted(splits.keys() - path_of.keys()):
        raise SpikingError(
            f"The official split lists {absent[0]}, which is not in {folder}. Unpack the whole "
            "download, or remove its line from the trials_to file."
        )
    entries = []
    for names, path in recordings:
        trial, name = names[-1], os.path.join(folder, *names)
        if splits and trial not in splits:
            continue
        labels = trial.removesuffix(".aedat") + "_labels.csv"
        if labels not in path_of:
            raise SpikingError(f"{name} has no {labels} beside it. Unpack the whole download.")
        subject, light = trial.removesuffix(".aedat").split("_", 1)
        for label, start_us, end_us in labelled_spans(path_of[labels]):
            if not (label.isdecimal() and 1 <= int(label) <= len(GESTURE_CLASSES)):
                raise SpikingError(f"{path_of[labels]}: the class {label!r} is not 1 to 11.")
            known = GESTURE_CLASSES[int(label) - 1], subject, splits.get(trial)
            entries.append(Entry(name, path, *known, start_us, end_us, tags={"light": light}))
    return entries
