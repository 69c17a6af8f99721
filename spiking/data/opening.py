"""Opening a data set from a path, a pattern, a name or a tonic object."""

import os
import warnings
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from spiking.data.datasets import Dataset
from spiking.data.folders import folder_entries, is_pattern, pattern_entries
from spiking.data.heidelberg import heidelberg_dataset, is_heidelberg_file
from spiking.data.listing import UNLISTED, Skipped, listed_dataset, suffix_of
from spiking.data.manifest import is_manifest, manifest_entries
from spiking.data.recording import check_clip_count
from spiking.data.scanning import list_files, recordings_among
from spiking.data.split_lists import is_split_list, split_list_entries
from spiking.data.tonic_sets import named_tonic_dataset, tonic_dataset
from spiking.encoders import evenly_chosen
from spiking.errors import SpikingError
from spiking.io import ReadOptions, RecordingWarning
from spiking.io.formats import is_bag_folder
from spiking.utils.files import PathLike
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

BUILT_IN = ("digits", "gestures")
_PREFIXES = ("simulate:", "tonic:")
_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv")
# A set with more files than this finds its sensor size lazily, so that it opens quickly.
_FILES_CHECKED_ON_OPENING = 2000
_HEADERS_SAMPLED = 200
_IS_DATASET_FILE = is_manifest, is_split_list, is_heidelberg_file


def dataset(
    source: PathLike | Dataset | Any,
    *,
    clip_us: int | None = None,
    stride_us: int | None = None,
    size: tuple[int, int] | None = None,
    **reading: Any,
) -> Dataset:
    """Open a data set. Events are read only when a clip is used.

    Parameters
    ----------
    source : path, str, Dataset or tonic data set
        A folder of class folders, a manifest, a split list, an SHD or SSC file, a path pattern such
        as "{subject}/{label}/*.aedat", "digits", "gestures", "simulate:PICTURES" or "tonic:NAME".
    clip_us, stride_us : int, optional
        Cut each recording into clips, as `Recording.clips` does.
    size : (width, height), optional
        The sensor size, for files that store none.
    **reading
        The other options of `spiking.read`.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> len(dataset("digits"))
    1797
    """
    if stride_us is not None and clip_us is None:
        raise SpikingError("stride_us is the step between clips, so it needs clip_us.")
    data = list_dataset(source, size=size, **reading)
    unlisted = [name for name, reason in data.skipped.items() if reason == UNLISTED]
    if unlisted and data is not source:
        message = f"Recordings {UNLISTED} are left out: {len(unlisted):,}, such as {unlisted[0]}."
        warnings.warn(message, RecordingWarning, stacklevel=2)
    files = list({id(r.origin): r for r in data.recordings if r.path}.values())
    if files and not isinstance(source, Dataset):
        if len(files) <= _FILES_CHECKED_ON_OPENING:
            _ = files[0].sensor
        else:
            files = [files[index] for index in evenly_chosen(len(files), _HEADERS_SAMPLED)]
        data.simulated = any(recording.simulated for recording in files)
    options = {"clip_us": clip_us, "stride_us": stride_us, "size": size, **reading}
    opened_with = _opened_with(source, {name: one for name, one in options.items() if one})
    data = _cut(data, clip_us, stride_us)
    data.opened_with = opened_with
    return data


def split_source(source: str, folder: PathLike = ".") -> tuple[str, str | None]:
    """A source's prefix, and its path from `folder` as an absolute one. A name has no path."""
    if source.startswith("tonic:") or (source in BUILT_IN and not Path(folder, source).is_dir()):
        return source, None
    prefix = "simulate:" * source.startswith("simulate:")
    path = os.path.expanduser(source.removeprefix(prefix))
    return prefix, os.path.normpath(Path(folder).resolve() / path)


def _opened_with(source: Any, options: dict[str, Any]) -> dict[str, Any] | None:
    if isinstance(source, str | os.PathLike):
        prefix, path = split_source(os.fspath(source))
        return {"source": prefix + (path or ""), **options}
    earlier = source.opened_with if isinstance(source, Dataset) else None
    return None if earlier is None or earlier.keys() & options else earlier | options


