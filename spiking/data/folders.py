"""Data sets that are labelled by their paths: class folders and path patterns."""

import os
import re

from spiking.data.datasets import split_of
from spiking.data.layouts import known_layout
from spiking.data.listing import Entry, FileList
from spiking.data.manifest import meaning_of
from spiking.errors import SpikingError
from spiking.io.formats import SUFFIXES, TEXT_SUFFIXES, is_something_else
from spiking.utils.files import files_under

# Notes, and the label files of N-Caltech101 and DVS128 Gesture.
_BESIDE = re.compile(
    r"(read_?me|licen[cs]e|copying|citation|changelog)(?![a-z])|annotation_\d+\.bin|.*_labels\.csv",
    re.I,
)
# Results that were written inside the data: a file that marks them, and the one that is no clip.
_OUR_OUTPUT = {r"(results|table\d)\.tex": r"\1.csv", r"deploy\.json": "example.npz"}
_FIELD = r"\{[A-Za-z_]\w*\}"


def folder_entries(folder: str) -> list[Entry]:
    """A folder per class, under a folder per split if there is one, at any depth of wrapping."""
    files = list(files_under(folder))
    found = _recordings_among(files)
    if not found:
        raise SpikingError(
            f"{folder} holds no recordings in class folders. Put each class's files "
            f"({', '.join(sorted(SUFFIXES))}) in a folder of its own, or give a manifest."
        )
    if known := known_layout(folder, found, files):
        return known
    shallowest = min(len(names) for names, _ in found)
    depth = 0  # archives unpack into wrappers, such as Caltech101/
    while depth + 2 < shallowest and _is_wrapper({names[depth] for names, _ in found}):
        depth += 1
    tops = {names[depth] for names, _ in found if len(names) > depth + 1}
    splits = {top: split_of(top) for top in tops}
    # One such name among classes is a class: CIFAR-100 and N-ImageNet have pictures of a train.
    is_split = bool(tops) and (all(splits.values()) or len(set(splits.values()) - {None}) > 1)
    prefix, entries = os.path.join(folder, ""), []
    class_of_subfolder: dict[str, str] = {}
    for names, path in found:
        name, below = prefix + os.sep.join(names), names[depth:]
        split = splits.get(below[0]) if is_split else None
        if is_split and split is None:
            raise SpikingError(f"{name} is outside the train and test folders. Move it.")
        if is_split:
            below = below[2:] if len(below) > 3 and below[1] == below[0] else below[1:]
        if len(below) < 2:
            raise SpikingError(
                f"{name} is in no class folder. Put each class's recordings in a folder of its "
                "own, or list them in a manifest."
            )
        if len(below) > 2 and class_of_subfolder.setdefault(below[1], below[0]) != below[0]:
            above = "".join(f"{name}/" for name in names[:depth]) + "{split}/" * is_split
            raise SpikingError(
                f"Several folders in {folder} hold one named {below[1]}, so either level could be "
                f"the class. Say which with a pattern, such as '{prefix}{above}"
                "{subject}/{label}/*' (with * for a level that means nothing)."
            )
        entries.append(Entry(name, path, below[0], split=split))
    return entries


def recordings_under(folder: str) -> list[str]:
    """The paths of a folder's recordings, at any depth."""
    found = _recordings_among(list(files_under(folder)))
    if not found:
        raise SpikingError(f"{folder} holds no recordings: {', '.join(sorted(SUFFIXES))} files.")
    return [os.path.join(folder, *names) for names, _ in found]


def _is_wrapper(names: set[str]) -> bool:
    return len(names) == 1 and not split_of(next(iter(names)))


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _recordings_among(files: FileList) -> FileList:
    """Files with a recording's suffix. An unusual one is opened, to tell it from notes."""
    ours = {
        (*names[:-1], match.expand(companion))
        for names, _ in files
        if names[-1].endswith((".tex", ".json"))
        for pattern, companion in _OUR_OUTPUT.items()
        if (match := re.fullmatch(pattern, names[-1]))
    }
    found = [
        (names, path)
        for names, path in files
        if _suffix(names[-1]) in SUFFIXES and not _BESIDE.match(names[-1]) and names not in ours
    ]
    deepest = max((len(names) for names, _ in found), default=0)
    has_binaries = any(_suffix(names[-1]) not in TEXT_SUFFIXES for names, _ in found)

    def is_unusual(names: tuple[str, ...]) -> bool:
        if _suffix(names[-1]) in TEXT_SUFFIXES:
            return has_binaries or len(names) < deepest or names[-1].lower().startswith("note")
        return len(names) == 1 < deepest

    return [(n, path) for n, path in found if not (is_unusual(n) and is_something_else(path))]


def is_pattern(source: str) -> bool:
    return bool(re.search(r"\{\w+\}|\*", source)) and not os.path.exists(source)


def pattern_entries(pattern: str) -> list[Entry]:
    """The files that match a pattern such as `data/{subject}/{label}/*.aedat`.

    `{label}`, `{subject}` and `{split}` say what they name, also in a manifest's other spellings.
    Any other field is a tag. `*` matches within a name, and `**/` any number of folders.
    """
    described_by = {meaning_of(field[1:-1]): field[1:-1] for field in re.findall(_FIELD, pattern)}
    described_by |= {name: name for name in described_by if f"{{{name}}}" in pattern}
    if "label" not in described_by:
        raise SpikingError(
            f"The pattern {pattern} does not say where the class is. Mark it, as in "
            "{subject}/{label}/*.aedat."
        )
    folder, rest = re.split(r"(?=[^/]*[{*])", pattern.replace("\\", "/"), maxsplit=1)
    matcher = re.compile(_expression(rest), re.I)
    entries = []
    for names, path in files_under(folder or ".", None if "**" in rest else rest.count("/") + 1):
        match = matcher.fullmatch("/".join(names))
        if match and (not rest.endswith("*") or _suffix(names[-1]) in SUFFIXES):
            tags = match.groupdict()
            label = tags.pop(described_by["label"])
            subject, split = (tags.pop(described_by.get(k, k), None) for k in ("subject", "split"))
            name = os.path.join(folder, *names)
            entries.append(Entry(name, path, label, subject, split, tags=tags))
    if not entries:
        raise SpikingError(f"No file matches {pattern}. Check its folders and its suffix.")
    return entries


def _expression(pattern: str) -> str:
    wildcards = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}
    parts, seen = [], set()
    for piece in re.split(rf"({_FIELD}|\*\*/|\*|\?)", pattern):
        if re.fullmatch(_FIELD, piece):
            parts.append(f"(?P={piece[1:-1]})" if piece in seen else f"(?P<{piece[1:-1]}>[^/]+?)")
            seen.add(piece)
        else:
            parts.append(wildcards.get(piece) or re.escape(piece))
    return "".join(parts)
