"""The accuracy that quantising for Loihi costs: python -m benchmarks.quantisation DATA [TEST]"""

import sys

import numpy as np

import spiking
from hw.loihi.conversion import convert
from spiking.data.splits import make_folds


def accuracy(data: spiking.Dataset, test: spiking.Dataset | None = None) -> None:
    """Evaluate the model of each of 5 folds on its own test part, and on `test`."""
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
    accuracy(*map(spiking.dataset, sys.argv[1:]))
