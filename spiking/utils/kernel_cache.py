"""A fallback folder for Numba's cache, as in a read-only container with no home folder."""

import os
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Set NUMBA_CACHE_DIR if neither the source folder nor the user's cache is writable."""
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
    # Numba executes what it finds there, so nobody else may be able to write to the folder.
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    os.environ["NUMBA_CACHE_DIR"] = str(folder) if is_private else tempfile.mkdtemp()
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()


def _can_write(folder: Path) -> bool:
    nearest = next(parent for parent in (folder, *folder.parents) if os.access(parent, os.F_OK))
    return os.access(nearest, os.W_OK)
