"""The folder that recordings are added to, and its manifest."""

import csv
import io
import re
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from spiking.data.manifest import ManifestTable, Row, manifest_table
from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.io import EventFile, ReadOptions, write
from spiking.utils.files import PathLike, write_text

MANIFEST = "manifest.csv"
# No split can keep one subject on one side, so the column is `subject` only once there are two.
SOLE_SUBJECT = "sole_subject"


def checked_name(kind: str, name: str) -> str:
    """A name that is safe as a folder's, and stays text in a spreadsheet."""
    if not re.fullmatch(r"\w([\w .+'()-]{0,78}[\w+')-])?", name := name.strip()):
        raise SpikingError(
            f"{name!r} cannot name a {kind}. Use up to 80 letters, digits, spaces, - and _."
        )
    return name


class Folder:
    """Use it in a `with` block, in which no other recorder can add to `path`.

    Each row of the manifest has a path, a label, a span and the column `about`: "subject" or
    "image". All that the manifest already holds stays as it is.
    """

    def __init__(self, path: PathLike, about: str) -> None:
        self.path, self._about = Path(path), about
        self._manifest = self.path / MANIFEST
        header = f"path,label,{SOLE_SUBJECT if about == 'subject' else about},start_us,end_us"
        self._table = ManifestTable(
            [], ["path", "label", about, "start", "end"], {"us"}, [header], 0, ","
        )
        self._lock = FileLock(self.path / ".recording.lock", timeout=0)
        self.rows: list[Row] = []
        self.added = 0

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise SpikingError(f"Another recorder is writing to {self.path}. Stop it.") from error
        except OSError as error:
            raise SpikingError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from error
        try:
            self._read()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def values(self, column: str) -> set[str]:
        return {row[column] for row in self.rows}

    def check_sensor(self, sensor: Sensor) -> None:
        if self.rows and (first := self.path / self.rows[0]["path"]).is_file():
            earlier = EventFile(str(first), ReadOptions()).sensor()
            if earlier[:2] != sensor[:2]:
                raise SpikingError(
                    f"{self.path} holds clips of a {earlier} sensor, and this one is {sensor}. "
                    "Choose another folder."
                )

    def add(self, events: Events, label: str, about: str, simulated: bool = False) -> Path:
        """Write a clip under a name that is free, and then list it. Each file appears whole."""
        label, about = self._as_known("label", label), self._as_known(self._about, about)
        listed = self.values("path")
        names = (f"{label}/{about.rpartition('/')[2]}_{take:03}.aedat4" for take in count(1))
        name = next(one for one in names if one not in listed and not (self.path / one).exists())
        write(self.path / name, events, simulated=simulated)
        row = {"path": name, "label": label, self._about: about}
        row |= {"start": str(events.start_us), "end": str(events.end_us)}
        try:
            self._list(row)
        except SpikingError as error:
            raise SpikingError(f"{error} The clip {name} is whole, but not listed.") from error
        self.added += 1
        return self.path / name

    def _as_known(self, column: str, value: str) -> str:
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
        needed = {self._about, "start", "end"}
        if not needed <= set(map(_plainly, table.columns)) or table.time_units != {"us"}:
            raise SpikingError(
                f"{self._manifest} cannot be added to without the columns {self._about}, start_us "
                "and end_us. Add them, or choose another folder."
            )
        self.rows = [{_plainly(name): row[name] for name in row} for row in table.rows]

    def _list(self, row: Row) -> None:
        table, added = self._table, io.StringIO()
        row = dict.fromkeys(map(_plainly, table.columns), "") | row
        cells = [row[_plainly(column)] for column in table.columns]
        csv.writer(added, delimiter=table.separator, lineterminator="\n").writerow(cells)
        lines = [*table.lines[:-1], table.lines[-1].rstrip("\n") + "\n", added.getvalue()]
        if self._about == "subject" and self.values("subject") - {row["subject"]}:
            lines[table.top] = re.sub(SOLE_SUBJECT, "subject", lines[table.top], flags=re.I)
        write_text(self._manifest, "".join(lines))
        self._table = table._replace(lines=lines)
        self.rows.append(row)


def _plainly(column: str) -> str:
    return "subject" if column == SOLE_SUBJECT else column
