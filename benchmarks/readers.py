"""Each format from the page cache: to events, to frames, and through `spiking info`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import hdf5plugin
import numpy as np
from scipy.io import savemat

import spiking
from benchmarks import event_files
from benchmarks.inputs import RINGS, new_folder, ring
from benchmarks.peer_readers import dv_pipeline, pipeline, readers_of
from benchmarks.table import Figure, Size
from benchmarks.timing import Call, commanded, raced
from spiking import Events

Save = Callable[[Path, Events], object]
STORED_TYPES = {"t": "<i8", "x": "<u2", "y": "<u2", "p": "u1"}


class Format(NamedTuple):
    """`savers` has a way to write each layout of it, and `real` is a file in the data folder."""

    suffix: str
    savers: dict[str, Save]
    real: str | None = None


def columns(events: Events, **types: str) -> dict[str, Any]:
    return {name: getattr(events, name).astype(as_) for name, as_ in (STORED_TYPES | types).items()}


def encoded(as_bytes: Callable[[Events], bytes]) -> dict[str, Save]:
    return {"": lambda path, events: path.write_bytes(as_bytes(events))}


def save_hdf5(path: Path, arrays: dict[str, Any], **settings: Any) -> None:
    with h5py.File(path, "w") as file:
        for name, column in arrays.items():
            file.create_dataset(f"events/{name}", data=column, **settings)


def save_dsec(path: Path, events: Events) -> None:
    save_hdf5(path, columns(events, t="<u4"), **hdf5plugin.Blosc("zstd", 1))


def save_records(path: Path, events: Events) -> None:
    np.save(path, np.rec.fromarrays(columns(events).values(), names="t,x,y,p"))


FORMATS = {
    "aedat2": Format(".aedat", {"": spiking.write}, "davis240c_imu.aedat"),
    "aedat3": Format(".aedat", encoded(event_files.aedat3)),
    "aedat4": Format(".aedat4", {"": spiking.write}, "davis346_frames_imu.aedat4"),
    "evt2": Format(".raw", encoded(event_files.evt2), "gen3_evt2.raw"),
    "evt3": Format(".raw", encoded(event_files.evt3), "gen41_evt3.raw"),
    "dat": Format(".dat", encoded(event_files.dat), "ncars.dat"),
    "atis": Format(".bin", encoded(event_files.atis), "ncaltech101.bin"),
    "text": Format(".csv", {"": spiking.write}),
    "npy": Format(".npy", {"": save_records}),
    "npz": Format(
        ".npz",
        {
            "": lambda path, events: np.savez(path, **columns(events)),
            ", compressed": lambda path, events: np.savez_compressed(path, **columns(events)),
        },
    ),
    "hdf5": Format(
        ".h5",
        {
            "": spiking.write,
            ", contiguous": lambda path, events: save_hdf5(path, columns(events)),
            ", Blosc as in DSEC": save_dsec,
        },
    ),
    "mat": Format(".mat", {"": lambda path, events: savemat(path, columns(events))}),
}


def files(kind: str, layout: str, data: Path | None) -> Iterator[tuple[Size, Path]]:
    suffix, savers, real = FORMATS[kind]
    path = new_folder() / f"events{suffix}"
    for size in RINGS:
        savers[layout](path, ring(size))
        assert spiking.read(path, ring(size).sensor[:2]) == ring(size)
        yield size, path
        path.unlink()
    if data and real:
        yield "real", data / "formats" / real


def against_peers(kind: str, layout: str, size: Size, path: str) -> Iterator[Figure]:
    sensor = spiking.Recording(path).sensor
    readers = readers_of(kind, sensor)
    reading = {name: partial(read, path) for name, read in readers.items()}
    yield raced(f"`read`{layout}", size, partial(spiking.read, path), reading)
    framing: dict[str, Call] = {
        name: partial(pipeline, read, path, sensor) for name, read in readers.items()
    }
    if kind == "aedat4":
        framing["dv, with its edge map"] = partial(dv_pipeline, path, sensor[:2])

    def frames() -> np.ndarray:
        return spiking.encode(spiking.Recording(path, sensor[:2]), "frq")

    yield raced(f"to frames{layout}", size, frames, framing)


def reading(kind: str, data: Path | None) -> Iterator[Figure]:
    for layout in FORMATS[kind].savers:
        for size, path in files(kind, layout, data):
            yield from against_peers(kind, layout, size, str(path))
            if not layout:
                yield commanded("`spiking info`", size, "info", path)


FEATURES = {kind: partial(reading, kind) for kind in FORMATS}
