"""Our Loihi simulator's speed against Lava's, and the accuracy that quantising costs.

python benchmarks/loihi.py speed DATA
python benchmarks/loihi.py accuracy DATA [--test DATA]
"""

from argparse import ArgumentParser
from itertools import pairwise

import numpy as np
from timing import print_header, print_row, race

import spiking
from hw.loihi.chip import ChipNetwork
from hw.loihi.conversion import convert
from hw.loihi.lava import run_lava
from hw.loihi.quantisation import quantise
from hw.loihi.simulator import Simulator
from spiking.data.splits import make_folds
from spiking.nn.network import Dense, Network, Part, Population


def compare_speed(work: str, network: ChipNetwork, windows: np.ndarray) -> None:
    """Lava records only its output, and its clock starts after its first step."""
    simulator = Simulator(network)
    runs = [run_lava(network, windows, hidden=False) for _ in range(2)]
    assert np.array_equal(runs[0].spikes[-1], simulator.run(windows)[-1].spikes)
    times = race({"ours": lambda: simulator.run(windows)}, seconds=0.5)
    steps = len(windows) * network.steps
    print_row(f"{work}, {steps} steps", times | {"Lava": min(run.seconds for run in runs)})


def speed(data: spiking.Dataset) -> None:
    print_header()
    for name, options, count in (("snn", {"epochs": 5}, 5), ("sfnn", {}, 3)):
        model = spiking.model(name, **options).fit(data.recordings, data.labels)
        converted = convert(model)
        clips = data.recordings[:: len(data) // count][:count]
        compare_speed(name, converted.network, np.concatenate(list(map(converted.inputs, clips))))
    random = np.random.default_rng(0)
    layers: dict[str, Part] = {}
    for inputs, outputs in pairwise((784, 128, 64, 10)):
        weight = random.normal(0, 2 / inputs**0.5, (outputs, inputs))
        layers[f"dense{outputs}"] = Dense(weight.astype(np.float32))
        layers[f"lif{outputs}"] = Population(np.full(1, 0.9), threshold=np.ones(1))
    network = quantise(Network(layers, (784,), 1000, 32))
    compare_speed("Dense 784-128-64-10", network, random.random((30, 32, 784)) < 0.1)


def accuracy(data: spiking.Dataset, test: spiking.Dataset | None) -> None:
    """Each of 5 folds' models on its own test part, and on `test`."""
    print("| Model | Tested on | Float | Quantised | With training data | Answers changed |")
    print("|---|---|--:|--:|--:|--:|")
    for name in ("snn", "sfnn"):
        rows: dict[str, list[list[float]]] = {}
        for fold in make_folds(data, folds=5).folds:
            train = data.subset(fold.train)
            model = spiking.model(name).fit(train.recordings, train.labels)
            models = model, convert(model), convert(model, train)
            parts = {"its fold": data.subset(fold.test)} | ({test.name: test} if test else {})
            for title, part in parts.items():
                labels = [one.predict(part.recordings) for one in models]
                right = [np.mean(answers == part.labels) for answers in labels]
                rows.setdefault(title, []).append([*right, np.mean(labels[0] != labels[1])])
        for title, shares in rows.items():
            cells = " | ".join(f"{share:.2%}" for share in np.mean(shares, axis=0))
            print(f"| {name} | {title} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "accuracy"])
    parser.add_argument("data")
    parser.add_argument("--test")
    given = parser.parse_args()
    if given.what == "speed":
        speed(spiking.dataset(given.data))
    else:
        accuracy(spiking.dataset(given.data), given.test and spiking.dataset(given.test))