def list_dataset(source: Any, strict: bool = True, **reading: Any) -> Dataset:
    """List a data set without opening its recordings. Unless `strict`, files may be missing."""
    if isinstance(source, Dataset):
        if given := [name for name, value in reading.items() if value]:
            raise SpikingError(f"{source.name} is open already. Give {given[0]} when opening it.")
        return source
    options = ReadOptions(**reading)
    if not isinstance(source, str | os.PathLike):
        if not _holds_samples(source):
            raise SpikingError(
                f"A data set is a path, a name or a tonic data set, not {type(source).__name__}. "
                "Make one of your own clips with spiking.Dataset(recordings, labels)."
            )
        return tonic_dataset([source], options.size)
    text = os.path.expanduser(source)  # a shell leaves the ~ of a quoted pattern alone
    if text.startswith("tonic:"):
        return named_tonic_dataset(text.partition(":")[2], options.size)
    if isinstance(source, str) and text in BUILT_IN and not os.path.isdir(text):
        return getattr(import_module(f"spiking.data.{text}"), text)()
    if text.startswith("simulate:"):
        pictures = os.path.expanduser(text.partition(":")[2])
        return import_module("spiking.data.simulated").simulated(pictures)
    path = Path(text).resolve()
    if is_pattern(text):
        return listed_dataset(pattern_entries, text, text, options)
    if not path.exists():
        raise SpikingError(
            f"There is no {text}. Give a folder with a folder per class, a manifest, a path "
            f"pattern, tonic:NAME, or one of: {', '.join(BUILT_IN)}."
        )
    if path.is_file() and path.suffix.lower() == ".npz":
        raise SpikingError(
            f"{text} is one file, not a data set. If it holds pictures, give simulate:{text}."
        )
    if path.is_dir() and (manifest := _manifest_in(path)):
        data = list_dataset(os.path.join(text, manifest), strict, **reading)
        if not strict:  # only a check pays for a walk of the folder
            listed = {path / manifest, *(Path(str(r.path)) for r in data.recordings)}
            others = [file for file in list_files(text, {}) if Path(file[1]) not in listed]
            for names, _ in recordings_among(text, others, {}):
                data.skipped[os.path.join(text, *names)] = "not in the manifest"
        return data
    if path.is_dir():
        return _heidelberg_folder(text, path.name, options) or listed_dataset(
            partial(folder_entries, strict=strict), text, path.name, options
        )
    name = path.parent.name if path.stem.lower() == "manifest" else path.stem
    if is_heidelberg_file(text):
        return heidelberg_dataset([text], name, options.size)
    is_list = is_split_list(text) and not is_manifest(text)
    lister = split_list_entries if is_list else manifest_entries
    return listed_dataset(partial(lister, strict=strict), text, name, options)


def _heidelberg_folder(folder: str, name: str, options: ReadOptions) -> Dataset | None:
    """SHD or SSC, if the folder holds their files, directly or under one wrapping folder."""
    skipped: Skipped = {}
    paths = [os.path.join(folder, *names) for names, _ in list_files(folder, skipped, 1)]
    if not paths and len(inner := list(Path(folder).glob("[!.]*/"))) == 1:
        paths = [str(inner[0].joinpath(*n)) for n, _ in list_files(str(inner[0]), skipped, 1)]
    files = [path for path in paths if suffix_of(path) in (".h5", ".hdf5")]
    # The set has at most three files, so a few tell it from a folder of recordings.
    if not any(map(is_heidelberg_file, files[:3])):
        return None
    data = heidelberg_dataset(files, name, options.size)
    data.skipped = skipped | {path: "not an HDF5 file" for path in paths if path not in files}
    return data


def _holds_samples(source: Any) -> bool:
    """Whether its items may be `(events, target)`, as a tonic data set's are."""
    if isinstance(source, list | tuple):
        return all(isinstance(item, list | tuple) and len(item) == 2 for item in source)
    is_sequence = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return is_sequence and not hasattr(source, "keys")


def _manifest_in(folder: Path) -> str | None:
    names = [path.name for path in folder.glob("*.???") if path.name.lower() in _MANIFEST_NAMES]
    return min(names, key=lambda name: (name.lower(), name.swapcase()), default=None)


def is_dataset(source: PathLike) -> bool:
    """Return whether `source` names a data set, as opposed to a single recording."""
    text = os.path.expanduser(source)
    if os.path.isfile(text):
        return os.access(text, os.R_OK) and any(check(text) for check in _IS_DATASET_FILE)
    if os.path.isdir(text):
        return not is_bag_folder(text)
    return text in BUILT_IN or text.startswith(_PREFIXES) or is_pattern(text)


def _cut(data: Dataset, clip_us: int | None, stride_us: int | None) -> Dataset:
    """Cut recordings into clips and give each a seek position, in one pass over each file."""
    uses = Counter(id(recording.origin) for recording in data.recordings)
    rows_of: dict[int, list[int]] = {}
    for row, recording in enumerate(data.recordings):
        is_part = uses[id(recording.origin)] > 1 and recording.path
        if clip_us is not None or (is_part and recording.whole_span is None):
            rows_of.setdefault(id(recording.origin), []).append(row)
    if not rows_of:
        return data
    surveys = parallel_map(lambda rows: data.recordings[rows[0]].origin.survey(), rows_of.values())
    progress = track(surveys, "Finding clips", len(rows_of))
    survey_of = {
        row: survey for survey, rows in zip(progress, rows_of.values(), strict=True) for row in rows
    }
    if clip_us is not None:
        wholes = (data.recordings[row].cut(survey)[0] for row, survey in survey_of.items())
        check_clip_count([whole.span for whole in wholes], clip_us, stride_us)
    parts = [
        recording.cut(survey_of[row], clip_us, stride_us) if row in survey_of else [recording]
        for row, recording in enumerate(data.recordings)
    ]
    rows = np.repeat(np.arange(len(data)), [len(clips) for clips in parts])
    return data.with_recordings([clip for clips in parts for clip in clips], rows)
