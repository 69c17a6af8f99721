"""`spiking record`."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hw.davis.options import Fast, Patience, Port, SourceName, opened
from spiking.cli.options import parse_duration, reads_files
from spiking.errors import SpikingError

if TYPE_CHECKING:
    from hw.davis.folder import Folder
    from hw.davis.takes import ClipCutter
    from spiking.events import Events


@reads_files
def record(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to add clips to.")] = Path(
        "recordings"
    ),
    source: SourceName = "davis",
    subject: Annotated[
        str | None, typer.Option(metavar="NAME", help="Subject name. Prompted for if unset.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Classes to record. Prompted for if unset.")
    ] = None,
    takes: Annotated[int, typer.Option(min=1, help="Number of clips per class.")] = 10,
    clip: Annotated[str, typer.Option(metavar="TIME", help="Duration of each clip.")] = "1s",
    countdown: Annotated[
        int, typer.Option(min=0, help="Countdown before each clip, in seconds.")
    ] = 2,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Record images (a folder or .npz) moving on the screen."),
    ] = None,
    loops: Annotated[int, typer.Option(help="With --images: 200 ms loops per image.")] = 6,
    fast: Fast = False,
    port: Port = 0,
    patience: Patience = "10s",
    **reading: Any,
) -> None:
    """Record labelled clips, with a manifest for `spiking compare` and `spiking train`.

    Clips are added to the folder, and nothing is overwritten. Ctrl-C keeps every finished clip.
    """
    from hw.davis.folder import Folder, checked_name
    from hw.davis.rig import ScreenRig, labelled_pictures
    from hw.davis.server import announce
    from hw.davis.takes import ClipCutter, retry_take

    if images and (subject or classes):
        raise SpikingError("With --images the pictures give the classes, and there is no subject.")
    clip_us = parse_duration(clip) or 0
    labels = [checked_name("class", name) for name in classes.split(",")] if classes else []
    subject = subject and checked_name("subject", subject)
    rig = images and ScreenRig(labelled_pictures(images), loops, countdown * 1_000_000)
    with (
        opened(source, fast, patience, reading) as events,
        Folder.locked(out, "image" if rig else "subject") as folder,
    ):
        folder.check_sensor(events.sensor)
        cutter = ClipCutter(events)
        try:
            if rig:
                with rig.serving(port) as address:
                    announce(address)
                    rig.record(cutter, folder, typer.echo)
                return
            subject = subject or _prompt("subject", "Subject", required=True)
            for batch in [labels] if labels else _prompt_classes():
                cutter.skip_until(perf_counter())
                for number, label in ((n, label) for n in range(1, takes + 1) for label in batch):
                    typer.echo(f"{label}, take {number} of {takes}")
                    clip_events = retry_take(partial(_take, cutter, countdown, clip_us), typer.echo)
                    path = folder.add(clip_events, label, subject, events.simulated)
                    typer.echo(f"Saved {path}: {len(clip_events):,} events.")
        finally:
            _print_summary(folder)


def _prompt(kind: str, question: str, required: bool = False) -> str:
    from hw.davis.folder import checked_name

    while True:
        try:
            answer = input(f"{question}: ").strip()
        except EOFError:
            if required:
                raise SpikingError(f"No {kind} was given. Use --{kind}.") from None
            return ""
        try:
            return checked_name(kind, answer) if answer or required else ""
        except SpikingError as error:
            typer.echo(error)


def _prompt_classes() -> Iterator[list[str]]:
    while label := _prompt("class", "Class, or nothing to finish"):
        yield [label]


def _take(cutter: "ClipCutter", countdown: int, clip_us: int) -> "Events":
    if countdown:
        cutter.skip_until(perf_counter())  # discard the backlog, to align the cue
    for seconds in range(countdown, 0, -1):
        typer.echo(f"{seconds}... ", nl=False)
        cutter.wait(1_000_000)
    typer.echo("Go!")
    return cutter.take(clip_us)


def _print_summary(folder: "Folder") -> None:
    if not folder.rows:
        return
    typer.echo(f"\nClips added: {folder.added:,}. In {folder.path} now: {len(folder.rows):,}.")
    if len({row.get("subject") for row in folder.rows}) == 1 and "subject" in folder.rows[0]:
        typer.echo("They are all of one subject, so scores will say nothing about other people.")
    if not all(row.get("split", True) for row in folder.rows):
        typer.echo("Fill in the new clips' split in the manifest: train, validation or test.")
    if len(folder.values("label")) > 1:
        typer.echo(f"Next: spiking train {shlex.quote(str(folder.path))} --out model.safetensors")
