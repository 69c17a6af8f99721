"""`spiking compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import (
    DATA_HELP,
    ClipLength,
    Cluster,
    HardwareProfile,
    MeasuresCosts,
    Seed,
    Settings,
    Workers,
    parse_duration,
    reads_files,
)
from spiking.cli.running import default_folder, run_and_report
from spiking.cli.settings import configured_models, tuned_values
from spiking.energy import DEFAULT_HARDWARE
from spiking.errors import SpikingError

# What a config file says of the models and of reading the data is changed in the file.
_NOT_WITH_CONFIG = {
    "models": "--models",
    "settings": "--set",
    "sweeps": "--sweep",
    "clip": "--clip",
}


@reads_files
def compare(
    context: typer.Context,
    data: Annotated[str, typer.Argument(help=DATA_HELP)] = "digits",
    models: Annotated[
        str, typer.Option(metavar="A,B", help="Model names. NAME=MODEL adds one under a new name.")
    ] = "snn,cnn",
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="A separate data set to test on.")
    ] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate.")] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="Train each model N times, and give mean and SD.")
    ] = 1,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output folder. By default, results/<data name>."),
    ] = None,
    settings: Settings = None,
    tune: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL.NAME=A,B",
            help="Choose among values, or in a range LOW..HIGH, on validation data. Only the "
            "choice is tested. Repeat the option for several parameters.",
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", help="The number of candidates, if --tune has a range.")
    ] = 20,
    sweeps: Annotated[
        list[str] | None,
        typer.Option(
            "--sweep",
            metavar="MODEL.NAME=A,B",
            help="Train and test with each value of a parameter. Repeat the option for a grid.",
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run an experiment.toml again.")
    ] = None,
    costs: MeasuresCosts = True,
    hardware: HardwareProfile = DEFAULT_HARDWARE,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also log the trainings for TensorBoard.")
    ] = False,
    clip: ClipLength = None,
    seed: Seed = 0,
    cluster: Cluster = None,
    workers: Workers = None,
    **reading: Any,
) -> None:
    """Train and test several models on the same splits, and write a report.

    Writes report.html, results.json, experiment.toml, tables, figures and the trained models. Run
    it again to resume: finished runs with the same data, split and settings are not repeated.
    """
    from spiking.data import dataset
    from spiking.evaluate.config import read_config
    from spiking.evaluate.request import Request
    from spiking.evaluate.workers import cluster as on_dask
    from spiking.nn.cpu.workers import start_compiling

    start_compiling()
    options: dict[str, Any] = {"folds": folds, "seed": seed, "seeds": seeds, "trials": trials}
    options |= {"tune": tuned_values(tune), "costs": costs, "hardware": hardware}
    if config is None:
        chosen, clip_us = configured_models(models, seed, settings, sweeps), parse_duration(clip)
        opened = dataset(data, clip_us=clip_us, **reading)
        held_out = None if test is None else dataset(test, clip_us=clip_us, **reading)
        request = Request(opened, chosen, held_out, **options)
    else:
        given = {name for name in context.params if _is_given(context, name)}
        refused = _NOT_WITH_CONFIG | {name: f"--{name.replace('_', '-')}" for name in reading}
        for name in sorted(given & refused.keys()):
            raise SpikingError(f"{refused[name]} does not go with --config. Edit {config} instead.")
        changes = {k: v for k, v in (options | {"data": data, "test": test}).items() if k in given}
        request = read_config(config, **changes)
    with on_dask(cluster, workers=workers):
        run_and_report(request, out or default_folder(request), tensorboard)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
