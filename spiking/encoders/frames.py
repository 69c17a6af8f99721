"""Frame encoders, which read a clip chunk by chunk."""

from collections.abc import Iterator
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from spiking.encoders import kernels
from spiking.encoders.lif import LEAK_PER_MS, THRESHOLD, LIFState, lif_spikes, neuron_constants
from spiking.encoders.tonic_compose import encode_empty_clips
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
from spiking.utils.parallel import FEW_THREADS, core_count, parallel_map

WINDOW_US = 50_000
MAX_OUTPUT_BYTES = 2**34
# Threads pay off above this many events. Zeroing this many output bytes costs as much as one event.
_THREADED_EVENTS, _BYTES_PER_EVENT = 2**20, 16
_SMALL_BYTES, _RESERVED_BYTES = 2**22, 2**30
NO_NEURONS = (0, 0.0, 0.0), np.zeros((0, 0))


class Encoding(NamedTuple):
    channels: int
    dtype: np.dtype
    kind: int | None


ENCODERS = {
    "count": Encoding(2, np.dtype(np.int32), kernels.COUNT),
    "frq": Encoding(1, np.dtype(np.uint8), kernels.FREQUENCY),
    "sae": Encoding(1, np.dtype(np.uint8), kernels.LATEST_TIME),
    "lif": Encoding(1, np.dtype(np.uint8), kernels.LIF),
    "voxel": Encoding(1, np.dtype(np.float32), None),
}


