"""The benchmark page's table. Nothing is timed here."""

import re
from dataclasses import fields
from importlib.metadata import distribution

import pytest

from benchmarks.table import HEADER, Figure, lines_for, read_rows, replace_rows
from spiking.encoders import ENCODERS
from spiking.io.formats import DECODERS
from spiking.io.writing import WRITERS
from spiking.transforms import Filters

READ_BY_LIBRARIES = {"text", "npy", "npz", "hdf5", "mat"}


def registered(group):
    return distribution("spiking-vision").entry_points.select(group=group).names


@pytest.mark.parametrize(
    ("section", "features"),
    [
        ("models", registered("spiking.models")),
        ("encoders", set(ENCODERS)),
        ("filters", {field.name for field in fields(Filters)}),
        ("readers", {name.partition(".")[2].lower() for name in DECODERS} - READ_BY_LIBRARIES),
        ("writers", WRITERS.keys() - {".h5", ".hdf5", ".csv"}),
    ],
)
def test_every_feature_has_a_row(section, features):
    assert features
    assert not features - read_rows()[section].keys(), f"Run: python -m benchmarks {section}"


def test_every_command_has_a_row():
    timed = set(re.findall(r"`spiking (\w+)", str(read_rows())))
    assert timed == registered("spiking.commands")


def test_a_row_names_the_fastest_peer_and_flags_growth():
    figures = [
        Figure("work", "usual", {"ours": 0.002, "slow": 1, "quick": 0.001}, 10),
        Figure("work", "tenfold", {"ours": 0.04, "slow": 9, "quick": 1.2345}, 100),
        Figure("alone", "tenfold", {"ours": 0.01}, 300),
        Figure("alone", "usual", {"ours": 0.001}, 10),
    ]
    assert lines_for("a", figures) == [
        "| `a` | work | quick |  | 2 : 1 **0.5×** | 40 : 1,230 **31×** ▲20 |  | 10 / 100 |",
        "| `a` | alone | none |  | 1 | 10 |  | 10 / 300 ▲30 |",
    ]


def test_a_partial_run_changes_only_its_own_rows(tmp_path):
    (page := tmp_path / "page.md").write_text(f"Before\n\n{HEADER}\nAfter\n\n| Other | table |\n")
    replace_rows("models", "b", ["| `b` | old |"], "abc", page)
    replace_rows("models", "c", ["| `c` | removed later |"], "abc", page)
    replace_rows("readers", "b", ["| `b` | kept |", "| `b` | too |"], "b", page)
    replace_rows("models", "a", ["| `a` | kept |"], "abc", page)
    replace_rows("models", "b", ["| `b` | new |"], "ab", page)
    assert page.read_text() == (
        f"Before\n\n{HEADER}| **readers** | | | | | | | |\n| `b` | kept |\n| `b` | too |\n"
        "| **models** | | | | | | | |\n| `a` | kept |\n| `b` | new |\n"
        "\nAfter\n\n| Other | table |\n"
    )
