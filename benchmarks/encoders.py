"""Each encoder against dv-processing, tonic and NumPy: python -m benchmarks.encoders [FILE...]

Every peer is handed its own container, built outside the timing, and keeps all its frames.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dv_processing as dv
import numpy as np
import tonic.transforms

import spiking
from benchmarks.event_files import SIZES, moving_ring
from benchmarks.timing import print_header, print_row, race
from spiking.io import as_array, write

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


def dv_store(events: spiking.Events) -> Any:
    with TemporaryDirectory() as folder:
        write(path := Path(folder, "events.aedat4"), events)
        return dv.io.MonoCameraRecording(str(path)).getEventsTimeRange(0, events.end_us)


def accumulator(size: tuple[int, int], decay: Any) -> Any:
    return dv.Accumulator(size, decay, 2e-5, False, 1.0, 255.0, 0.0, 0.0, True)


def dv_frames(make: Callable[[], Any], store: Any) -> list[np.ndarray]:
    canvas, frames = make(), []
    for start in range(store.getLowestTime(), store.getHighestTime() + 1, WINDOW_US):
        canvas.accept(store.sliceTime(start, start + WINDOW_US))
        frames.append(canvas.generateFrame().image)
    return frames


def compare(label: str, events: spiking.Events) -> None:
    size, store, array = events.sensor[:2], dv_store(events), as_array(events)
    columns = events.t, events.x, events.y, events.p, *size
    decay = dv.Accumulator.Decay
    edge_map = partial(dv_frames, lambda: dv.EdgeMapAccumulator(size), store)
    summed = partial(dv_frames, partial(accumulator, size, decay.NONE), store)
    peers: dict[str, dict[str, Callable[[], object]]] = {
        "count": {
            "NumPy": partial(numpy_count, *columns),
            "dv EdgeMapAccumulator": edge_map,
            "dv Accumulator": summed,
            "tonic": partial(tonic.transforms.ToFrame((*size, 2), time_window=WINDOW_US), array),
        },
        "frq": {"NumPy": partial(numpy_frq, *columns), "dv EdgeMapAccumulator": edge_map},
        "sae": {
            "NumPy": partial(numpy_sae, *columns),
            "dv TimeSurface": partial(dv_frames, lambda: dv.TimeSurface(size), store),
        },
        # No peer has this neuron. dv's has the same leak, and does less: it never fires.
        "lif": {
            "dv Accumulator": partial(dv_frames, partial(accumulator, size, decay.LINEAR), store)
        },
        "voxel": {"NumPy": partial(numpy_voxel, *columns)},
    }
    if len(events) < 1e6:  # beyond that they take seconds, and are never the fastest
        peers["sae"]["tonic"] = partial(
            tonic.transforms.ToTimesurface((*size, 2), WINDOW_US, 1e4), array
        )
        peers["voxel"]["tonic"] = partial(tonic.transforms.ToVoxelGrid((*size, 2), BINS), array)
    else:
        del peers["count"]["tonic"]
    for name, rivals in peers.items():
        ours = partial(spiking.encode, events, name, **({"bins": BINS} if name == "voxel" else {}))
        if "NumPy" in rivals:
            np.testing.assert_allclose(ours(), rivals["NumPy"](), atol=0.01)
        times = race({"ours": ours, **rivals}, seconds=0.3)
        print_row(f"`{name}`, {label}", times)
        if name == "count":  # dv's accumulators give one saturating byte a pixel, and not counts
            exact = {who: time for who, time in times.items() if not who.startswith("dv")}
            print_row(f"`{name}`, {label}, among those that give counts", exact)


if __name__ == "__main__":
    print_header()
    for label, settings in SIZES.items():
        compare(label, moving_ring(*settings))
    for file in sys.argv[1:]:
        compare(Path(file).name, spiking.read(file))
