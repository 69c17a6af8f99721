"""Converting a video file to events."""

import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from spiking.errors import SpikingError, import_optional
from spiking.events import Events
from spiking.simulate.pixel import DVS, Seed
from spiking.simulate.screen import fitted, light
from spiking.utils.files import PathLike

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
_BORDER_GREY = 128  # constant, so that the padding makes no events
# By default, ffmpeg repeats and drops frames to make their rate constant.
_EVERY_FRAME = ["-map", "0:v:0", "-fps_mode", "passthrough", "-enc_time_base", "1/1000000"]


def film_video(
    path: PathLike, size: tuple[int, int], dvs: DVS, *, seed: Seed = 0
) -> Iterator[Events]:
    """Convert a video to events. This needs the `video` extra.

    Parameters
    ----------
    path : path
    size : (width, height)
        The sensor size. The video keeps its aspect ratio, and is padded with grey.
    dvs : DVS
    seed : int or tuple of int, default 0

    Yields
    ------
    Events
        One chunk for each interval between frames.
    """
    ffmpeg = import_optional("imageio_ffmpeg", "video")
    try:
        file = Path(path).resolve(strict=True)
        times_us = _frame_times(ffmpeg.get_ffmpeg_exe(), file)
        # Skip frames whose timestamp repeats or goes backwards.
        is_later = np.diff(np.maximum.accumulate(times_us), prepend=-1) > 0
        if is_later.sum() < 2:
            raise SpikingError(f"{path} has fewer than two frames. Give a longer video.")
        with closing(ffmpeg.read_frames(file, output_params=_EVERY_FRAME)) as video:
            shape = (*reversed(next(video)["size"]), 3)
            pictures = (np.frombuffer(data, np.uint8).reshape(shape) for data in video)
            frames = (
                (time_us, light(fitted(picture, size, _BORDER_GREY)))
                for time_us, is_kept, picture in zip(times_us, is_later, pictures, strict=False)
                if is_kept
            )
            yield from dvs.stream(frames, seed=seed)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        raise SpikingError(f"Cannot read {path} as a video. Convert it to MP4.") from error


def _frame_times(ffmpeg: str, file: Path) -> np.ndarray:
    """Microseconds since the first frame. In phone videos and GIFs, the rate is not constant."""
    command = [ffmpeg, "-nostdin", "-i", str(file), *_EVERY_FRAME]
    listing = subprocess.run(
        [*command, "-s", "2x2", "-f", "framecrc", "-"], capture_output=True, check=True
    )
    # After its comments, a line is: stream, decoding time, presentation time, ...
    rows = [line.split(b",") for line in listing.stdout.splitlines() if not line.startswith(b"#")]
    return np.array([int(row[2]) - int(rows[0][2]) for row in rows], np.int64)
