"""`spiking deploy`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import DATA_HELP, ClipLength, Seed, parse_duration, reads_files


@reads_files
def deploy(
    model: Annotated[Path, typer.Argument(help="A file from `spiking train` or `compare`.")],
    data: Annotated[
        str, typer.Option("--data", metavar="DATA", help=f"What to measure on. {DATA_HELP}")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    train: Annotated[
        str | None, typer.Option(metavar="DATA", help="Calibrate and fine-tune on this.")
    ] = None,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Replace what the chip lacks, and fine-tune.")
    ] = False,
    epochs: Annotated[int, typer.Option(min=0, help="Of fine-tuning, where it is needed.")] = 10,
    chips: Annotated[int, typer.Option(min=1, help="How many the network may take.")] = 1,
    lava: Annotated[
        bool, typer.Option("--lava", help="Check every spike in Lava's simulator.")
    ] = False,
    lava_clips: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For Lava. By default, up to 100.")
    ] = None,
    lava_time: Annotated[
        str, typer.Option(metavar="TIME", help="Stop Lava after this long.")
    ] = "15min",
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="A Python 3.10 to install Lava with.")
    ] = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Quantise a spiking model for Loihi 2, and report what that costs.

    Writes network.net for lava-dl, a script that runs it, deploy.json and report.html. If DATA has
    a split of its own, its training part calibrates and its test part is measured.
    """
    from rich.console import Console

    from hw.loihi import deployment, report
    from spiking.data import dataset
    from spiking.models import load
    from spiking.utils.formatting import say

    clip_us = parse_duration(clip)
    checking = deployment.Lava(lava_clips, python, (parse_duration(lava_time) or 0) / 1e6)
    summary = deployment.deploy(
        load(model),
        dataset(data, clip_us=clip_us, **reading),
        train=None if train is None else dataset(train, clip_us=clip_us, **reading),
        out=out,
        lava=checking if lava or lava_clips or python else False,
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
