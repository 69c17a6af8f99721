"""Digests of what a result depends on, so that a stored one is reused only while it is true."""

import hashlib
import inspect
import json
import os
import pickle
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

import spiking
from spiking.data import Recording
from spiking.models import Classifier

_PACKAGES = ("spiking-vision", "numpy", "numba", "scikit-learn", "torch")
_PARTS_THAT_MODELS_RUN_ON = ("transforms", "encoders", "nn", "training", "models")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:24]


def plain(value: Any) -> Any:
    """The JSON form of a NumPy value."""
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: version(name) for name in _PACKAGES}


@cache
def code_digest() -> str:
    """Of the code that every model runs on, as this process first found it."""
    return digest(version("spiking-vision"), _file_digests(Classifier))


def model_digest(model: Classifier) -> str:
    """Of the model's settings, the files that they name, and its code, even between versions.

    A model that holds an object, or whose source is in no file, gets one that matches nothing.
    """
    settings = model.get_params(deep=False)
    # Such as pretrained weights. A checkpoint is written by training, so it is no input.
    files = [
        _stamp(value)
        for name, value in settings.items()
        if isinstance(value, str) and name != "checkpoint" and os.path.exists(value)  # noqa: PTH110
    ]
    try:
        code = _file_digests(type(model))
        return digest(type(model).__qualname__, settings, files, code, versions())
    except (TypeError, OSError):
        return token_hex(12)


def pictures_digest(recordings: Iterable[Recording]) -> str:
    """Of the frames that go with the events: their files' sizes and times, or what makes them."""
    stamps: dict[int, str] = {}  # the clips of one recording share their sources
    listed = []
    for recording in recordings:
        for modality in recording.modalities:
            source = recording.frame_sources.get(modality, recording.path)
            if id(source) not in stamps:
                stamps[id(source)] = _stamp(source)
            listed.append((modality, stamps[id(source)]))
    return digest(listed)


def _stamp(source: Any) -> str:
    try:
        if callable(source):
            return hashlib.sha256(pickle.dumps(source)).hexdigest()
        files = sorted(Path(source).iterdir()) if Path(source).is_dir() else [Path(source)]
        return digest([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    except (OSError, pickle.PicklingError, AttributeError, TypeError):
        return token_hex(12)


def _file_digests(model_class: type) -> list[str]:
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in _sources(model_class)]


def _sources(model_class: type) -> Iterable[Path]:
    home = Path(spiking.__file__).parent
    paths = {path for part in _PARTS_THAT_MODELS_RUN_ON for path in (home / part).rglob("*.py")}
    for ancestor in model_class.__mro__:
        if issubclass(ancestor, Classifier):
            source = Path(inspect.getfile(ancestor))
            in_package = source.with_name("__init__.py").exists()
            paths.update(source.parent.rglob("*.py") if in_package else [source])
    return sorted(paths)
