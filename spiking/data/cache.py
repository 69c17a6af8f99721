"""A disk cache of encoded clips, so that a set may exceed memory and is encoded only once.

A pack is a file that is written once: arrays, a JSON index, the index's length and a magic number.
Each entry has a checksum, so an unfinished or damaged pack is a cache miss and runs need no lock.
A pack is memory-mapped whole, since a map for each clip would exhaust the system's limits.
"""

import json
import math
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import IO, Any
from zlib import crc32

import numpy as np
from platformdirs import user_cache_path

from spiking.errors import SpikingError
from spiking.utils.hashing import digest, source_digest
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

DEFAULT_LIMIT_GB = 20
# Results stay in memory until they are this large, or their settings have taken this long in all.
SPILL_BYTES, SPILL_SECONDS = 2**28, 1.0
_MAGIC = b"SPKPACK2"
_ALIGNMENT = 64

# A result's structure ("array", "tuple" or a dict's keys), and its arrays.
Encoded = tuple[str | list[str], list[np.ndarray]]

# Summed over calls, since each fold of a cross-validation may be quick although all are not.
_seconds_spent: dict[str, float] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("SPIKING_CACHE") or user_cache_path("spiking-vision")) / "encoded"


def cached(clips: Sequence[Any], settings: str, encode: Callable[[Any], Any]) -> list[Any]:
    """Compute `[encode(clip) for clip in clips]` on threads, through the disk cache.

    Parameters
    ----------
    clips : sequence
        Only clips with an `identity`, such as Recordings of files, are reused by later calls.
    settings : str
        Everything that the result depends on, apart from the clip and the source code of this
        package and of the package that defines `encode`.
    encode : callable
        Takes a clip. Returns an array, a tuple of arrays, or a dict of arrays with string keys.

    Returns
    -------
    list
        One result for each clip. Arrays that were written to disk are read-only memory maps.
    """
    function = getattr(encode, "func", encode)
    module = getattr(getattr(function, "__self__", function), "__module__", None) or "spiking"
    prefix = digest(settings, _package_digest("spiking"), _package_digest(module.split(".")[0]))
    identities = [getattr(clip, "identity", None) for clip in clips]
    keys = [digest(identity) if identity else str(row) for row, identity in enumerate(identities)]
    results = _load(prefix, {key for key, known in zip(keys, identities, strict=True) if known})
    missing = [row for row, key in enumerate(keys) if key not in results]
    encoded = parallel_map(lambda row: (keys[row], _flatten(encode(clips[row]))), missing)
    fresh = track(encoded, "Encoding", len(missing))
    held, size, started = {}, 0, time.monotonic() - _seconds_spent.get(prefix, 0)
    persist = any(identities[row] for row in missing) and _limit_bytes() > 0
    for key, result in fresh:
        held[key] = result
        size += sum(array.nbytes for array in result[1])
        if size >= SPILL_BYTES or (persist and time.monotonic() - started >= SPILL_SECONDS):
            try:
                file = _new_pack(prefix, persist)
            except OSError:
                if size < SPILL_BYTES:
                    persist = False  # with nowhere to write, a small set still fits in memory
                    continue
                file = tempfile.TemporaryFile()  # noqa: SIM115
            held = _write(file, chain((held.popitem() for _ in range(len(held))), fresh))
            break
    _seconds_spent[prefix] = time.monotonic() - started
    results |= held
    return [_unflatten(*results[key]) for key in keys]


def _flatten(result: Any) -> Encoded:
    if isinstance(result, dict):
        return list(result), list(map(np.asarray, result.values()))
    if isinstance(result, tuple):
        return "tuple", list(map(np.asarray, result))
    return "array", [np.asarray(result)]


def _unflatten(structure: str | list[str], arrays: list[np.ndarray]) -> Any:
    if isinstance(structure, list):
        return dict(zip(structure, arrays, strict=True))
    return tuple(arrays) if structure == "tuple" else arrays[0]


@cache
def _package_digest(name: str) -> str:
    source = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    if not source.is_file():  # code typed at a prompt is cached for this process only
        return token_hex()
    return source_digest([source.parent if source.name == "__init__.py" else source])


def _raw_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _checksum(key: str, result: Encoded) -> int:
    """It covers the key, dtypes and shapes too, so it also finds damage in the index."""
    checksum = crc32(repr((key, result[0], [(a.dtype.str, a.shape) for a in result[1]])).encode())
    for array in result[1]:
        checksum = crc32(_raw_bytes(array), checksum)
    return checksum


def _load(prefix: str, keys: set[str]) -> dict[str, Encoded]:
    found: dict[str, Encoded] = {}
    for path in cache_folder().glob(f"{prefix}-*.pack") if keys else ():
        # Another run may be writing or evicting this pack.
        with suppress(OSError, ValueError, TypeError, OverflowError), path.open("rb") as file:
            if results := _read(file, keys - found.keys()):
                found |= results
                os.utime(path)
    return found


def _read(file: IO[bytes], keys: Container[str] | None = None) -> dict[str, Encoded]:
    """The entries with these keys that pass their checksum, or all of a pack just written."""
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if data[-8:] != _MAGIC:
        return {}
    index = json.loads(data[-16 - int.from_bytes(data[-16:-8], "little") : -16])
    found = {}
    for key, structure, layout, checksum in index:
        if keys is None or key in keys:
            arrays = [
                np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
                for dtype, shape, offset in layout
            ]
            if keys is None or _checksum(key, (structure, arrays)) == checksum:
                found[key] = structure, arrays
    return found


def _new_pack(prefix: str, persist: bool) -> IO[bytes]:
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    if persist:
        return (folder / f"{prefix}-{token_hex(8)}.pack").open("w+b")
    return tempfile.TemporaryFile(dir=folder)


def _write(file: IO[bytes], results: Iterable[tuple[str, Encoded]]) -> dict[str, Encoded]:
    try:
        with file:
            index = []
            for key, result in results:
                layout = []
                for array in result[1]:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    layout.append((array.dtype.str, array.shape, file.tell()))
                    file.write(_raw_bytes(array))
                index.append((key, result[0], layout, _checksum(key, result)))
            text = json.dumps(index).encode()
            file.write(text + len(text).to_bytes(8, "little") + _MAGIC)
            file.flush()
            return _read(file)
    except BaseException as error:
        if str(file.name).endswith(".pack"):
            Path(file.name).unlink(missing_ok=True)
        if not isinstance(error, OSError):
            raise
        raise SpikingError(
            f"Cannot write the encoded clips to {cache_folder()}: {error.strerror or error}. "
            "Set SPIKING_CACHE to a folder with more room."
        ) from error
    finally:
        _evict()


def _limit_bytes() -> int:
    text = os.environ.get("SPIKING_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError) as error:
        raise SpikingError(f"SPIKING_CACHE_GB must be a number, not {text!r}.") from error


def _evict() -> None:
    """Keep the most recently used packs that fit the limit. A mapped pack stays readable."""
    packs, room = [], _limit_bytes()
    for path in cache_folder().glob("*.pack"):
        with suppress(OSError):
            packs.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(packs, reverse=True):
        if size <= room:
            room -= size
        else:
            with suppress(OSError):
                path.unlink()
