"""Encoded clips on disk, so that a set larger than memory can train and a slow one encodes once.

A pack is one immutable file: arrays, a JSON index, the index's length and a version mark. It is
written under a hidden name and then renamed, so runs need no lock and a kill leaves no half of one.
It is mapped whole, since a map for each clip would exhaust the system's limits.
"""

import json
import math
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import Any, BinaryIO

import numpy as np
from platformdirs import user_cache_path

from spiking.errors import SpikingError
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

DEFAULT_LIMIT_GB = 20
# Results stay in memory until they are this large, or have taken this long.
SPILL_BYTES, SPILL_SECONDS = 2**28, 5.0
_MARK = b"SPKPACK1"
_ALIGNMENT = 64
_ABANDONED_SECONDS = 3600

Encoded = np.ndarray | tuple[np.ndarray, ...]


def cache_folder() -> Path:
    return Path(os.environ.get("SPIKING_CACHE") or user_cache_path("spiking-vision")) / "encoded"


def cached(clips: Sequence[Any], settings: str, encode: Callable[[Any], Any]) -> list[Any]:
    """`[encode(clip) for clip in clips]`, on threads, as read-only maps of a file when large.

    `encode` returns an array, or a tuple of things that become arrays. `settings` must tell apart
    everything but the clip and the code that its result depends on. Only clips with an `identity`,
    as Recordings of files have, are remembered for later calls.
    """
    prefix = _digest(settings, *_code_stamps(encode))
    identities = [getattr(clip, "identity", None) for clip in clips]
    keys = [None if one is None else _digest(one) for one in identities]
    results = _stored(prefix, set(keys) - {None})
    missing = [place for place, key in enumerate(keys) if key not in results]

    def work(place: int) -> tuple[str, Encoded]:
        made = encode(clips[place])
        encoded = tuple(map(np.asarray, made)) if isinstance(made, tuple) else np.asarray(made)
        return keys[place] or str(place), encoded

    fresh = iter(track(parallel_map(work, missing), "Encoding", len(missing)))
    held, size, started = {}, 0, time.monotonic()
    keep = any(keys[place] for place in missing)
    for key, encoded in fresh:
        held[key] = encoded
        size += sum(array.nbytes for array in _arrays(encoded))
        if size >= SPILL_BYTES or (keep and time.monotonic() - started >= SPILL_SECONDS):
            try:
                file = _new_draft(prefix, keep)
            except OSError:
                if size < SPILL_BYTES:
                    keep = False  # with nowhere to write, a small set still fits in memory
                    continue
                file = tempfile.TemporaryFile()  # noqa: SIM115
            held = _spilled(file, chain((held.popitem() for _ in range(len(held))), fresh))
            break
    results |= held
    return [results[key or str(place)] for place, key in enumerate(keys)]


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:32]


def _arrays(encoded: Encoded) -> tuple[np.ndarray, ...]:
    return encoded if isinstance(encoded, tuple) else (encoded,)


def _code_stamps(encode: Callable[..., Any]) -> list[object]:
    owner = getattr(encode, "__self__", encode)
    module = getattr(owner, "__module__", None) or type(owner).__module__
    return [_package_stamp(name) for name in ("spiking", module.partition(".")[0])]


@cache
def _package_stamp(name: str) -> str:
    """Changes when the package's code is edited or upgraded."""
    source = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    files = sorted(source.parent.rglob("*.py")) if source.name == "__init__.py" else [source]
    # Code typed at a prompt has no file to watch, so its results serve this process alone.
    return _digest(*(file.read_bytes() for file in files)) if source.is_file() else token_hex()


def _stored(prefix: str, wanted: set[str | None]) -> dict[str, Encoded]:
    found: dict[str, Encoded] = {}
    for path in cache_folder().glob(f"{prefix}-*.pack") if wanted else ():
        # Another run may evict a pack at any moment, and a damaged one is only a miss.
        with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
            if arrays := _mapped(file, wanted - found.keys()):
                found |= arrays
                os.utime(path)
    return found


def _mapped(file: BinaryIO, wanted: set[Any] | None = None) -> dict[str, Encoded]:
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if data[-8:] != _MARK:
        raise ValueError("not a whole pack of this version")
    index = json.loads(data[-16 - int.from_bytes(data[-16:-8], "little") : -16])
    found: dict[str, Encoded] = {}
    for key, is_tuple, places in index:
        if wanted is None or key in wanted:
            arrays = tuple(
                np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
                for dtype, shape, offset in places
            )
            found[key] = arrays if is_tuple else arrays[0]
    return found


def _new_draft(prefix: str, keep: bool) -> BinaryIO:
    """A file for a new pack. One that will not be kept has no name, so it cannot be left."""
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if keep and _limit_bytes():
        return (folder / f".{prefix}-{token_hex(8)}.pack").open("w+b")
    return tempfile.TemporaryFile(dir=folder)


def _spilled(file: BinaryIO, results: Iterable[tuple[str, Encoded]]) -> dict[str, Encoded]:
    draft = Path(file.name) if str(file.name).endswith(".pack") else None
    try:
        with file:
            index = []
            for key, encoded in results:
                places = []
                for array in _arrays(encoded):
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    places.append((array.dtype.str, array.shape, file.tell()))
                    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                index.append((key, isinstance(encoded, tuple), places))
            text = json.dumps(index).encode()
            file.write(text + len(text).to_bytes(8, "little") + _MARK)
            file.flush()
            arrays, size = _mapped(file), file.tell()
            if draft and size <= _limit_bytes():
                os.fsync(file.fileno())
                with suppress(OSError):
                    draft.rename(draft.with_name(draft.name[1:]))
        _evict()
        return arrays
    except OSError as error:
        raise SpikingError(
            f"Cannot keep the encoded clips in {cache_folder()}: {error.strerror or error}. "
            "Set SPIKING_CACHE to a folder with more room."
        ) from error
    finally:
        if draft:
            with suppress(OSError):
                draft.unlink()


def _limit_bytes() -> int:
    text = os.environ.get("SPIKING_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return max(int(float(text) * 1e9), 0)
    except (ValueError, OverflowError) as error:
        raise SpikingError(f"SPIKING_CACHE_GB must be a number, not {text!r}.") from error


def _evict() -> None:
    """Remove abandoned drafts, and the packs least lately used. A mapped one stays readable."""
    packs = []
    for path in cache_folder().glob("*.pack"):
        with suppress(OSError):
            status = path.stat()
            if not path.name.startswith("."):
                packs.append((status.st_mtime_ns, status.st_size, path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for _, size, path in sorted(packs, reverse=True):
        total += size
        if total > _limit_bytes():
            with suppress(OSError):
                path.unlink()
