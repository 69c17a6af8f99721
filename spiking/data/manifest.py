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
from spiking.data.headings import BOOLEANS, ROLES, SPLIT_FLAGS, TIMES, interpret, role_of
from spiking.data.listing import COMMENT, Entry, Skipped
from spiking.data.pictures import MODALITIES
from spiking.errors import SpikingError
from spiking.events import MICROSECONDS_PER
from spiking.io.columns import SPREADSHEET_ERROR

Row = dict[str, str]

MAX_MANIFEST_BYTES = 2**28
_HEADER_LINES = 50
_MICROSECONDS_PER = {**MICROSECONDS_PER, "min": 60_000_000}


def is_manifest(path: str) -> bool:
    """Whether a file is a table of clips and not of events."""
    with Path(path).open("rb") as file:
        head = file.read(2**14)
    is_text = b"\0" not in head and not head.startswith(b"#!AER-DAT")
    lines = head.decode("utf-8-sig", "replace").splitlines()
    return is_text and _find_header(lines, {"path", "label"}) is not None


def manifest_entries(path: str, skipped: Skipped | None = None, strict: bool = True) -> list[Entry]:
    """Unless `strict`, a row may name a file that is not there."""
    with named_errors(path):
        if Path(path).stat().st_size > MAX_MANIFEST_BYTES or not is_manifest(path):
            raise SpikingError(
                "This is not a manifest: a UTF-8 table whose header names the columns path and "
                "label. A data set may also be a folder with a folder per class."
            )
        return _entries(path, {} if skipped is None else skipped, strict)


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
    with named_errors(path):
        return _read_table(path, {"path", "label"}, {})[0]


def labelled_spans(path: str) -> tuple[list[tuple[str, int, int]], bool]:
    """The label, start and end in each row of a table, and whether those are event indices."""
    with named_errors(path):
        table, numbers, units = _read_table(path, {"label"}, {})
        is_indexed = table.time_units == {"index"}
        spans = []
        for line, row in zip(numbers, table.rows, strict=True):
            with _at_line(line):
                _refuse_blanks(row, ["label"])
                start, end = _span(row, dict.fromkeys(units, "us") if is_indexed else units)
                if start is None or end is None:
                    raise SpikingError("It has no start or no end. Fill both in.")
                spans.append((row["label"], start, end))
        return spans, is_indexed


@contextmanager
def named_errors(path: str) -> Iterator[None]:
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


def _find_header(lines: list[str], needed: set[str]) -> tuple[int, str] | None:
    """The header's line and separator. Titles and comments may stand above it."""
    for separator in ",;\t| ":
        for number, line in enumerate(lines[:_HEADER_LINES]):
            cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            if len(cells) > 1 and needed <= set(map(role_of, cells)):
                return number, separator
    return None


def _read_table(
    path: str, needed: set[str], skipped: Skipped
) -> tuple[ManifestTable, list[int], dict[str, str | None]]:
    """The table, the line number of each row, and the unit of each time column."""
    with Path(path).open(encoding="utf-8-sig") as file:
        lines = list(file)
    if not (found := _find_header(lines, needed)):
        raise SpikingError(f"Its header must name these columns: {', '.join(sorted(needed))}.")
    top, separator = found
    reader = csv.reader(lines[top:], delimiter=separator, skipinitialspace=True)
    headings = [heading.strip() for heading in next(reader)]
    rows = {}
    for cells in reader:
        cells, line = [cell.strip() for cell in cells], top + reader.line_num
        if error := next(filter(SPREADSHEET_ERROR.match, cells), None):
            raise SpikingError(f"Line {line} holds {error}. Fix the formula.")
        if not any(cells) or cells == headings:
            continue
        # A file's name may start with # too.
        if cells[0].startswith("#") and not os.path.isfile(Path(path).parent / cells[0]):
            skipped[f"{path}, line {line}"] = COMMENT
            continue
        if any(cells[len(headings) :]):
            raise SpikingError(
                f"Line {line} has more cells than the header. "
                f"Put quotes around text that holds {separator!r}."
            )
        rows[line] = cells[: len(headings)] + [""] * (len(headings) - len(cells))
    if not rows:
        raise SpikingError("It lists no recordings. Add a row for each.")
    names, units = interpret(headings, list(zip(*rows.values(), strict=True)))
    named = [dict(zip(names, cells, strict=True)) for cells in rows.values()]
    time_units = set(filter(None, units.values()))
    return ManifestTable(named, names, time_units, lines, top, separator), list(rows), units


