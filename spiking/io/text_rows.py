"""Parsing the rows of a text table: with NumPy, or line by line where NumPy rejects them."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.io.columns import ASK_FOR_UNIT, SPREADSHEET_ERROR
from spiking.io.decoder import DamagedFile

_BOOLEANS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r'"\d{1,3}(,\d{3}){2,}"|\d\.\d{3}\.\d{3}|\d[\xa0\u202f]\d{3}')
_NOT_A_NUMBER = "has a cell that is blank, too large or not a number."
_MAX_TIME, _MAX_INTEGER = 2**62, 2**31


@dataclass(frozen=True)
class RowParser:
    """Turns lines into four int64 columns: t in microseconds, x, y and p as stored."""

    separator: str
    width: int
    indices: tuple[int, ...]
    # Times are multiplied by ten to this power.
    time_exponent: int
    # A fraction is then an error, because 1.234 may stand for 1,234.
    whole_times: bool

    def parse(self, lines: list[bytes], first_line: int) -> tuple[np.ndarray, SpikingError | None]:
        """Return the columns up to the first bad line, and that line's error."""
        with suppress(ValueError):
            return self._with_numpy(lines), None
        rows, error = [], None
        for number, raw in enumerate(lines, first_line):
            line = raw.decode(errors="replace")
            try:
                if not is_comment(line) and (row := self._parse_line(line)):
                    rows.append(row)
            except SpikingError as cause:
                where = f"Line {number:,} ({line[:80]!r})"
                error = type(cause)(f"{where} {cause}")
                if _THOUSANDS.search(line):
                    error = SpikingError(f"{where} groups digits in thousands. Save plain numbers.")
                break
        return np.array(rows, np.int64).reshape(-1, 4).T, error

    def _with_numpy(self, lines: list[bytes]) -> np.ndarray:
        separator, (t, _, _, p) = self.separator.encode(), self.indices
        text = b"\n".join(lines)
        if separator != b"," and b"," in text:
            lines = text.replace(b",", b".").splitlines()
        if not text.strip(b"\r\n\t " + separator):
            raise ValueError("no rows")
        if lines[0].endswith(separator):
            lines = [line.removesuffix(separator) for line in lines]
        symbols = text.translate(None, b"0123456789-\r\n" + separator)
        number_type = float if symbols else np.int64
        types = [(str(i), number_type if i in self.indices else "U1") for i in range(self.width)]
        style: dict = {"comments": None, "quotechar": '"', "encoding": "latin-1", "ndmin": 1}
        style["delimiter"] = self.separator.strip(" ") or None
        words: Any = (
            {p: parse_number} if re.search(rb"(?i)true|false|on|off", symbols[:999]) else None
        )
        table = np.loadtxt(lines, types, converters=words, **style)
        if b'"' in symbols and len(table) != sum(map(bool, lines)):
            raise ValueError("an unclosed quote swallowed rows")
        times, *others = (table[str(index)] for index in self.indices)
        if not all(abs(one).max() < _MAX_INTEGER for one in others) or (
            symbols and any((one != np.rint(one)).any() for one in others)
        ):
            raise ValueError("not integers")
        microseconds = self._scaled_times(times)
        if microseconds is None:
            microseconds = np.loadtxt(lines, np.int64, usecols=t, converters=self._time, **style)
        return np.array([microseconds, *others], np.int64)

    def _scaled_times(self, times: np.ndarray) -> np.ndarray | None:
        """Microseconds, or None if float64 is too coarse to round every time correctly."""
        scale = 10**self.time_exponent
        if not abs(times).max() < _MAX_TIME / max(scale, 1):
            return None
        if times.dtype.kind == "i":
            return times * scale if scale >= 1 else np.sign(times) * ((abs(times) + 500) // 1000)
        whole = np.floor(times)
        fraction = (times - whole) * scale
        error = abs(fraction - np.rint(fraction)) + np.spacing(abs(times)) * scale / 2
        if scale < 1 or error.max() >= 0.499 or (self.whole_times and fraction.any()):
            return None
        return whole.astype(np.int64) * scale + np.rint(fraction).astype(np.int64)

    def _parse_line(self, line: str) -> list[int] | None:
        cells = split_cells(line, self.separator)
        wanted = [cells[index] if index < len(cells) else "" for index in self.indices]
        if len(cells) <= self.width and not any(wanted):
            return None
        if not max(self.indices) < len(cells) <= self.width:
            raise DamagedFile("has too few or too many cells.")
        time, values = self._time(wanted[0]), [_decimal(cell) for cell in wanted[1:]]
        if max(map(abs, values)) >= _MAX_INTEGER:
            raise DamagedFile(_NOT_A_NUMBER)
        if any(value % 1 for value in values):
            raise DamagedFile("has a fraction of a pixel or polarity.")
        return [time, *map(int, values)]

    def _time(self, cell: str) -> int:
        value = _decimal(cell.strip())
        if self.whole_times and value != value.to_integral_value():
            raise SpikingError(
                f"has a time with a fraction, so its unit is unclear. {ASK_FOR_UNIT}"
            )
        if abs(value := value.scaleb(self.time_exponent)) > _MAX_TIME:
            raise DamagedFile(_NOT_A_NUMBER)
        return int(value.to_integral_value(ROUND_HALF_UP))


def is_comment(line: str) -> bool:
    """A spreadsheet's error, such as #REF! or #N/A, is a bad cell and not a comment."""
    return line.startswith(("#", "%")) and not SPREADSHEET_ERROR.match(line)


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        cells = re.findall(r'"[^"]*"|\S+', re.sub(r"\s+(?=[(\[])", "", line))
    elif '"' in line and line.count('"') % 2 == 0:
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
    else:
        cells = line.split(separator)
    cells = [cell.strip(' \t"') for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@lru_cache(maxsize=64)  # NumPy calls it for every row of a column of true and false.
def parse_number(cell: str) -> float:
    """The cell's value, or NaN."""
    cell = _BOOLEANS.get(cell.strip().lower(), cell.strip())
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else np.nan


def _decimal(cell: str) -> Decimal:
    if not _NUMBER.fullmatch(cell := _BOOLEANS.get(cell.lower(), cell)):
        raise DamagedFile(_NOT_A_NUMBER)
    return Decimal(cell.replace(",", "."))
