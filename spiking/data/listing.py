"""Building a Dataset from the entries that a folder, pattern or manifest lists."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from spiking.data.datasets import Dataset
from spiking.data.origins import Origins, SharedSensor
from spiking.data.recording import Recording
from spiking.io import EventFile, ReadOptions

# Each file's relative path components, and its real path.
FileList = list[tuple[tuple[str, ...], str]]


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


Lister = Callable[[str], list[Entry]]


def _files(entries: Sequence[Entry], options: ReadOptions) -> dict[str, tuple[str, EventFile]]:
    files: dict[str, tuple[str, EventFile]] = {}
    for entry in entries:
        if entry.real_path not in files:
            own = replace(options, **entry.reading) if entry.reading else options
            files[entry.real_path] = entry.name, EventFile(entry.real_path, own)
    return files


def _origins(lister: Lister, source: str, options: ReadOptions) -> Origins:
    return list(_files(lister(source), options).values())


def listed_dataset(lister: Lister, source: str, name: str, options: ReadOptions) -> Dataset:
    """The Dataset of the entries that `lister` finds at `source`, with no recording read."""
    entries = lister(source)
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
    first = entries[0]
    return Dataset(
        recordings,
        [entry.label for entry in entries],
        None if first.subject is None else [entry.subject or "" for entry in entries],
        None if first.split is None else [entry.split or "" for entry in entries],
        {tag: [entry.tags[tag] for entry in entries] for tag in first.tags},
        name,
    )
