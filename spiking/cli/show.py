"""`spiking show`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import ClipLength, Seed, parse_duration, reads_files
from spiking.cli.sources import open_source
from spiking.errors import SpikingError


@reads_files
def show(
    source: Annotated[str, typer.Argument(help="A recording or a data set.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="An image (.png, .jpg, .pdf, .svg) or a video (.gif, .mp4). "
            "By default, NAME.events.png.",
        ),
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="TIME", help="The duration of a frame, such as 50ms.")
    ] = None,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Render a recording as frames or a video, or a data set as samples of each class."""
    from spiking.data import Dataset
    from spiking.evaluate.survey import survey
    from spiking.report import film

    window_us = parse_duration(window)
    opened = open_source(source, parse_duration(clip), reading)
    out = out or Path(f"{Path(source).resolve().stem.replace(':', '-')}.events.png")
    suffixes = film.SHEET_SUFFIXES + (() if isinstance(opened, Dataset) else film.FILM_SUFFIXES)
    if out.suffix.lower() not in suffixes:
        raise SpikingError(
            f"Cannot draw {source} as {out}. Use one of the suffixes {', '.join(suffixes)}."
        )
    if isinstance(opened, Dataset):
        if window_us:
            raise SpikingError("--window is for one recording. To cut a data set, use --clip.")
        film.write_mosaic(survey(opened, seed=seed), out)
    elif out.suffix.lower() in film.FILM_SUFFIXES:
        film.write_film(opened, out, window_us)
    else:
        film.write_sheet(opened, out, window_us)
    typer.echo(out)
