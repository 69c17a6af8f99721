"""Reading, and file to frames, against the peers: python -m benchmarks.readers [200k|10M|FILE]...

Files come from the page cache. A peer's pipeline is its reader followed by whichever is quicker of
NumPy and, from AEDAT 4, dv-processing's accumulator. faery takes part if it is installed.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aedat
import dv_processing as dv
import evt3
import h5py
import numpy as np
import pandas as pd
import tonic.io
from expelliarmus import Wizard
from spikingjelly.datasets import cifar10_dvs, utils

import spiking
from benchmarks import event_files
from benchmarks.encoders import WINDOW_US, numpy_frq
from benchmarks.timing import print_header, print_row, race
from spiking.io import EventFile, ReadOptions, write

Reader = Callable[[str], Any]
XYTP = np.dtype([(name, np.int64) for name in "xytp"])


def spikingjelly_aedat2(path: str, sensor: Any) -> Any:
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

    slicer.doEveryTimeInterval(pd.Timedelta(microseconds=WINDOW_US), draw)
    for batch in dv_batches(path):
        slicer.accept(batch)
    return frames


def aedat_read(path: str) -> Any:
    return np.concatenate([one["events"] for one in aedat.Decoder(path) if "events" in one])


def evt3_read(path: str) -> Any:
    events = evt3.decode_file(path)
    return {"t": events.timestamp, "x": events.x, "y": events.y, "p": events.polarity}


def h5py_read(path: str) -> Any:
    with h5py.File(path) as file:
        return {name: column[:] for name, column in file["events"].items()}


def peer_readers(kind: str, sensor: Any) -> dict[str, Reader]:
    """Those that read the format correctly: expelliarmus has EVT3's times wrong."""
    peers: dict[str, Reader] = {
        "Aedat2": {"SpikingJelly": partial(spikingjelly_aedat2, sensor=sensor)},
        "Aedat3": {"tonic": tonic_aedat3},
        "Aedat4": {"dv-processing": dv_read, "aedat": aedat_read},
        "Atis": {
            "SpikingJelly": utils.load_ATIS_bin,
            "tonic": partial(tonic.io.read_mnist_file, dtype=XYTP),
        },
        "Dat": {"expelliarmus": Wizard("dat").read},
        "Evt2": {"expelliarmus": Wizard("evt2").read},
        "Evt3": {"evt3": evt3_read},
        "Hdf5": {"h5py": h5py_read},
        "Npz": {"NumPy": lambda path: dict(np.load(path))},
        "Text": {"pandas": pd.read_csv},
    }[kind]
    if kind == "Text" and find_spec("pyarrow"):
        peers["pandas, pyarrow"] = partial(pd.read_csv, engine="pyarrow")
    if kind in ("Aedat4", "Evt2", "Evt3") and find_spec("faery"):
        peers["faery"] = lambda path: (
            import_module("faery").events_stream_from_file(path).to_array()
        )
    return peers


def peer_pipeline(read: Reader, path: str, sensor: Any) -> np.ndarray:
    table = read(path)
    t, x, y = (np.asarray(table[name]) for name in "txy")
    t = t.astype(t.dtype.newbyteorder("="), copy=False)
    return numpy_frq(t, x, y.astype(np.int32, copy=False), None, *sensor[:2])


def compare(path: str, label: str) -> None:
    file = EventFile(path, ReadOptions())
    sensor, kind = file.sensor(), type(file.decoder).__name__
    label = (
        f"{label}, {'CSV' if kind == 'Text' else '.npz' if kind == 'Npz' else file.decoder.name}"
    )
    peers = peer_readers(kind, sensor)
    reading = {name: partial(read, path) for name, read in {"ours": spiking.read, **peers}.items()}
    print_row(f"Read {label}", race(reading, seconds=0.2))
    framing = {name: partial(peer_pipeline, read, path, sensor) for name, read in peers.items()}
    if kind == "Aedat4":
        framing["dv-processing alone"] = partial(dv_pipeline, path, sensor[:2])
    ours = {"ours": lambda: spiking.encode(spiking.Recording(path, sensor[:2]), "frq")}
    print_row(f"Frames from {label}", race(ours | framing, seconds=0.2))


def write_all(folder: Path, events: spiking.Events) -> list[Path]:
    small = spiking.Events(events.t // 2, events.x // 2, events.y // 2, events.p)  # 8 and 23 bits
    encoded = {
        "2.aedat": event_files.aedat2(events),
        "3.aedat": event_files.aedat3(events),
        "a.bin": event_files.atis(small),
        "a.dat": event_files.dat(events),
        "2.raw": event_files.evt2(events),
        "3.raw": event_files.evt3(events),
    }
    for name, data in encoded.items():
        (folder / name).write_bytes(data)
    for name in ("a.aedat4", "a.h5", "a.csv"):
        write(folder / name, events)
    np.savez(folder / "a.npz", t=events.t, x=events.x, y=events.y, p=events.p)
    return sorted(folder.iterdir())


if __name__ == "__main__":
    print_header()
    for given in sys.argv[1:] or ["200k", "10M"]:
        if given not in event_files.SIZES:
            compare(given, Path(given).name)
            continue
        with TemporaryDirectory() as folder:
            for path in write_all(Path(folder), event_files.moving_ring(*event_files.SIZES[given])):
                compare(str(path), given)
