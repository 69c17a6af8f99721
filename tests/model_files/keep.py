"""Add the model files that the present format version lacks: python -m tests.model_files.keep

The files stand for those that users hold, so none is ever replaced. `clips.npz` holds the simulated
clips that they are tested on, and a `.json` beside each what it predicted when it was written.
`cnn-lstm` has none, since its file holds all 87 MB of Inception.
"""

import json
from pathlib import Path

import numpy as np
import torch

import spiking
from spiking import nn
from spiking.data import Recording
from spiking.models.file import FORMAT_VERSION
from tests.adaptive import Adaptive

HERE = Path(__file__).parent
CLASSES = ("0", "1", "7")
VIDEO = {"width": 1 / 64, "frames": 4, "side": 16, "epochs": 30}
MEMORY = {"steps": 24, "memory": 20, "dense": (12, 12, 12), "epochs": 30}
POOLED = {"channels": (8, 16), "side": 16, "epochs": 60, "memory": 0, "global_pool": True}
DEEP = {"channels": (4, 8, 8, 8, 8), "side": 32, "epochs": 60}


def frame_module():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(2, 4, 3, 2), torch.nn.BatchNorm2d(4), torch.nn.ReLU()
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(4 * 7 * 7, 3))


def network_of_every_part():
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.CubaLIF([0.9, 0.5, 0.25, 0.7], 0.5, current_decay=0.5),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 8, 3, padding=1, groups=2),
        nn.LIF(0.5, 0.25, reset="subtract", surrogate="triangle"),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(8 * 4 * 4, 3),
        nn.LeakyReadout(0.5),
    )
    return nn.Network.from_module(layers, (2, 16, 16), 25_000, 8)


# What a file never holds, and `load` has to be given.
SUPPLIED = {"torch": {"module": frame_module()}}
SETTINGS = {
    "snn": {"channels": (8, 8), "side": 16, "epochs": 30},
    "cnn": {"channels": (8, 8), "side": 16, "epochs": 30, "refractory_us": 1000},
    "snn+memory": MEMORY | {"channels": (4,), "side": 8, "region": "centre"},
    "snn+dense": MEMORY | {"crop": (0, 14, 32, 2)},
    "cnn+memory": MEMORY | {"channels": (4,), "side": 8, "region": "track"},
    "cnn+dense": MEMORY | {"crop": (0, 14, 32, 2)},
    "snn+neuron": POOLED | {"neuron": Adaptive},
    "snn+resonate": POOLED | {"neuron": "resonate", "learn_decay": True},
    "cnn+pooled": POOLED,
    "snn-deep": DEEP,
    "cnn-deep": DEEP,
    "snn-deep+compressed": DEEP | {"first_kernel": 4},
    "snn-graded": DEEP,
    "snn-speck": {"channels": (8, 8), "strides": (2,), "side": 16, "epochs": 30},
    "snn+kernel-form": MEMORY | {"channels": (4,), "side": 8},
    "sdnn": {"source": spiking.model("cnn-deep", **DEEP)},
    "snn-vgg": {"channels": (4, 8), "side": 16, "epochs": 30, "learning_rate": 0.01},
    "sfnn": {"downsample": 2, "neurons_per_class": 3},
    "spa": {"downsample": 2, "copies": 2},
    "knn": {},
    "boe-svm": {"downsample": 2},
    "boe-forest": {"downsample": 2, "trees": 10},
    "hats": {"downsample": 2, "radius": 1},
    "lrcn": VIDEO,
    "c3d": VIDEO,
    "mict": VIDEO | {"weights": "random"},
    "fusion": {"network": "lrcn", "settings": VIDEO},
    "torch": SUPPLIED["torch"] | {"side": 16, "epochs": 30},
    "network": {"source": network_of_every_part(), "epochs": 30},
}


def paired(events):
    """The clip with grey pictures that are made from its events."""

    def pictures(count):
        return spiking.encode(events, "sae", window_us=50_000, frames=count)

    grey = {"grey": pictures}
    return Recording.generated(lambda: events, name="clip", sensor=events.sensor, frames=grey)


def kept_clips():
    with np.load(HERE / "clips.npz") as stored:
        return [
            paired(spiking.Events(*stored[name], 32, 32, start_us=0, end_us=200_000))
            for name in stored.files
        ]


def keep():
    digits = spiking.dataset("digits")
    places = np.array([np.flatnonzero(digits.labels == label)[:31] for label in CLASSES])
    training, test = digits.subset(places[:, 1:].ravel()), digits.subset(places[:, 0])
    if not (HERE / "clips.npz").exists():
        clips = [recording.events() for recording in test.recordings]
        columns = [np.array([clip.t, clip.x, clip.y, clip.p], np.int32) for clip in clips]
        np.savez_compressed(HERE / "clips.npz", *columns)
    recordings = [paired(recording.events()) for recording in training.recordings]
    for name, settings in SETTINGS.items():
        path = HERE / f"version-{FORMAT_VERSION}" / f"{name}.safetensors"
        if not path.exists():
            model = spiking.model(name.partition("+")[0], **settings).fit(
                recordings, training.labels
            )
            model.save(path)
            clips = kept_clips()
            predicted = {
                "labels": model.predict(clips).tolist(),
                "probabilities": model.predict_proba(clips).round(4).tolist(),
            }
            path.with_suffix(".json").write_text(json.dumps(predicted) + "\n")


if __name__ == "__main__":
    keep()
