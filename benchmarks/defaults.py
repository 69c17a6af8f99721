"""Accuracy with no setting given, on each task of the suite.

    python -m benchmarks.defaults NMNIST/Train [TASK ...]

It prints the rows of the table in docs/planning.md.
"""

import sys

import spiking
from benchmarks.task_suite import TASKS, Scene, clips_and_labels


def main(digits, *tasks):
    for task in tasks or TASKS:
        training, test = (clips_and_labels(task, digits, is_test) for is_test in (False, True))
        scores = (spiking.model(name).fit(*training).score(*test) for name in ("snn", "cnn"))
        cells = f"`{task}`", getattr(Scene, task).__doc__, *(f"{score:.0%}" for score in scores)
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
