"""A classifier on a fixed number of square frames, as in NeuroIV (Chen et al. 2022)."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from baselines.video.frames import Modality, as_bytes, recording_with, resized, white_level
from baselines.video.size import Footprint, Size, check_memory
from spiking.encoders import encode, evenly_chosen
from spiking.encoders.windows import window_count
from spiking.events import Clip
from spiking.models.parameters import Count, Positive, Range, Share
from spiking.models.torch_classifier import TorchClassifier, Windows
from spiking.training import Augmentation, Recipe
from spiking.training.loop import mixed_precision
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import console

PAPER_FRAMES = (40, 200)
_CLIPS_SURVEYED = 12
_HIGHEST_USUAL_RATE = 4e-3


class _PictureAugmentation(Augmentation):
    """What comes in from outside the view has the clip's mean colour. Black would be an object."""

    def __call__(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        colour = batch.mean((1, 2, 3), keepdim=True, dtype=torch.float32)
        changed, targets = super().__call__(batch - colour, targets)
        return changed + colour, targets


@dataclass(kw_only=True, eq=False, repr=False)
class VideoClassifier(TorchClassifier):
    """A network on `frames` frames, evenly chosen from each clip and resized to `side` pixels.

    The frames are the clip's events, through `encoder` in windows of `window_us` that start every
    `stride_us`, or those of a paired `modality`. `frames` defaults to the paper's 40, or to as many
    as a training clip has if that is fewer. `width` scales the layers, and unless they are given
    `side` and `learning_rate` follow it. The defaults are the paper's size; 0.125 suits a laptop.
    """

    modality: Modality = "events"
    encoder: Literal["frq", "sae", "lif"] = "frq"
    window_us: Count = 50_000
    stride_us: Count | None = None
    frames: Annotated[int, Range(1, 4096)] | None = None
    side: Annotated[int, Range(8, 2048)] | None = None
    width: Annotated[float, Range(0, 8, above=True)] = 1.0
    batch_size: Annotated[int, Range(2)] = 16  # batch norm needs two clips
    learning_rate: Positive | None = None  # type: ignore[assignment]
    shift: Share = 0.08
    zoom: Share = 0.15
    rotation: Annotated[float, Range(0, 180)] = 15.0
    warp: Share = 0.0

    name: ClassVar[str]
    _paper_side: ClassVar[int] = 80
    _smallest_usual_side: ClassVar[int] = 32
    _full_width_rate: ClassVar[float]

    @abstractmethod
    def _network(self, size: Size, classes: int) -> nn.Module:
        """An untrained network from a batch of samples to logits."""

    @property
    def takes_events(self) -> bool:
        """Whether a clip's events are all that it needs."""
        return self.modality == "events"

    @property
    def size_(self) -> Size:
        return Size(self.adapted_["frames"], self.adapted_["side"], self.width)

    def notes(self) -> list[str]:
        frames, side, width = self.size_
        if (side, width) == (self._paper_side, 1) and frames in PAPER_FRAMES:
            return []
        return [
            f"Not the paper's size: width {width:g} on {frames} frames of {side}×{side}, where the "
            f"paper has width 1 on 40 or 200 frames of {self._paper_side}×{self._paper_side}."
        ]

    def seconds_per_frame(self, clip: Clip, repeats: int = 3) -> float:
        """The best time from one clip's resized frames to its scores, divided by their number."""
        frames, seconds = self._frames(self._ready([clip])[0]), []
        for _ in range(1 + repeats):
            started = perf_counter()
            self._evidence_of([Windows(self._network_input(frames))])
            seconds.append(perf_counter() - started)
        return min(seconds) / self.size_.frames

    def _adapt(self, clips: Sequence[Clip]) -> dict[str, Any]:
        if not self.takes_events:
            for clip in clips:
                recording_with(clip, self.modality)
        surveyed = [clips[i] for i in evenly_chosen(len(clips), min(len(clips), _CLIPS_SURVEYED))]
        typical = self.frames or np.median(list(parallel_map(self._frames_in, surveyed)))
        frames = self.frames or int(np.clip(typical, 1, PAPER_FRAMES[0]))
        size = Size(frames, self.side or self._usual_side, self.width)
        name, device = self.name, self._device.type
        check_memory(name, self._footprint, size, min(self.batch_size, len(clips)), device)
        if device == "cpu" and self.width > 0.5:
            console.print(
                f"{name} at this width is slow without a GPU. width=0.125 suits a laptop."
            )
        samples = list(parallel_map(lambda clip: self._resized(clip, size), surveyed))
        levels = {"white": white_level(samples), "channels": max(one.shape[3] for one in samples)}
        return {"frames": size.frames, "side": size.side} | levels

    @property
    def _usual_side(self) -> int:
        return max(round(self._paper_side * math.sqrt(self.width)), self._smallest_usual_side)

    def _frames_in(self, clip: Clip) -> int:
        duration_us = sum(chunk.duration_us for chunk in clip.chunks())
        return window_count(duration_us, self.window_us, self.stride_us or self.window_us)

    def _footprint(self, size: Size) -> Footprint:
        shape = size.side, size.side, size.frames, 3 if self.modality == "rgb" else 1
        return Footprint.of(lambda: self._network(size, len(self.classes_)), shape)

    def _resized(self, clip: Clip, size: Size) -> np.ndarray:
        if self.takes_events:
            windows: Any = {"window_us": self.window_us, "stride_us": self.stride_us}
            frames = encode(clip, self.encoder, frames=size.frames, **windows)
        else:
            frames = recording_with(clip, self.modality).frames(self.modality, size.frames)
        return resized(frames, size.side)

    def _frames(self, clip: Clip) -> np.ndarray:
        """A batch of one clip: uint8 `(1, height, width, time, channel)`."""
        sample = self._resized(clip, self.size_)
        return as_bytes(sample, self.adapted_["white"], self.adapted_["channels"])[None]

    def _network_input(self, frames: np.ndarray) -> np.ndarray:
        return frames

    def _windows(self, clip: Clip) -> Windows:
        return Windows(self._network_input(self._frames(clip)))

    def _build(self) -> nn.Module:
        return self._network(self.size_, len(self.classes_))

    def _while_training(self, batch: Tensor) -> AbstractContextManager[None]:
        # Batch norm's usual start, a variance of 1, would outlast the few steps of a small set.
        with mixed_precision(batch.device):
            torch.optim.swa_utils.update_bn([batch], self.network_)
        return super()._while_training(batch)

    def _recipe(self, sample_count: int, data_mark: bytes) -> Recipe:
        # Adam moves a neuron in proportion to its number of inputs, so narrow layers need more.
        rate = self.learning_rate or min(self._full_width_rate / self.width, _HIGHEST_USUAL_RATE)
        recipe = replace(super()._recipe(sample_count, data_mark), learning_rate=rate)
        if self.takes_events:
            return recipe
        return replace(recipe, augmentation=_PictureAugmentation(**vars(recipe.augmentation)))


def as_video(batch: Tensor) -> Tensor:
    """From `(batch, height, width, time, channel)` bytes to 0 to 1 in three channels.

    The result is `(batch, channel, time, height, width)`, with the channels last in memory.
    """
    video = (batch / 255).expand(-1, -1, -1, -1, 3).permute(0, 4, 3, 1, 2)
    return video.contiguous(memory_format=torch.channels_last_3d)


def as_pictures(video: Tensor) -> Tensor:
    """Every frame of a video batch as one batch of pictures."""
    return video.transpose(1, 2).flatten(0, 1)


def channels_last(network: nn.Module) -> None:
    """Lay out the convolutions' weights as the CPU's and the GPU's quickest kernels want them."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for parameter in network.parameters():
        if parameter.ndim in layouts:
            parameter.data = parameter.data.contiguous(memory_format=layouts[parameter.ndim])
