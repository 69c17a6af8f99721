"""`spiking convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import reads_files
from spiking.errors import SpikingError


@reads_files
def convert(
    source: Annotated[Path, typer.Argument(help="A recording in any format.")],
    target: Annotated[Path, typer.Argument(help="The new file: .h5, .csv, .aedat4 or .aedat.")],
    start_us: Annotated[
        int | None, typer.Option(help="Start of the range, in µs on the file's clock.")
    ] = None,
    end_us: Annotated[int | None, typer.Option(help="End of the range, exclusive.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    **reading: Any,
) -> None:
    """Convert a recording's events to another format."""
    from spiking.data import Recording
    from spiking.io.writing import write

    if target.exists() and source.exists() and target.samefile(source):
        raise SpikingError(f"{target} is the recording itself. Give the new file another name.")
    if target.exists() and not force:
        raise SpikingError(f"{target} exists. Give another name, or replace it with --force.")
    recording = Recording(source, start_us=start_us, end_us=end_us, **reading)
    count = write(target, recording)
    typer.echo(f"Wrote {count:,} events to {target}.")
    if not count and (start_us, end_us) != (None, None):
        first_us, last_us = recording.origin.span()
        typer.echo(f"Times are on the file's own clock, which runs from {first_us} to {last_us}.")
    if target.suffix.lower() == ".csv" and recording.sensor.declared:
        typer.echo(f"CSV stores no sensor size: read it with --size {recording.sensor}.")
    if recording.modalities:
        typer.echo(f"Frames are not converted. They remain in {source}.")
