"""Accuracy on images filmed by the simulated camera, with a tenth of them held out.

    python -m benchmarks.natural_scenes IMAGES.npz MODEL [MODEL ...]

Each model has its defaults, and mirroring, which does not change a photograph's class. `twin`
is a CNN with the layers and input of `snn-deep`, and `sdnn` converts it. The quantised accuracy is
that of the Loihi simulator.
"""

import sys
from time import perf_counter, process_time

import numpy as np
from sklearn.model_selection import train_test_split

import spiking
from hw.loihi.conversion import convert
from spiking.data.simulated import simulated
from spiking.models.layout import DEEP_FOR_SPIKES
from spiking.models.snn import VGGSNN


def main(path, *names):
    data = simulated(path)
    parts = train_test_split(
        np.arange(len(data)), test_size=0.1, stratify=data.labels, random_state=0
    )
    training, test = map(data.subset, parts)
    trained = {}
    for name in names:
        started, used = perf_counter(), process_time()
        twin = spiking.model("cnn", flip=True, **DEEP_FOR_SPIKES)
        settings = {"source": trained.get("twin", twin)} if name == "sdnn" else {}
        model = twin if name == "twin" else spiking.model(name, flip=True, **settings)
        trained[name] = model.fit(training.recordings, training.labels)
        times = f"{perf_counter() - started:.0f} s, {process_time() - used:.0f} CPU s"
        print(f"{name}: {scores(model, test)} (simulated) after {times} of training", flush=True)


def scores(model, test):
    clips, costs = test.recordings, model.costs(test.recordings[:100])
    energies = (f"{costs.joules(name) * 1e6:.1f} µJ ({name})" for name in ("operations", "45nm"))
    text = f"{model.score(clips, test.labels):.1%} for {' or '.join(energies)}"
    if model.is_spiking and not isinstance(model, VGGSNN):
        text += f", {np.mean(convert(model).predict(clips) == test.labels):.1%} quantised"
    return text


if __name__ == "__main__":
    main(*sys.argv[1:])
