"""The `spiking` command. Each subcommand is an entry point in the group `spiking.commands`."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from spiking.errors import SpikingError, unknown


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    if arguments is None:
        _reduce_garbage_collection()
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _application(arguments[0] if arguments else "--help")(arguments, prog_name="spiking")
    except SpikingError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:  # while a command loads; once it runs, Typer does the same
        sys.exit(130)


def _reduce_garbage_collection() -> None:
    """Full collections over Numba's and torch's objects dominate the time of a short command."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def _application(first_argument: str) -> typer.Typer:
    """Build the application, importing only the requested command."""
    points = {point.name: point for point in entry_points(group="spiking.commands")}
    if first_argument in points:
        points = {first_argument: points[first_argument]}
    elif not first_argument.startswith("-"):
        raise unknown("command", first_argument, points)
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback()(_spiking)
    for name, point in points.items():
        application.command(name)(point.load())
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("spiking-vision"))
        raise typer.Exit


def _spiking(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Spiking classification of event-camera recordings, fairly compared with frame CNNs.

    For a demonstration that needs no download, run: spiking compare
    """


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)
