"""A clip's frames, from its events or from a paired camera, at a network's size."""

from typing import Literal

import numpy as np
from PIL import Image

from spiking.data import Recording
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.base import SizedClip

Modality = Literal["events", "grey", "rgb", "depth", "infrared"]

_WHITE_PERCENTILE = 99.5
_BILINEAR = Image.Resampling.BILINEAR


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
    """From `(time, channel, height, width)` to float `(side, side, time, channel)`."""
    planes = np.empty((*frames.shape[:2], side, side), np.float32)
    for index in np.ndindex(frames.shape[:2]):
        plane = frames[index]
        if plane.dtype != np.uint8:
            # Depth cameras mark a pixel without a reading as 0 or as the largest value.
            plane = np.where(plane == np.iinfo(np.uint16).max, 0, plane).astype(np.float32)
        small = Image.fromarray(plane).resize((side, side), _BILINEAR, reducing_gap=1)
        planes[index] = np.asarray(small)
    return planes.transpose(2, 3, 0, 1)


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
