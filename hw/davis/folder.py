"""The folder that recordings are added to, and its manifest."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Self

from spiking.data.manifest import ManifestTable, Row, manifest_table
from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.io import EventFile, ReadOptions, write
from spiking.utils.files import PathLike, locking, write_text

MANIFEST = "manifest.csv"
# A split by subject needs two subjects, so the column is named `subject` only once there are two.
SOLE_SUBJECT = "sole_subject"


def checked_name(kind: str, name: str) -> str:
    """Validate a name for use as a folder name and as a spreadsheet cell."""
    if not re.fullmatch(r"\w([\w .+'()-]{0,78}[\w+')-])?", name := name.strip()):
        raise SpikingError(
            f"{name!r} cannot name a {kind}. Use up to 80 letters, digits, spaces, - and _."
        )
    return name


class Folder:
    """Adds clips to `path`. Open it with `Folder.locked`.

    Each manifest row has a path, a label, a time span and `column`, which is "subject" or "image".
    Existing rows are not changed.
    """

    def __init__(self, path: PathLike, column: str) -> None:
        self.path, self._column = Path(path), column
        self._manifest = self.path / MANIFEST
        header = f"path,label,{SOLE_SUBJECT if column == 'subject' else column},start_us,end_us"
        self._table = ManifestTable(
            [], ["path", "label", column, "start", "end"], {"us"}, [header], 0, ","
        )
        self.rows: list[Row] = []
        self.added = 0
        self._read()

    @classmethod
    @contextmanager
    def locked(cls, path: PathLike, column: str) -> Iterator[Self]:
        """Open the folder, locked against other recorders."""
        with locking(Path(path, ".recording.lock"), Path(path), "recorder"):
            yield cls(path, column)

    def values(self, column: str) -> set[str]:
        return {row[column] for row in self.rows}

    def check_sensor(self, sensor: Sensor) -> None:
        if self.rows and (first := self.path / self.rows[0]["path"]).is_file():
            existing = EventFile(str(first), ReadOptions()).sensor()
            if existing[:2] != sensor[:2]:
                raise SpikingError(
                    f"{self.path} holds clips of a {existing} sensor, and this one is {sensor}. "
                    "Choose another folder."
                )

    def add(self, events: Events, label: str, group: str, simulated: bool = False) -> Path:
        """Write a clip under an unused name, then add it to the manifest. Writes are atomic."""
        label = self._canonical_spelling("label", label)
        group = self._canonical_spelling(self._column, group)
        listed = self.values("path")
        names = (f"{label}/{group.rpartition('/')[2]}_{take:03}.aedat4" for take in count(1))
        name = next(one for one in names if one not in listed and not (self.path / one).exists())
        write(self.path / name, events, simulated=simulated)
        row = {"path": name, "label": label, self._column: group}
        row |= {"start": str(events.start_us), "end": str(events.end_us)}
        try:
            self._append_row(row)
        except SpikingError as error:
            raise SpikingError(f"{error} The clip {name} was saved, but is not listed.") from error
        self.added += 1
        return self.path / name

    def _canonical_spelling(self, column: str, value: str) -> str:
        """`Anna` and `anna` are one subject, though `A` and `a` may be two classes."""
        spellings = {known.casefold(): known for known in self.values(column) if len(known) > 1}
        return spellings.get(value.casefold(), value)

    def _read(self) -> None:
        if not self._manifest.exists():
            # A new manifest would hide the clips of a folder that is a data set without one.
            if any(self.path.glob("[!.]*/[!.]*")):
                raise SpikingError(
                    f"{self.path} has folders of files, but no {MANIFEST}. Choose a new folder."
                )
            return
        self._table = table = manifest_table(str(self._manifest))
        needed = {self._column, "start", "end"}
        if not needed <= set(map(_canonical_column, table.columns)) or table.time_units != {"us"}:
            raise SpikingError(
                f"{self._manifest} needs the columns {self._column}, start_us "
                "and end_us. Add them, or choose another folder."
            )
        self.rows = [{_canonical_column(name): row[name] for name in row} for row in table.rows]

    def _append_row(self, row: Row) -> None:
        table, added = self._table, io.StringIO()
        row = dict.fromkeys(map(_canonical_column, table.columns), "") | row
        cells = [row[_canonical_column(column)] for column in table.columns]
        csv.writer(added, delimiter=table.separator, lineterminator="\n").writerow(cells)
        lines = [*table.lines[:-1], table.lines[-1].rstrip("\n") + "\n", added.getvalue()]
        if self._column == "subject" and self.values("subject") - {row["subject"]}:
            lines[table.top] = re.sub(SOLE_SUBJECT, "subject", lines[table.top], flags=re.I)
        write_text(self._manifest, "".join(lines))
        self._table = table._replace(lines=lines)
        self.rows.append(row)


def _canonical_column(column: str) -> str:
    return "subject" if column == SOLE_SUBJECT else column
