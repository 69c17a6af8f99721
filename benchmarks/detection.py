"""Detection in continuous recordings that are spliced from test clips.

    python -m benchmarks.detection DATA [MODEL ...]

DATA is N-MNIST's folder, or `gestures`. It prints the rows of the table in docs/live.md.
"""

import sys

import numpy as np

import spiking
from benchmarks.inputs import new_folder
from benchmarks.splicing import KINDS, intruder, write_spliced
from spiking.data.splits import make_folds
from spiking.evaluate.continuous import DetectionScores, timelines

_SPLICINGS = 3


def with_background(training):
    """As many intruders as a class has clips, as one more class."""
    random, count = np.random.default_rng(0), len(training) // len(training.classes)
    likes = (training.recordings[at].events() for at in random.integers(len(training), size=count))
    clips = [intruder(KINDS[at % len(KINDS)], like, random) for at, like in enumerate(likes)]
    return [*training.recordings, *clips], [*training.labels, *["none"] * count]


def spliced(data, seed):
    return spiking.dataset(write_spliced(new_folder(), data.recordings, data.labels, seed=seed))


def main(source, *names):
    split = make_folds(spiking.dataset(source))
    fold = split.folds[0]
    training, test = split.data.subset(fold.train), split.data.subset(fold.test)
    tests = [spliced(test, seed) for seed in range(1, 1 + _SPLICINGS)]
    continuous = spliced(training, 0)
    ways = {
        "none": ((training.recordings, training.labels), {}),
        "a class": (with_background(training), {"background": "none"}),
        "a manifest's gaps": ((continuous.recordings, continuous.labels), {}),
    }
    for name in names or ["snn"]:
        for way, (examples, settings) in ways.items():
            model = spiking.model(name, **settings).fit(*examples)
            found = [
                one for data in tests for one in timelines(model, data.recordings, data.labels)
            ]
            precision, recall, f1, alarms, delay_us = vars(DetectionScores.of(found)).values()
            scores = f"{precision:.3f} | {recall:.3f} | {f1:.3f} | {alarms:.0f}"
            print(f"| {training.name} | `{name}` | {way} | {scores} | {delay_us / 1e3:.0f} ms |")


if __name__ == "__main__":
    main(*sys.argv[1:])
