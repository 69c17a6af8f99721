"""Building a Dataset from the entries that a folder, pattern or manifest lists."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from spiking.data.datasets import Dataset
from spiking.data.origins import Origins, SharedSensor
from spiking.data.recording import Recording
from spiking.errors import SpikingError
from spiking.io import EventFile, ReadOptions

# Each file's relative path components, and its real path.
FileList = list[tuple[tuple[str, ...], str]]
# Each file or line that is left out, with the reason.
Skipped = dict[str, str]
HIDDEN, COMMENT, UNLISTED = "hidden", "a comment or title", "in none of the split lists"


class Entry(NamedTuple):
    """One clip. `name` is its path as the user would write it, and `real_path` has no links."""

    name: str
    real_path: str
    label: str
    subject: str | None = None
    split: str | None = None
    start_us: int | None = None
    end_us: int | None = None
    frames: Mapping[str, str] = {}
    tags: Mapping[str, str] = {}
    # Shared by files that record the same stimulus, so that a split keeps them together.
    source: str | None = None
    # Read options that the layout implies.
    reading: Mapping[str, Any] = {}
    # Whether the published split has this subject on several sides.
    is_shared_subject: bool = False


Lister = Callable[[str, Skipped], list[Entry]]


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def _files(entries: Sequence[Entry], options: ReadOptions) -> dict[str, tuple[str, EventFile]]:
    files: dict[str, tuple[str, EventFile]] = {}
    for entry in entries:
        if entry.real_path not in files:
            own = replace(options, **entry.reading) if entry.reading else options
            files[entry.real_path] = entry.name, EventFile(entry.real_path, own)
    return files


def _origins(lister: Lister, source: str, options: ReadOptions) -> Origins:
    return list(_files(lister(source, {}), options).values())


def listed_dataset(lister: Lister, source: str, name: str, options: ReadOptions) -> Dataset:
    """The Dataset of the entries that `lister` finds at `source`, with no recording read."""
    skipped: Skipped = {}
    entries = lister(source, skipped)
    files = _files(entries, options)
    relist = partial(_origins, lister, os.path.abspath(source), options)
    sensor = SharedSensor(list(files.values()), relist)
    recordings = [
        Recording.of(
            files[entry.real_path][1],
            entry.name,
            entry.source or entry.real_path,
            start_us=entry.start_us,
            end_us=entry.end_us,
            frame_sources=entry.frames,
            _sensor=sensor,
        )
        for entry in entries
    ]
    subjects, splits = [entry.subject for entry in entries], [entry.split for entry in entries]
    if any(subjects) and not all(subjects):
        raise SpikingError(f"{entries[subjects.index(None)].name} has no subject, but others do.")
    tags = dict.fromkeys(tag for entry in entries for tag in entry.tags)
    data = Dataset(
        recordings,
        [entry.label for entry in entries],
        [subject or "" for subject in subjects] if any(subjects) else None,
        [split or "" for split in splits] if any(splits) else None,
        {tag: [entry.tags.get(tag, "") for entry in entries] for tag in tags},
        name,
    )
    data.skipped = skipped
    data.shared_subjects = frozenset(str(e.subject) for e in entries if e.is_shared_subject)
    return data
