"""Events to frames, chunk by chunk."""

from collections.abc import Callable, Iterator
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from spiking.encoders import kernels
from spiking.encoders.lif import LEAK_PER_MS, THRESHOLD, lif_spikes
from spiking.encoders.windows import (
    bin_edges,
    check_window_count,
    evenly_chosen,
    whole_number,
    window_count,
)
from spiking.errors import SpikingError, unknown
from spiking.events import Clip, Events, Sensor
from spiking.io import ReadOptions, as_clip

WINDOW_US = 50_000
MAX_OUTPUT_BYTES = 2**34


class Encoding(NamedTuple):
    channels: int
    dtype: np.dtype
    add: Callable[..., None]


ENCODERS = {
    "count": Encoding(2, np.dtype(np.int32), kernels.add_counts),
    "frq": Encoding(1, np.dtype(np.uint8), kernels.add_frequency),
    "sae": Encoding(1, np.dtype(np.uint8), kernels.add_latest_times),
    "lif": Encoding(1, np.dtype(np.uint8), kernels.add_frequency),
    "voxel": Encoding(1, np.dtype(np.float32), kernels.add_voxels),
}


def encode(
    clip: Clip | Any,
    name: str,
    *,
    size: tuple[int, int] | None = None,
    window_us: int | None = None,
    bins: int | None = None,
    stride_us: int | None = None,
    frames: int | None = None,
    downsample: int = 1,
    threshold: float = THRESHOLD,
    leak_per_ms: float = LEAK_PER_MS,
) -> np.ndarray:
    """A clip as `(time, channel, height, width)` frames, read chunk by chunk.

    `name` is "count" (int32; OFF, ON), "frq", "sae", "lif" (uint8) or "voxel" (float32).
    Time is cut into windows of `window_us`, 50 ms by default, one every `stride_us`, or else into
    `bins` equal parts. `frames` keeps only that many of the windows, evenly chosen. `downsample`
    pools squares of that many pixels a side. `threshold` and `leak_per_ms` are for "lif".

    The clip may be anything that `as_clip` takes. `size` is for one that has none of its own.
    """
    if name not in ENCODERS:
        raise unknown("encoder", name, ENCODERS)
    if bins is not None and (window_us, stride_us, frames) != (None, None, None):
        raise SpikingError("bins sets the windows: leave out window_us, stride_us and frames.")
    if name == "voxel" and (stride_us, frames) != (None, None):
        raise SpikingError("A voxel grid takes bins or window_us, but not stride_us or frames.")
    window_us = WINDOW_US if window_us is None else whole_number("window_us", window_us)
    stride_us = window_us if stride_us is None else whole_number("stride_us", stride_us)
    downsample = whole_number("downsample", downsample)
    encoding, pooling = ENCODERS[name], kernels.pooling_factor(downsample)

    # Plain windows can be laid as the chunks come. Any others depend on where the clip ends.
    grows = bins is None and frames is None and stride_us == window_us and name != "voxel"
    chunks, (width, height), start_us, end_us = _opened(clip, size, find_end=not grows)
    shape = encoding.channels, -(-height // downsample), -(-width // downsample)
    duration_us = end_us - start_us
    total = window_count(duration_us, window_us, stride_us)
    if bins is not None:
        count = whole_number("bins", bins)
    else:
        count = total if frames is None else whole_number("frames", frames)
    _check_size(count, shape, encoding, duration_us)
    output = np.zeros((count, *shape), encoding.dtype)

    if name == "voxel":
        planes_per_us = 1 / window_us if bins is None else (count - 1) / max(duration_us - 1, 1)
        for chunk in chunks:
            encoding.add(
                chunk.t, chunk.x, chunk.y, chunk.p, start_us, planes_per_us, pooling, output
            )
        return output
    if bins is not None:
        edges = bin_edges(start_us, end_us, count)
        starts, ends = edges[:-1], edges[1:]
    elif not grows:
        chosen = np.arange(count) if frames is None else evenly_chosen(total, count)
        starts = start_us + chosen * stride_us
        ends = starts + window_us

    state = None
    for chunk in chunks:
        if name == "lif":
            chunk, state = lif_spikes(chunk, state, threshold, leak_per_ms)
        if grows:
            first = (chunk.start_us - start_us) // window_us
            last = -(-(chunk.end_us - start_us) // window_us)
            if last > len(output):
                _check_size(last, shape, encoding, chunk.end_us - start_us)
                output.resize((last, *shape), refcheck=False)
            edges = np.arange(
                start_us + first * window_us, start_us + (last + 1) * window_us, window_us
            )
            windows = edges[:-1], edges[1:]
        else:
            first = int(ends.searchsorted(chunk.start_us, "right"))
            last = int(starts.searchsorted(chunk.end_us))
            windows = starts[first:last], ends[first:last]
        encoding.add(chunk.t, chunk.x, chunk.y, chunk.p, *windows, pooling, output[first:last])
    return output


class Encoder:
    """`encode` with fixed settings, as a step of a tonic or torchvision pipeline.

    `size` may be a tonic `sensor_size`, whose third number is left out.
    """

    def __init__(self, name: str, *, size: tuple[int, ...] | None = None, **settings: Any) -> None:
        self.name, self.settings = name, {"size": size and tuple(size[:2]), **settings}
        self(Events([], [], [], []))  # so that a wrong setting shows here, and not in a worker

    def __call__(self, clip: Clip | Any) -> np.ndarray:
        return encode(clip, self.name, **self.settings)

    def __repr__(self) -> str:
        return f"Encoder({self.name!r}, **{self.settings})"


def _opened(
    clip: Any, size: tuple[int, int] | None, find_end: bool
) -> tuple[Iterator[Events], tuple[int, int], int, int]:
    """The chunks, their size, and their span, which without `find_end` may stop short."""
    if type(clip) is Events and size is None:
        return clip.chunks(), clip.sensor[:2], clip.start_us, clip.end_us
    clip = as_clip(clip)
    chunks = clip.chunks()
    first, second = next(chunks), next(chunks, None)
    end_us = (first if second is None else second).end_us
    if second is not None and find_end:
        span = getattr(clip, "span", None)
        end_us = span[1] if span else max(chunk.end_us for chunk in clip.chunks())
    opening = [first] if second is None else [first, second]
    # The kernels check no bounds, so a chunk from a larger sensor must not reach them.
    sensor = first.sensor if size is None else Sensor(*ReadOptions(size).size)  # type: ignore[misc]
    sized = (chunk.on_sensor(sensor) for chunk in chain(opening, chunks))
    return sized, sensor[:2], first.start_us, end_us


def _check_size(count: int, shape: tuple[int, ...], encoding: Encoding, duration_us: int) -> None:
    check_window_count(count, duration_us)
    size = count * prod(shape) * encoding.dtype.itemsize
    if size > MAX_OUTPUT_BYTES:
        raise SpikingError(
            f"{duration_us / 1e6:,.6g} s would make {count:,} frames of {size / 2**30:,.0f} GiB in "
            f"all; the limit is {MAX_OUTPUT_BYTES >> 30} GiB. Check the times and their unit, or "
            "use longer windows, frames= or downsample=."
        )
