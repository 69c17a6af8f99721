"""Running a comparison from a command: its report, its tables and its exit status."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from spiking.evaluate.request import Request


def run_and_report(request: "Request", out: Path, tensorboard: bool = False) -> NoReturn:
    from rich.console import Console

    from spiking.evaluate.experiment import make_experiment
    from spiking.evaluate.runner import Interrupted, run_experiment
    from spiking.evaluate.summary import plan_table
    from spiking.report.comparison import write_report
    from spiking.utils.formatting import say

    try:
        results = run_experiment(make_experiment(request), out, tensorboard=tensorboard)
        status = 1 if results.failures else 0
    except Interrupted as interruption:
        typer.echo("Interrupted. Finished runs are kept. Run again to resume.", err=True)
        results, status = interruption.results, 130
    if results.models:
        report = write_report(results)  # before printing, which a closed pipe can interrupt
        plans = None if request.is_trained else plan_table(results.models)
        say(Console(), plans or "", *results.summary())
        typer.echo(f"Report: {report}")
    raise typer.Exit(status)


def default_folder(request: "Request") -> Path:
    from spiking.utils.files import file_name

    return Path("results", file_name(request.data.name) + "-evaluated" * request.is_trained)
