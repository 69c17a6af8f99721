"""Tables and number formatting for the terminal, HTML, CSV and LaTeX."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box, table
from rich.console import Console
from rich.text import Text

from spiking.utils.files import reading_order

MISSING = "–"

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, a bare [ or * would be read as its option
    "*": "{*}",
    "–": "--",
    "±": r"$\pm$",
    "µ": r"$\mu$",
    "\n": " ",
}


@dataclass(frozen=True)
class Table:
    """A table that renders in the terminal, on a `Page`, as CSV and as LaTeX.

    Parameters
    ----------
    header : sequence of str
        The column titles.
    rows : sequence of sequences
        The cells, row by row. Each is rendered with `str`.
    caption : str
        Text below the table.
    text_columns : int
        The number of left-aligned columns. The rest are right-aligned.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    text_columns: int = 1

    def csv(self) -> str:
        """Return CSV text, with cells that look like formulas escaped."""
        content = io.StringIO()
        rows = (self.header, *self.rows)
        csv.writer(content).writerows([_escape_formula(cell) for cell in row] for row in rows)
        return content.getvalue()

    def latex(self) -> str:
        """Return a `tabular` for the booktabs package."""
        header, *rows = (
            " & ".join(str(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
            for row in (self.header, *self.rows)
        )
        columns = ("l" * self.text_columns).ljust(len(self.header), "r")
        lines = [f"% {line}" for line in (*self.caption.splitlines(), r"\usepackage{booktabs}")]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def __rich__(self) -> table.Table:
        rendered = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, title in enumerate(self.header):
            is_text = index < self.text_columns
            rendered.add_column(
                Text(title), justify="left" if is_text else "right", overflow="fold"
            )
        for row in self.rows:
            rendered.add_row(*(Text(str(cell)) for cell in row))
        return rendered


def say(console: Console, *parts: str | Table) -> None:
    """Print lines without interpreting markup, and tables with a blank line around them."""
    follows_table = False
    for part in filter(None, parts):
        if follows_table or isinstance(part, Table):
            console.line()
        follows_table = isinstance(part, Table)
        console.print(part, markup=False, highlight=False, emoji=False, soft_wrap=not follows_table)


def as_text(*parts: str | Table) -> str:
    """What `say` would print."""
    text = io.StringIO()
    say(Console(file=text, width=120, force_jupyter=False), *parts)
    return text.getvalue().rstrip()


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{fraction:.1%}"


def quantity(value: float | None, unit: str = "") -> str:
    """Format with three significant digits and an SI prefix, as in 1.23 M or 45.6 µJ."""
    if value is None:
        return MISSING
    value = float(f"{value:.3g}")
    prefixes = ["T", "G", "M", "k", ""] + (["m", "µ", "n", "p"] if unit and value else [])
    for index, prefix in enumerate(prefixes):
        scale = 10.0 ** (12 - 3 * index)
        if abs(value) >= scale or prefix == prefixes[-1]:
            break
    return f"{value / scale:.3g} {prefix}{unit}".strip()


def duration(seconds: float | None) -> str:
    if seconds is None or seconds < 120:
        return quantity(seconds, "s")
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def natural_order(names: Sequence[str]) -> list[int]:
    """The indices that sort `names` naturally, so that "2" comes before "10"."""
    return sorted(range(len(names)), key=lambda index: reading_order(names[index]))


def format_setting(value: Any) -> str:
    """Format a parameter value in the syntax of `--set`."""
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, dict) and "nodes" in value:  # a neuron's whole traced step
        return str(value.get("name"))
    is_json = value is None or isinstance(value, bool | list | tuple | dict)
    return json.dumps(value, separators=(",", ":"), default=str) if is_json else str(value)


def format_settings(settings: Mapping[str, Any], separator: str = " ") -> str:
    return separator.join(f"{name}={format_setting(value)}" for name, value in settings.items())


def _escape_formula(cell: Any) -> Any:
    """Escape text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell
