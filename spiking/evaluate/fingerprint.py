"""Hashes of everything that a run depends on. A stored run is reused only if they match."""

import inspect
import os
import pickle
import sys
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from typing import Any

from spiking.data import Recording
from spiking.models import Classifier
from spiking.utils.hashing import digest, source_digest

_PACKAGES = ("spiking-vision", "numpy", "numba", "scikit-learn", "torch")


def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: version(name) for name in _PACKAGES}


@cache
def code_digest() -> str:
    """Hash this library's source, once per process."""
    return source_digest([Path(__file__).parents[1]])


def model_digest(model: Classifier) -> str:
    """Hash the model's parameters, the files that they name, its source and the library versions.

    If a parameter has no JSON form or the source is not in a file, the result is random.
    """
    settings = model.get_params(deep=False)
    # For example pretrained weights. A checkpoint is an output of training, not an input.
    files = [
        _stamp(value)
        for name, value in settings.items()
        if isinstance(value, str) and name != "checkpoint" and os.path.exists(value)  # noqa: PTH110
    ]
    try:
        code = code_digest(), source_digest(_model_sources(type(model)))
        return digest(type(model).__qualname__, settings, files, code, versions())
    except (TypeError, OSError):
        return token_hex(12)


def frames_digest(recordings: Iterable[Recording]) -> str:
    """Hash the paired frames, by their files' sizes and times or by their generator."""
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
            return sha256(pickle.dumps(source)).hexdigest()
        files = sorted(Path(source).iterdir()) if Path(source).is_dir() else [Path(source)]
        return digest([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    except (OSError, pickle.PicklingError, AttributeError, TypeError):
        return token_hex(12)


def _model_sources(model_class: type) -> list[Path]:
    files = [Path(inspect.getfile(c)) for c in model_class.__mro__ if issubclass(c, Classifier)]
    return [file.parent if file.with_name("__init__.py").exists() else file for file in files]
