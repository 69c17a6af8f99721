"""Digests that key the caches and the stored runs."""

import json
from collections.abc import Iterable
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A short hash of JSON values and NumPy arrays."""
    return sha256(json.dumps(parts, default=to_json).encode()).hexdigest()[:24]


def to_json(value: Any) -> Any:
    """The JSON form of a NumPy value, for the `default` of `json.dumps`."""
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return value.tolist()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def source_digest(paths: Iterable[Path]) -> str:
    """A hash of Python source. A folder stands for every module under it."""
    files = {file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])}
    return digest(sorted(map(file_sha256, files)))
