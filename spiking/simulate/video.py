"""Filming a video file with the simulated DVS."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from spiking.errors import SpikingError
from spiking.events import Events
from spiking.files import PathLike
from spiking.simulate.pixel import DVS, Seed
from spiking.simulate.screen import fitted, light

VIDEO_SUFFIXES = frozenset({".avi", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_BORDER_GREY = 128  # fixed, so that the bars beside a video of other proportions make no events


def film_video(
    path: PathLike, size: tuple[int, int], dvs: DVS, *, seed: Seed = 0
) -> Iterator[Events]:
    """The events that a DVS of `size` sees in a video, as a chunk per frame."""
    filmed = False
    try:
        with closing(imageio_ffmpeg.read_frames(Path(path).resolve(strict=True))) as video:
            facts = next(video)
            frame_us, shape = 1e6 / facts["fps"], (*reversed(facts["size"]), 3)
            pictures = (np.frombuffer(data, np.uint8).reshape(shape) for data in video)
            frames = (
                (round(index * frame_us), light(fitted(picture, size, _BORDER_GREY)))
                for index, picture in enumerate(pictures)
            )
            for chunk in dvs.stream(frames, seed=seed):
                filmed = True
                yield chunk
    except (OSError, RuntimeError, ZeroDivisionError) as error:
        raise SpikingError(f"Cannot read {path} as a video. Convert it to MP4.") from error
    if not filmed:
        raise SpikingError(f"{path} has fewer than two frames. Give a longer video.")
