"""Following a training epoch by epoch: its progress, its callbacks and its log files."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.progress import MofNCompleteColumn, Progress, TextColumn

from spiking.errors import SpikingError, import_optional
from spiking.utils.files import PathLike, write_text
from spiking.utils.formatting import Table, say
from spiking.utils.progress import console

Row = dict[str, float]
History = list[Row]
# It gets each epoch's row of the history, and returns True to stop the training.
Callback = Callable[[Row], object]


def followed(rows: Iterable[Row], epochs: int | None, callbacks: Sequence[Callback]) -> History:
    """Show each row and pass it to the callbacks, until the rows end or a callback stops them."""
    history = []
    with _display(epochs) as show:
        for row in rows:
            history.append(row)
            show(row)
            if wants_to_stop(callbacks, row):
                break
    return history


def wants_to_stop(callbacks: Sequence[Callback], row: Row) -> bool:
    """Every callback is called, so that a log has the last epoch too."""
    answers = [callback(dict(row)) for callback in callbacks]
    return any(answers)


@dataclass
class CSVLog:
    """A callback that keeps a CSV file up to date, with a row for each epoch.

    Parameters
    ----------
    path : str or Path

    Examples
    --------
    >>> model.fit(clips, labels, callbacks=[CSVLog("training.csv")])
    """

    path: PathLike
    _rows: History = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        path = Path(self.path)
        if path.is_dir() or (path.is_file() and not _is_log(path)):
            raise SpikingError(f"{path} exists and is no training log. Name another file.")

    def __call__(self, row: Row) -> None:
        # A second try starts at the first epoch again, and replaces the first.
        self._rows = [*(one for one in self._rows if one["epoch"] < row["epoch"]), row]
        header = list({name: None for one in self._rows for name in one})
        cells = [[one.get(name, "") for name in header] for one in self._rows]
        write_text(self.path, Table(header, cells).csv())


class TensorBoardLog:
    """A callback that writes each epoch's values for TensorBoard. It needs the `tensorboard` extra.

    Parameters
    ----------
    folder : str or Path
    """

    def __init__(self, folder: PathLike) -> None:
        import_optional("tensorboard", "tensorboard")
        self.folder = Path(folder)
        self._writer: Any = None

    def __call__(self, row: Row) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # With a purge step, TensorBoard hides an earlier training in the same folder.
        writer = self._writer = self._writer or SummaryWriter(self.folder, purge_step=0)
        for name in row.keys() - {"epoch"}:
            writer.add_scalar(name, row[name], int(row["epoch"]))
        writer.flush()


def _is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) in (b"", b"epoch,")


@contextmanager
def _display(epochs: int | None) -> Iterator[Callable[[Row], object]]:
    """A bar in a terminal, and else a line for each epoch."""
    if not console.is_terminal:
        started, total = time.monotonic(), f" of {epochs}" if epochs else ""

        def print_line(row: Row) -> None:
            seconds = time.monotonic() - started
            say(console, f"Epoch {row['epoch']:.0f}{total}, {seconds:.1f} s: {_values(row)}")

        yield print_line
        return
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    values = TextColumn("{task.fields[values]}", markup=False)
    with Progress(*columns, values, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Training", total=epochs, values="")
        yield lambda row: bar.update(task, completed=row["epoch"], values=_values(row))


def _values(row: Row) -> str:
    formats = {"loss": ".3f", "accuracy": ".1%", "validation_accuracy": ".1%"}
    return ", ".join(
        f"{name.removesuffix('_accuracy')} {row[name]:{form}}"
        for name, form in formats.items()
        if name in row
    )
