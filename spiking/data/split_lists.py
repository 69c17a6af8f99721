"""Split lists: files such as `train.txt`, with a path and a label on each line and no header."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path

from spiking.data.datasets import refuse_lookalikes, split_of
from spiking.data.layouts import DAILY_DVS, with_known_subjects
from spiking.data.listing import COMMENT, Entry, FileList, Skipped, suffix_of
from spiking.data.manifest import is_manifest, manifest_entries, named_errors, normalised
from spiking.data.scanning import format_suffix, list_files
from spiking.errors import SpikingError
from spiking.io.formats import SUFFIXES

_LIST_SUFFIXES = {".txt", ".csv", ".tsv", ".lst", ".list"}
_NAME_FILLER = re.compile(r"labels?|list|files?|names?|annotations?|anno|index", re.I)
_CELL = re.compile(r"""[^\s,;|"']+""")
_SAMPLED_LINES = 100


def is_split_list(path: str, stems: Container[str] = ()) -> bool:
    """Whether most of a text file's first lines name a recording, by a path or one of `stems`."""
    if suffix_of(path) not in _LIST_SUFFIXES:
        return False
    with named_errors(path), open(path, encoding="utf-8-sig", errors="replace") as file:
        head = file.read(2**14).replace("\0", "")  # so that UTF-16 is refused, not skipped
    lines = [line for line in head.splitlines() if re.match(r"[^#%\w]*\w", line)][:_SAMPLED_LINES]
    return 2 * sum(_names_recording(line, stems) for line in lines) >= len(lines) > 0


def _names_recording(line: str, stems: Container[str] = ()) -> bool:
    cells = _CELL.findall(line)
    if any(suffix_of(cell) in SUFFIXES for cell in cells):
        return True
    # HARDVS's lists have a folder and a name with no suffix, and then only numbers.
    first, *rest = cells or [""]
    is_path = re.search(r"\w[/\\]\w", first) and all(map(str.isdecimal, rest))
    return bool(re.search("[a-zA-Z]", first) and (is_path or first in stems))


def find_split_lists(folder: str, files: FileList) -> dict[str, tuple[str, ...]]:
    """For each split, the path components of its list among `files`."""
    lists: dict[str, tuple[str, ...]] = {}
    named = [
        (split, names, path)
        for names, path in files
        if suffix_of(names[-1]) in _LIST_SUFFIXES and (split := _split_named(names[-1]))
    ]
    stems = {names[-1].rpartition(".")[0] for names, _ in files} if named else set()
    for split, names, path in named:
        if is_split_list(path, stems) or is_manifest(path):
            other = Path(folder, *lists.setdefault(split, names))
            if other.read_bytes() != Path(path).read_bytes():
                raise SpikingError(
                    f"Both {other} and {Path(folder, *names)} list the {split} data. Remove one, "
                    "or give the training list as the data and the test list with --test."
                )
    return lists


def split_list_entries(path: str, skipped: Skipped, strict: bool = True) -> list[Entry]:
    """The entries of one list that is given by itself."""
    folder, name = os.path.split(path)
    files = [f for f in list_files(folder, {}) if format_suffix(f[0][-1], f[1]) in SUFFIXES]
    return listed_entries(folder, {_split_named(name) or "": (name,)}, files, skipped, strict)


def listed_entries(
    folder: str,
    lists: dict[str, tuple[str, ...]],
    recordings: FileList,
    skipped: Skipped,
    strict: bool,
) -> list[Entry]:
    """The entries of all `lists`, whose paths name `recordings` under `folder`."""
    finder, entries = _Finder(folder, recordings), []
    for split, names in lists.items():
        path = os.path.join(folder, *names)
        if is_manifest(path):
            rows = manifest_entries(path, skipped, strict)
        else:
            with named_errors(path):
                rows = list(_rows(path, names[:-1], finder, skipped, strict))
        if not rows:
            raise SpikingError(f"{path} names no recording. Write a path and a label on each line.")
        entries += [row._replace(split=row.split or split or None) for row in rows]
    # Where the numbers stand for class folders, the folders' names say more.
    pairs = {(entry.label, _class_folder(entry.name)) for entry in entries}
    labels, parents = ({pair[side] for pair in pairs} for side in (0, 1))
    if len(labels) == len(parents) == len(pairs) > 1 and all(map(str.isdecimal, labels)):
        entries = [entry._replace(label=_class_folder(entry.name)) for entry in entries]
    refuse_lookalikes("label", labels)
    return with_known_subjects(entries)


