"""Listing files, and writing them so that an interruption never leaves half of one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from spiking.errors import SpikingError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path, with the same suffix, that takes the place of `path` on success."""
    target = Path(path)
    draft = target.with_name(f".{token_hex(4)}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SpikingError(
            f"Cannot write {target}: {error.strerror or error}. Choose another place."
        ) from error


def write_text(path: PathLike, text: str) -> None:
    """As UTF-8 with its line ends as they are, whatever the system."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")


def reading_order(name: str) -> str:
    """A key that sorts "frame 9" before "Frame 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or one that systems and archivers leave behind."""
    return name.startswith((".", "__MACOSX", "__pycache__", "$RECYCLE", "@eaDir"))


def files_under(folder: str, depth: int | None = None) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each file's names from `folder` down, and its real path. Links are followed."""

    def walk(real: str, names: tuple[str, ...], above: frozenset[str]) -> Iterator:
        try:
            with os.scandir(real) as scan:
                items = sorted(scan, key=lambda item: item.name)
        except OSError as error:
            raise SpikingError(f"Cannot list {real}: {error.strerror}.") from error
        for item in items:
            if is_stray(item.name):
                continue
            path = os.path.realpath(item.path) if item.is_symlink() else item.path
            if not item.is_dir():
                yield (*names, item.name), path
            elif path not in above and (depth is None or len(names) + 1 < depth):
                yield from walk(path, (*names, item.name), above | {path})

    root = os.path.realpath(folder)
    return walk(root, (), frozenset([root]))
