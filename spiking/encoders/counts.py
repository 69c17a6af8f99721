"""Events to a network's input: windows of OFF and ON counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spiking.encoders import kernels
from spiking.encoders.frames import NO_NEURONS
from spiking.encoders.lif import LIFState, lif_spikes
from spiking.encoders.windows import check_window_count
from spiking.events import Clip, Events
from spiking.io import as_clip
from spiking.transforms.preprocessing import Preprocessing

MAX_COUNT = 2**15 - 1
# Times this, the square roots of small counts stay apart when they are rounded.
_ROOT_SCALE = 3


class Windows(NamedTuple):
    """A clip as one or more samples of a fixed shape.

    Images are `(window, height, width, time, channel)`, the order in which they are augmented.
    `coverage` is the fraction of each window that the clip fills, and `indices` its place in the
    clip, if some windows are left out.
    """

    samples: np.ndarray
    coverage: Sequence[float] = (1.0,)
    indices: Sequence[int] = (0,)


@dataclass(frozen=True)
class CountEncoder:
    """Turns events into a network's input. A model fixes it at `fit`, as `encoder_`.

    Call it on a clip for integer counts of shape `(window, time, channel, height, width)`.
    Channel 0 is OFF and channel 1 is ON.

    Parameters
    ----------
    preprocessing : Preprocessing
        The sensor size and the filters, which come first.
    step_us : int
        The length of a time step in microseconds.
    steps : int
        The number of steps in a window. A longer clip is cut into several windows, and those
        without events are left out.
    downsample : int
        The side of the squares of pixels that are pooled.
    ceiling : int
        The largest count.
    pad_to : int
        The height and the width are padded with zeros to a multiple of this.
    lif : bool
        Whether the spikes of NeuroIV's per-event LIF neurons are counted instead of the events.
    idle_votes : bool
        Whether one empty window stands for all those without events, with their coverage.
    compress : bool
        Whether a count n then becomes 3√n, rounded, so that faint edges weigh more.
    least_size : (width, height)
        A smaller picture is padded with zeros to this size, as for a pretrained network.

    Examples
    --------
    >>> counts = model.encoder_(clip)  # the same as model.inputs(clip)
    """

    preprocessing: Preprocessing
    step_us: int
    steps: int
    downsample: int = 1
    ceiling: int = MAX_COUNT
    pad_to: int = 1
    lif: bool = False
    idle_votes: bool = False
    compress: bool = False
    least_size: tuple[int, int] = (1, 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        """One step's `(channel, height, width)`."""
        width, height = (
            max(math.ceil(side / (self.downsample * self.pad_to)) * self.pad_to, least)
            for side, least in zip(self.preprocessing.sensor[:2], self.least_size, strict=True)
        )
        return 2, height, width

    def __call__(self, clip: Clip | Any) -> np.ndarray:
        return self.windows(self.preprocessing(as_clip(clip))).samples.transpose(0, 3, 4, 1, 2)

    def windows(self, clip: Clip) -> Windows:
        """The input for a clip that has been through `preprocessing`."""
        window_us, counts = self.steps * self.step_us, np.zeros((self.steps, *self.shape), np.int32)
        samples: dict[int, np.ndarray] = {}
        start_us, end_us, index, lif_state = None, 0, None, None
        for chunk in clip.chunks():
            start_us, end_us = chunk.start_us if start_us is None else start_us, chunk.end_us
            while len(chunk):
                if index != (following := (int(chunk.t[0]) - start_us) // window_us):
                    if index is not None:
                        check_window_count((len(samples) + 2) * self.steps, end_us - start_us)
                        samples[index] = self._sample(counts)
                        counts.fill(0)
                    index = following
                first_us = start_us + following * window_us
                last_us = min(first_us + window_us, end_us)
                lif_state = self.add(chunk.between(first_us, last_us), counts, first_us, lif_state)
                chunk = chunk.between(last_us, end_us)
        samples[index or 0] = self._sample(counts)
        length = -(-(end_us - (start_us or 0)) // self.step_us) / self.steps
        coverage = {at: min(length - at, 1) * (index is not None) for at in samples}
        if self.idle_votes and (idle := length - sum(coverage.values())) > 0.5 / self.steps:
            at = min(set(range(len(samples) + 1)) - {at for at in samples if coverage[at]})
            samples[at], coverage[at] = np.zeros_like(samples[index or 0]), idle
        order = sorted(samples)
        return Windows(
            np.stack([samples[at] for at in order]), [coverage[at] for at in order], order
        )

    def add(
        self, events: Events, counts: np.ndarray, start_us: int, lif_state: LIFState | None = None
    ) -> LIFState | None:
        """Add a preprocessed packet to int32 `(time, *shape)` counts that begin at `start_us`."""
        if not len(events):
            return lif_state
        if self.lif:
            # Rounding depends on where the neurons start, so that must not be where a cut fell.
            from_first = events.between(int(events.t[0]), events.end_us)
            events, lif_state = lif_spikes(from_first, lif_state)
        edges = np.arange(start_us, start_us + (len(counts) + 1) * self.step_us, self.step_us)
        columns = events.t, events.x, events.y, events.p
        pooling = kernels.pooling_factor(self.downsample)
        kernels.add_to_windows(
            kernels.COUNT, *columns, 0, edges[:-1], edges[1:], pooling, *NO_NEURONS, counts
        )
        return lif_state

    def cut(self, counts: np.ndarray) -> Windows:
        """Cut `(time, *shape)` counts into windows of their `levels`."""
        parts = [counts[at : at + self.steps] for at in range(0, len(counts), self.steps)]
        kept = [at for at, part in enumerate(parts) if self.idle_votes or part.any()] or [0]
        samples = np.stack([self._sample(parts[at]) for at in kept])
        return Windows(samples, [len(parts[at]) / self.steps for at in kept], kept)

    def levels(self, counts: ArrayLike) -> np.ndarray:
        """Counts as the network gets them."""
        capped: np.ndarray = np.minimum(counts, self.ceiling)
        if not self.compress:
            return capped
        return np.rint(_ROOT_SCALE * np.sqrt(capped.astype(np.float32))).astype(np.int32)

    def _sample(self, counts: np.ndarray) -> np.ndarray:
        shape = *self.shape[1:], self.steps, 2
        sample = np.zeros(shape, np.uint8 if self.ceiling < 256 else np.int16)
        sample.transpose(2, 3, 0, 1)[: len(counts)] = self.levels(counts)
        return sample
