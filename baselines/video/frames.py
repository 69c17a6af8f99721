"""A clip's frames, from its events or from a paired camera, at a network's size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numba import njit

from spiking.data import Recording
from spiking.encoders import encode
from spiking.encoders.counts import Windows
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.transforms.preprocessing import original_clip
from spiking.utils.parallel import parallel_map

Modality = Literal["events", "grey", "rgb", "depth", "infrared"]

_WHITE_PERCENTILE = 99.5


@dataclass(frozen=True)
class FrameEncoder:
    """From a clip to `frames` square frames of bytes, in which the value `white` becomes 255."""

    modality: Modality
    encoder: str
    window_us: int
    stride_us: int | None
    frames: int
    side: int
    white: float = 255.0
    channels: int = 1

    def resized_frames(self, clip: Clip) -> np.ndarray:
        """Float `(side, side, time, channel)`."""
        if self.modality == "events":
            windows: Any = {"window_us": self.window_us, "stride_us": self.stride_us}
            frames = encode(clip, self.encoder, frames=self.frames, **windows)
        else:
            frames = recording_with(clip, self.modality).frames(self.modality, self.frames)
        return resized(frames, self.side)

    def calibrated(self, clips: Sequence[Clip]) -> "FrameEncoder":
        """A copy with the white level and the channels of these training clips."""
        samples = list(parallel_map(self.resized_frames, clips))
        channels = max(sample.shape[3] for sample in samples)
        return replace(self, white=white_level(samples), channels=channels)

    def windows(self, clip: Clip) -> Windows:
        return Windows(as_bytes(self.resized_frames(clip), self.white, self.channels)[None])


def recording_with(clip: Clip, modality: str) -> Recording:
    """The Recording behind a clip, which must have frames of `modality`."""
    recording = original_clip(clip)
    if not isinstance(recording, Recording) or modality not in recording.modalities:
        raise SpikingError(
            f"{recording} has no {modality} frames. Give a data set whose manifest has a column "
            f"'{modality}', or set modality to 'events'."
        )
    return recording


def resized(frames: np.ndarray, side: int) -> np.ndarray:
    """From `(time, channel, height, width)` to float `(side, side, time, channel)`, by area."""
    if frames.dtype == np.uint16:
        # Depth cameras mark a pixel without a reading as 0 or as the largest value.
        frames = np.where(frames == np.iinfo(np.uint16).max, 0, frames)
    count, channels, height, width = frames.shape
    planes = np.empty((count * channels, side, side), np.float32)
    sources = np.ascontiguousarray(frames).reshape(-1, height, width)
    _average_areas(sources, *_overlaps(height, side), *_overlaps(width, side), planes)
    return planes.reshape(count, channels, side, side).transpose(2, 3, 0, 1)


@cache
def _overlaps(length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the old ones under it, and the fraction of it that each covers."""
    edges = np.linspace(0, length, side + 1)[:, None]
    under = edges[:-1].astype(np.int64) + np.arange(-(-length // side) + 1)
    covered = np.minimum(under + 1, edges[1:]) - np.maximum(under, edges[:-1])
    weights = np.maximum(covered, 0) * side / length
    return np.minimum(under, length - 1).astype(np.uint64), weights.astype(np.float32)


# Unlike a library call for each frame, one call that releases the GIL lets clips share cores.
@njit(cache=True, nogil=True, fastmath=True)
def _average_areas(
    sources: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    planes: np.ndarray,
) -> None:
    line = np.empty(sources.shape[2], np.float32)
    for plane in range(len(planes)):
        for y in range(len(rows)):
            line[:] = 0
            for tap in range(rows.shape[1]):
                source, weight = sources[plane, rows[y, tap]], row_weights[y, tap]
                for x in range(len(line)):
                    line[x] += weight * np.float32(source[x])
            for x in range(len(columns)):
                total = np.float32(0)
                for tap in range(columns.shape[1]):
                    total += column_weights[x, tap] * line[columns[x, tap]]
                planes[plane, y, x] = total


def white_level(samples: list[np.ndarray]) -> float:
    """The value that becomes 255, so that sparse events and 16-bit depth both fill 8 bits."""
    levels = [np.percentile(one[one > 0], _WHITE_PERCENTILE) for one in samples if one.any()]
    if not levels:
        raise SpikingError("The training clips' frames are blank. Check them with `spiking show`.")
    return float(np.percentile(levels, 90))


def as_bytes(sample: np.ndarray, white: float, channels: int) -> np.ndarray:
    """uint8 with `channels` channels, in case grey and colour files are mixed."""
    if sample.shape[3] != channels:
        sample = sample.mean(3, keepdims=True).repeat(channels, 3)
    return np.rint(np.minimum(sample * (255 / white), 255)).astype(np.uint8, order="C")
