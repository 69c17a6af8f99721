"""What the features are timed on. No code was tuned on these sizes, sensors or seeds."""

import csv
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any
from unittest import mock

import imageio.v3 as imageio
import numpy as np

import spiking
from benchmarks.event_files import moving_ring
from benchmarks.table import Size
from spiking.simulate import Rig

SEED = 2718
# Events, width, height and seconds.
RINGS: dict[Size, tuple[int, int, int, float]] = {
    "small": (8_000, 48, 40, 0.25),
    "usual": (400_000, 240, 180, 0.8),
    "tenfold": (4_000_000, 240, 180, 8),
}
CLIPS: dict[Size, int] = {"small": 12, "usual": 40, "tenfold": 400}
CLASSES, SUBJECTS = 4, 5
REAL_RECORDING = "dvs128_objects/take_b/scissors.aedat"


def new_folder() -> Path:
    """A temporary folder that is removed when the process ends."""
    return Path(mkdtemp(dir=_scratch().name))


def empty_cache() -> AbstractContextManager[Any]:
    """Use an empty clip cache, and leave the user's cache alone."""
    return mock.patch.dict(os.environ, SPIKING_CACHE=str(new_folder()))


@cache
def ring(size: Size) -> spiking.Events:
    return moving_ring(*RINGS[size], seed=SEED)


def recordings(data: Path | None) -> Iterator[tuple[Size, spiking.Events]]:
    yield from ((size, ring(size)) for size in RINGS)
    if data:
        yield "real", spiking.read(data / REAL_RECORDING)


def dv_store(events: spiking.Events) -> Any:
    """dv-processing cannot build a store from arrays, so they go through a file."""
    import dv_processing as dv

    spiking.write(path := new_folder() / "events.aedat4", events)
    store = dv.io.MonoCameraRecording(str(path)).getEventsTimeRange(0, events.end_us)
    path.unlink()
    return store


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures of scikit-learn's digits, with the classes in turn, and their labels."""
    from sklearn.datasets import load_digits

    every = load_digits()
    labels = np.arange(count) % CLASSES
    places = [np.flatnonzero(every.target == one)[at // CLASSES] for at, one in enumerate(labels)]
    return (every.images[places] * 15).astype(np.uint8), labels


@cache
def manifest(size: Size) -> Path:
    """A manifest of simulated digit clips, 200 ms on 56x44, each with a subject and an image."""
    folder, rig = new_folder(), Rig((56, 44), loops=1)
    rows = [("path", "label", "subject", "grey")]
    for number, (image, label) in enumerate(zip(*digits(CLIPS[size]), strict=True)):
        events = rig.record(image, seed=SEED + number)
        spiking.write(folder / f"{number}.aedat", events, simulated=True)
        (folder / str(number)).mkdir()
        imageio.imwrite(folder / f"{number}/0.png", image)
        rows.append((f"{number}.aedat", label, f"s{number // CLASSES % SUBJECTS}", str(number)))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "manifest.csv"


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="spiking-benchmarks-")
