"""`spiking evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import (
    DATA_HELP,
    ClipLength,
    HardwareProfile,
    MeasuresCosts,
    parse_duration,
    reads_files,
)
from spiking.cli.running import default_folder, run_and_report
from spiking.energy import DEFAULT_HARDWARE


@reads_files
def evaluate(
    models: Annotated[list[Path], typer.Argument(help="Model files from `train` or `compare`.")],
    data: Annotated[str, typer.Option(metavar="DATA", help=DATA_HELP)],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The output folder. By default, results/<data name>-evaluated."
        ),
    ] = None,
    costs: MeasuresCosts = True,
    hardware: HardwareProfile = DEFAULT_HARDWARE,
    clip: ClipLength = None,
    **reading: Any,
) -> None:
    """Test saved models with no training, and write the same files as `compare`.

    If DATA has a split of its own, its test part is used. Clips that a model was trained on are
    left out, with the others of their subject or recording.
    """
    from spiking.data import dataset
    from spiking.evaluate.request import Request
    from spiking.evaluate.trained import opened_models

    trained, files = opened_models(models)
    opened = dataset(data, clip_us=parse_duration(clip), **reading)
    request = Request(
        opened, trained, costs=costs, hardware=hardware, is_trained=True, model_files=files
    )
    run_and_report(request, out or default_folder(request))
