"""Hashes of everything that a run depends on. A stored run is reused only if they match."""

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
from spiking.errors import SpikingError
from spiking.evaluate.inputs import files_at, setting_paths
from spiking.evaluate.sources import Sources, model_sources
from spiking.models import Classifier
from spiking.utils.hashing import digest, source_digest

_PACKAGES = ("spiking-vision", "numpy", "numba", "scipy", "scikit-learn", "torch")


def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: version(name) for name in _PACKAGES}


@cache
def code_digest() -> str:
    """Hash this library's source, once per process."""
    return source_digest([Path(__file__).parents[1]])


def model_digest(
    model: Classifier, sources: Sources | None = None, with_weights: bool = False
) -> str:
    """Hash the model's parameters, the files that they name, its source and the library versions.

    If a parameter has no JSON form, the result is random.
    """
    code = type(model).__qualname__, code_digest(), (sources or model_sources(type(model))).digest
    files = list(map(_stamp, setting_paths(model)))
    try:
        if with_weights:
            saved = model.to_saved()
            arrays = [sha256(array.tobytes()).hexdigest() for array in saved.state.arrays.values()]
            files.append(digest(saved.document(), arrays))
        return digest(code, model.stored_parameters(), files, versions())
    except (TypeError, SpikingError):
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
        statuses = {str(file): file.stat() for file in files_at(Path(source))}
        return digest([(file, one.st_size, one.st_mtime_ns) for file, one in statuses.items()])
    except (OSError, pickle.PicklingError, AttributeError, TypeError):
        return token_hex(12)