def _split_named(file_name: str) -> str | None:
    return split_of(_NAME_FILLER.sub(" ", os.path.splitext(file_name)[0]))


def _class_folder(path: str) -> str:
    above, parent = os.path.split(os.path.dirname(path))
    # One HARDVS release has a folder for each recording.
    return os.path.basename(above) if parent.startswith("dvSave-") else parent


class _Finder:
    """Finds listed files. Published lists omit suffixes, or start in their authors' folders."""

    def __init__(self, folder: str, recordings: FileList) -> None:
        self._folder, self._real_paths = folder, dict(recordings)
        self._by_tail: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        for names, _ in recordings:
            stem = names[-1].rpartition(".")[0]
            forms = [names, (*names[:-1], stem)]
            if names[-2:-1] == (stem,):  # one HARDVS release has a folder for each recording
                forms.append(names[:-1])
            for form in forms:
                for depth in range(len(form)):
                    self._by_tail[form[depth:]].add(names)

    def find(self, cell: str, base: tuple[str, ...]) -> tuple[str, str] | None:
        """The name and real path of the file that `cell` means, in a list in the folder `base`."""
        cell = cell.replace("\\", "/")
        parts = tuple(part for part in cell.split("/") if part not in ("", ".", ".."))
        if not cell.startswith(("/", "..")) and base + parts in self._real_paths:
            return os.path.join(self._folder, *base, *parts), self._real_paths[base + parts]
        if os.path.isfile(direct := os.path.join(self._folder, *base, cell)):
            return direct, os.path.realpath(direct)
        # Only DailyDVS-200's names are known to be unique, whichever folders hold them.
        is_unique = parts and DAILY_DVS.fullmatch(parts[-1])
        matches = self._by_tail.get(parts[-1:] if is_unique else parts)
        for depth in range(1, len(parts)):
            tail = base + parts[depth:]
            matches = matches or {n for n in self._by_tail.get(tail, ()) if len(n) == len(tail)}
        if not matches:
            return None
        first, *others = sorted(matches)
        if others:
            raise SpikingError(
                f"{cell} could be {'/'.join(first)} or {'/'.join(others[0])}. Write its full path."
            )
        return os.path.join(self._folder, *first), self._real_paths[first]


def _rows(
    path: str, base: tuple[str, ...], finder: _Finder, skipped: Skipped, strict: bool
) -> Iterator[Entry]:
    lines = [line.strip() for line in Path(path).read_text(encoding="utf-8-sig").splitlines()]
    rows = [line for line in lines if _names_recording(line) and line[0] != "#"] or lines[-1:]
    separator = next((mark for mark in "\t;|," if all(mark in row for row in rows)), " ")
    width = 0
    for number, line in enumerate(lines, 1):
        line = " ".join(line.split()) if separator == " " else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if not (cells := [cell.strip() for cell in cells if cell.strip()]):
            continue
        if len(cells) == 2 and suffix_of(cells[1]) in SUFFIXES and "." not in cells[0]:
            cells = cells if finder.find(" ".join(cells), base) else cells[::-1]  # label first
        # With spaces as separators, a path may span several cells.
        for used in range(1, len(cells) + 1 if separator == " " else 2):
            if file := finder.find(" ".join(cells[:used]), base):
                break
        else:
            if line.startswith("#") or not (width or _names_recording(line)):
                skipped[f"{path}, line {number}"] = COMMENT
                continue
            if strict or not _names_recording(line):
                raise SpikingError(
                    f"Line {number}: There is no recording {cells[0]}. Unpack the whole download "
                    "into the list's folder, or remove the line."
                )
            used, file = 1, (os.path.join(os.path.dirname(path), cells[0]),) * 2
        rest = cells[used:]
        # HARDVS's lines are `recording frame_count label`, with no suffix on the recording.
        has_count = suffix_of(cells[used - 1]) not in SUFFIXES and "".join(rest).isdecimal()
        width = width or len(rest) + 1
        if len(rest) > 1 + has_count or len(rest) + 1 != width:
            raise SpikingError(
                f"Line {number} has {len(rest)} values after its path, so its label is unclear. "
                "Write one label on every line, or add a header such as path,label,subject."
            )
        if not rest and os.path.dirname(file[0]) == os.path.dirname(path):
            raise SpikingError(f"Line {number} has neither a label nor a class folder. Add one.")
        yield Entry(*file, normalised(rest[-1]) if rest else _class_folder(file[0]))
