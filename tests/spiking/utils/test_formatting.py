import csv
import io

import pytest
from rich.console import Console

from spiking.utils.formatting import Table, duration, natural_order, quantity, say


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (None, "J", "–"),
        (0, "J", "0 J"),
        (0.5, "", "0.5"),
        (999_600, "", "1 M"),
        (12_345, "", "12.3 k"),
        (4.56e-5, "J", "45.6 µJ"),
        (1e-3, "s", "1 ms"),
    ],
)
def test_quantities(value, unit, text):
    assert quantity(value, unit) == text


def test_numbers_in_names_sort_by_value():
    assert natural_order(["b10", "B2", "a"]) == [2, 1, 0]


def test_long_durations():
    assert [duration(seconds) for seconds in (61, 150, 9000)] == ["61 s", "2.5 min", "2.5 h"]


def test_a_name_stays_text_in_a_spreadsheet():
    text = Table(["a", "b", "c"], [["=1+1", 'x,"y"', -0.5]]).csv()
    assert list(csv.reader(io.StringIO(text)))[1] == ["'=1+1", 'x,"y"', "-0.5"]


def test_a_name_stays_text_in_latex():
    lines = Table(["a", "b"], [[r"[x]_1 & \b", "5%"]], "one\ntwo").latex().splitlines()
    assert r"{[}x]\_1 \& \textbackslash{}b & 5\% \\" in lines
    assert lines[:2] == ["% one", "% two"]
    assert r"\begin{tabular}{lr}" in lines


def test_a_name_stays_text_in_the_terminal():
    console = Console(file=io.StringIO())
    say(console, "[/bold] :smile:", Table(["[red]a"], [["[/b]"]]))
    assert {"[/bold]", ":smile:", "[red]a", "[/b]"} <= set(console.file.getvalue().split())
