"""Text and CSV tables with a row for each event."""

import codecs
import csv
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from spiking.errors import SpikingError
from spiking.io import rows
from spiking.io.columns import (
    ASK_FOR_UNIT,
    SPREADSHEET_ERROR,
    check_whole_times,
    find_layout,
    named_layout,
    table_polarities,
)
from spiking.io.decoder import (
    Block,
    Columns,
    DamagedFile,
    Decoder,
    NotEvents,
    Position,
    ReadOptions,
    checked_sensor,
    empty_columns,
    first_rows,
)
from spiking.utils.parallel import FEW_THREADS, parallel_map

_SAMPLE_BYTES = 2**16
_SAMPLE_ROWS = 200
_BYTES_PER_ROW = 20
_LARGEST_BLOCK_BYTES = 2**19
_SEPARATORS = (";", "\t", "|", ",", " ")
_DECIMAL_PLACES = {"s": 6, "ms": 3, "us": 0, "ns": -3}
_TRUTH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_THOUSANDS = re.compile(r'"\d{1,3}(,\d{3}){2,}"|\d\.\d{3}\.\d{3}|\d[\xa0\u202f]\d{3}')
_FAULTS = {
    rows.NOT_A_NUMBER: "has a cell that is blank, too large or not a number",
    rows.CELL_COUNT: "has too few or too many cells",
    rows.FRACTION: "has a fraction of a pixel or polarity",
}


class Text(Decoder):
    name = "a table"
    max_jitter_us = 0
    may_reset = False

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with open(path, "rb") as file:
            start = file.read(_SAMPLE_BYTES)
        if b"\0" in start[:1024]:
            raise SpikingError("This is not UTF-8 text. If it is a table, save it as CSV UTF-8.")
        mark = codecs.BOM_UTF8 if start.startswith(codecs.BOM_UTF8) else b""
        raw = start[len(mark) :].splitlines(keepends=True)[
            : -1 if len(start) == _SAMPLE_BYTES else None
        ]
        lines = [line.decode(errors="replace").strip() for line in raw[: 2 * _SAMPLE_ROWS]]
        top, self.separator, names = self._find_table(lines)
        self.start = len(mark) + sum(map(len, raw[:top])), top + 1
        filled = (_cells(line, self.separator) for line in lines[top:] if line[:1] not in "#%")
        table = [list(map(_number, cells)) for cells in filled if cells][:_SAMPLE_ROWS]
        width = len(names or table[0])
        sample = np.array([row for row in table if len(row) == width]).reshape(-1, width).T
        sound = np.isfinite(sample).all(axis=0) if names is None else slice(None)
        layout = find_layout(names, list(sample[:, sound]), options)
        self.roles = np.full(width, rows.IGNORED)
        self.roles[list(layout.places)] = range(4)
        times = sample[layout.places[0]]
        self.unit = layout.unit or _unit_of(times[np.isfinite(times)])

    def _find_table(self, lines: list[str]) -> tuple[int, str, list[str] | None]:
        """The first line of data, the separator, and the headings if there are any."""
        for number, line in enumerate(lines):
            for separator in _SEPARATORS:
                cells = _cells(line.lstrip("#% "), separator)
                if named_layout(cells):
                    # A header in a comment need not be separated as the rows are.
                    below = (_row_separator(row) for row in lines[number + 1 :])
                    separator = next(filter(None, below), separator)
                    if with_unit := _with_unit(cells, lines[number + 1 : number + 2], separator):
                        return number + 2, separator, with_unit
                    return number + 1, separator, cells
            if separator := _row_separator(line):
                above = [
                    row
                    for row in lines[:number]
                    if row[:1] not in "#%" or SPREADSHEET_ERROR.match(row)
                ]
                cells = _cells(above[-1], separator) if above else []
                if (
                    len(cells) == len(_cells(line, separator))
                    and np.isnan(list(map(_number, cells))).all()
                ):
                    return number, separator, cells
                for title in above:
                    if size := re.fullmatch(r"(\d{1,5})[ \t,;]+(\d{1,5})", title):
                        self.sensor = checked_sensor(int(size[1]), int(size[2]))
                    elif re.match(r"([\d.]+|#\S+|\S*(?=[,;|]))[ \t,;|]+[\d.]+[ \t,;|]", title):
                        raise SpikingError(f"Line {lines.index(title) + 1} is not a whole event.")
                return number, separator, None
        raise NotEvents(
            "It holds neither events (rows of time, x, y and polarity) nor a manifest (a header "
            "that names the columns path and label)."
        )

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        offset, line = position or self.start
        size = min(events * _BYTES_PER_ROW, _LARGEST_BLOCK_BYTES)
        # Stated in an option, microseconds may have fractions. In a file, 1.234 may be 1,234.
        whole_times = self.unit in (None, "us", "ns") and not self.options.time_unit
        style = ord(self.separator), self.roles, _DECIMAL_PLACES[self.unit or "us"], whole_times

        def parse(piece: tuple[bytes, bool]) -> tuple[Columns, int, int, int, bytes, bool]:
            text = piece[0]
            data = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
            columns = empty_columns(rows.count_line_ends(data))
            count, used, lines, fault = rows.parse(data, *style, *columns)
            t, x, y, p = first_rows(columns, count)
            return (t, x, y, table_polarities(p)), used, lines, fault, *piece

        with open(self.path, "rb") as file:
            file.seek(offset)
            parsed = parallel_map(parse, _whole_lines(file, size), FEW_THREADS)
            for columns, used, lines, fault, text, is_last in parsed:
                offset, line = offset + used, line + lines
                yield Block(*columns, None if is_last and not fault else (offset, line))
                if fault:
                    raise _error(fault, line, text[used : used + 80])


