"""The Python 3.10 environment that Lava needs, created once in the user's cache folder."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from spiking.data.cache import cache_folder
from spiking.errors import SpikingError
from spiking.utils.files import PathLike
from spiking.utils.progress import console

# Installed without their dependencies, which would add gigabytes of torch that are never used.
PACKAGES = (
    "lava-nc==0.10.0",
    "lava-dl==0.6.0",
    "numpy==1.26.4",
    "scipy==1.13.1",
    "networkx==2.8.7",
    "asteval==0.9.33",
    "h5py==3.11.0",
)
_GET_PYTHON = (
    "Install one (`uv python install 3.10` or `pyenv install 3.10`), or name one with --python "
    "or the variable SPIKING_LAVA_PYTHON."
)


class NoPython(SpikingError):
    """No Python 3.10 was named or found."""


def lava_python(python: PathLike | None = None) -> Path:
    """Return Lava's interpreter, first creating its environment from `python` if necessary."""
    if os.name != "posix":
        raise NoPython("Running Lava needs Linux or macOS. On Windows, use WSL.")
    requested = python or os.environ.get("SPIKING_LAVA_PYTHON")
    if requested and not _is_python_310(requested):
        raise SpikingError(f"Lava needs Python 3.10, and {requested} is not one. {_GET_PYTHON}")
    cache = cache_folder().absolute().parent
    folder = cache / "lava"
    interpreter, marker = folder / "bin" / "python", folder / "installed.txt"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lava.lock"):
            is_current = marker.exists() and tuple(marker.read_text().split()) == PACKAGES
            if not (is_current and _is_python_310(interpreter)):
                _install(requested or _find_python(), folder)
                marker.write_text("\n".join(PACKAGES))
    except OSError as error:
        raise SpikingError(
            f"Cannot install Lava in {folder}: {error.strerror}. Change SPIKING_CACHE."
        ) from error
    return interpreter


def _find_python() -> Path:
    found = next(filter(_is_python_310, _candidates()), None)
    if found is None:
        raise NoPython(f"Lava runs only on Python 3.10, and none was found. {_GET_PYTHON}")
    return found


def _candidates() -> Iterator[Path]:
    """pyenv's shim is on the path even when it refuses to start, so its folder is searched too."""
    if on_path := shutil.which("python3.10"):
        yield Path(on_path)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from pyenv.glob("versions/3.10*/bin/python")
    yield from Path.home().glob(".local/share/uv/python/cpython-3.10*/bin/python3.10")


def _is_python_310(python: PathLike) -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run([python, "--version"], capture_output=True, timeout=60)
        return answer.stdout.startswith(b"Python 3.10.")
    return False


def _install(python: PathLike, folder: Path) -> None:
    console.print(f"Installing Lava in {folder}, once (400 MB).", markup=False, soft_wrap=True)
    pip = [folder / "bin" / "python", "-I", "-m", "pip", "install", "--no-deps", "--no-compile"]
    for command in ([python, "-I", "-m", "venv", "--clear", folder], [*pip, *PACKAGES]):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            tail = "\n".join((done.stdout + done.stderr).strip().splitlines()[-5:])
            raise SpikingError(
                f"Lava could not be installed. That needs Python's venv module and a package "
                f"index. The last lines were:\n{tail}"
            )
