"""Accuracy on images filmed by the simulated camera, with a tenth of them held out.

    python -m benchmarks.natural_scenes IMAGES.npz MODEL [MODEL ...]

Each model has its defaults, and mirroring, which does not change a photograph's class.
"""

import sys
from time import perf_counter, process_time

import numpy as np
from sklearn.model_selection import train_test_split

import spiking
from spiking.data.simulated import simulated


def main(path, *names):
    data = simulated(path)
    parts = train_test_split(
        np.arange(len(data)), test_size=0.1, stratify=data.labels, random_state=0
    )
    training, test = map(data.subset, parts)
    for name in names:
        started, used = perf_counter(), process_time()
        model = spiking.model(name, flip=True).fit(training.recordings, training.labels)
        times = f"{perf_counter() - started:.0f} s, {process_time() - used:.0f} CPU s"
        accuracy = model.score(test.recordings, test.labels)
        print(f"{name}: {accuracy:.1%} (simulated) after {times} of training", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
