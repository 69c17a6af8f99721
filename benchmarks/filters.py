"""The filters against dv-processing's, and the transforms that have no peer.

Each side gets its own container, made outside the timing, and starts from rest in every call.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import dv_processing as dv
import numpy as np

from benchmarks.inputs import SEED, dv_store, recordings
from benchmarks.table import Figure
from benchmarks.timing import raced
from spiking.events import Events, Sensor
from spiking.transforms import Filters, find_hot_pixels
from spiking.transforms.mapping import SensorMap
from spiking.transforms.refresh import remove_refresh

WORK = {
    "hot_pixels": "50 of them",
    "crop": "to the middle three quarters",
    "refractory_us": "1 ms",
    "background_us": "2 ms",
    "binning": "by 2",
}


def dv_filter(make: Callable[..., Any], *settings: object) -> Callable[[Any], Any]:
    def run(store: Any) -> Any:
        dv_filter = make(*settings)
        dv_filter.accept(store)
        return dv_filter.generateEvents()

    return run


def setting_and_peer(name: str, width: int, height: int) -> tuple[Any, Callable[[Any], Any]]:
    size, crop = (width, height), (width // 8, height // 8, width * 3 // 4, height * 3 // 4)
    hot = np.random.default_rng(SEED).integers(0, size, (50, 2))
    mask = np.ones((height, width), np.uint8)
    mask[hot[:, 1], hot[:, 0]] = 0
    background = dv_filter(dv.noise.BackgroundActivityNoiseFilter, size, timedelta(milliseconds=2))
    return {
        "hot_pixels": (hot, dv_filter(dv.EventMaskFilter, mask)),
        "crop": (crop, dv_filter(dv.EventRegionFilter, crop)),
        "refractory_us": (1000, dv_filter(dv.noise.LowPassFilter, size, 1000)),
        "background_us": (2000, background),
        "binning": (2, lambda store: dv.scale(store, 2, 2)),
    }[name]


def filtering(name: str, data: Path | None) -> Iterator[Figure]:
    for size, events in recordings(data):
        setting, dv_filter = setting_and_peer(name, events.width, events.height)
        ours, peer = (
            partial(Filters(**{name: setting}), events),
            partial(dv_filter, dv_store(events)),
        )
        assert abs(len(ours()) - len(peer())) <= len(events) / 100
        yield raced(WORK[name], size, ours, {"dv": peer})


def mapping(data: Path | None) -> Iterator[Figure]:
    for size, events in recordings(data):
        ours = partial(SensorMap(Sensor(34, 34), "stretch"), events)
        peer = partial(dv.scale, dv_store(events), events.width / 34, events.height / 34)
        yield raced("`SensorMap` to 34x34", size, ours, {"dv": peer})


def without_peer(
    work: str, call: Callable[[Events], object], data: Path | None
) -> Iterator[Figure]:
    return (raced(work, size, partial(call, events), {}) for size, events in recordings(data))


FEATURES = {
    **{name: partial(filtering, name) for name in WORK},
    "mapping": mapping,
    "finding-hot": partial(
        without_peer, "`find_hot_pixels`", lambda events: find_hot_pixels([events])
    ),
    "refresh": partial(without_peer, "`remove_refresh`", remove_refresh),
}
