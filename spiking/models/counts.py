"""The input that `snn` and `cnn` share: event counts in steps of a fixed length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from spiking.encoders import encode, evenly_chosen
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.parameters import Count, Range
from spiking.models.streams import Follower
from spiking.models.streams.counted import SlidingCounts
from spiking.models.torch_classifier import TorchClassifier, Windows

_CLIPS_SURVEYED = 200
# A window is at most this many median clips long, so that one outlier cannot coarsen every step.
_LONGEST_WINDOW = 1.5
# The busiest cells are hot pixels and flicker as often as not, so counts stop at this percentile.
_CEILING_PERCENTILE = 99


@dataclass(kw_only=True, eq=False, repr=False)
class CountClassifier(TorchClassifier):
    """A network on `steps` steps of OFF and ON counts, pooled to at most `side` pixels a side.

    By default `step_us` is fixed at `fit` so that the steps span a training clip. A longer clip is
    cut into several such windows, each run from rest, and their scores add up.
    """

    steps: Annotated[int, Range(1, 4096)] = 8
    step_us: Count | None = None
    side: Count = 48

    _uses_graphs = True

    def inputs(self, clip: Clip) -> np.ndarray:
        """The integer counts that the network gets: `(window, time, channel, height, width)`."""
        return self._windows(self._ready([clip])[0]).samples.transpose(0, 3, 4, 1, 2)

    def _adapt(self, clips: Sequence[Clip]) -> dict[str, Any]:
        chosen = evenly_chosen(len(clips), min(len(clips), _CLIPS_SURVEYED))
        surveyed = [self._sensed(clips[index]) for index in chosen]
        durations = [sum(chunk.duration_us for chunk in clip.chunks()) for clip in surveyed]
        window_us = min(max(durations), _LONGEST_WINDOW * float(np.median(durations)))
        step_us = self.step_us or max(math.ceil(window_us / self.steps), 1)
        downsample = math.ceil(max(self.sensor_[:2]) / self.side)
        frames = (encode(c, "count", window_us=step_us, downsample=downsample) for c in surveyed)
        busy = np.concatenate([counts[counts > 0] for counts in frames])
        if not len(busy):
            raise SpikingError("The training clips hold no events. Check them with `spiking info`.")
        ceiling = min(math.ceil(np.percentile(busy, _CEILING_PERCENTILE)), np.iinfo(np.int16).max)
        return {"step_us": step_us, "downsample": downsample, "ceiling": ceiling}

    @property
    def _input_size(self) -> tuple[int, int]:
        """Height and width after pooling."""
        downsample = self.adapted_["downsample"]
        return -(-self.sensor_.height // downsample), -(-self.sensor_.width // downsample)

    def _sensed(self, clip: Clip) -> Clip:
        """The events that are counted."""
        return clip

    def _follower(self) -> Follower:
        return SlidingCounts(self)

    def _windows(self, clip: Clip) -> Windows:
        step_us, downsample = self.adapted_["step_us"], self.adapted_["downsample"]
        counts = encode(self._sensed(clip), "count", window_us=step_us, downsample=downsample)
        return self._windows_of(counts)

    def _windows_of(self, counts: np.ndarray) -> Windows:
        """From `(time, channel, height, width)`, which is capped in place."""
        ceiling = self.adapted_["ceiling"]
        np.minimum(counts, ceiling, out=counts)
        parts = [counts[at : at + self.steps] for at in range(0, len(counts) or 1, self.steps)]
        shape = len(parts), *self._input_size, self.steps, 2
        samples = np.zeros(shape, np.uint8 if ceiling < 256 else np.int16)
        for sample, part in zip(samples, parts, strict=True):
            sample.transpose(2, 3, 0, 1)[tuple(map(slice, part.shape))] = part
        return Windows(samples, [len(part) / self.steps for part in parts])
