"""`spiking predict`."""

import json
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from spiking.cli.options import AsJSON, ClipLength, parse_duration, reads_files


@reads_files
def predict(
    model: Annotated[Path, typer.Argument(help="A model file from `train` or `compare`.")],
    files: Annotated[list[str], typer.Argument(help="Recordings, or folders of them.")],
    as_json: AsJSON = False,
    clip: ClipLength = None,
    **reading: Any,
) -> None:
    """Classify recordings with a trained model.

    If the model has no answer, for example when no output neuron fires, the JSON label is null.
    """
    from spiking.cli.quick_kernels import skip_compiler_set_up
    from spiking.data import Recording
    from spiking.data.folders import recordings_under
    from spiking.models.registry import load_for_prediction

    skip_compiler_set_up()
    clip_us = parse_duration(clip)
    trained = load_for_prediction(model)
    rows: list[dict[str, Any]] = []
    clips = []
    listed = (recordings_under(name) if Path(name).is_dir() else [name] for name in files)
    for path in chain.from_iterable(listed):
        recording = Recording(path, **reading)
        for piece in [recording] if clip_us is None else recording.clips(clip_us):
            span = {} if clip_us is None else {"start_us": piece.start_us, "end_us": piece.end_us}
            rows.append({"path": path, **span})
            clips.append(piece)
    for row, label, confidence in zip(rows, *trained.classify(clips), strict=True):
        row["label"] = None if label == trained.no_label_ else str(label)
        row["confidence"] = float(confidence)
    if as_json:
        typer.echo(json.dumps(rows, indent=1))
        return
    for piece, row in zip(clips, rows, strict=True):
        label = "(no answer)" if row["label"] is None else row["label"]
        typer.echo(f"{piece}\t{label}\t{row['confidence']:.1%}")
