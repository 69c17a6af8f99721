"""Data sets that are labelled by their paths: class folders and path patterns."""

import os
import re

from spiking.data.datasets import split_of
from spiking.data.headings import interpret, role_of, time_of
from spiking.data.layouts import known_layout, with_known_subjects
from spiking.data.listing import UNLISTED, Entry, FileList, Skipped
from spiking.data.scanning import list_files, recordings_among
from spiking.data.split_lists import find_split_lists, listed_entries
from spiking.errors import SpikingError
from spiking.io.formats import SUFFIXES, is_bag_folder
from spiking.utils.formatting import counted, say
from spiking.utils.progress import console

_FIELD = r"\{[A-Za-z_]\w*\}"


def folder_entries(folder: str, skipped: Skipped, strict: bool = True) -> list[Entry]:
    """The entries of a known layout, of the folder's split lists, or of its class folders."""
    files = list_files(folder, skipped)
    lists = find_split_lists(folder, files)
    others = [file for file in files if file[0] not in lists.values()] if lists else files
    found = recordings_among(folder, others, skipped)
    if not found:
        raise SpikingError(
            f"{folder} holds no recordings in class folders. Put each class's files "
            f"({', '.join(sorted(SUFFIXES))}) in a folder of its own, or give a manifest."
        )
    if not lists or any(names[-1].startswith("trials_to_") for names in lists.values()):
        known = known_layout(folder, found, files, skipped)
        if known or not lists:
            return known or with_known_subjects(_class_folder_entries(folder, found))
    if lists.keys() > {"train"}:
        entries = listed_entries(folder, lists, found, skipped, strict)
        listed = {entry.real_path for entry in entries}
        skipped |= {os.path.join(folder, *n): UNLISTED for n, path in found if path not in listed}
        return entries
    paths = [os.path.join(folder, *names) for names in lists.values()]
    if not all(any(map(split_of, names[:-1])) for names, _ in found):
        raise SpikingError(
            f"{paths[0]} lists one side of a split, but {folder} has no "
            f"{'test' if 'train' in lists else 'train'} list. Add it, or give the list as the data."
        )
    skipped |= dict.fromkeys(paths, "the folders give the split")
    return _class_folder_entries(folder, found)


def _class_folder_entries(folder: str, found: FileList) -> list[Entry]:
    """A folder per class, under a folder per split if there is one, at any depth of wrapping."""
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
    """The paths of a folder's recordings, at any depth. Other files are counted on stderr."""
    if is_bag_folder(folder):
        return [folder]
    skipped: Skipped = {}
    found = recordings_among(folder, list_files(folder, {}), skipped)
    if not found:
        raise SpikingError(f"{folder} holds no recordings: {', '.join(sorted(SUFFIXES))} files.")
    if skipped:
        name, reason = next(iter(skipped.items()))
        say(console, f"Skipped {counted(len(skipped), 'file')}, such as {name}: {reason}.")
    return [os.path.join(folder, *names) for names, _ in found]


def _is_wrapper(names: set[str]) -> bool:
    return len(names) == 1 and not split_of(next(iter(names)))


def is_pattern(source: str) -> bool:
    return bool(re.search(r"\{\w+\}|\*", source)) and not os.path.exists(source)


def pattern_entries(pattern: str, skipped: Skipped) -> list[Entry]:
    """The files that match a pattern such as `data/{subject}/{label}/*.aedat`.

    `{label}`, `{subject}` and `{split}` say what they name, also in a manifest's other spellings.
    Any other field is a tag. `*` matches within a name, and `**/` any number of folders.
    """
    fields = list(dict.fromkeys(field[1:-1] for field in re.findall(_FIELD, pattern)))
    if "label" not in map(role_of, fields):
        raise SpikingError(
            f"The pattern {pattern} does not say where the class is. Mark it, as in "
            "{subject}/{label}/*.aedat."
        )
    folder, rest = re.split(r"(?=[^/]*[{*])", pattern.replace("\\", "/"), maxsplit=1)
    matcher = re.compile(_expression(rest), re.I)
    files = list_files(folder, skipped, None if "**" in rest else rest.count("/") + 1)
    matches = {names: matcher.fullmatch("/".join(names)) for names, _ in files}
    skipped |= {os.path.join(folder, *n): "outside the pattern" for n in matches if not matches[n]}
    files = [file for file in files if matches[file[0]]]
    files = recordings_among(folder, files, skipped) if rest.endswith("*") else files
    if not files:
        raise SpikingError(f"No file matches {pattern}. Check its folders and its suffix.")
    rows = [match.groups() for names, _ in files if (match := matches[names])]
    # Numbers in file names are tags, even if they are times: the file is already that part.
    headings = [f if role_of(f) or not time_of(f)[0] else f"tag_{f}" for f in fields]
    meanings = interpret(headings, list(zip(*rows, strict=True))).names
    keys = [
        meaning if meaning in ("label", "subject", "split") else field
        for field, meaning in zip(fields, meanings, strict=True)
    ]
    entries = []
    for (names, path), row in zip(files, rows, strict=True):
        tags = dict(zip(keys, row, strict=True))
        label, subject, split = (
            tags.pop("label"),
            tags.pop("subject", None),
            tags.pop("split", None),
        )
        entries.append(Entry(os.path.join(folder, *names), path, label, subject, split, tags=tags))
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
