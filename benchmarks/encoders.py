"""Each encoder against dv-processing, tonic and NumPy.

Every peer is handed its own container, built outside the timing, and keeps all its frames.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import dv_processing as dv
import numpy as np
from tonic import transforms

import spiking
from benchmarks.inputs import dv_store, recordings
from benchmarks.table import Figure
from benchmarks.timing import Call, raced
from spiking.encoders import ENCODERS
from spiking.io import as_array

WINDOW_US, BINS = 50_000, 10
LEVELS = np.rint(255 * np.tanh(np.arange(256) / 2)).astype(np.uint8)


def windows(t: np.ndarray) -> list[tuple[int, slice]]:
    starts = np.arange(int(t[0]), int(t[-1]) + 1 + WINDOW_US, WINDOW_US)
    rows = t.searchsorted(starts.astype(t.dtype)).tolist()
    return [(start, slice(*ends)) for start, ends in zip(starts, pairwise(rows), strict=False)]


def numpy_count(t: Any, x: Any, y: Any, p: Any, width: int, height: int) -> np.ndarray:
    cuts = windows(t)
    frames = np.empty((len(cuts), 2 * height * width), np.int32)
    for frame, (_, rows) in zip(frames, cuts, strict=True):
        cells = (p[rows].astype(np.int32) * height + y[rows]) * width + x[rows]
        frame[:] = np.bincount(cells, minlength=len(frame))
    return frames.reshape(-1, 2, height, width)


def numpy_frq(t: Any, x: Any, y: Any, p: Any, width: int, height: int) -> np.ndarray:
    cuts = windows(t)
    frames = np.empty((len(cuts), height * width), np.uint8)
    for frame, (_, rows) in zip(frames, cuts, strict=True):
        counts = np.bincount(y[rows] * width + x[rows], minlength=len(frame))
        LEVELS.take(counts, mode="clip", out=frame)
    return frames.reshape(-1, 1, height, width)


def numpy_sae(t: Any, x: Any, y: Any, p: Any, width: int, height: int) -> np.ndarray:
    cuts = windows(t)
    frames = np.zeros((len(cuts), height * width), np.uint8)
    for frame, (start, rows) in zip(frames, cuts, strict=True):
        frame[y[rows] * width + x[rows]] = (t[rows] - start) * 255 // WINDOW_US
    return frames.reshape(-1, 1, height, width)


def numpy_voxel(t: Any, x: Any, y: Any, p: Any, width: int, height: int) -> np.ndarray:
    area, place = width * height, (t - t[0]) * ((BINS - 1) / (t[-1] - t[0]))
    plane, sign = place.astype(np.int32), 2 * p - 1
    cells, later = plane * area + y * width + x, (place - plane) * sign
    grid = np.bincount(cells, sign - later, BINS * area)
    grid[area:] += np.bincount(cells, later, BINS * area)[:-area]
    return grid.astype(np.float32).reshape(BINS, 1, height, width)


def accumulator(size: tuple[int, int], decay: Any) -> Any:
    return dv.Accumulator(size, decay, 2e-5, False, 1.0, 255.0, 0.0, 0.0, True)


def dv_frames(make: Callable[[], Any], store: Any) -> list[np.ndarray]:
    canvas, frames = make(), []
    for start in range(store.getLowestTime(), store.getHighestTime() + 1, WINDOW_US):
        canvas.accept(store.sliceTime(start, start + WINDOW_US))
        frames.append(canvas.generateFrame().image)
    return frames


def peers_of(name: str, events: spiking.Events) -> dict[str, Call]:
    size, store, array = events.sensor[:2], dv_store(events), as_array(events)
    columns = events.t, events.x, events.y, events.p, *size
    decay = dv.Accumulator.Decay
    edge_map = partial(dv_frames, partial(dv.EdgeMapAccumulator, size), store)
    peers: dict[str, dict[str, Call]] = {
        "count": {
            "NumPy": partial(numpy_count, *columns),
            "tonic": partial(transforms.ToFrame((*size, 2), time_window=WINDOW_US), array),
            "dv edge map": edge_map,
            "dv accumulator": partial(dv_frames, partial(accumulator, size, decay.NONE), store),
        },
        "frq": {"NumPy": partial(numpy_frq, *columns), "dv edge map": edge_map},
        "sae": {
            "NumPy": partial(numpy_sae, *columns),
            "tonic": partial(transforms.ToTimesurface((*size, 2), WINDOW_US, 1e4), array),
            "dv time surface": partial(dv_frames, partial(dv.TimeSurface, size), store),
        },
        # No peer has this neuron. dv's has the same leak, and does less: it never fires.
        "lif": {
            "dv accumulator": partial(dv_frames, partial(accumulator, size, decay.LINEAR), store)
        },
        "voxel": {
            "NumPy": partial(numpy_voxel, *columns),
            "tonic": partial(transforms.ToVoxelGrid((*size, 2), BINS), array),
        },
    }
    return peers[name]


def encoding(name: str, data: Path | None) -> Iterator[Figure]:
    for size, events in recordings(data):
        ours = partial(spiking.encode, events, name, bins=BINS if name == "voxel" else None)
        peers = peers_of(name, events)
        if "NumPy" in peers:
            np.testing.assert_allclose(ours(), peers["NumPy"](), atol=0.01)
        yield (figure := raced("`encode`", size, ours, peers))
        if name == "count":  # dv gives one saturating byte a pixel
            exact = {who: time for who, time in figure.times.items() if not who.startswith("dv")}
            yield Figure("the same, among peers that give counts", size, exact)


FEATURES = {name: partial(encoding, name) for name in ENCODERS}
