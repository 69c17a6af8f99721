"""`spiking info`."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spiking.cli.options import AsJSON, ClipLength, Seed, parse_duration, reads_files
from spiking.cli.sources import is_model_file, open_source
from spiking.errors import SpikingError

if TYPE_CHECKING:
    from spiking.data import Dataset, Recording
    from spiking.evaluate.survey import Survey
    from spiking.evaluate.timing import Spectrum
    from spiking.events import Sensor
    from spiking.utils.formatting import Table

# The output for --json, and the lines and tables for the terminal.
Description = tuple[dict[str, Any], list["str | Table"]]
_RESULT_FOLDERS = {"runs", "models", "earlier", "figures", "logs", "tensorboard"}


@reads_files
def info(
    source: Annotated[
        str,
        typer.Argument(
            help="A recording, a data set, a model's file or name, or a comparison's folder."
        ),
    ],
    as_json: AsJSON = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PAGE.html",
            help="Also write an HTML page with samples, the event rate and the spectrum.",
        ),
    ] = None,
    plan: Annotated[
        bool, typer.Option(help="For a data set, show the settings that snn would choose, and why.")
    ] = True,
    clip: ClipLength = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Describe a recording, a data set, a model or a comparison.

    A data set is also checked: damaged files and leaks are listed, and make the exit status 1.
    """
    from rich.console import Console

    from spiking.data import Dataset, check, is_dataset
    from spiking.evaluate.survey import survey
    from spiking.report.page import HTML_SUFFIXES
    from spiking.utils.formatting import say

    describe = _describer(source)
    if out and (out.suffix.lower() not in HTML_SUFFIXES or describe):
        raise SpikingError("--out takes an .html file, for a recording or a data set.")
    clip_us, surveyed = parse_duration(clip), None
    findings = check(source, **reading) if not describe and is_dataset(source) else None
    if describe:
        metadata, parts = describe(source)
    elif findings and not findings.readable:
        metadata, parts = {"name": source}, []
    elif isinstance(opened := open_source(source, clip_us, reading), Dataset):
        surveyed = survey(opened, seed=seed)
        metadata, parts = _dataset(opened, surveyed)
        if plan and not (findings and findings.faults):
            planned, lines = _plan(opened, seed)
            metadata, parts = metadata | planned, parts + lines
    else:
        metadata, parts = _recording(opened)
        if out:
            name = Path(source).name
            surveyed = survey(Dataset([opened], [""], name=name, simulated=opened.simulated))
    if findings:
        metadata["findings"] = asdict(findings)
        parts += findings.lines()
    if out and surveyed:
        from spiking.report.data_figures import data_page

        parts.append(f"Page: {data_page(surveyed).write(out)}")
    if as_json:
        typer.echo(json.dumps(metadata, indent=1))
    else:
        say(Console(), *parts)
    if findings and findings.faults:
        raise SpikingError(
            f"{source} has faults that would stop a run or bias it. Fix those listed."
        )


def _describer(source: str) -> Callable[[str], Description] | None:
    """Choose how to describe a model or a comparison. Return None for event data."""
    path = Path(source)
    if is_model_file(source):
        return _model
    if not path.exists() and entry_points(group="spiking.models", name=source):
        return _untrained_model
    # A data folder that also holds results still counts as data.
    is_results = (
        path.is_dir() and {one.name for one in path.iterdir() if one.is_dir()} <= _RESULT_FOLDERS
    )
    if path.name == "results.json" or (is_results and (path / "results.json").is_file()):
        return _comparison
    return None


def _recording(recording: "Recording") -> Description:
    from spiking.evaluate.statistics import statistics
    from spiking.evaluate.timing import spectrum
    from spiking.report.data_tables import clip_table, describe_peak
    from spiking.utils.formatting import quantity

    values, power, sensor = statistics(recording)._asdict(), spectrum(recording), recording.sensor
    start_us = next(recording.chunks()).start_us
    metadata = {"path": str(recording), **_common_metadata(sensor, recording.simulated, power)}
    inferred = "" if sensor.declared else " (from the events: the file stores no size)"
    rate = quantity(values["events"] / max(values["duration_us"], 1) * 1e6)
    return metadata | {"start_us": start_us} | values, [
        f"{recording}{' (simulated)' * recording.simulated}",
        f"{sensor} pixels{inferred}, {rate} events per second, from {start_us:,} µs",
        "It also holds grey frames." * bool(recording.modalities),
        clip_table(values),
        f"Spectrum: {describe_peak(power)}.",
    ]


