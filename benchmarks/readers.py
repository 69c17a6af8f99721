"""Reading each camera format from the page cache: to events, to frames, and with `spiking info`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import spiking
from benchmarks import event_files
from benchmarks.inputs import RINGS, new_folder, ring
from benchmarks.peer_readers import dv_pipeline, pipeline, readers_of
from benchmarks.table import Figure, Size
from benchmarks.timing import Call, commanded, raced
from spiking import Events

Save = Callable[[Path, Events], object]


class Format(NamedTuple):
    """`real` names a camera's file in the data folder."""

    suffix: str
    save: Save
    real: str | None = None


def encoded(as_bytes: Callable[[Events], bytes]) -> Save:
    return lambda path, events: path.write_bytes(as_bytes(events))


FORMATS = {
    "aedat2": Format(".aedat", spiking.write, "davis240c_imu.aedat"),
    "aedat3": Format(".aedat", encoded(event_files.aedat3)),
    "aedat4": Format(".aedat4", spiking.write, "davis346_frames_imu.aedat4"),
    "evt2": Format(".raw", encoded(event_files.evt2), "gen3_evt2.raw"),
    "evt21": Format(".raw", encoded(event_files.evt21)),
    "evt3": Format(".raw", encoded(event_files.evt3), "gen41_evt3.raw"),
    "dat": Format(".dat", encoded(event_files.dat), "ncars.dat"),
    "atis": Format(".bin", encoded(event_files.atis), "ncaltech101.bin"),
}


def files(kind: str, data: Path | None) -> Iterator[tuple[Size, Path]]:
    suffix, save, real = FORMATS[kind]
    path = new_folder() / f"events{suffix}"
    for size in RINGS:
        save(path, ring(size))
        assert spiking.read(path, ring(size).sensor[:2]) == ring(size)
        yield size, path
        path.unlink()
    if data and real:
        yield "real", data / "formats" / real


def against_peers(kind: str, size: Size, path: str) -> Iterator[Figure]:
    sensor = spiking.Recording(path).sensor
    readers = readers_of(kind, sensor)
    reading = {name: partial(read, path) for name, read in readers.items()}
    yield raced("`read`", size, partial(spiking.read, path), reading)
    framing: dict[str, Call] = {
        name: partial(pipeline, read, path, sensor) for name, read in readers.items()
    }
    if kind == "aedat4":
        framing["dv, with its edge map"] = partial(dv_pipeline, path, sensor[:2])

    def frames() -> np.ndarray:
        return spiking.encode(spiking.Recording(path, sensor[:2]), "frq")

    yield raced("to frames", size, frames, framing)


def reading(kind: str, data: Path | None) -> Iterator[Figure]:
    for size, path in files(kind, data):
        yield from against_peers(kind, size, str(path))
        if kind == "aedat4":  # its start-up is nearly all, whatever the format
            yield commanded("`spiking info`", size, "info", path)


FEATURES = {kind: partial(reading, kind) for kind in FORMATS}
