"""Add the model files that the present format version lacks: python -m tests.model_files.keep

The files stand for those that users hold, so none is ever replaced. `clips.npz` holds the simulated
clips that they are tested on, and a `.json` beside each what it predicted when it was written.
"""

import json
from pathlib import Path

import numpy as np

import spiking
from spiking.models.file import FORMAT_VERSION

HERE = Path(__file__).parent
CLASSES = ("0", "1", "7")
VIDEO = {"width": 1 / 64, "frames": 4, "side": 16, "epochs": 30}
SETTINGS = {
    "snn": {"channels": (8, 8), "side": 16, "epochs": 30},
    "cnn": {"channels": (8, 8), "side": 16, "epochs": 30, "refractory_us": 1000},
    "snn-vgg": {"channels": (4, 8), "side": 16, "epochs": 30, "learning_rate": 0.01},
    "sfnn": {"downsample": 2, "neurons_per_class": 3},
    "spa": {"downsample": 2, "copies": 2},
    "knn": {},
    "boe-svm": {"downsample": 2},
    "boe-forest": {"downsample": 2, "trees": 10},
    "hats": {"downsample": 2, "radius": 1},
    "lrcn": VIDEO,
    "c3d": VIDEO,
}


def kept_clips():
    with np.load(HERE / "clips.npz") as stored:
        return [
            spiking.Events(*stored[name], 32, 32, start_us=0, end_us=200_000)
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
    for name, settings in SETTINGS.items():
        path = HERE / f"version-{FORMAT_VERSION}" / f"{name}.safetensors"
        if not path.exists():
            model = spiking.model(name, **settings).fit(training.recordings, training.labels)
            model.save(path)
            clips = kept_clips()
            predicted = {
                "labels": model.predict(clips).tolist(),
                "probabilities": model.predict_proba(clips).round(4).tolist(),
            }
            path.with_suffix(".json").write_text(json.dumps(predicted) + "\n")


if __name__ == "__main__":
    keep()
