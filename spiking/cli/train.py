"""`spiking train`."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer

from spiking.cli.options import DATA_HELP, ClipLength, Seed, Settings, parse_duration, reads_files
from spiking.cli.sources import is_model_file
from spiking.errors import SpikingError


@reads_files
def train(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    model: Annotated[str, typer.Option(metavar="NAME", help="The model's name.")] = "snn",
    settings: Settings = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Train one model and save it.

    It learns from all of DATA, or from the training part if DATA has a split of its own.
    """
    import numpy as np

    from spiking.cli.settings import configured_models
    from spiking.data import dataset
    from spiking.data.splits import Fold, make_folds
    from spiking.evaluate.survey import scan_all
    from spiking.evaluate.tables import counted, percent

    untrained, *others = configured_models(model, seed, settings).values()
    if others:
        raise SpikingError("`train` takes one model. For several, use `spiking compare`.")
    _check_target(out)
    opened = dataset(data, clip_us=parse_duration(clip), **reading)
    fold = Fold(np.arange(len(opened)), np.arange(0))
    if opened.splits is not None and {"train"} < set(opened.splits):
        fold = make_folds(opened).folds[0]
    training, test, validation = map(opened.subset, fold)
    scan_all(opened.recordings)  # so that a damaged file shows before training, not after
    watched = (validation.recordings, validation.labels) if len(validation) else None
    trained = untrained.fit(training.recordings, training.labels, training.groups, watched)
    trained.save(out)
    kind = "simulated clip" if opened.simulated else "clip"
    typer.echo(f"Trained {model} on {counted(len(training), kind)} and saved it as {out}.")
    if len(test):
        accuracy = percent(trained.score(test.recordings, test.labels))
        typer.echo(f"Accuracy on the {counted(len(test), kind)} of the test part: {accuracy}")
    for note in trained.notes():
        typer.echo(note)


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
