"""Public data sets whose downloads are not plain class folders."""

import csv
import os
import re
from itertools import filterfalse
from pathlib import Path

from spiking.data.datasets import split_of
from spiking.data.listing import UNLISTED, Entry, FileList, Skipped
from spiking.data.manifest import labelled_spans, named_errors
from spiking.errors import SpikingError
from spiking.io import EventFile, ReadOptions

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
_TRIAL = re.compile(r"(user\d+)_(\w+)\.aedat")
_GESTURE_ARRAY = re.compile(r"ibmGesture(Train|Test)/(user\d+)_(\w+)/(\d|10)\.npy")
_MNIST_DVS = re.compile(r"mnist_(\d)_scale(\d+)_(\d+)\.\w+")
_CIFAR10_DVS = re.compile(r"cifar10_([a-z]+)_\d+\.\w+")
_SL_ANIMALS_NAMES = "SL-Animals-DVS_gestures_definitions.csv"
DAILY_DVS = re.compile(r"C\d+P(\d+)M\d+S\d+_\d{8}_[\d_]+\.\w+")
# Subject 4 is in the validation and test lists. The set's README also has 45 in training and test.
_DAILY_DVS_SHARED = {"4", "45"}


def with_known_subjects(entries: list[Entry]) -> list[Entry]:
    """Add the subjects, if the file names are DailyDVS-200's."""
    described = []
    for entry in entries:
        if entry.subject or not (match := DAILY_DVS.fullmatch(os.path.basename(entry.name))):
            return entries
        is_shared = match[1] in _DAILY_DVS_SHARED
        described.append(entry._replace(subject=match[1], is_shared_subject=is_shared))
    return described


def known_layout(
    folder: str, recordings: FileList, files: FileList, skipped: Skipped
) -> list[Entry] | None:
    """The entries of a public data set, or None if the file names match no known layout."""
    trials = [file for file in files if _TRIAL.fullmatch(file[0][-1])]
    if trials and all(file in trials or file[0][-1].endswith(".csv") for file in recordings):
        names_of = {names[-1]: names for names, _ in files}
        if any(re.fullmatch(r"user\d+_\w+\.csv", name) for name in names_of):
            return _trial_entries(folder, trials, names_of, skipped)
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


def _trial_entries(
    folder: str, trials: FileList, names_of: dict[str, tuple[str, ...]], skipped: Skipped
) -> list[Entry]:
    """DVS128 Gesture and SL-Animals: a clip for each row of a trial's label file."""

    def used(name: str) -> str:
        skipped.pop(path := os.path.join(folder, *names_of[name]), None)
        return path

    splits: dict[str, list[str | None]] = {}
    for split in ("train", "test"):
        if (listing := f"trials_to_{split}.txt") in names_of:
            if not (listed := Path(used(listing)).read_text("utf-8-sig", "replace").split()):
                raise SpikingError(f"{used(listing)} is empty. Unpack the download again.")
            for trial in listed:
                splits.setdefault(trial, []).append(split)
    if absent := sorted(splits.keys() - names_of.keys()):
        raise SpikingError(
            f"The official split lists {absent[0]}, which is not in {folder}. Unpack the whole "
            "download, or remove its line from the trials_to file."
        )
    is_gesture = any(name.endswith("_labels.csv") for name in names_of)
    classes = {str(number): name for number, name in enumerate(GESTURE_CLASSES, 1) if is_gesture}
    if _SL_ANIMALS_NAMES in names_of:
        classes = _class_names(used(_SL_ANIMALS_NAMES))
    entries = []
    for names, path in trials:
        stem, name = names[-1].removesuffix(".aedat"), os.path.join(folder, *names)
        if splits and names[-1] not in splits:
            skipped[name] = UNLISTED
            continue
        if (labels := stem + "_labels" * is_gesture + ".csv") not in names_of:
            raise SpikingError(f"{name} has no {labels}. Unpack the whole download.")
        subject, light = stem.split("_", 1)
        spans, is_indexed = labelled_spans(used(labels))
        for label, start_us, end_us in _timed(spans, path, labels) if is_indexed else spans:
            if classes and label not in classes:
                raise SpikingError(
                    f"{used(labels)}: The class {label!r} is not 1 to {len(classes)}."
                )
            for side in splits.get(names[-1], [None]):
                known = classes.get(label, label), subject, side, start_us, end_us
                entries.append(Entry(name, path, *known, tags={"light": light}))
    return entries


def _class_names(path: str) -> dict[str, str]:
    """The name beside each class number. Rows without both, such as the header, are skipped."""
    with named_errors(path):
        text = Path(path).read_text("utf-8-sig")
        rows = csv.reader(text.splitlines(), delimiter=max(",;\t|", key=text.count))
        filled = ([cell.strip() for cell in row if cell.strip()] for row in rows)
        return {
            number: name
            for cells in filled
            if (number := next(filter(str.isdecimal, cells), None))
            and (name := next(filterfalse(str.isdecimal, cells), None))
        }


def _timed(spans: list[tuple[str, int, int]], path: str, table: str) -> list[tuple[str, int, int]]:
    """Convert ranges of event indices to ranges of time, in one pass over the file."""
    indices = {index for _, start, end in spans for index in (start, end)}
    times: dict[int, int] = {}
    count = 0
    for chunk in EventFile(path, ReadOptions()).chunks():
        times |= {i: int(chunk.t[i - count]) for i in indices if 0 <= i - count < len(chunk)}
        count += len(chunk)
    if beyond := [start for _, start, _ in spans if start not in times]:
        raise SpikingError(
            f"{table} has a clip from event {beyond[0]:,}, but {path} has only {count:,} events. "
            "Copy both again."
        )
    return [(label, times[start], times.get(end, chunk.end_us)) for label, start, end in spans]
