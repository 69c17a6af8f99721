"""`spiking simulate`."""

from dataclasses import fields, replace
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from spiking.cli.options import Seed, parse_duration, parse_size
from spiking.errors import SpikingError, unknown


def simulate(
    images: Annotated[
        Path,
        typer.Argument(
            help="Class folders of pictures or videos, an .npz with images and labels, or one file."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the recordings.")],
    size: Annotated[str, typer.Option(metavar="WxH", help="The sensor's size.")] = "128x128",
    loops: Annotated[int, typer.Option(help="Closed loops of 200 ms for each picture.")] = 6,
    travel: Annotated[int, typer.Option(help="A leg's reach, in quarters of a pixel.")] = 10,
    refresh_hz: Annotated[float, typer.Option(help="The screen's refresh rate.")] = 60.0,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Set the camera's threshold_on, threshold_off, mismatch, refractory_us, leak_hz, "
            "shot_hz, response_us, dark or serial.",
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Film pictures or videos with a simulated event camera.

    Pictures move as in the CIFAR10-DVS recording rig. Writes an AEDAT 2.0 file for each, in its
    class's folder. Run it again to resume.
    """
    from spiking.simulate import Rig, film_folder

    rig = Rig(parse_size(size) or Rig.size, loops, travel, refresh_hz)
    kinds = {field.name: type(getattr(rig.dvs, field.name)) for field in fields(rig.dvs)}
    values = dict(_parse_setting(setting, kinds) for setting in settings or ())
    started = perf_counter()
    filmed = film_folder(images, out, rig=replace(rig, dvs=replace(rig.dvs, **values)), seed=seed)
    if filmed.kept:
        typer.echo(f"Recordings already in {out}: {filmed.kept:,}.")
    if filmed.recordings:
        typer.echo(
            f"Simulated recordings written to {out}: {filmed.recordings:,}, with "
            f"{filmed.events / filmed.recordings:,.0f} events on average, "
            f"in {perf_counter() - started:.1f} s."
        )


def _parse_setting(setting: str, kinds: dict[str, type]) -> tuple[str, Any]:
    name, _, text = (part.strip() for part in setting.partition("="))
    name = name.replace("-", "_")
    if name not in kinds:
        raise unknown("camera setting", name, kinds)
    if name.endswith("_us") and text.endswith("s"):
        return name, parse_duration(text)
    try:
        return name, kinds[name](text)
    except ValueError as error:
        number = "a whole number" if kinds[name] is int else "a number"
        raise SpikingError(f"{name} must be {number}, not {text!r}.") from error
