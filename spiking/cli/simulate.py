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
    out: Annotated[Path, typer.Option(metavar="DIR", help="Output folder.")],
    size: Annotated[str, typer.Option(metavar="WxH", help="Sensor size.")] = "128x128",
    loops: Annotated[int, typer.Option(help="Number of 200 ms loops for each picture.")] = 6,
    travel: Annotated[int, typer.Option(help="Length of each leg, in quarter pixels.")] = 10,
    refresh_hz: Annotated[float, typer.Option(help="Screen refresh rate.")] = 60.0,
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
    """Convert pictures or videos to events with a simulated event camera.

    Pictures move as in the CIFAR10-DVS recording rig. Each input becomes an AEDAT 2.0 file in its
    class's folder. Run the command again to resume.
    """
    from spiking.simulate import Rig, film_folder

    rig = Rig(parse_size(size) or Rig.size, loops, travel, refresh_hz)
    values = dict(_camera_setting(asdict(rig.dvs), *pair) for pair in assignments(settings))
    started = perf_counter()
    summary = film_folder(images, out, rig=replace(rig, dvs=replace(rig.dvs, **values)), seed=seed)
    if summary.kept:
        typer.echo(f"Recordings already in {out}: {summary.kept:,}.")
    if summary.recordings:
        typer.echo(
            f"Simulated recordings written to {out}: {summary.recordings:,}, with "
            f"{summary.events / summary.recordings:,.0f} events on average, "
            f"in {perf_counter() - started:.1f} s."
        )


def _camera_setting(camera: dict[str, Any], key: str, value: Any) -> tuple[str, Any]:
    types = {name: type(default) for name, default in camera.items()}
    if (name := key.replace("-", "_")) not in types:
        raise unknown("camera setting", name, types)
    if type(value) not in (types[name], int):
        number = "a whole number" if types[name] is int else "a number"
        raise SpikingError(f"{name} must be {number}, not {value!r}.")
    return name, types[name](value)