def _entries(path: str, skipped: Skipped, strict: bool) -> list[Entry]:
    table, numbers, units = _read_table(path, {"path", "label"}, skipped)
    used = [name for name in table.columns if name and any(row[name] for row in table.rows)]
    required = {"path", "label"} | ({"subject", "split"} & set(used))
    tags = [name for name in used if name not in (*ROLES, *units, *SPLIT_FLAGS)]
    flags = [name for name in used if name in SPLIT_FLAGS]
    folder, real_folder = os.path.dirname(path), cache(os.path.realpath)

    def located(cell: str) -> tuple[str, str]:
        name = os.path.join(folder, os.path.expanduser(cell.replace("\\", "/")))
        parent, base = os.path.split(name)
        real = os.path.join(real_folder(parent), base)
        if strict and not os.path.exists(real):
            raise SpikingError(f"There is no file {name}. Paths start at the manifest's folder.")
        return name, os.path.realpath(real) if os.path.islink(real) else real

    entries = []
    for line, row in zip(numbers, table.rows, strict=True):
        with _at_line(line):
            _refuse_blanks(row, required)
            span = _span(row, units) if units else (None, None)
            frames = {name: located(row[name])[1] for name in MODALITIES if row.get(name)}
            label, subject = normalised(row["label"]), normalised(row.get("subject", "")) or None
            split = _flagged_split(row, flags) if flags else row.get("split") or None
            described = {tag: row[tag] for tag in tags}
            file = located(row["path"])
            entries.append(Entry(*file, label, subject, split, *span, frames, described))
    for column in ("label", "subject"):
        refuse_lookalikes(column, (getattr(entry, column) or "" for entry in entries))
    return entries


def _flagged_split(row: Row, flags: list[str]) -> str:
    """The split whose yes/no column is set, or else the one of train and test that has none."""
    splits = [SPLIT_FLAGS[flag] for flag in flags if BOOLEANS[row[flag].lower()]]
    splits = splits or [split for split in ("train", "test") if f"is {split}" not in flags]
    if not splits or (len(splits) > 1 and flags != ["is validation"]):
        raise SpikingError("The yes/no columns give no single split. Use one column named split.")
    return splits[0]


def _span(row: Row, units: dict[str, str | None]) -> tuple[int | None, int | None]:
    start_us, end_us, duration_us = (
        _microseconds(row[name], name, units[name]) if name in units else None for name in TIMES
    )
    if duration_us is not None:
        if start_us is not None:
            end_us = start_us + duration_us
        elif end_us is not None:
            start_us = end_us - duration_us
        else:
            raise SpikingError("It has a duration but no start. Fill both in, or neither.")
    if start_us is not None and end_us is not None and end_us <= start_us:
        raise SpikingError(f"The clip from {start_us} us ends at or before its start.")
    return start_us, end_us


def _microseconds(cell: str, column: str, unit: str | None) -> int | None:
    if not cell:
        return None
    if unit not in _MICROSECONDS_PER:
        raise SpikingError(
            f"The {column} has no unit of time. Give it as {column}_us, {column}_ms or {column}_s, "
            "or, if it is only a tag, put tag_ before the column's name."
        )
    # 1,500 s could be either size, and 200.000 us is two hundred thousand in much of the world.
    is_ambiguous = re.fullmatch(rf"[1-9]\d{{0,2}}[,{'.' * (unit == 'us')}]\d{{3}}", cell)
    with suppress(ArithmeticError):
        value = Decimal(cell.replace(",", ".")) * Decimal(str(_MICROSECONDS_PER[unit]))
        if not is_ambiguous and abs(value) < 2**61 and (unit != "us" or value % 1 == 0):
            return round(value)
    raise SpikingError(f"{cell!r} is not a time in {unit}. Write it plainly, like 1500000.")


def normalised(cell: str) -> str:
    """Normalise invisible differences, such as a no-break space."""
    return " ".join(unicodedata.normalize("NFC", cell).split())
