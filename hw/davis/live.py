"""`spiking live`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hw.davis.options import Fast, Patience, Port, SourceName, opened
from spiking.cli.options import Background, SensorFit, reads_files

if TYPE_CHECKING:
    from spiking.streaming import Stream


@reads_files
def live(
    models: Annotated[
        list[Path], typer.Argument(help="Model files from `spiking train` or `compare`.")
    ],
    source: SourceName = "davis",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every prediction as a JSON line.")
    ] = False,
    view: Annotated[bool, typer.Option("--view", help="Show a live view in the browser.")] = False,
    loihi: Annotated[
        bool, typer.Option("--loihi", help="Also run spiking models quantised for Loihi 2.")
    ] = False,
    raw: Annotated[
        bool, typer.Option("--raw", help="Label every window that moves, with no detection.")
    ] = False,
    background: Background = None,
    fit: SensorFit = None,
    fast: Fast = False,
    port: Port = 0,
    patience: Patience = "10s",
    **reading: Any,
) -> None:
    """Detect gestures in a camera's events in real time, until the source ends or you press Ctrl-C.

    Each JSON line has the keys t (microseconds on the source's clock), label (null outside a
    detection) and confidence. With several models it also has the key model.
    """
    from hw.davis.printing import Printer
    from hw.davis.session import Session

    streams = _streams(models, loihi, background, {"fit": fit, "spikes": view, "detect": not raw})
    with opened(source, fast, patience, reading) as events, ExitStack() as extras:
        session = Session(streams, events)
        if view:
            from hw.davis.server import announce
            from hw.davis.view import View

            announce(extras.enter_context(View(session).serving(port)))
        Printer(session, as_json).run()


def _streams(
    paths: list[Path], loihi: bool, background: str | None, options: dict[str, Any]
) -> "dict[str, Stream]":
    from spiking.errors import SpikingError
    from spiking.models.registry import load, load_for_prediction

    stems = [path.stem for path in paths]
    streams = {}
    for path in paths:
        name = path.stem if stems.count(path.stem) == 1 else str(path)
        model = load(path) if loihi else load_for_prediction(path)
        model.background = background or model.background
        streams[name] = model.stream(**options)
        if loihi and model.is_spiking:
            from hw.davis.chip import chip_stream

            streams[f"{name} on Loihi"] = chip_stream(model, **options)
    if loihi and len(streams) <= len(paths):
        raise SpikingError("--loihi needs a spiking model, such as an snn or an sfnn.")
    for stream in streams.values():
        stream.warm_up()
    return streams
