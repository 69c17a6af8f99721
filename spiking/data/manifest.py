"""Manifests: a table with a row for each clip."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from spiking.data.datasets import refuse_lookalikes
from spiking.data.listing import Entry
from spiking.data.pictures import MODALITIES
from spiking.errors import SpikingError
from spiking.events import MICROSECONDS_PER
from spiking.io.columns import SPREADSHEET_ERROR

Row = dict[str, str]

MAX_MANIFEST_BYTES = 2**28
_HEADER_LINES = 50
_SPELLINGS = {
    "path": "path file filename filepath recording events eventfile eventspath",
    "label": "label class classname category",
    "subject": "subject subjectid participant participantid person user",
    "split": "split subset",
    "grey": "grey gray greyscale grayscale",
    "rgb": "rgb",
    "depth": "depth",
    "infrared": "infrared ir",
}
_MEANINGS = {word: column for column, words in _SPELLINGS.items() for word in words.split()}
_TIME = re.compile(r"(start|end)(?:time)?(?:(ns|us|ms|s)(?:ec)?)?")


def is_manifest(path: str) -> bool:
    """Whether a file is a table of clips and not of events."""
    with Path(path).open("rb") as file:
        head = file.read(2**14)
    is_text = b"\0" not in head and not head.startswith(b"#!AER-DAT")
    lines = head.decode("utf-8-sig", "replace").splitlines()
    return is_text and _find_header(lines, {"path", "label"}) is not None


def manifest_entries(path: str, strict: bool = True) -> list[Entry]:
    """Unless `strict`, a row may name a file that is not there."""
    with _named_errors(path):
        if Path(path).stat().st_size > MAX_MANIFEST_BYTES or not is_manifest(path):
            raise SpikingError(
                "This is not a manifest: a UTF-8 table whose header names the columns path and "
                "label. A data set may also be a folder with a folder per class."
            )
        return _entries(path, strict)


class ManifestTable(NamedTuple):
    """A manifest's text and layout. `columns` are the headings' meanings; `top` is their line."""

    rows: list[Row]
    columns: list[str]
    time_units: set[str]
    lines: list[str]
    top: int
    separator: str


def manifest_table(path: str) -> ManifestTable:
    """Read a manifest with the layout that is needed to append a row in the same style."""
    with _named_errors(path):
        rows, units = _rows(path, ("path", "label"))
        with Path(path).open(encoding="utf-8-sig") as file:
            lines = list(file)
    top, separator = _find_header(lines, {"path", "label"}) or (0, ",")
    headings = next(csv.reader(lines[top:], delimiter=separator, skipinitialspace=True))
    time_units = set(filter(None, units.values()))
    return ManifestTable(
        [*rows.values()], _distinct_meanings(headings), time_units, lines, top, separator
    )


def labelled_spans(path: str) -> list[tuple[str, int | None, int | None]]:
    """The label, start and end in each row of a table."""
    with _named_errors(path):
        rows, units = _rows(path, needed := ("label", "start", "end"))
        spans = []
        for line, row in rows.items():
            with _at_line(line):
                _refuse_blanks(row, needed)
                spans.append((row["label"], *_span(row, units)))
        return spans


@contextmanager
def _named_errors(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise SpikingError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (SpikingError, csv.Error) as error:
        raise SpikingError(f"{path}: {error}") from error
    except OSError as error:
        raise SpikingError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def _at_line(line: int) -> Iterator[None]:
    try:
        yield
    except SpikingError as error:
        raise SpikingError(f"Line {line}: {error}") from error


def _refuse_blanks(row: Row, columns: Iterable[str]) -> None:
    if blank := sorted(name for name in columns if not row[name]):
        raise SpikingError(f"The {blank[0]} is blank. Fill it in, or remove the row.")


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower().replace("µ", "u").replace("μ", "u"))


def meaning_of(heading: str) -> str:
    """The column that a heading such as `Participant` names; any other is a tag, in lower case."""
    word = _word(heading)
    if time := _TIME.fullmatch(word):
        return time[1]
    picture = _MEANINGS.get(re.sub(r"(path|file|video|frames)$", "", word))
    return _MEANINGS.get(word) or (picture if picture in MODALITIES else heading.strip().lower())


def _find_header(lines: list[str], needed: set[str]) -> tuple[int, str] | None:
    """The header's line and separator. Titles and comments may stand above it."""
    for separator in ",;\t| ":
        for number, line in enumerate(lines[:_HEADER_LINES]):
            cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            if len(cells) > 1 and needed <= set(map(meaning_of, cells)):
                return number, separator
    return None


