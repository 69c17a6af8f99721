"""Other libraries' readers, and their pipelines from a file to frames."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import aedat
import dv_processing as dv
import evt3
import faery
import numpy as np
import tonic.io
from expelliarmus import Wizard
from spikingjelly.datasets import cifar10_dvs, utils

from benchmarks.encoders import WINDOW_US, numpy_frq
from spiking.events import Sensor

Reader = Callable[[str], Any]
XYTP = np.dtype([(name, np.int64) for name in "xytp"])


def spikingjelly_aedat2(path: str, sensor: Sensor) -> Any:
    dvs128 = {"x_mask": 0xFE, "x_shift": 1, "y_mask": 0x7F00, "y_shift": 8, "polarity_mask": 1}
    layout = {**dvs128, "polarity_shift": None} if sensor.width == 128 else {"filter_dvs": True}
    with Path(path).open("rb") as file:
        t, x, y, p = cifar10_dvs._load_events(file, **layout)
    return {"t": t, "x": sensor.width - 1 - x, "y": sensor.height - 1 - y, "p": p}


def tonic_aedat3(path: str) -> Any:
    version, start, _ = tonic.io.read_aedat_header_from_file(path)
    records = tonic.io.get_aer_events_from_file(path, version, start)
    address = records["address"]
    return {
        "t": records["timeStamp"],
        "x": address >> 17,
        "y": address >> 2 & 0x7FFF,
        "p": address >> 1 & 1,
    }


def dv_batches(path: str) -> Any:
    return iter(dv.io.MonoCameraRecording(path).getNextEventBatch, None)


def dv_read(path: str) -> Any:
    records = np.concatenate([batch.numpy() for batch in dv_batches(path)])
    return {"t": records["timestamp"], "x": records["x"], "y": records["y"]}


def dv_pipeline(path: str, size: tuple[int, int]) -> list[np.ndarray]:
    canvas, slicer, frames = dv.EdgeMapAccumulator(size), dv.EventStreamSlicer(), []

    def draw(window: Any) -> None:
        canvas.accept(window)
        frames.append(canvas.generateFrame().image)

    slicer.doEveryTimeInterval(timedelta(microseconds=WINDOW_US), draw)
    for batch in dv_batches(path):
        slicer.accept(batch)
    return frames


def aedat_read(path: str) -> Any:
    return np.concatenate([one["events"] for one in aedat.Decoder(path) if "events" in one])


def evt3_read(path: str) -> Any:
    events = evt3.decode_file(path)
    return {"t": events.timestamp, "x": events.x, "y": events.y, "p": events.polarity}


def faery_read(path: str) -> Any:
    return faery.events_stream_from_file(path).to_array()


def readers_of(kind: str, sensor: Sensor) -> dict[str, Reader]:
    """The peers that read a camera format correctly. expelliarmus misreads EVT 3.0 times."""
    readers: dict[str, dict[str, Reader]] = {
        "aedat2": {"SpikingJelly": partial(spikingjelly_aedat2, sensor=sensor)},
        "aedat3": {"tonic": tonic_aedat3},
        "aedat4": {"dv": dv_read, "aedat": aedat_read, "faery": faery_read},
        "evt2": {"expelliarmus": Wizard("evt2").read, "faery": faery_read},
        "evt3": {"evt3": evt3_read, "faery": faery_read},
        "dat": {"expelliarmus": Wizard("dat").read},
        "atis": {
            "SpikingJelly": utils.load_ATIS_bin,
            "tonic": partial(tonic.io.read_mnist_file, dtype=XYTP),
        },
    }
    return readers.get(kind, {})


def pipeline(read: Reader, path: str, sensor: Sensor) -> np.ndarray:
    table = read(path)
    t, x, y = (np.asarray(table[name]) for name in "txy")
    t = t.astype(t.dtype.newbyteorder("="), copy=False)
    return numpy_frq(t, x, y.astype(np.int32, copy=False), None, *sensor[:2])
