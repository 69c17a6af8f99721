"""`spiking export`."""

from pathlib import Path
from typing import Annotated

import typer

from spiking.errors import SpikingError


def export(
    model: Annotated[Path, typer.Argument(help="A model file from `train` or `compare`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new file: .onnx or .nir.")],
    step: Annotated[
        bool, typer.Option("--step", help="ONNX that takes one step and the state.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a model as ONNX or NIR, with its encoder's settings and its classes."""
    import spiking

    if out.exists() and not force:
        raise SpikingError(f"{out} exists. Give another name, or replace it with --force.")
    trained = spiking.load(model)
    spiking.export(trained, out, step=step)
    typer.echo(f"Wrote {out}.")
    if trained.preprocessing_.needs_whole_clip:
        typer.echo("Its input is more than counts of events, so make that with model.inputs(clip).")
