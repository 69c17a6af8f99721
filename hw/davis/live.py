"""`spiking live`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hw.davis.options import Fast, Patience, Port, SourceName, opened
from spiking.cli.options import reads_files

if TYPE_CHECKING:
    from spiking.streaming import Stream


@reads_files
def live(
    models: Annotated[
        list[Path], typer.Argument(help="One or more files from `spiking train` or `compare`.")
    ],
    source: SourceName = "davis",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every step as JSON Lines.")
    ] = False,
    view: Annotated[bool, typer.Option("--view", help="Also show a page in the browser.")] = False,
    loihi: Annotated[
        bool, typer.Option("--loihi", help="Also run each spiking model in Loihi's integers.")
    ] = False,
    fit: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="Map a sensor of another size: scale, stretch or crop."),
    ] = None,
    fast: Fast = False,
    port: Port = 0,
    patience: Patience = "10s",
    **reading: Any,
) -> None:
    """Label a camera's events as they come, until the source ends or Ctrl-C.

    A JSON line has t, in microseconds on the source's clock, label, which is null when there is
    none, and confidence. With several models it also has model.
    """
    from hw.davis.printing import Printer
    from hw.davis.session import Session

    streams = _streams(models, loihi, {"fit": fit, "spikes": view})
    with opened(source, fast, patience, reading) as events, ExitStack() as extras:
        session = Session(streams, events)
        if view:
            from hw.davis.server import announce
            from hw.davis.view import View

            announce(extras.enter_context(View(session).serving(port)))
        Printer(session, as_json).run()


def _streams(paths: list[Path], loihi: bool, options: dict[str, Any]) -> "dict[str, Stream]":
    from spiking.errors import SpikingError
    from spiking.models import load

    stems = [path.stem for path in paths]
    streams = {}
    for path in paths:
        name, model = path.stem if stems.count(path.stem) == 1 else str(path), load(path)
        streams[name] = model.stream(**options)
        if loihi and model.is_spiking:
            from hw.davis.chip import chip_stream

            streams[f"{name} on Loihi"] = chip_stream(model, **options)
    if loihi and len(streams) <= len(paths):
        raise SpikingError("--loihi needs a spiking model, such as an snn or an sfnn.")
    for stream in streams.values():
        stream.warm_up()
    return streams
