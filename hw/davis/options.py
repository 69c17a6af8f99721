"""The options that `live` and `record` share."""

import signal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spiking.cli.options import parse_duration

if TYPE_CHECKING:
    from hw.davis.sources import Source

SourceName = Annotated[
    str,
    typer.Option(
        "--source", metavar="SOURCE", help="davis, davis:SERIAL, tcp://HOST:PORT or a file."
    ),
]
Fast = Annotated[
    bool, typer.Option("--fast", help="Replay a file at full speed, not in real time.")
]
Patience = Annotated[
    str, typer.Option(metavar="TIME", help="Timeout for a silent camera or server.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="Web page port. 0 picks a free one.")]


def opened(name: str, fast: bool, patience: str, reading: dict[str, Any]) -> "Source":
    """Open the source, and make SIGTERM end the command as Ctrl-C does."""
    from hw.davis.sources import open_source

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    patience_s = max((parse_duration(patience) or 0) / 1e6, 0.5)
    return open_source(name, fast=fast, patience_s=patience_s, **reading)
