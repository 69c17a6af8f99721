"""A clip's frames, from its events or from a paired camera, at a network's size."""

from functools import cache
from typing import Literal

import numpy as np
from numba import njit

from spiking.data import Recording
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.clips import SizedClip

Modality = Literal["events", "grey", "rgb", "depth", "infrared"]

_WHITE_PERCENTILE = 99.5


def unwrapped(clip: Clip) -> Clip:
    """The clip as the user gave it."""
    return unwrapped(clip.original) if isinstance(clip, SizedClip) else clip


def recording_with(clip: Clip, modality: str) -> Recording:
    """The Recording behind a clip, which must have frames of `modality`."""
    recording = unwrapped(clip)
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
    """For each new pixel, the old ones under it, and the share of it that each covers."""
    edges = np.linspace(0, length, side + 1)[:, None]
    under = edges[:-1].astype(np.int64) + np.arange(-(-length // side) + 1)
    covered = np.minimum(under + 1, edges[1:]) - np.maximum(under, edges[:-1])
    shares = np.maximum(covered, 0) * side / length
    return np.minimum(under, length - 1).astype(np.uint64), shares.astype(np.float32)


# Unlike a library call for each frame, one call that frees the interpreter lets clips share cores.
@njit(cache=True, nogil=True, fastmath=True)
def _average_areas(
    sources: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
    planes: np.ndarray,
) -> None:
    line = np.empty(sources.shape[2], np.float32)
    for plane in range(len(planes)):
        for y in range(len(rows)):
            line[:] = 0
            for tap in range(rows.shape[1]):
                source, share = sources[plane, rows[y, tap]], row_shares[y, tap]
                for x in range(len(line)):
                    line[x] += share * np.float32(source[x])
            for x in range(len(columns)):
                total = np.float32(0)
                for tap in range(columns.shape[1]):
                    total += column_shares[x, tap] * line[columns[x, tap]]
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
