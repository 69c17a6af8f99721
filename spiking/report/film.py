"""Images and videos of recordings: a contact sheet, a film, or a mosaic of a data set."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import figure, ticker
from matplotlib.axes import Axes
from PIL import Image

from spiking.analysis.pictures import (
    event_counts,
    is_one_dimensional,
    picture,
    raster_counts,
)
from spiking.errors import SpikingError
from spiking.evaluate.statistics import statistics
from spiking.evaluate.survey import Survey
from spiking.events import Clip, Events
from spiking.report import charts
from spiking.report.grids import Grid
from spiking.report.media import check_suffix, write_figure, write_gif, write_mp4
from spiking.utils.formatting import counted, duration

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
FILM_SUFFIXES = (".gif", ".mp4")
_SHEET_FRAMES = 12
_MAX_GIF_FRAMES = 2000
_MAX_MP4_FRAMES = 200_000
_FILM_WINDOW_US = 40_000
_FILM_SIDE = 384
_RASTER_BINS, _RASTER_ROWS = 500, 256
# A raster film scrolls, and shows this many windows at once: one second in real time.
_SCROLL_WINDOWS = 25


def plot_events(events: Events, axes: Axes | None = None) -> Axes:
    """The picture of `Events.plot`."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.figure(layout="constrained").add_subplot()
    sensor, span_us = events.sensor, (events.start_us, events.end_us)
    axes.set_title(f"{counted(len(events), 'event')} in {duration(events.duration_us / 1e6)}")
    if is_one_dimensional(sensor):
        counts = raster_counts([events], sensor, span_us, _RASTER_BINS, _RASTER_ROWS)
        extent = 0.0, max(events.duration_us, 1) / 1000, -0.5, sensor.width * sensor.height - 0.5
        axes.imshow(picture(counts), aspect="auto", extent=extent, interpolation="nearest")
        axes.set(xlabel="Time since the clip began (ms)", ylabel="Channel")
    else:
        extent = -0.5, sensor.width - 0.5, sensor.height - 0.5, -0.5
        axes.imshow(picture(event_counts([events], sensor, 1280)), extent=extent)
        axes.set(xlabel="x", ylabel="y")
    return axes


