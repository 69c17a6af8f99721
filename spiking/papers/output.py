"""The output of a reproduction: JSON, tables and an HTML report."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from rich.console import Console

from spiking.errors import SpikingError
from spiking.evaluate.folder import locked
from spiking.evaluate.results import REPORT, json_text
from spiking.report import Page
from spiking.utils.files import PathLike, write_text
from spiking.utils.formatting import Table, say


class Reproduction(ABC):
    """The results for one paper. `table_names` lists all tables; the data may allow only some."""

    results_name: ClassVar[str]
    table_names: ClassVar[tuple[str, ...]]

    @classmethod
    @contextmanager
    def folder(cls, out: PathLike) -> Iterator[Path]:
        """Lock `out`, unless it holds a report of another kind."""
        if Path(out, REPORT).exists() and not Path(out, cls.results_name).exists():
            raise SpikingError(f"{out} already holds a different report. Choose another folder.")
        with locked(out) as folder:
            yield folder

    def publish(self, folder: Path) -> Path:
        """Write everything, print the tables, and return the page's path."""
        tables = self.tables()
        write_text(folder / self.results_name, json_text(self._document()))
        for name in self.table_names:
            for suffix, text_of in ((".csv", Table.csv), (".tex", Table.latex)):
                if name in tables:
                    write_text(folder / (name + suffix), text_of(tables[name]))
                else:  # remove a stale table from an earlier run
                    (folder / (name + suffix)).unlink(missing_ok=True)
        page = self._page().write(folder / REPORT)
        say(Console(), *self.notices())
        for table in tables.values():
            say(Console(), table, table.caption)
        return page

    @abstractmethod
    def notices(self) -> list[str]:
        """How this run differs from the paper's."""

    @abstractmethod
    def tables(self) -> dict[str, Table]: ...

    @abstractmethod
    def _document(self) -> dict[str, object]: ...

    @abstractmethod
    def _page(self) -> Page: ...
