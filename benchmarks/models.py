"""Each registered model from files: in Python, and through `spiking train` and `predict`."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import nn

import spiking
from benchmarks.inputs import CLASSES, CLIPS, empty_cache, manifest, new_folder
from benchmarks.table import Figure, Size
from benchmarks.timing import commanded, single
from spiking.models import Classifier
from spiking.models.registry import model_names

# For each model that has them.
SETTINGS: dict[str, Any] = {"epochs": 2, "width": 0.125, "weights": "random"}


def settings_of(name: str) -> dict[str, Any]:
    known = spiking.model(name).get_params()
    settings = {key: value for key, value in SETTINGS.items() if key in known}
    if name == "snn-vgg":  # meant for a GPU, as the video models are, and narrowed as much
        settings["channels"] = tuple(channels // 8 for channels in known["channels"])
    return settings


def as_option(key: str, value: Any) -> str:
    return f"--set={key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


def supplied_to(name: str) -> dict[str, Any]:
    """What only Python can give."""
    if name == "torch":
        layers = nn.Conv2d(2, 16, 5, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(CLASSES)
        return {"module": nn.Sequential(*layers)}
    return {"source": spiking.load(saved("snn")).network()} if name == "network" else {}


def fitted(name: str, size: Size) -> Classifier:
    data = spiking.dataset(manifest(size))
    model = spiking.model(name, **settings_of(name), **supplied_to(name))
    with empty_cache():
        return model.fit(data.recordings, data.labels)


@cache
def saved(name: str) -> Path:
    fitted(name, "usual").save(path := new_folder() / f"{name}.safetensors")
    return path


def predicted(model: Classifier, size: Size) -> object:
    return model.predict(spiking.dataset(manifest(size)).recordings)


def timed(name: str, _: Path | None) -> Iterator[Figure]:
    """Every size is predicted by the same model, which learned from the usual one."""
    model, path = fitted(name, "usual"), new_folder() / "model.safetensors"
    model.save(path)
    predicted(model, "small")
    for size in CLIPS:
        manifest(size)
        yield single("`fit`", size, partial(fitted, name, size))
        yield single("`predict`", size, partial(predicted, model, size))
    # A command adds only its start-up, so one model stands for each kind.
    for size in {"snn": CLIPS, "cnn": ["usual"], "sfnn": ["usual"]}.get(name, ()):
        options = [as_option(*setting) for setting in settings_of(name).items()]
        options += [f"--model={name}", f"--out={new_folder() / 'model.safetensors'}"]
        with empty_cache():
            yield commanded("`spiking train`", size, "train", manifest(size), *options)
        clips = manifest(size).parent.glob("*.aedat")
        yield commanded("`spiking predict`", size, "predict", path, *clips)


FEATURES = {name: partial(timed, name) for name in model_names()}
