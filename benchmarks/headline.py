"""What a user waits for: a trained model on an idle or a busy machine, and the default network."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest import mock

import torch

import spiking
from benchmarks import snntorch_recipe, training
from benchmarks.inputs import empty_cache, new_folder
from benchmarks.table import Figure
from benchmarks.timing import SPIKING, launch
from spiking.models import Classifier

BUSY_EPOCHS = 10


def timed(call):
    started = perf_counter()
    return call(), perf_counter() - started


def fitted(name: str, folder: Path, **settings: int) -> Classifier:
    data = spiking.dataset(folder / "nmnist/Train")
    with empty_cache():
        return spiking.model(name, **settings).fit(data.recordings, data.labels)


def accuracy(folder: Path | None) -> Iterator[Figure]:
    if folder is None:
        return
    train, test = (spiking.dataset(folder / "nmnist" / part) for part in ("Train", "Test"))
    paths, test_paths = ([clip.path for clip in data.recordings] for data in (train, test))
    digits, truth = (torch.tensor(data.labels.astype(int)) for data in (train, test))
    fitted("snn", folder, epochs=1)  # loads the kernels
    model, ours = timed(partial(fitted, "snn", folder))
    brief = timed(partial(fitted, "snn", folder, epochs=len(model.history_) // 2))
    network, theirs = timed(partial(snntorch_recipe.trained, paths, digits))
    with torch.no_grad():
        hits = network(snntorch_recipe.frames(test_paths)).argmax(1) == truth
    for work, (one, seconds) in {
        "default `snn` on 800 N-MNIST recordings, whole `fit`": (model, ours),
        "the same with half the epochs": brief,
    }.items():
        score = one.score(test.recordings, test.labels)
        work += f" (it scores {score:.0%}; the peer {hits.float().mean():.0%})"
        yield Figure(work, "real", {"ours": seconds, "snnTorch, by hand": theirs})
    with empty_cache():
        out = new_folder() / "snn.safetensors"
        seconds, megabytes = launch(SPIKING, "train", folder / "nmnist", "--out", out)
    yield Figure("the default with `spiking train`", "real", {"ours": seconds}, megabytes)


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-Sc", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def busy(folder: Path | None) -> Iterator[Figure]:
    threads = torch.get_num_threads()
    for name in ("snn", "cnn") if folder else ():
        fitted(name, folder, epochs=1)
        fit, times = partial(fitted, name, folder, epochs=BUSY_EPOCHS), {}
        with busy_core():
            for side, count in (("our own single thread", 1), ("ours", threads)):
                torch.set_num_threads(count)
                times[side] = timed(fit)[1]
        yield Figure(f"`fit` of `{name}`, while another process uses a core", "real", times)


def demo(_: Path | None) -> Iterator[Figure]:
    with empty_cache(), mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(new_folder())):
        launch(SPIKING, "compare", "--out", out := new_folder())
    seconds = sum(model.fit_seconds for model in spiking.Results.load(out).models.values())
    yield Figure("its two trainings in a first run, compiling included", "usual", {"ours": seconds})


FEATURES = {
    "accuracy": accuracy,
    "busy": busy,
    "snn": partial(training.figures, "snn"),
    "demo": demo,
}