def write_sheet(clip: Clip, path: Path, window_us: int | None = None) -> None:
    """Write up to twelve frames, spread evenly over the clip, by default of at most 100 ms each.

    A 1-D sensor gets a raster of each window, or by default one of the whole clip.
    """
    check_suffix(path, SHEET_SUFFIXES)
    length_us, is_raster = statistics(clip).duration_us, is_one_dimensional(clip.sensor)
    if is_raster and not window_us:
        window_us = max(length_us, 1)
    window_us = window_us or min(_rounded_up(length_us / _SHEET_FRAMES), 100_000)
    last = max(-(-length_us // window_us) - 1, 0)
    starts_us = np.unique(np.linspace(0, last, _SHEET_FRAMES).round().astype(int)) * window_us
    if is_raster:
        _write_rasters(clip, path, starts_us.tolist(), window_us)
        return
    frames = list(_frames(clip, starts_us.tolist(), window_us, 640))
    titles = [f"{start_us / 1000:,g} ms" for start_us in starts_us.tolist()]
    heading = f"{Path(str(clip)).name}: {duration(window_us / 1e6)} per frame, ON orange, OFF blue"
    _write_grid(Grid(frames, titles, columns=4, inches=2.5), heading, path)


def write_mosaic(data: Survey, path: Path) -> None:
    """A strip of random samples for each class."""
    check_suffix(path, SHEET_SUFFIXES)
    heading = data.name + " (simulated)" * data.simulated
    if is_one_dimensional(data.sensor):
        heading += ": time to the right, channel upwards"
    _write_grid(Grid.of_samples({k: one.samples for k, one in data.classes.items()}), heading, path)


def write_film(clip: Clip, path: Path, window_us: int | None = None) -> None:
    """Every window of the clip, at 25 frames a second. The default window gives real time."""
    check_suffix(path, FILM_SUFFIXES)
    length_us = statistics(clip).duration_us
    window_us = window_us or min(max(length_us // 50, 1), _FILM_WINDOW_US)
    starts_us = range(0, max(length_us, 1), window_us)
    is_gif = path.suffix.lower() == ".gif"
    if len(starts_us) > (limit := _MAX_GIF_FRAMES if is_gif else _MAX_MP4_FRAMES):
        raise SpikingError(
            f"That is {len(starts_us):,} frames, and the limit for {path.suffix} is {limit:,}. "
            f"Give a longer --window{', or write an .mp4' * is_gif}."
        )
    if is_one_dimensional(clip.sensor):
        frames = _scrolling_raster(clip, starts_us, window_us)
    else:
        frames = map(_enlarged, _frames(clip, starts_us, window_us, _FILM_SIDE if is_gif else 1280))
    (write_gif if is_gif else write_mp4)(frames, path)


def _enlarged(frame: Image.Image) -> Image.Image:
    zoom = max(_FILM_SIDE // max(frame.size), 1)
    return frame.resize((zoom * frame.width, zoom * frame.height), Image.Resampling.NEAREST)


def _rounded_up(microseconds: float) -> int:
    """Round up to two significant digits, so that the frame titles are short."""
    step = 10 ** max(len(str(int(microseconds))) - 2, 0)
    return max(math.ceil(microseconds / step), 1) * step


def _window_counts(
    clip: Clip,
    starts_us: Sequence[int],
    window_us: int,
    count: Callable[[Events, tuple[int, int]], np.ndarray],
) -> Iterator[np.ndarray]:
    """Sum `count(events, span)` over each window, in one pass. Times are from the clip's start."""
    chunks = clip.chunks()
    chunk = next(chunks)
    origin_us = chunk.start_us
    for offset_us in starts_us:
        span = start_us, end_us = origin_us + offset_us, origin_us + offset_us + window_us
        counts = count(chunk.between(*span), span)
        while chunk.end_us < end_us and (following := next(chunks, None)) is not None:
            chunk = following
            if chunk.end_us > start_us:
                counts += count(chunk.between(*span), span)
        yield counts


def _frames(
    clip: Clip, starts_us: Sequence[int], window_us: int, side: int
) -> Iterator[Image.Image]:
    sensor = clip.sensor

    def count(events: Events, _: tuple[int, int]) -> np.ndarray:
        return event_counts([events], sensor, side)

    return map(picture, _window_counts(clip, starts_us, window_us, count))


def _rasters(
    clip: Clip, starts_us: Sequence[int], window_us: int, bins: int
) -> Iterator[np.ndarray]:
    sensor = clip.sensor

    def count(events: Events, span: tuple[int, int]) -> np.ndarray:
        return raster_counts([events], sensor, span, bins, _RASTER_ROWS)

    return _window_counts(clip, starts_us, window_us, count)


def _scrolling_raster(
    clip: Clip, starts_us: Sequence[int], window_us: int
) -> Iterator[Image.Image]:
    """Each window enters at the right edge, and moves left."""
    windows: list[np.ndarray] = []
    for counts in _rasters(clip, starts_us, window_us, _RASTER_BINS // _SCROLL_WINDOWS // 2):
        windows = [*(windows or [0 * counts] * _SCROLL_WINDOWS)[1:], counts]
        raster = picture(np.concatenate(windows, axis=2))
        yield raster.resize((_RASTER_BINS, _RASTER_ROWS), Image.Resampling.NEAREST)


def _write_rasters(clip: Clip, path: Path, starts_us: Sequence[int], window_us: int) -> None:
    columns, channels = 1 if len(starts_us) <= 3 else 3, clip.sensor.width * clip.sensor.height
    rows = -(-len(starts_us) // columns)
    rasters = _rasters(clip, starts_us, window_us, _RASTER_BINS // columns)
    with charts.styled():
        canvas = figure.Figure((10, 2.5 + 1.5 * rows), layout="constrained")
        canvas.suptitle(charts.shortened(f"{Path(str(clip)).name}: ON orange, OFF blue", 100))
        canvas.supxlabel("Time since the clip began (ms)", size=9)
        canvas.supylabel("Channel", size=9)
        for index, (counts, start_us) in enumerate(zip(rasters, starts_us, strict=True), start=1):
            axes = canvas.add_subplot(rows, columns, index)
            extent = start_us / 1000, (start_us + window_us) / 1000, -0.5, channels - 0.5
            axes.imshow(picture(counts), aspect="auto", extent=extent, interpolation="nearest")
            axes.yaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
        write_figure(canvas, path)


def _write_grid(grid: Grid, heading: str, path: Path) -> None:
    with charts.styled():
        write_figure(grid.draw(heading), path)
