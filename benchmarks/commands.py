"""The jobs that span many clips, in Python and as commands. None has a peer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import spiking
from benchmarks.inputs import CLIPS, RINGS, digits, manifest, new_folder, ring
from benchmarks.models import saved
from benchmarks.table import Figure, Size
from benchmarks.timing import commanded, single
from spiking.simulate import film_folder

PHOTOGRAPHS = 100


def pictures(data: Path | None) -> Iterator[tuple[Size, np.ndarray, np.ndarray]]:
    for size, count in CLIPS.items():
        yield size, *digits(count)
    if data:
        with np.load(data / "cifar10_images.npz") as file:
            every = len(file["labels"]) // PHOTOGRAPHS
            yield "real", file["images"][7::every], file["labels"][7::every]


def simulate(data: Path | None) -> Iterator[Figure]:
    for size, images, labels in pictures(data):
        np.savez(path := new_folder() / "images.npz", images=images, labels=labels)
        if size == "small":
            film_folder(path, new_folder())  # loads the kernels
        yield single("`film_folder`", size, partial(film_folder, path, new_folder()))
        yield commanded("`spiking simulate`", size, "simulate", path, "--out", new_folder())


def compared(size: Size) -> None:
    models = {name: spiking.model(name, epochs=2) for name in ("snn", "cnn")}
    spiking.write_report(spiking.compare(spiking.dataset(manifest(size)), models, out=new_folder()))


def compare(_: Path | None) -> Iterator[Figure]:
    compared("small")
    for size in CLIPS:
        options = manifest(size), "--set=epochs=2", "--out", new_folder()
        yield single("`compare`, `write_report`", size, partial(compared, size))
        yield commanded("`spiking compare`", size, "compare", *options)


def reproduce(_: Path | None) -> Iterator[Figure]:
    papers = {
        "cifar10-dvs": ["--models=knn,boe-svm", "--folds=3"],
        "neuroiv": ["--models=lrcn", "--set=epochs=2", "--set=width=0.125"],
    }
    for paper, options in papers.items():
        for size in ("usual", "tenfold"):
            arguments = paper, manifest(size), *options, "--out", new_folder()
            yield commanded(f"`spiking reproduce {paper}`", size, "reproduce", *arguments)


def info(_: Path | None) -> Iterator[Figure]:
    for size in CLIPS:
        yield commanded("`spiking info` of a data set", size, "info", manifest(size))


def show(_: Path | None) -> Iterator[Figure]:
    for size in RINGS:
        spiking.write(path := new_folder() / "events.aedat4", ring(size))
        yield commanded("`spiking show`", size, "show", path, "--out", path.with_suffix(".png"))


def evaluate(_: Path | None) -> Iterator[Figure]:
    model = spiking.load(saved("snn"))
    model.training_digests_ = b""  # or the clips that it learned would be left out
    model.save(path := new_folder() / "snn.safetensors")
    for size in CLIPS:
        options = "--data", manifest(size), "--out", new_folder()
        yield commanded("`spiking evaluate`", size, "evaluate", path, *options)


def export(_: Path | None) -> Iterator[Figure]:
    out = new_folder() / "snn.onnx"
    yield commanded("`spiking export`", "usual", "export", saved("snn"), "--out", out)


FEATURES = {
    job.__name__: job for job in (simulate, compare, evaluate, export, reproduce, info, show)
}
