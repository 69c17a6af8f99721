"""`spiking deploy`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from spiking.cli.options import DATA_HELP, ClipLength, Seed, parse_duration, reads_files
from spiking.errors import SpikingError


@reads_files
def deploy(
    model: Annotated[Path, typer.Argument(help="A model from `spiking train` or `compare`.")],
    data: Annotated[
        str, typer.Option("--data", metavar="DATA", help=f"The test data. {DATA_HELP}")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output folder.")],
    target: Annotated[Literal["loihi", "speck"], typer.Option(help="The chip.")] = "loihi",
    train: Annotated[
        str | None, typer.Option(metavar="DATA", help="Data for calibration and fine-tuning.")
    ] = None,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Replace unsupported layers, then fine-tune.")
    ] = False,
    epochs: Annotated[int, typer.Option(min=0, help="Number of fine-tuning epochs.")] = 10,
    chips: Annotated[int, typer.Option(min=1, help="Number of Loihi 2 chips available.")] = 1,
    lava: Annotated[
        bool, typer.Option("--lava", help="Verify every spike in Lava's simulator.")
    ] = False,
    lava_clips: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Clips to run in Lava (at most 100 if unset)."),
    ] = None,
    lava_time: Annotated[str, typer.Option(metavar="TIME", help="Time limit for Lava.")] = "15min",
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python 3.10 used to install Lava.")
    ] = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Quantise a spiking model for Loihi 2 or Speck, and report its accuracy and its fit.

    Writes deploy.json and report.html. For Loihi it adds network.net for lava-dl and a script that
    runs it, and for Speck network.nir for sinabs. If DATA has its own split, the training part is
    used for calibration and the test part for evaluation.
    """
    from rich.console import Console

    from hw.loihi import deployment, report
    from spiking.data import dataset
    from spiking.models import load
    from spiking.utils.formatting import say

    clip_us = parse_duration(clip)
    if target == "speck":
        if train or adapt or lava or lava_clips or python or chips > 1:
            raise SpikingError("Only Loihi takes --train, --adapt, --chips and Lava's options.")
        return _deploy_to_speck(load(model), dataset(data, clip_us=clip_us, **reading), out)
    lava_check = deployment.Lava(lava_clips, python, (parse_duration(lava_time) or 0) / 1e6)
    summary = deployment.deploy(
        load(model),
        dataset(data, clip_us=clip_us, **reading),
        train=None if train is None else dataset(train, clip_us=clip_us, **reading),
        out=out,
        lava=lava_check if lava or lava_clips or python else False,
        chips=chips,
        adapt=adapt,
        epochs=epochs,
        seed=seed,
    ).summary
    say(
        Console(),
        *summary["conversion"],
        report.accuracy_table(summary),
        report.lava_verdict(summary),
        report.fit_verdict(summary),
        *report.warnings(summary),
        f"Report: {out / 'report.html'}",
    )
    raise typer.Exit(1 if summary.get("lava_spike_mismatches") else 0)


def _deploy_to_speck(model: Any, data: Any, out: Path) -> None:
    from rich.console import Console

    from hw.common.held_out import accuracy_table, data_warnings
    from hw.speck import deployment, report
    from spiking.utils.formatting import say

    summary = deployment.deploy(model, data, out=out).summary
    fit, warnings = report.fit_table(summary), data_warnings(summary["data"])
    ending = *warnings, report.NO_CHIP, f"Report: {out / 'report.html'}"
    say(Console(), accuracy_table(summary), fit, fit.caption, *ending)
