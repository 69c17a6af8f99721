"""Options that several commands share."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from spiking.errors import SpikingError

DATA_HELP = (
    "A folder of class folders, a manifest, a path pattern, tonic:NAME or a built-in data set."
)

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
ClipLength = Annotated[
    str | None,
    typer.Option(
        "--clip", metavar="TIME", help="Cut recordings into clips of TIME, such as 200ms."
    ),
]
Size = Annotated[
    str | None, typer.Option(metavar="WxH", help="The sensor's size, for files that store none.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="MODEL.NAME=VALUE",
        help="Set a model parameter, such as snn.epochs=5. Without MODEL, it applies to every "
        "model that has it. `spiking info MODEL` lists the parameters.",
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Train in N local Dask worker processes."),
]
MeasuresCosts = Annotated[
    bool, typer.Option(help="Measure energy, latency and robustness, and look inside the models.")
]
HardwareProfile = Annotated[
    str, typer.Option(metavar="NAME", help="The profile of the energy: 45nm, operations or loihi.")
]
Background = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class that is none of the gestures.")
]
SensorFit = Annotated[
    str | None,
    typer.Option("--fit", metavar="HOW", help="Adapt another sensor size: scale, stretch or crop."),
]
AsJSON = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_MICROSECONDS_PER = {"us": 1, "µs": 1, "ms": 1e3, "s": 1e6, "min": 60e6}


def parse_duration(text: str | None) -> int | None:
    """Parse text such as 200ms or 1.5s into microseconds."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+) ?(us|µs|ms|s|min)", text.strip().lower())
    if not match or (microseconds := round(float(match[1]) * _MICROSECONDS_PER[match[2]])) < 1:
        raise SpikingError(f"{text!r} is not a duration. Write it like 200ms, 1.5s or 500us.")
    return microseconds


def parse_size(text: str | None) -> tuple[int, int] | None:
    """(width, height), from text such as 346x260."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d*) ?[x×,] ?([1-9]\d*)", text.strip().lower())):
        raise SpikingError(f"{text!r} is not a size. Write the width and height, like 346x260.")
    return int(match[1]), int(match[2])


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `spiking.read`, which reach it together as `**reading`."""
    shared = inspect.signature(_reading).parameters
    signature = inspect.signature(command)
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]

    @wraps(command)
    def with_reading(**arguments: Any) -> None:
        reading = _reading(**{name: arguments.pop(name) for name in shared})
        command(**arguments, **reading)

    with_reading.__signature__ = signature.replace(parameters=[*own, *shared.values()])  # type: ignore[attr-defined]
    with_reading.__annotations__ = command.__annotations__ | _reading.__annotations__
    del with_reading.__annotations__["reading"]
    return with_reading


def _reading(
    *,
    size: Size = None,
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="Time unit of a table: s, ms, us or ns.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="ORDER", help="Column order of a table, such as t,x,y,p.")
    ] = None,
    sort: Annotated[bool, typer.Option("--sort", help="Sort a table's rows by time.")] = False,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Read up to the first corrupt event.")
    ] = False,
    stream: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Topic, group or camera to read, if a file has several."),
    ] = None,
) -> dict[str, Any]:
    given: dict[str, Any] = {"size": parse_size(size), "time_unit": time_unit, "columns": columns}
    given |= {"sort": sort, "salvage": salvage, "stream": stream}
    return {name: value for name, value in given.items() if value}
