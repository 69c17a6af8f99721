"""A comparison's results as pandas DataFrames."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from spiking.errors import import_optional, unknown
from spiking.evaluate import summary
from spiking.evaluate.records import ModelResult, Protocol, Run
from spiking.evaluate.survey import Survey

Models = Mapping[str, ModelResult]


def results_frame(models: Models, protocol: Protocol, data: Survey, by: str) -> Any:
    pandas = import_optional("pandas", "pandas")
    if by == "model":
        table = summary.metrics_table(models, protocol, data)
        return pandas.DataFrame(table.rows, columns=table.header)
    if by not in ("run", "clip"):
        raise unknown("kind of row", by, ("model", "run", "clip"))
    return pandas.DataFrame((_run_rows if by == "run" else _clip_rows)(models, protocol))


def _runs(models: Models, protocol: Protocol) -> Iterator[tuple[dict[str, Any], Run, slice]]:
    """Each run's identifying columns, the run, and its place among the protocol's clips."""
    ends = np.cumsum([0, *(sizes["test"] for sizes in protocol.fold_sizes)])
    for name, model in models.items():
        for run in model.runs:
            columns = {"model": name, "seed": run.seed, "fold": run.fold}
            yield columns, run, slice(ends[run.fold], ends[run.fold + 1])


def _run_rows(models: Models, protocol: Protocol) -> Iterator[dict[str, Any]]:
    for columns, run, clips in _runs(models, protocol):
        accuracy = np.mean(np.equal(run.predicted, protocol.truth[clips]))
        times = {"fit_seconds": run.fit_seconds, "latency_seconds": run.latency_seconds}
        yield columns | {"accuracy": accuracy} | times


def _clip_rows(models: Models, protocol: Protocol) -> Iterator[dict[str, Any]]:
    names = [*protocol.classes, None]
    for columns, run, part in _runs(models, protocol):
        rows = zip(protocol.clips[part], protocol.truth[part], run.predicted, strict=True)
        for clip, truth, predicted in rows:
            answer = {"predicted": names[predicted], "correct": truth == predicted}
            yield columns | {"clip": clip, "label": names[truth]} | answer
