"""Directory listing, atomic writes and folder locks."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from secrets import token_hex

from spiking.errors import SpikingError

PathLike = str | os.PathLike[str]
_INDEX = ".written"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Write atomically: yield a temporary path with the same suffix, then rename it to `path`."""
    target = Path(path)
    temporary = target.with_name(f".{token_hex(4)}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SpikingError(
            f"Cannot write {target}: {error.strerror or error}. Choose another location."
        ) from error


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 atomically, without translating line endings."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")


def replace_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write these files, and remove those that the last call wrote. Others are left alone."""
    for stale in listed_files(folder):
        if stale.name not in contents:
            stale.unlink(missing_ok=True)
    for name, content in {_INDEX: "\n".join(contents).encode(), **contents}.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)


def listed_files(folder: Path) -> list[Path]:
    """The files that `replace_files` last wrote into `folder`, and its list of them."""
    if not (index := folder / _INDEX).is_file():
        return []
    names = set(index.read_text("utf-8", "replace").splitlines())
    return [index, *(path for path in folder.iterdir() if path.name in names)]


def file_name(text: str) -> str:
    """Turn `text` into a file name that is valid on any system."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")[:48] or "unnamed"


def locking(lock_file: Path, folder: Path, writer: str) -> AbstractContextManager[object]:
    """Create `folder` and lock it against another `writer`, until the `with` block ends."""
    from filelock import FileLock, Timeout  # slow to import, and reading files does not need it

    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(lock_file).acquire(timeout=0)
    except Timeout as error:
        raise SpikingError(
            f"Another {writer} is writing to {folder}. Wait, or choose another folder."
        ) from error
    except OSError as error:
        raise SpikingError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from error


def reading_order(name: str) -> str:
    """A natural sort key: "frame 9" comes before "Frame 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def is_hidden(name: str) -> bool:
    """Whether a name is hidden, or is metadata left by an operating system or archiver."""
    return name.startswith((".", "__MACOSX", "__pycache__", "$RECYCLE", "@eaDir"))


def files_under(
    folder: str,
    depth: int | None = None,
    hidden: list[tuple[str, ...]] | None = None,
    is_one_file: Callable[[str], bool] = lambda folder: False,
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each file's relative path components and real path, sorted. Follows symlinks.

    Hidden files and folders are left out, and appended to `hidden`. A folder that `is_one_file`
    is yielded instead of its contents.
    """

    def walk(real: str, names: tuple[str, ...], ancestors: frozenset[str]) -> Iterator:
        try:
            with os.scandir(real) as scan:
                items = sorted(scan, key=lambda item: item.name)
        except OSError as error:
            raise SpikingError(f"Cannot list {real}: {error.strerror}.") from error
        for item in items:
            if is_hidden(item.name):
                if hidden is not None:
                    hidden.append((*names, item.name))
                continue
            path = os.path.realpath(item.path) if item.is_symlink() else item.path
            if not item.is_dir() or is_one_file(path):
                yield (*names, item.name), path
            elif path not in ancestors and (depth is None or len(names) + 1 < depth):
                yield from walk(path, (*names, item.name), ancestors | {path})

    root = os.path.realpath(folder)
    return walk(root, (), frozenset([root]))