def _dataset(data: "Dataset", surveyed: "Survey") -> Description:
    from spiking.evaluate.summary import headline
    from spiking.report.data_tables import class_table, describe_peak, statistics_table

    overall, refresh = surveyed.overall, surveyed.refresh
    splits = {} if data.splits is None else dict(Counter(map(str, data.splits)))
    metadata = {
        "name": data.name,
        **_common_metadata(surveyed.sensor, surveyed.simulated, refresh.spectra[0]),
        "clips": overall.clips,
        "classes": {name: one.clips for name, one in surveyed.classes.items()},
        "subjects": surveyed.subjects,
        "splits": splits,
        "mean": overall.mean,
        "deviation": overall.deviation,
    }
    own_split = ", ".join(f"{count:,} {name}" for name, count in splits.items())
    return metadata, [
        headline(surveyed),
        own_split and f"Predefined split: {own_split}.",
        class_table(surveyed),
        statistics_table(overall),
        f"Spectrum of {refresh.clip}: {describe_peak(refresh.spectra[0])}.",
    ]


def _plan(data: "Dataset", seed: int) -> Description:
    """The plan for the clips that `compare` would train on, or for all if they cannot be split."""
    from spiking.data.splits import make_folds
    from spiking.models import model

    with suppress(SpikingError):
        data = data.subset(make_folds(data, seed=seed).folds[0].train)
    try:
        plan = model("snn").plan(data.recordings, data.labels, data.groups)
    except SpikingError as error:
        return {}, [f"No model can be planned. {error}"]
    title = f"From {len(data):,} training clips, snn would choose:"
    return {"plan": {name: choice._asdict() for name, choice in plan.items()}}, [
        title,
        plan.table(),
    ]


def _common_metadata(sensor: "Sensor", simulated: bool, spectrum: "Spectrum") -> dict[str, Any]:
    line = spectrum.line()
    size = {"width": sensor.width, "height": sensor.height}
    return size | {"simulated": simulated, "refresh_hz": line and line[0]}


def _model(path: str) -> Description:
    from spiking.models.file import read_model
    from spiking.models.registry import model_name
    from spiking.utils.formatting import counted

    stored = read_model(path)
    name = model_name(stored) or stored.model_class
    width, height, _ = stored.preprocessing.input_sensor
    values = sum(array.size for array in stored.state.arrays.values())
    metadata = {"path": path, "model": name, "width": width, "height": height}
    metadata |= {"classes": stored.classes, "stored_values": values, "settings": stored.parameters}
    metadata["plan"] = {name: choice._asdict() for name, choice in stored.plan.items()}
    trained = f", trained for {counted(len(stored.history), 'epoch')}" * bool(stored.history)
    return metadata, [
        f"{path}: {name} for {width}x{height} pixels, {values:,} stored values{trained}",
        f"{counted(len(stored.classes), 'class')}: {', '.join(map(str, stored.classes))}",
        _settings_table(stored.parameters, "Value"),
        stored.plan.table() if stored.plan else "",
        f"Its training failed. {stored.failure}" if stored.failure else "",
    ]


def _untrained_model(name: str) -> Description:
    from spiking.models import model

    untrained = model(name)
    settings = untrained.get_params(deep=False)
    purpose = (type(untrained).__doc__ or "").strip().partition("\n")[0]
    return {"model": name, "settings": settings}, [
        f"{name}: {purpose}",
        _settings_table(settings, "Default"),
        f"Change one with --set {name}.NAME=VALUE.",
    ]


def _settings_table(settings: dict[str, Any], title: str) -> "Table":
    from spiking.utils.formatting import Table, format_setting

    return Table(
        ["Setting", title], [[key, format_setting(value)] for key, value in settings.items()]
    )


def _comparison(path: str) -> Description:
    from spiking.evaluate import Results

    results = Results.load(path)
    return json.loads(results.json()), [str(results)]