def _rows(path: str, needed: tuple[str, ...]) -> tuple[dict[int, Row], dict[str, str | None]]:
    """The filled rows by line number, and each column's unit of time, if it has one."""
    with Path(path).open(encoding="utf-8-sig") as file:
        lines = list(file)
    if not (found := _find_header(lines, set(needed))):
        raise SpikingError(f"Its header must name these columns: {', '.join(needed)}.")
    top, separator = found
    reader = csv.reader(lines[top:], delimiter=separator, skipinitialspace=True)
    headings = next(reader)
    meanings = _distinct_meanings(headings)
    units = {meaning: _unit(heading) for meaning, heading in zip(meanings, headings, strict=True)}
    rows = {}
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if error := next(filter(SPREADSHEET_ERROR.match, cells), None):
            raise SpikingError(f"Line {top + reader.line_num} holds {error}. Fix the formula.")
        if not any(cells) or cells[0].startswith("#") or cells == headings:
            continue
        if any(cells[len(meanings) :]):
            raise SpikingError(
                f"Line {top + reader.line_num} has more cells than the header. "
                f"Put quotes around text that holds {separator!r}."
            )
        cells += [""] * (len(meanings) - len(cells))
        rows[top + reader.line_num] = dict(zip(meanings, cells, strict=False))
    if not rows:
        raise SpikingError("It lists no recordings. Add a row for each.")
    return rows, units


def _entries(path: str, strict: bool) -> list[Entry]:
    rows, units = _rows(path, ("path", "label"))
    used = {name for name in units if name and any(row[name] for row in rows.values())}
    required = {"path", "label"} | (used & {"subject", "split"})
    tags = [name for name in units if name in used - {*_SPELLINGS, "start", "end"}]
    folder, real_folder = os.path.dirname(path), cache(os.path.realpath)

    def located(cell: str) -> tuple[str, str]:
        name = os.path.join(folder, os.path.expanduser(cell.replace("\\", "/")))
        parent, base = os.path.split(name)
        real = os.path.join(real_folder(parent), base)
        if strict and not os.path.exists(real):
            raise SpikingError(f"There is no file {name}. Paths start at the manifest's folder.")
        return name, os.path.realpath(real) if os.path.islink(real) else real

    entries = []
    for line, row in rows.items():
        with _at_line(line):
            _refuse_blanks(row, required)
            span = _span(row, units)
            frames = {name: located(row[name])[1] for name in MODALITIES if row.get(name)}
            name, real_path = located(row["path"])
            known = (
                _name(row["label"]),
                _name(row.get("subject", "")) or None,
                row.get("split") or None,
            )
            described = {tag: row[tag] for tag in tags}
            entries.append(Entry(name, real_path, *known, *span, frames, described))
    for column in ("label", "subject"):
        refuse_lookalikes(column, (getattr(entry, column) or "" for entry in entries))
    return entries


def _distinct_meanings(headings: list[str]) -> list[str]:
    """Each heading's meaning. Beside the canonical heading, a synonym is only a tag."""
    words = [_word(heading) for heading in headings]
    meanings = [
        word if meaning != word and meaning in words else meaning
        for word, meaning in zip(words, map(meaning_of, headings), strict=True)
    ]
    for meaning in filter(None, meanings):
        if meanings.count(meaning) > 1:
            raise SpikingError(f"Two columns give the {meaning}. Rename or remove one.")
    return meanings


def _unit(heading: str) -> str | None:
    time = _TIME.fullmatch(_word(heading))
    return time[2] if time else None


def _span(row: Row, units: dict[str, str | None]) -> tuple[int | None, int | None]:
    start_us, end_us = (_microseconds(row.get(side), units.get(side)) for side in ("start", "end"))
    if start_us is not None and end_us is not None and end_us <= start_us:
        raise SpikingError(f"The clip from {start_us} us ends at or before its start.")
    return start_us, end_us


def _microseconds(cell: str | None, unit: str | None) -> int | None:
    if not cell:
        return None
    if unit is None:
        raise SpikingError("The times have no unit. Name the columns start_us and end_us, or _s.")
    # 1,500 s could be either size, and 200.000 us is two hundred thousand in much of the world.
    is_ambiguous = re.fullmatch(rf"[1-9]\d{{0,2}}[,{'.' * (unit == 'us')}]\d{{3}}", cell)
    with suppress(ArithmeticError):
        value = Decimal(cell.replace(",", ".")) * Decimal(str(MICROSECONDS_PER[unit]))
        if not is_ambiguous and abs(value) < 2**61 and (unit != "us" or value % 1 == 0):
            return round(value)
    raise SpikingError(f"{cell!r} is not a time in {unit}. Write it plainly, like 1500000.")


def _name(cell: str) -> str:
    """Normalise invisible differences, such as a no-break space."""
    return " ".join(unicodedata.normalize("NFC", cell).split())
