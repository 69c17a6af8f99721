"""Writing files so that an interruption never leaves half of one."""

import os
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
