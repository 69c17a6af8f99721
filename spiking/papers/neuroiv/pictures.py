"""Figures 3, 6, 8 and 9: event clouds, and the frames of each encoder and camera."""

from typing import Any

import numpy as np
from matplotlib import figure

from spiking.data import Dataset, Recording
from spiking.encoders import encode, evenly_chosen
from spiking.encoders.windows import window_count
from spiking.evaluate.timing import excerpt
from spiking.events import Events
from spiking.papers.neuroiv.published import TABLE_4, TASKS
from spiking.papers.neuroiv.study import shared_modalities
from spiking.papers.neuroiv.tasks import normalise_label
from spiking.report import Figure, charts

_CLOUD_US, _CLOUD_EVENTS, _MAX_CLOUDS = 2_000_000, 4000, 16
_STRIP_US, _STRIP_FRAMES = 50_000, 6
_WINDOWS_US = (10_000, 30_000, 50_000)
_OFF_AND_ON = np.array([charts.COLOURS[0], charts.COLOURS[4]])


def example_classes(task: str, data: Dataset, count: int) -> list[str]:
    """Up to `count` classes, starting with the one that the paper shows."""
    example = normalise_label(TASKS[task].example) if task in TASKS else None
    return sorted(data.classes, key=lambda label: normalise_label(label) != example)[:count]


def clouds(task: str, data: Dataset) -> Figure:
    labels = data.classes[:_MAX_CLOUDS]
    columns = min(len(labels), 3 if len(labels) in (5, 6, 9) else 4)
    rows = -(-len(labels) // columns)

    def draw(canvas: figure.Figure) -> None:
        for index, label in enumerate(labels, 1):
            axes = canvas.add_subplot(rows, columns, index, projection="3d")
            _draw_cloud(axes, Events.join(excerpt(_first(data, label), _CLOUD_US)))
            axes.set_title(charts.shortened(label))

    caption = (
        f"Figure 3, {task}. A sample of one clip's events for each class, over at most two "
        "seconds. ON is orange and OFF is blue."
    )
    return charts.chart(draw, caption, height=2.4 * rows, wide=True)


def strips(task: str, data: Dataset) -> Figure:
    (label,) = example_classes(task, data, 1)
    clip = _first(data, label)
    rows = {
        name: encode(clip, name, window_us=_STRIP_US, frames=_STRIP_FRAMES) for name in TABLE_4
    } | {name: clip.frames(name, _STRIP_FRAMES) for name in shared_modalities(data)}

    def draw(canvas: figure.Figure) -> None:
        grid = canvas.subplots(len(rows), _STRIP_FRAMES, squeeze=False)
        for line, (name, frames) in zip(grid, rows.items(), strict=True):
            white = 255 if frames.dtype == np.uint8 else np.percentile(frames, 99)
            for axes, frame in zip(line, frames, strict=True):
                _draw_frame(axes, frame, white)
            line[0].set_ylabel(name)

    caption = f"Figure 6, {task}. Six frames of {label}, in 50 ms windows and from each camera."
    return charts.chart(draw, caption, height=1.2 * len(rows), wide=True)


def windows(number: int, task: str, data: Dataset, label: str) -> Figure:
    clip = _first(data, label)
    start_us, end_us = clip.span

    def draw(canvas: figure.Figure) -> None:
        grid = canvas.add_gridspec(1 + len(TABLE_4), len(_WINDOWS_US))
        for column, window_us in enumerate(_WINDOWS_US):
            # The window that `encode` takes when it is asked for one frame.
            (middle,) = evenly_chosen(window_count(end_us - start_us, window_us, window_us), 1)
            axes: Any = canvas.add_subplot(grid[0, column], projection="3d")
            _draw_cloud(axes, Events.join(excerpt(clip, window_us, int(middle) * window_us)))
            axes.set(title=f"{window_us // 1000} ms", xticks=[], xlabel="", ylabel="", zlabel="")
            for row, name in enumerate(TABLE_4, 1):
                axes = canvas.add_subplot(grid[row, column], ylabel="" if column else name)
                _draw_frame(axes, encode(clip, name, window_us=window_us, frames=1)[0], 255)

    caption = (
        f"Figure {number}, {task}. The middle of {label}: its events, and each encoder's frame."
    )
    return charts.chart(draw, caption, height=4.8)


def _first(data: Dataset, label: str) -> Recording:
    return data.recordings[int(np.argmax(data.labels == label))]


def _draw_cloud(axes: Any, events: Events) -> None:
    shown = evenly_chosen(len(events), min(len(events), _CLOUD_EVENTS))
    t, x, y = (events.t[shown] - events.start_us) / 1000, events.x[shown], events.y[shown]
    colours = _OFF_AND_ON[events.p[shown]]
    axes.scatter(t, x, y, c=colours, s=0.8, lw=0, depthshade=False, rasterized=True)
    axes.set(xlim=(0, max(events.duration_us, 1) / 1000), yticks=[], zticks=[])
    axes.set(ylim=(0, events.width), zlim=(events.height, 0))
    axes.locator_params("x", nbins=4)
    axes.tick_params(labelsize=7, pad=-2)
    axes.set_xlabel("ms", labelpad=-4)
    axes.set_ylabel("x", labelpad=-14)
    axes.set_zlabel("y", labelpad=-14)


def _draw_frame(axes: Any, frame: np.ndarray, white: float) -> None:
    picture = frame[0] if len(frame) == 1 else frame.transpose(1, 2, 0)
    axes.imshow(picture, cmap="gray", vmin=0, vmax=white)
    axes.set(xticks=[], yticks=[], frame_on=False)
