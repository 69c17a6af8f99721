"""`spiking compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import (
    DATA_HELP,
    ClipLength,
    Cluster,
    Seed,
    Settings,
    Workers,
    parse_duration,
    reads_files,
)
from spiking.cli.settings import configured_models


@reads_files
def compare(
    data: Annotated[str, typer.Argument(help=DATA_HELP)] = "digits",
    models: Annotated[str, typer.Option(metavar="A,B", help="Model names.")] = "snn,cnn",
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="A separate data set to test on.")
    ] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output folder. By default, results/<data name>."),
    ] = None,
    settings: Settings = None,
    sweeps: Annotated[
        list[str] | None,
        typer.Option(
            "--sweep",
            metavar="MODEL.NAME=A,B",
            help="Train with each value of a parameter. Repeat the option for a grid.",
        ),
    ] = None,
    costs: Annotated[
        bool, typer.Option(help="Measure operations, latency and accuracy against time.")
    ] = True,
    clip: ClipLength = None,
    seed: Seed = 0,
    cluster: Cluster = None,
    workers: Workers = None,
    **reading: Any,
) -> None:
    """Train and test several models on the same splits, and write a report.

    Writes report.html, results.json, CSV and LaTeX tables, and the trained models. Run it again to
    resume: finished runs with the same data, split and settings are not repeated.
    """
    from rich.console import Console

    from spiking.data import dataset
    from spiking.evaluate import comparison
    from spiking.evaluate.folder import file_name
    from spiking.evaluate.summary import plan_table
    from spiking.evaluate.workers import cluster as on_dask
    from spiking.report.comparison import write_report
    from spiking.utils.formatting import say

    chosen = configured_models(models, seed, settings, sweeps)
    clip_us = parse_duration(clip)
    opened = dataset(data, clip_us=clip_us, **reading)
    held_out = None if test is None else dataset(test, clip_us=clip_us, **reading)
    out = out or Path("results", file_name(opened.name))
    try:
        with on_dask(cluster, workers=workers):
            results = comparison.compare(
                opened, chosen, test=held_out, folds=folds, seed=seed, out=out, costs=costs
            )
        status = 1 if results.failures else 0
    except comparison.Interrupted as interruption:
        typer.echo("Interrupted. Finished runs are kept. Run again to resume.", err=True)
        results, status = interruption.results, 130
    if results.models:
        report = write_report(results)  # before printing, which a closed pipe can interrupt
        say(Console(), plan_table(results.models) or "", *results.summary())
        typer.echo(f"Report: {report}")
    raise typer.Exit(status)
