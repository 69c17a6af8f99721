"""Images and videos of recordings: a contact sheet, a film, or a mosaic of a data set."""

import math
from base64 import b64decode
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib import figure
from PIL import Image

from spiking.analysis.pictures import event_counts, picture
from spiking.errors import SpikingError, import_optional
from spiking.evaluate.statistics import statistics
from spiking.evaluate.survey import Survey
from spiking.events import Clip
from spiking.report import charts
from spiking.utils.files import replacing
from spiking.utils.formatting import duration

SHEET_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")
FILM_SUFFIXES = (".gif", ".mp4")
_SHEET_FRAMES = 12
_MAX_GIF_FRAMES = 2000
_MAX_MP4_FRAMES = 200_000
_FILM_WINDOW_US = 40_000
_FILM_SIDE = 384


def write_sheet(clip: Clip, path: Path, window_us: int | None = None) -> None:
    """Up to twelve frames, spread evenly over the clip. By default each is 100 ms at most."""
    length_us = statistics(clip).duration_us
    window_us = window_us or min(_rounded_up(length_us / _SHEET_FRAMES), 100_000)
    last = max(-(-length_us // window_us) - 1, 0)
    starts_us = np.unique(np.linspace(0, last, _SHEET_FRAMES).round().astype(int)) * window_us
    frames = list(_frames(clip, starts_us.tolist(), window_us, 640))
    titles = [f"{start_us / 1000:,g} ms" for start_us in starts_us.tolist()]
    heading = f"{Path(str(clip)).name}: {duration(window_us / 1e6)} per frame, ON orange, OFF blue"
    _write_grid(path, frames, titles, heading, columns=4, inches=2.5)


def write_mosaic(data: Survey, path: Path) -> None:
    """A strip of random samples for each class."""
    most = max(len(one.samples) for one in data.classes.values())
    strips = []
    for one in data.classes.values():
        samples = [_sample_pixels(sample) for sample in one.samples]
        blanks = [np.full_like(samples[0], 255)] * (most - len(samples))
        strips.append(Image.fromarray(np.hstack(samples + blanks)))
    heading = data.name + " (simulated)" * data.simulated
    columns = max(12 // most, round((len(strips) / most) ** 0.5))
    _write_grid(path, strips, list(data.classes), heading, columns=columns, inches=0.9 * most)


def write_film(clip: Clip, path: Path, window_us: int | None = None) -> None:
    """Every window of the clip, at 25 frames a second. The default window gives real time."""
    length_us = statistics(clip).duration_us
    window_us = window_us or min(max(length_us // 50, 1), _FILM_WINDOW_US)
    starts_us = range(0, max(length_us, 1), window_us)
    is_gif = path.suffix.lower() == ".gif"
    if len(starts_us) > (limit := _MAX_GIF_FRAMES if is_gif else _MAX_MP4_FRAMES):
        raise SpikingError(
            f"That is {len(starts_us):,} frames, and the limit for {path.suffix} is {limit:,}. "
            f"Give a longer --window{', or write an .mp4' * is_gif}."
        )
    frames = map(_enlarged, _frames(clip, starts_us, window_us, _FILM_SIDE if is_gif else 1280))
    with replacing(path) as draft:
        if is_gif:
            next(frames).save(draft, save_all=True, append_images=frames, duration=40, loop=0)
        else:
            _write_mp4(frames, draft)


def _write_mp4(frames: Iterator[Image.Image], path: Path) -> None:
    import_optional("imageio_ffmpeg", "video")
    imageio = import_optional("imageio.v2", "video")
    with imageio.get_writer(path, fps=25, macro_block_size=2) as film:  # H.264 needs even sides
        for frame in frames:
            film.append_data(np.asarray(frame))


def _enlarged(frame: Image.Image) -> Image.Image:
    zoom = max(_FILM_SIDE // max(frame.size), 1)
    return frame.resize((zoom * frame.width, zoom * frame.height), Image.Resampling.NEAREST)


def _rounded_up(microseconds: float) -> int:
    """Round up to two significant digits, so that the frame titles are short."""
    step = 10 ** max(len(str(int(microseconds))) - 2, 0)
    return max(math.ceil(microseconds / step), 1) * step


def _frames(
    clip: Clip, starts_us: Sequence[int], window_us: int, side: int
) -> Iterator[Image.Image]:
    """Render the windows at these offsets from the clip's start, in one pass over it."""
    sensor, chunks = clip.sensor, clip.chunks()
    chunk = next(chunks)
    origin_us = chunk.start_us
    for start_us in (origin_us + offset_us for offset_us in starts_us):
        end_us = start_us + window_us
        counts = event_counts([chunk.between(start_us, end_us)], sensor, side)
        while chunk.end_us < end_us and (following := next(chunks, None)) is not None:
            chunk = following
            if chunk.end_us > start_us:
                counts += event_counts([chunk.between(start_us, end_us)], sensor, side)
        yield picture(counts)


def _sample_pixels(uri: str) -> np.ndarray:
    image = Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGB")
    return np.pad(np.asarray(image), ((0, 0), (0, 1), (0, 0)), constant_values=255)


def _write_grid(
    path: Path,
    images: Sequence[Image.Image],
    titles: Sequence[str],
    heading: str,
    *,
    columns: int,
    inches: float,
) -> None:
    """Write a grid of titled images, each `inches` wide."""
    columns = min(columns, len(images))
    rows = -(-len(images) // columns)
    height = inches * min(max(image.height / image.width for image in images), 4) + 0.25
    with charts.styled(), replacing(path) as draft:
        size = (max(columns * inches, 5), rows * height + 0.4)
        canvas = figure.Figure(size, layout="constrained")
        canvas.suptitle(charts.shortened(heading, 100))
        for index, (image, title) in enumerate(zip(images, titles, strict=True), start=1):
            axes = canvas.add_subplot(rows, columns, index, anchor="N")
            axes.imshow(image, interpolation="auto")
            axes.set_title(charts.shortened(title, round(14 * inches)), size=8, pad=3)
            axes.set_axis_off()
        canvas.savefig(draft, dpi=140)
