"""`spiking reproduce`."""

from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import (
    ClipLength,
    Cluster,
    Seed,
    Settings,
    Workers,
    parse_duration,
    reads_files,
)
from spiking.cli.settings import assignments
from spiking.errors import SpikingError, unknown
from spiking.papers import PAPERS


@reads_files
def reproduce(
    paper: Annotated[str, typer.Argument(help=f"One of: {', '.join(PAPERS)}.")],
    data: Annotated[
        str,
        typer.Argument(
            help="The paper's data set, or a stand-in such as simulate:images.npz or gestures."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output folder. By default, results/PAPER."),
    ] = None,
    models: Annotated[
        str | None, typer.Option(metavar="A,B", help="Model names. By default, the paper's.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="The number of folds, for cifar10-dvs.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Run on a small subset, to check the set-up.")
    ] = False,
    settings: Settings = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    cluster: Cluster = None,
    workers: Workers = None,
    **reading: Any,
) -> None:
    """Reproduce a paper's tables and figures, with the published numbers for comparison.

    Run it again to resume: finished runs with the same data and settings are not repeated.
    """
    from spiking.data import dataset
    from spiking.evaluate import cluster as on_dask

    if (name := paper.lower()) not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    run = import_module(PAPERS[name]).reproduce
    options = {"models": models, "folds": folds}
    chosen = {option: value for option, value in options.items() if value is not None}
    for option in chosen.keys() - signature(run).parameters.keys():
        raise SpikingError(f"The protocol of {name} takes no --{option}. Leave it out.")
    out = out or Path("results", f"{name}-quick" if quick else name)
    values = dict(assignments(settings))
    opened = dataset(data, clip_us=parse_duration(clip), **reading)
    with on_dask(cluster, workers=workers):
        report = run(opened, out, quick=quick, seed=seed, settings=values, **chosen)
    typer.echo(f"Report: {report}")
