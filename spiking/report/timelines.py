"""Labelled segments above each model's detections, along a continuous recording."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib import figure
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from spiking.evaluate.continuous import Timeline
from spiking.evaluate.records import ModelResult
from spiking.report import charts
from spiking.report.page import Figure

_MAX_RECORDINGS, _SEGMENTS_PER_ROW, _MAX_ROWS = 4, 16, 4
_COLOURS = {"Labelled": "#8892a3", "Right": "#0072b2", "Missed": "#e69f00", "False": "#d55e00"}
_LABEL_BOX = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.6}


def timeline_figures(models: Mapping[str, ModelResult]) -> list[Figure]:
    """One for the start of each of the first few recordings."""
    found = {name: one.runs[0].timelines for name, one in models.items() if one.runs[0].timelines}
    recordings = list(zip(*found.values(), strict=True))[:_MAX_RECORDINGS]
    return [_figure(dict(zip(found, own, strict=True)), at) for at, own in enumerate(recordings, 1)]


def _figure(timelines: Mapping[str, Timeline], number: int) -> Figure:
    first = next(iter(timelines.values()))
    later = first.labelled[_SEGMENTS_PER_ROW * _MAX_ROWS :]
    end_us = later[0].start_us if later else first.end_us
    rows = min(max(-(-len(first.labelled) // _SEGMENTS_PER_ROW), 1), _MAX_ROWS)
    row_us = (end_us - first.start_us) / rows

    def draw(canvas: figure.Figure) -> None:
        for row, axes in enumerate(canvas.subplots(rows, squeeze=False).flat):
            _draw_row(axes, timelines, row * row_us, (row + 1) * row_us)
        axes.set_xlabel("Time since the recording began (s)")
        patches = [Patch(color=colour) for colour in _COLOURS.values()]
        charts.legend(canvas, patches, list(_COLOURS))

    caption = (
        f"{'The start of ' * bool(later)}{Path(first.recording).name}: the labels, and each model."
    )
    height = 0.6 + rows * (0.6 + 0.3 * len(timelines))
    return charts.chart(draw, caption, height=height, wide=True, name=f"timeline {number}")


def _draw_row(axes: Axes, timelines: Mapping[str, Timeline], from_us: float, to_us: float) -> None:
    first = next(iter(timelines.values()))

    def bars(lane: int, spans: Sequence[Any], kind: str, height: float = 0.8) -> None:
        for start_us, end_us, label, *_ in spans:
            left = max(start_us - first.start_us, from_us) / 1e6
            right = min(end_us - first.start_us, to_us) / 1e6
            if left < right:
                axes.barh(lane, right - left, height, left, color=_COLOURS[kind])
                if kind != "Missed":
                    text(((left + right) / 2), lane, charts.shortened(label, 9))

    text = partial(axes.text, ha="center", va="center", size=6, clip_on=True, bbox=_LABEL_BOX)
    bars(0, first.labelled, "Labelled")
    for lane, timeline in enumerate(timelines.values(), 1):
        bars(lane, timeline.missed, "Missed", 0.3)
        bars(lane, [one for one in timeline.detected if one.match is not None], "Right")
        bars(lane, [one for one in timeline.detected if one.match is None], "False")
    axes.set_yticks(range(len(timelines) + 1), ["labels", *map(charts.shortened, timelines)])
    axes.set(xlim=(from_us / 1e6, to_us / 1e6), ylim=(len(timelines) + 0.5, -0.5))
