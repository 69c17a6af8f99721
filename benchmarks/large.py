"""Inputs that do not fit in memory or are many. It needs 6 GB in the temporary folder."""

import resource
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import spiking
from benchmarks import event_files
from benchmarks.inputs import SEED, empty_cache, new_folder, ring
from benchmarks.table import Figure, Size
from benchmarks.timing import once, raced, single
from spiking.data import cached

# The longest is 240 million events, and 1.9 GB as AEDAT 2.0.
SECONDS: dict[Size, int] = {"small": 1, "usual": 6, "tenfold": 60}
EVENTS_PER_SECOND = 4_000_000
FILES: dict[Size, int] = {"usual": 7_000, "tenfold": 70_000}


def write_long(path: Path, seconds: int) -> None:
    second = event_files.aedat2(event_files.moving_ring(EVENTS_PER_SECOND, 346, 260, 1, SEED))
    records = np.frombuffer(second[-8 * EVENTS_PER_SECOND :], ">u4").reshape(-1, 2).copy()
    with path.open("wb") as file:
        file.write(second[: -8 * EVENTS_PER_SECOND])
        for _ in range(seconds):
            file.write(records.data)
            records[:, 1] += 1_000_000


def through_cache(recording: spiking.Recording, seconds: int) -> None:
    """Up to 1.7 GB of frames, in a process that may allocate 1 GB."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, limits[1]))
    with empty_cache():
        frames = cached(recording.clips(100_000), "counts", spiking.Encoder("count", bins=4))
    assert sum(int(one.sum()) for one in frames) == seconds * EVENTS_PER_SECOND
    resource.setrlimit(resource.RLIMIT_DATA, limits)


def long_recording(_: Path | None) -> Iterator[Figure]:
    for size, seconds in SECONDS.items():
        folder = new_folder()
        write_long(folder / "long.aedat", seconds)
        recording = spiking.Recording(folder / "long.aedat")
        encodings = {
            "`count` frames": partial(spiking.encode, recording, "count"),
            "200 chosen `lif` frames": partial(spiking.encode, recording, "lif", frames=200),
        }
        for work, encode in encodings.items():
            encode()
            yield single(work, size, encode)
        spiking.write(copy := folder / "copy.h5", ring("small"))  # loads the library
        yield single("to HDF5", size, partial(spiking.write, copy, recording))
        copy.unlink()
        cache_seconds = once(partial(through_cache, recording, seconds))[0]
        yield Figure("clips through the cache, within 1 GB", size, {"ours": cache_seconds})
        shutil.rmtree(folder)


def many_files(_: Path | None) -> Iterator[Figure]:
    clip, folder = event_files.atis(event_files.moving_ring(800, 34, 34, 0.3, SEED)), new_folder()
    written = 0
    for size, count in FILES.items():
        for number in range(written, count):
            path = folder / f"{'Train' if number % 7 else 'Test'}/{number % 10}/{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(clip)
        if not written:
            spiking.read(path)  # loads the kernels
        written = count
        yield raced("`dataset`", size, partial(spiking.dataset, folder), {})
        first = spiking.dataset(folder).recordings[0]
        yield single("finding their sensor's size", size, partial(getattr, first, "sensor"))


FEATURES = {"long-recording": long_recording, "many-files": many_files}
