"""`spiking train`."""

import warnings
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spiking.cli.options import (
    DATA_HELP,
    Background,
    ClipLength,
    Seed,
    Settings,
    parse_duration,
    reads_files,
)
from spiking.cli.settings import assignments, configured_models
from spiking.cli.sources import is_model_file
from spiking.errors import SpikingError

if TYPE_CHECKING:
    from spiking.data import Dataset
    from spiking.models import Classifier
    from spiking.utils.epochs import Callback


@reads_files
def train(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name. By default, snn.")
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this model file on DATA."),
    ] = None,
    freeze: Annotated[
        int,
        typer.Option(metavar="N", help="With --from, keep its first N layers. -1 is all but one."),
    ] = 0,
    settings: Settings = None,
    background: Background = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Log each epoch to this file.")
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Log each epoch for TensorBoard.")
    ] = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Train one model and save it.

    It learns from all of DATA, or from the training part if DATA has a split of its own. Under
    torchrun, the processes share the training.
    """
    from spiking.data import dataset
    from spiking.models.borrowing import refuse_seen
    from spiking.models.diagnosis import FailedTrainingWarning
    from spiking.nn.cpu.workers import start_compiling
    from spiking.ranks import torchrun
    from spiking.utils.formatting import counted, percent

    start_compiling()
    model, untrained = _untrained_model(model, start, seed, settings, freeze)
    if background is not None:
        untrained.set_params(background=background)
    with torchrun() as ranks:
        if ranks.size > 1:
            _check_can_share(model, untrained)
        if ranks.is_first:
            _check_target(out)
        logs = _logs(log, tensorboard) if ranks.is_first else []
        opened = dataset(data, clip_us=parse_duration(clip), **reading)
        training, test, validation = _parts(opened)
        if len(test):
            refuse_seen(untrained, test.recordings)
        watched = (validation.recordings, validation.labels) if len(validation) else None
        with warnings.catch_warnings(action="ignore", category=FailedTrainingWarning):
            clips = training.recordings, training.labels, training.groups
            trained = untrained.fit(*clips, watched, logs)
        if ranks.is_first:
            typer.echo(trained.plan_)
        if trained.failure_ and not trained.cut_short_:
            raise SpikingError(f"The training failed, so nothing was saved. {trained.failure_}")
        kind = "simulated clip" if opened.simulated else "clip"
        say = typer.echo if ranks.is_first else lambda _: None
        if ranks.is_first:
            trained.save(out)
        say(f"Trained {model} on {counted(len(training), kind)} and saved it as {out}.")

        def hits(part: slice) -> int:
            return int((trained.predict(test.recordings[part]) == test.labels[part]).sum())

        if len(test):
            accuracy = percent(ranks.accuracy(len(test), hits))
            say(f"Accuracy on the {counted(len(test), kind)} of the test part: {accuracy}")
        if trained.failure_:
            say(f"It was stopped before it had learned. {trained.failure_}")
        for note in trained.notes():
            say(note)


def _untrained_model(
    name: str | None, start: Path | None, seed: int, settings: list[str] | None, freeze: int
) -> tuple[str, "Classifier"]:
    from spiking.evaluate.settings import configure
    from spiking.models.file import read_model
    from spiking.models.registry import model_name

    settings = [*(settings or ()), *([f"freeze={freeze}"] if freeze else ())]
    if start is None:
        untrained, *others = configured_models(name or "snn", seed, settings).values()
        if others:
            raise SpikingError("`train` takes one model. For several, use `spiking compare`.")
        return name or "snn", untrained
    from spiking.models.fine_tuning import fine_tune

    untrained, own_name = fine_tune(start, seed=seed), model_name(read_model(start)) or ""
    if name not in (None, own_name):
        raise SpikingError(f"{start} holds a {own_name}, not a {name}. Leave --model out.")
    configure({own_name: untrained}, dict(assignments(settings)))
    return own_name, untrained


def _logs(file: Path | None, folder: Path | None) -> list["Callback"]:
    from spiking.utils.epochs import CSVLog, TensorBoardLog

    logs: list[Callback] = [] if file is None else [CSVLog(file)]
    return logs if folder is None else [*logs, TensorBoardLog(folder)]


def _parts(data: "Dataset") -> list["Dataset"]:
    """The training, test and validation clips."""
    import numpy as np

    from spiking.data.splits import Fold, make_folds
    from spiking.evaluate.experiment import refuse_duplicates
    from spiking.evaluate.survey import scan_all

    fold = Fold(np.arange(len(data)), np.arange(0))
    if data.splits is not None and {"train"} < set(data.splits):
        fold = make_folds(data).folds[0]
    # Reading every clip also shows a damaged file before training, not after.
    refuse_duplicates(data, scan_all(data.recordings), fold)
    return [data.subset(places) for places in fold]


def _check_can_share(name: str, untrained: object) -> None:
    from spiking.models.torch_classifier import TorchClassifier

    if not isinstance(untrained, TorchClassifier):
        raise SpikingError(f"{name} trains in one process. Run this without torchrun.")


def _check_target(out: Path) -> None:
    if out.is_dir() or (out.exists() and out.stat().st_size and not is_model_file(str(out))):
        raise SpikingError(f"{out} exists and is no model. Name a file such as model.safetensors.")
    try:
        TemporaryFile(
            dir=next(folder for folder in out.resolve().parents if folder.exists())
        ).close()
    except OSError as error:
        raise SpikingError(
            f"Cannot write {out}: {error.strerror}. Choose another place."
        ) from error
