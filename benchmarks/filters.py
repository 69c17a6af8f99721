"""The filters against dv-processing's: `python -m benchmarks.filters [RECORDING...]`.

Each side gets its own container, made outside the timing, and starts from rest in every call.
"""

import sys
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import dv_processing as dv
import numpy as np

import spiking
from benchmarks.timing import print_header, print_row, race
from spiking.transforms import Filters


def moving_ring(count, width, height, duration_us):
    """A ring that circles the view, and a tenth of noise."""
    random = np.random.default_rng(0)
    t = np.sort(random.integers(0, duration_us, count))
    turn, around = t * (2 * np.pi / 1e6), random.uniform(0, 2 * np.pi, count)
    radius = height / 5 + random.normal(0, 1.5, count)
    x = width / 2 + width / 4 * np.cos(turn) + radius * np.cos(around)
    y = height / 2 + height / 4 * np.sin(turn) + radius * np.sin(around)
    is_noise = random.random(count) < 0.1
    x = np.where(is_noise, random.integers(0, width, count), x.clip(0, width - 1).astype(int))
    y = np.where(is_noise, random.integers(0, height, count), y.clip(0, height - 1).astype(int))
    return spiking.Events(t, x, y, random.integers(0, 2, count), width, height)


def as_store(events):
    """dv-processing cannot build a store from arrays, so they go through a file."""
    with TemporaryDirectory() as folder:
        spiking.write(path := Path(folder, "events.aedat4"), events)
        reader, store = dv.io.MonoCameraRecording(str(path)), dv.EventStore()
        while (batch := reader.getNextEventBatch()) is not None:
            store.add(batch)
        return store


def compare(name, events):
    store, size = as_store(events), events.sensor[:2]
    hot = np.random.default_rng(0).integers(0, size, (50, 2))
    mask = np.ones(size[::-1], np.uint8)
    mask[hot[:, 1], hot[:, 0]] = 0
    crop = size[0] // 8, size[1] // 8, size[0] * 3 // 4, size[1] * 3 // 4

    def through(dv_filter):
        dv_filter.accept(store)
        return dv_filter.generateEvents()

    background = timedelta(milliseconds=2)
    cases = {
        "Background, 2 ms": (
            Filters(background_us=2000),
            "BackgroundActivityNoiseFilter",
            lambda: through(dv.noise.BackgroundActivityNoiseFilter(size, background)),
        ),
        "Refractory, 1 ms": (
            Filters(refractory_us=1000),
            "LowPassFilter",
            lambda: through(dv.noise.LowPassFilter(size, 1000)),
        ),
        "50 hot pixels": (
            Filters(hot_pixels=hot),
            "EventMaskFilter",
            lambda: through(dv.EventMaskFilter(mask)),
        ),
        "Crop": (
            Filters(crop=crop),
            "EventRegionFilter",
            lambda: through(dv.EventRegionFilter(crop)),
        ),
        "Downsample by 2": (Filters(binning=2), "scale", lambda: dv.scale(store, 2, 2)),
    }
    for work, (ours, peer_name, peer) in cases.items():
        assert abs(len(ours(events)) - len(peer())) <= len(events) / 1000
        times = race({"ours": lambda ours=ours: ours(events), f"`{peer_name}`": peer}, 0.1)
        print_row(f"{work}; {name}", times)


if __name__ == "__main__":
    print_header()
    compare("200k, 128x128", moving_ring(200_000, 128, 128, 1_300_000))
    compare("4M, 346x260", moving_ring(4_000_000, 346, 260, 1_000_000))
    for path in sys.argv[1:]:
        recording = spiking.read(path)
        compare(f"{len(recording) // 1000}k real, {recording.sensor}", recording)