def encode(
    clip: Clip | Any,
    name: str,
    *,
    window_us: int | None = None,
    bins: int | None = None,
    stride_us: int | None = None,
    frames: int | None = None,
    downsample: int = 1,
    size: tuple[int, int] | None = None,
    threshold: float = THRESHOLD,
    leak_per_ms: float = LEAK_PER_MS,
) -> np.ndarray:
    """Encode a clip as frames. Only the frames have to fit in memory.

    Parameters
    ----------
    clip : Recording, Events, or anything that `spiking.io.as_clip` accepts
    name : {"count", "frq", "sae", "lif", "voxel"}
        Event counts (int32; channels OFF and ON); event frequency, surface of active events or
        LIF spike frequency (uint8); or a voxel grid (float32).
    window_us : int, default 50,000
        Window length in microseconds. The last, partial window is kept.
    bins : int, optional
        Divide the clip into this many equal windows, instead of `window_us`.
    stride_us : int, default `window_us`
        Microseconds between the starts of windows.
    frames : int, optional
        Keep only this many evenly spaced windows.
    downsample : int, default 1
        Side of the squares of pixels that are pooled into one.
    size : (width, height), optional
        The sensor size, for a clip that declares none.
    threshold, leak_per_ms : float
        The neuron parameters of "lif".

    Returns
    -------
    ndarray of shape (time, channel, height, width)

    Examples
    --------
    >>> encode(Events([0, 10], [0, 2], [0, 1], [0, 1], 3, 2), "count", bins=4).shape
    (4, 2, 2, 3)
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
    (channels, dtype, kind), pooling = ENCODERS[name], kernels.pooling_factor(downsample)

    # Contiguous windows can be appended as chunks arrive. All others need the clip's end first.
    contiguous = frames is None and stride_us == window_us
    grows = contiguous and bins is None and kind is not None
    chunks, (width, height, _), start_us, end_us = _open_chunks(clip, size, find_end=not grows)
    duration_us = end_us - start_us
    count = total = window_count(duration_us, window_us, stride_us)
    if bins is not None or frames is not None:
        count = whole_number("frames", frames) if bins is None else whole_number("bins", bins)
    shape = channels, -(-height // downsample), -(-width // downsample)
    _check_size(count, prod(shape) * dtype.itemsize, duration_us)
    output = np.zeros((count, *shape), dtype)

    if kind is None:
        per_us = 1 / window_us if bins is None else (count - 1) / max(duration_us - 1, 1)
        for chunk in chunks:
            kernels.add_voxels(
                chunk.t, chunk.x, chunk.y, chunk.p, start_us, per_us, pooling, output
            )
        return output
    neurons = NO_NEURONS
    if kind == kernels.LIF and contiguous:
        neurons = neuron_constants(start_us, threshold, leak_per_ms), np.zeros((height, width))
    elif kind == kernels.LIF:
        chunks, kind = _spike_chunks(chunks, threshold, leak_per_ms), kernels.FREQUENCY
    if bins is not None:
        edges = bin_edges(start_us, end_us, count)
        starts, ends = edges[:-1], edges[1:]
    elif not grows:
        chosen = np.arange(count) if frames is None else evenly_chosen(total, count)
        starts = start_us + chosen * stride_us
        ends = starts + window_us

    for chunk in chunks:
        if grows:
            first = (chunk.start_us - start_us) // window_us
            count = last = -(-(chunk.end_us - start_us) // window_us)
            if last > len(output):
                output = _grow(output, last, chunk.end_us - start_us)
            edges = np.arange(
                start_us + first * window_us, start_us + (last + 1) * window_us, window_us
            )
            windows = edges[:-1], edges[1:]
        else:
            first = int(ends.searchsorted(chunk.start_us, "right"))
            last = int(starts.searchsorted(chunk.end_us))
            windows = starts[first:last], ends[first:last]
        _accumulate(kind, chunk, *windows, pooling, neurons, output[first:last])
    if len(output) > count:
        output.resize((count, *shape), refcheck=False)
    return output


class Encoder:
    """`encode` with fixed settings, as a transform for tonic or torchvision.

    Parameters
    ----------
    name : str
        The encoder, as in `encode`.
    size : (width, height), optional
        The sensor size. A tonic `sensor_size` works too; its third number is ignored.
    **settings
        The other keyword arguments of `encode`.
    """

    def __init__(self, name: str, *, size: tuple[int, ...] | None = None, **settings: Any) -> None:
        self.name = name
        self.settings: dict[str, Any] = {"size": size and tuple(size[:2]), **settings}
        self(Events([], [], [], []))  # report a bad setting now, not in a loader process
        encode_empty_clips(Encoder)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        encode_empty_clips(Encoder)  # a spawned loader process has imported tonic afresh

    def __call__(self, clip: Clip | Any) -> np.ndarray:
        return encode(clip, self.name, **self.settings)

    def __repr__(self) -> str:
        return f"Encoder({self.name!r}, **{self.settings})"


def _open_chunks(
    clip: Any, size: tuple[int, int] | None, find_end: bool
) -> tuple[Iterator[Events], Sensor, int, int]:
    """The chunks, sensor and span. Unless `find_end`, the span covers only the first two chunks."""
    if type(clip) is Events and size is None:
        return clip.chunks(), clip.sensor, clip.start_us, clip.end_us
    clip, size = as_clip(clip), size and ReadOptions(size).size
    chunks = clip.chunks()
    first, second = next(chunks), next(chunks, None)
    end_us = (first if second is None else second).end_us
    if second is not None and find_end:
        span = getattr(clip, "span", None)
        end_us = span[1] if span else max(chunk.end_us for chunk in clip.chunks())
    peeked = [first] if second is None else [first, second]
    # The kernels check no bounds, so a chunk from a larger sensor must not reach them.
    sensor = Sensor(*size) if size else first.sensor
    sized = (chunk.on_sensor(sensor) for chunk in chain(peeked, chunks))
    return sized, sensor, first.start_us, end_us


def _spike_chunks(chunks: Iterator[Events], threshold: float, leak: float) -> Iterator[Events]:
    state: LIFState | None = None
    for chunk in chunks:
        spikes, state = lif_spikes(chunk, state, threshold, leak)
        yield spikes


def _accumulate(
    kind: int,
    chunk: Events,
    starts: np.ndarray,
    ends: np.ndarray,
    pooling: int,
    neurons: tuple[kernels.Neuron, np.ndarray],
    frames: np.ndarray,
) -> None:
    """Add a chunk to its frames, in parallel over windows unless LIF state links them."""
    events = kind, chunk.t, chunk.x, chunk.y, chunk.p, chunk.start_us
    if len(chunk.t) + frames.nbytes // _BYTES_PER_EVENT < _THREADED_EVENTS or kind == kernels.LIF:
        kernels.add_to_windows(*events, starts, ends, pooling, *neurons, frames)
        return

    def add_part(part: slice) -> None:
        kernels.add_to_windows(*events, starts[part], ends[part], pooling, *neurons, frames[part])

    step = -(-len(starts) // (4 * min(core_count(), FEW_THREADS))) or 1
    parts = [slice(start, start + step) for start in range(0, len(starts), step)]
    list(parallel_map(add_part, parts, FEW_THREADS))


def _grow(output: np.ndarray, count: int, duration_us: int) -> np.ndarray:
    """Grow to at least `count` frames. Untouched zero pages take no physical memory."""
    shape = output.shape[1:]
    frame_bytes = prod(shape) * output.itemsize
    _check_size(count, frame_bytes, duration_us)
    if output.nbytes > _RESERVED_BYTES // 4 and count < 2 * len(output):
        output.resize((count, *shape), refcheck=False)  # in place, so never held twice
        return output
    is_small = count * frame_bytes < _SMALL_BYTES
    capacity = 2 * count if is_small else max(count, _RESERVED_BYTES // frame_bytes)
    larger = np.zeros((capacity, *shape), output.dtype)
    larger[: len(output)] = output
    return larger


def _check_size(count: int, frame_bytes: int, duration_us: int) -> None:
    check_window_count(count, duration_us)
    if count * frame_bytes > MAX_OUTPUT_BYTES:
        raise SpikingError(
            f"{duration_us / 1e6:,.6g} s would make {count:,} frames of "
            f"{count * frame_bytes / 2**30:,.0f} GiB in all; the limit is {MAX_OUTPUT_BYTES >> 30} "
            "GiB. Check the times and their unit, or use longer windows, frames= or downsample=."
        )
