"""The output of a reproduction: JSON, tables and an HTML report."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from rich.console import Console

from spiking.errors import SpikingError
from spiking.evaluate.folder import locked
from spiking.evaluate.results import REPORT, json_text
from spiking.report import Page
from spiking.report.figure_files import write_with_figures
from spiking.utils.files import PathLike, write_text
from spiking.utils.formatting import Table, say


def paper_folder(out: PathLike, results_name: str) -> AbstractContextManager[Path]:
    """Lock `out`, unless it holds a report of another kind."""
    if Path(out, REPORT).exists() and not Path(out, results_name).exists():
        raise SpikingError(f"{out} already holds a different report. Choose another folder.")
    return locked(out)


def publish(
    results_file: Path, results: object, tables: Mapping[str, Table | None], page: Page
) -> Path:
    """Write everything, print the tables, and return the page's path.

    A table is None if the data does not allow it.
    """
    write_text(results_file, json_text(results))
    for name, table in tables.items():
        for suffix, text_of in ((".csv", Table.csv), (".tex", Table.latex)):
            if table:
                write_text(results_file.with_name(name + suffix), text_of(table))
            else:  # remove a stale table from an earlier run
                results_file.with_name(name + suffix).unlink(missing_ok=True)
    report = write_with_figures(page, results_file.with_name(REPORT))
    say(Console(), *page.notices)
    for table in filter(None, tables.values()):
        say(Console(), table, table.caption)
    return report
