"""Deploying to Loihi, and our simulator against Lava's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import spiking
from benchmarks.inputs import CLIPS, manifest, new_folder
from benchmarks.models import saved
from benchmarks.table import Figure, Size
from benchmarks.timing import commanded, raced, single
from hw.loihi.conversion import convert
from hw.loihi.deployment import deploy
from hw.loihi.lava import run_lava
from hw.loihi.simulator import Simulator

# Lava takes about a fifth of a second for each.
SIMULATED_CLIPS: dict[Size, int] = {"usual": 2, "tenfold": 20}


def deploying(_: Path | None) -> Iterator[Figure]:
    model = spiking.load(saved("snn"))
    deploy(model, spiking.dataset(manifest("small")), out=new_folder())  # loads the kernels
    for size in CLIPS:
        ours = partial(deploy, model, spiking.dataset(manifest(size)), out=new_folder())
        yield single("`deploy` of `snn`", size, ours)
        options = "--data", manifest(size), "--out", new_folder()
        yield commanded("`spiking deploy`", size, "deploy", saved("snn"), *options)


def simulating(_: Path | None) -> Iterator[Figure]:
    """Lava records only its output, and its clock starts after its first step."""
    for name in ("snn", "sfnn"):
        converted = convert(spiking.load(saved(name)))
        simulator = Simulator(converted.network)
        for size, count in SIMULATED_CLIPS.items():
            clips = spiking.dataset(manifest("usual")).recordings[:count]
            windows = np.concatenate(list(map(converted.inputs, clips)))
            lava = run_lava(converted.network, windows, hidden=False)
            assert np.array_equal(lava.spikes[-1], simulator.run(windows)[-1].spikes)
            figure = raced(f"`{name}`", size, partial(simulator.run, windows), {})
            yield figure._replace(times={**figure.times, "Lava": lava.seconds})


FEATURES = {"deploy": deploying, "simulator": simulating}
