"""`spiking detect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import AsJSON, Background, SensorFit, reads_files


@reads_files
def detect(
    model: Annotated[Path, typer.Argument(help="A model file from `train` or `compare`.")],
    file: Annotated[str, typer.Argument(help="A recording of any length.")],
    as_json: AsJSON = False,
    background: Background = None,
    fit: SensorFit = None,
    **reading: Any,
) -> None:
    """List the gestures in a continuous recording, with their times on the file's clock.

    Noise, and movement that is unlike the training clips, give no detection.
    """
    from spiking.cli.quick_kernels import skip_compiler_set_up
    from spiking.data import Recording
    from spiking.models.registry import load_for_prediction

    skip_compiler_set_up()
    mapping: Any = fit
    trained = load_for_prediction(model)
    trained.background = background or trained.background
    segments = trained.detect(Recording(file, **reading), fit=mapping)
    if as_json:
        rows = [
            {"start_us": s.start_us, "end_us": s.end_us, "label": str(s.label)}
            | {"confidence": s.confidence}
            for s in segments
        ]
        typer.echo(json.dumps(rows, indent=1))
        return
    for one in segments:
        times = f"{one.start_us / 1e6:.3f} s\t{one.end_us / 1e6:.3f} s"
        typer.echo(f"{times}\t{one.label}\t{one.confidence:.1%}")
    if not segments:
        typer.echo(f"No gesture was found in {file}.", err=True)