def _with_unit(names: list[str], next_lines: list[str], separator: str) -> list[str] | None:
    """The headings with the time's unit, if a row of units lies below them."""
    layout, units = named_layout(names), _cells("".join(next_lines), separator)
    if not layout or len(units) <= layout.places[0] or np.isfinite(list(map(_number, units))).any():
        return None
    joined = [
        f"{name} ({units[at]})" if at == layout.places[0] else name for at, name in enumerate(names)
    ]
    return joined if named_layout(joined) else None


def _error(fault: int, line: int, text: bytes) -> SpikingError:
    shown = text.splitlines()[0].decode(errors="replace")
    if _THOUSANDS.search(shown):
        return SpikingError(
            f"Line {line:,} ({shown!r}) has digits grouped in thousands. Save plain numbers."
        )
    if fault == rows.FRACTIONAL_TIME:
        return SpikingError(
            f"Line {line:,} ({shown!r}) has a time with a fraction, so its unit is in doubt. "
            + ASK_FOR_UNIT
        )
    return DamagedFile(f"Line {line:,} ({shown!r}) {_FAULTS[fault]}.")


def _whole_lines(file: BinaryIO, size: int) -> Iterator[tuple[bytes, bool]]:
    rest = b""
    while len(more := file.read(size)) == size:
        text = rest + more
        # A "\r" at the very end may be half of a Windows line end.
        end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        if not end and len(text) > _SAMPLE_BYTES:
            raise DamagedFile(f"The line before byte {file.tell():,} is too long to be an event.")
        if end:
            yield text[:end], False
        rest = text[end:]
    yield rest + more, True


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        cells = [cell.strip('"') for cell in re.sub(r"\s+(?=[(\[])", "", line).split()]
    elif '"' in line:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    else:
        cells = list(map(str.strip, line.split(separator)))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return _TRUTH.get(cell.lower(), np.nan)


def _row_separator(line: str) -> str:
    """The separator with which this line is four numbers or more, or ""."""
    for separator in _SEPARATORS if line[:1] not in "#%" else ():
        if np.isfinite(list(map(_number, _cells(line, separator)))).sum() >= 4:
            return separator
    return ""


def _unit_of(times: np.ndarray) -> str | None:
    """Seconds, if that alone makes these times whole microseconds, as every camera's are."""
    check_whole_times(times)

    def are_whole(values: np.ndarray) -> bool:
        # Times that were once float32, or printed from nanoseconds, are off in the last place.
        return bool((abs(values - np.rint(values)) <= np.maximum(0.002, values * 4e-16)).all())

    times = times[abs(times) < 1e11]
    return "s" if are_whole(times * 1e6) and not are_whole(times * 1e3) else None
