"""Text and CSV tables with a row for each event."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from spiking.errors import SpikingError
from spiking.io.coding import Coding, infer_coding, usual_coding
from spiking.io.columns import (
    Layout,
    check_plausible_microseconds,
    find_layout,
    given_columns,
    named_layout,
)
from spiking.io.decoder import (
    SORT_ADVICE,
    Block,
    Columns,
    DamagedFile,
    Decoder,
    NotEvents,
    Position,
    ReadOptions,
    checked_sensor,
)
from spiking.io.text_rows import RowParser, is_comment, parse_number, split_cells

_SAMPLE_BYTES = 2**16
_SAMPLE_ROWS = 200
_BYTES_PER_ROW = 20
_MAX_BLOCK_BYTES = 2**19
_SEPARATORS = (";", "\t", "|", ",", " ")
_ROW_START = re.compile(r"([\d.]+|#\S+|\S*(?=[,;|]))[ \t,;|]+[\d.]+[ \t,;|]")
_TIME_EXPONENTS = {"s": 6, "ms": 3, "us": 0, "ns": -3}


class Text(Decoder):
    name = "a table"
    strict_order = True
    may_reset = False
    order_advice = SORT_ADVICE

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        with open(path, "rb") as file:
            start = file.read(_SAMPLE_BYTES)
        if b"\0" in start[:1024]:
            raise SpikingError("This is not UTF-8 text. If it is a table, save it as CSV UTF-8.")
        bom = codecs.BOM_UTF8 if start.startswith(codecs.BOM_UTF8) else b""
        raw = start[len(bom) :].splitlines(keepends=True)[
            : -1 if len(start) == _SAMPLE_BYTES else None
        ]
        lines = [line.decode(errors="replace").strip() for line in raw[: 2 * _SAMPLE_ROWS]]
        self.min_cells = min(len(given_columns(options)), 4) if options.columns else 4
        top, separator, names = self._find_table(lines)
        self.start = len(bom) + sum(map(len, raw[:top])), top + 1
        filled = (split_cells(line, separator) for line in lines[top:] if line[:1] not in "#%")
        table = [list(map(parse_number, cells)) for cells in filled if cells][:_SAMPLE_ROWS]
        width = len(names or table[0])
        sample = np.array([row for row in table if len(row) == width]).reshape(-1, width).T
        valid = np.isfinite(sample).all(axis=0) if names is None else slice(None)
        layout = find_layout(names, list(sample[:, valid]), options)
        times = sample[layout.indices[0]]
        unit = layout.unit or _infer_unit(times[np.isfinite(times)]) or "us"
        whole_times = unit in ("us", "ns") and not options.time_unit
        indices = tuple(index for index in layout.indices if index is not None)
        self.parser = RowParser(separator, width, indices, _TIME_EXPONENTS[unit], whole_times)
        y, p = (None if i is None else indices.index(i) for i in layout.indices[2:])
        self.parsed_layout = Layout((0, 1, y, p))
        self.coding = Coding() if p is None else usual_coding(sample[indices[-1]])

    def _find_table(self, lines: list[str]) -> tuple[int, str, list[str] | None]:
        """Return the first line of data, the separator, and the headings if there are any."""
        for number, line in enumerate(lines):
            if header := _header(line, lines[number + 1 :]):
                return number + header[0], header[1], header[2]
            if separator := _row_separator(line, self.min_cells):
                above = [row for row in lines[:number] if row and not is_comment(row)]
                cells = split_cells(above[-1], separator) if above else []
                if (
                    len(cells) == len(split_cells(line, separator))
                    and np.isnan(list(map(parse_number, cells))).all()
                ):
                    return number, separator, cells
                for title in above:
                    numbers = np.isfinite(list(map(parse_number, split_cells(title, separator))))
                    is_row = numbers.sum() + 1 >= max(len(split_cells(line, separator)), 4)
                    if size := re.fullmatch(r"(\d{1,5})[ \t,;]+(\d{1,5})", title):
                        self.sensor = checked_sensor(int(size[1]), int(size[2]))
                    elif is_row or _ROW_START.match(title):
                        raise SpikingError(f"Line {lines.index(title) + 1} is not a whole event.")
                return number, separator, None
        raise NotEvents(
            "It holds neither events (rows of time, x, y and polarity) nor a manifest (a header "
            "that names the columns path and label). If its events have fewer columns, give their "
            "order with --columns, such as t,x for a 1-D sensor."
        )

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        if self.coding is None:
            scan = (columns for columns, _ in self._parsed(None, _MAX_BLOCK_BYTES))
            self.coding = infer_coding(scan, self.sensor[:2] if self.sensor else self.options.size)
        size = min(events * _BYTES_PER_ROW, _MAX_BLOCK_BYTES)
        for columns, resume in self._parsed(position, size):
            yield self.coding.block(columns, resume)

    def _parsed(
        self, position: Position | None, size: int
    ) -> Iterator[tuple[Columns, Position | None]]:
        offset, line = position or self.start
        with open(self.path, "rb") as file:
            file.seek(offset)
            for text, is_last in _whole_lines(file, size):
                parsed, error = self.parser.parse(lines := text.splitlines(), line)
                offset, line = offset + len(text), line + len(lines)
                t, x, y, p = self.parsed_layout.select(list(parsed))
                resume = () if error else None if is_last else (offset, line)
                yield (t.copy(), x.astype(np.int32), y.astype(np.int32), p), resume
                if error:
                    raise error


def _header(line: str, below: list[str]) -> tuple[int, str, list[str]] | None:
    """If `line` is the header, return its number of lines, the rows' separator and the headings."""
    for separator in _SEPARATORS:
        names = split_cells(line.lstrip("#% "), separator)
        if not (layout := named_layout(names)):
            continue
        used = sum(index is not None for index in layout.indices)
        # A header in a comment may use another separator than the rows.
        rows = ((row, found) for row in below if (found := _row_separator(row, used)))
        row, separator = next(rows, ("", separator))
        if used < 4 and len(split_cells(row, separator)) > len(names):
            continue  # The extra cell may be a y.
        with_unit = _with_unit(names, below[:1], separator)
        return 2 if with_unit else 1, separator, with_unit or names
    return None


def _with_unit(names: list[str], next_lines: list[str], separator: str) -> list[str] | None:
    """Add the time unit to the headings, if a row of units lies below them."""
    layout, units = named_layout(names), split_cells("".join(next_lines), separator)
    if (
        not layout
        or len(units) <= layout.indices[0]
        or np.isfinite(list(map(parse_number, units))).any()
    ):
        return None
    joined = [
        f"{name} ({units[at]})" if at == layout.indices[0] else name
        for at, name in enumerate(names)
    ]
    return joined if named_layout(joined) else None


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


def _row_separator(line: str, min_cells: int) -> str:
    """The separator that splits this line into `min_cells` numbers or more, or ""."""
    for separator in _SEPARATORS if line[:1] not in "#%" else ():
        if np.isfinite(list(map(parse_number, split_cells(line, separator)))).sum() >= min_cells:
            return separator
    return ""


def _infer_unit(times: np.ndarray) -> str | None:
    """Seconds, if no other unit makes these times whole microseconds."""
    check_plausible_microseconds(times)

    def are_whole(values: np.ndarray) -> bool:
        # Times that were once float32, or printed from nanoseconds, are off in the last place.
        return bool((abs(values - np.rint(values)) <= np.maximum(0.002, values * 4e-16)).all())

    times = times[abs(times) < 1e11]
    return "s" if are_whole(times * 1e6) and not are_whole(times * 1e3) else None
