"""What other runtimes make of N-MNIST models: the figures in docs/export.md.

python -m benchmarks.exports NMNIST
"""

import sys

import numpy as np
import onnxruntime
import sinabs
import torch

import spiking
from hw.speck.deployment import deploy
from spiking.data.splits import make_folds
from spiking.interop import to_onnx, to_sinabs


def sinabs_label(module, model, clip):
    sinabs.reset_states(module)
    votes = module(torch.tensor(model.inputs(clip)).float().flatten(0, 1)).sum(0)
    return model.labels_from(votes.detach().numpy()[None])[0]


def speck(folder):
    split, hits = make_folds(spiking.dataset(f"{folder}/Train"), folds=5), np.zeros(2)
    for fold in split.folds:
        training, test = split.data.subset(fold.train), split.data.subset(fold.test)
        model = spiking.model("snn-speck").fit(training.recordings, training.labels)
        for at, network in enumerate((model.network(), deploy(model, test).network)):
            module = to_sinabs(network)
            labels = [sinabs_label(module, model, clip) for clip in test.recordings]
            hits[at] += np.sum(labels == test.labels)
    print("snn-speck in sinabs: {:.2%}, and {:.2%} in integers".format(*hits / len(split.data)))


def onnx(folder):
    training, test = (spiking.dataset(f"{folder}/{part}") for part in ("Train", "Test"))
    for name in ("snn", "cnn"):
        model = spiking.model(name).fit(training.recordings, training.labels)
        session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
        inputs = ({"counts": model.inputs(clip).astype(np.float32)} for clip in test.recordings)
        labels = model.classes_[[session.run(None, one)[0].sum(0).argmax() for one in inputs]]
        same = np.sum(labels == model.predict(test.recordings))
        print(f"{name} in onnxruntime: the label of predict on {same} of {len(test)} clips")


if __name__ == "__main__":
    speck(sys.argv[1])
    onnx(sys.argv[1])
