"""Telling a folder's recordings from its other files, and noting each file that is skipped."""

import mimetypes
import os
import re
from contextlib import suppress
from functools import cache

from spiking.data.listing import HIDDEN, FileList, Skipped, suffix_of
from spiking.errors import SpikingError
from spiking.io import ReadOptions
from spiking.io.formats import (
    SUFFIXES,
    TEXT_SUFFIXES,
    is_bag_folder,
    is_something_else,
    open_decoder,
)
from spiking.utils.files import files_under

# A text file with such a name is opened to see what it holds. A name alone decides nothing.
_DOCUMENT = re.compile(r"read_?me|licen[cs]e|copying|citation|changelog|note|.*labels?\.", re.I)
_BACKUP = re.compile(r".*(~|\.(bak|old|orig|tmp|part|crdownload))", re.I)
# Results that were written inside the data: a file that marks them, and the one that is no clip.
_OUR_OUTPUT = {r"(results|table\d)\.tex": r"\1.csv", r"deploy\.json": "example.npz"}
_NOT_EVENTS = "not an event recording in a known format"


def list_files(folder: str, skipped: Skipped, depth: int | None = None) -> FileList:
    hidden: list[tuple[str, ...]] = []
    files = list(files_under(folder or ".", depth, hidden, is_bag_folder))
    skipped |= {os.path.join(folder, *names): HIDDEN for names in hidden}
    return files


def format_suffix(name: str, path: str) -> str:
    """The name's suffix, or ".bag" for a ROS 2 bag's folder."""
    suffix = suffix_of(name)
    return ".bag" if suffix not in SUFFIXES and is_bag_folder(path) else suffix


def recordings_among(folder: str, files: FileList, skipped: Skipped) -> FileList:
    """The recordings. A file is opened only if its suffix, name or place is unusual for the set."""
    suffixes = [format_suffix(names[-1], path) for names, path in files]
    companions = _companions(files)
    usual = [
        (len(names), suffix in TEXT_SUFFIXES)
        for (names, _), suffix in zip(files, suffixes, strict=True)
        if suffix in SUFFIXES and names not in companions
    ]
    deepest = max(usual, default=(0,))[0]
    has_binaries = not all(is_text for _, is_text in usual)

    def reason_to_skip(names: tuple[str, ...], path: str, suffix: str) -> str | None:
        if names in companions:
            return companions[names]
        if suffix not in SUFFIXES:
            if _BACKUP.fullmatch(names[-1]):
                return "a backup or unfinished copy"
            return None if not _is_media(suffix) and _holds_events(path) else _NOT_EVENTS
        is_unusual = len(names) == 1 < deepest
        if suffix in TEXT_SUFFIXES:
            is_document = bool(_DOCUMENT.match(names[-1]))
            # A numbered file that cannot be read is more likely a damaged recording.
            if is_document and not re.search(r"\d", names[-1]):
                return None if _holds_events(path) else _NOT_EVENTS
            is_unusual = is_document or has_binaries or len(names) < deepest
        return _NOT_EVENTS if is_unusual and is_something_else(path) else None

    recordings = []
    for (names, path), suffix in zip(files, suffixes, strict=True):
        if reason := reason_to_skip(names, path, suffix):
            skipped[os.path.join(folder, *names)] = reason
        else:
            recordings.append((names, path))
    return recordings


def _companions(files: FileList) -> dict[tuple[str, ...], str]:
    """Files that only another file's presence tells from a recording, each with the reason."""
    companions = {
        (*names[:-1], match.expand(companion)): "written by this program"
        for names, _ in files
        if names[-1].endswith((".tex", ".json"))
        for pattern, companion in _OUR_OUTPUT.items()
        if (match := re.fullmatch(pattern, names[-1]))
    }
    logs = (names for names, _ in files if names[-1].endswith(".epochs.csv"))
    companions |= dict.fromkeys(logs, "written by this program")
    boxes = [names for names, _ in files if names[-1].startswith("annotation_")]
    if boxes and any(re.fullmatch(r"image_\d{4}\.bin", names[-1]) for names, _ in files):
        boxes = [names for names in boxes if re.fullmatch(r"annotation_\d{4}\.bin", names[-1])]
        companions |= dict.fromkeys(boxes, "an N-Caltech101 annotation")
    return companions


@cache
def _is_media(suffix: str) -> bool:
    return mimetypes.types_map.get(suffix, "").startswith(("image/", "video/", "audio/"))


def _holds_events(path: str) -> bool:
    with suppress(SpikingError, OSError):
        if os.path.isfile(path):  # opening a named pipe would block
            return next(open_decoder(path, ReadOptions()).blocks(None, 1), None) is not None
    return False
