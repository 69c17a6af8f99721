"""A place for compiled kernels where Numba has none, as in a read-only container with no home."""

import os
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Numba writes beside the source, else to the user's cache, and else refuses to import it."""
    if os.name != "posix" or os.environ.get("NUMBA_CACHE_DIR") or _can_write(Path(__file__).parent):
        return
    import sys
    import tempfile

    from platformdirs import user_cache_path

    if _can_write(user_cache_path("numba")):
        return
    folder = Path(tempfile.gettempdir(), f"spiking-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    # Numba runs what it finds there, so a folder that someone else can write to will not do.
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    os.environ["NUMBA_CACHE_DIR"] = str(folder) if is_private else tempfile.mkdtemp()
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()


def _can_write(folder: Path) -> bool:
    nearest = next(place for place in (folder, *folder.parents) if os.access(place, os.F_OK))
    return os.access(nearest, os.W_OK)
