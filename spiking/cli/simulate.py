"""`spiking simulate`."""

from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from spiking.cli.options import Seed, parse_size
from spiking.cli.settings import assignments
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
    values = dict(_camera_setting(asdict(rig.dvs), *one) for one in assignments(settings))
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


def _camera_setting(camera: dict[str, Any], key: str, value: Any) -> tuple[str, Any]:
    kinds = {name: type(usual) for name, usual in camera.items()}
    if (name := key.replace("-", "_")) not in kinds:
        raise unknown("camera setting", name, kinds)
    if type(value) not in (kinds[name], int):
        number = "a whole number" if kinds[name] is int else "a number"
        raise SpikingError(f"{name} must be {number}, not {value!r}.")
    return name, kinds[name](value)
